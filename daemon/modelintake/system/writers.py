"""Whether a file is open for writing on this machine.

The kernel grants a read lease only on a file that nobody has open for writing. Asking for one takes the
file's owner or CAP_LEASE, so under the shipped unit the root helper asks.
"""

import fcntl
import os
import signal
from pathlib import Path

# These refuse a lease whenever the server has granted none, which says nothing of writers.
_REMOTE = frozenset({"nfs", "nfs4", "cifs", "smb3"})


def has_writer(descriptor: int) -> bool:
    """`descriptor` is read-only. Raises OSError where no lease may be asked for."""
    # A writer that comes during the lease has us signalled, by default with one that kills.
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def is_remote(descriptor: int) -> bool:
    """Whether the file lies on a share that is mounted here."""
    device = os.fstat(descriptor).st_dev
    wanted = f"{os.major(device)}:{os.minor(device)}".encode()
    mounts = (line.split() for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return any(
        fields[2] == wanted and fields[fields.index(b"-") + 1].decode() in _REMOTE for fields in mounts
    )
