"""Who owns a dropped file.

The daemon's unit has a user namespace of its own, in which every other user's file looks like nobody's.
So it shows the open file to the root helper, which answers with the real owner.
"""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from modelintake.system.privilege import user_name

SOCKET = Path("/run/modelintake-handover/socket")

_OVERFLOW_UID = 65534
_SECONDS = 2.0
_ANSWER_BYTES = 16


def owner_of(descriptor: int) -> str | None:
    """The owner's name, or None where it cannot be known."""
    if (uid := os.fstat(descriptor).st_uid) != _OVERFLOW_UID or _sees_every_user():
        return user_name(uid)
    with suppress(OSError, ValueError), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
        link.settimeout(_SECONDS)
        link.connect(str(SOCKET))
        socket.send_fds(link, [b"owner"], [descriptor])
        return user_name(int(link.recv(_ANSWER_BYTES)))
    return None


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
            for descriptor in socket.recv_fds(link, _ANSWER_BYTES, 1)[1]:
                try:
                    link.send(str(os.fstat(descriptor).st_uid).encode())
                finally:
                    os.close(descriptor)


def _sees_every_user() -> bool:
    return Path("/proc/self/uid_map").read_text().split() == ["0", "0", str(2**32 - 1)]
