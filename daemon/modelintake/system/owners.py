"""Who owns a dropped file, and whether anyone is writing to it.

The daemon's unit has a user namespace of its own, in which every other user's file looks like nobody's,
and it may take no lease on one. So it shows the open file to the root helper, which answers for it.
"""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from modelintake.system import writers
from modelintake.system.privilege import user_name

SOCKET = Path("/run/modelintake-handover/socket")

_OVERFLOW_UID = 65534
_SECONDS = 2.0
_ANSWER_BYTES = 16
_OWNER, _WRITER = b"owner", b"writer"


def owner_of(descriptor: int) -> str | None:
    """The owner's name, or None where it cannot be known."""
    if (uid := os.fstat(descriptor).st_uid) != _OVERFLOW_UID or _sees_every_user():
        return user_name(uid)
    with suppress(OSError, ValueError):
        return user_name(int(_ask(_OWNER, descriptor)))
    return None


def is_being_written(descriptor: int) -> bool:
    """Whether a program on this machine has the file open for writing. False where nobody can tell."""
    try:
        written = writers.has_writer(descriptor)
    except PermissionError:
        try:
            written = _ask(_WRITER, descriptor) == b"1"
        except (TimeoutError, BlockingIOError):  # the helper is there, and is asked again
            return True
        except OSError:
            return False
    except OSError:  # a file system with no leases
        return False
    return written and not writers.is_remote(descriptor)


def _ask(question: bytes, descriptor: int) -> bytes:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
        link.settimeout(_SECONDS)
        link.connect(str(SOCKET))
        socket.send_fds(link, [question], [descriptor])
        return link.recv(_ANSWER_BYTES)


def listen(gid: int) -> socket.socket:
    """The helper's end, open to the service's group alone."""
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    SOCKET.unlink(missing_ok=True)
    listener.bind(str(SOCKET))
    os.chown(SOCKET, 0, gid)
    SOCKET.chmod(0o660)
    listener.listen()
    return listener


def serve(listener: socket.socket) -> NoReturn:
    while True:
        with suppress(OSError), listener.accept()[0] as link:
            link.settimeout(_SECONDS)
            question, descriptors, *_ = socket.recv_fds(link, _ANSWER_BYTES, 1)
            for descriptor in descriptors:
                try:
                    is_writer = question == _WRITER
                    answer = writers.has_writer(descriptor) if is_writer else os.fstat(descriptor).st_uid
                    link.send(b"%d" % answer)
                finally:
                    os.close(descriptor)


def _sees_every_user() -> bool:
    return Path("/proc/self/uid_map").read_text().split() == ["0", "0", str(2**32 - 1)]
