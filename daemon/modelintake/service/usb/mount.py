"""The daemon's side of the mount helper's socket."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from modelintake.helpers import programs
from modelintake.helpers.mounter import MESSAGE_BYTES, SOCKET, Mount, Request
from modelintake.helpers.programs import MountError
from modelintake.helpers.unlocking import Locked
from modelintake.system import pulse
from modelintake.system.sticks import Stick, Volume


@contextmanager
def mounted(stick: Stick, volume: Volume) -> Iterator[Mount]:
    """Have the volume mounted read-only until the block ends. Raises MountError, which may be Locked."""
    with socket.socket(socket.AF_UNIX) as helper:
        try:
            helper.connect(str(SOCKET))
            helper.sendall(msgspec.json.encode(Request(volume.name, stick.insertion)) + b"\n")
            mount = msgspec.json.decode(_await(helper), type=Mount)
        except (OSError, msgspec.DecodeError) as error:
            raise MountError(f"the mount helper did not answer ({error})") from error
        if mount.error is not None:
            raise (Locked if mount.locked else MountError)(mount.error)
        try:
            yield mount
        finally:
            with suppress(OSError):
                helper.shutdown(socket.SHUT_WR)
                helper.settimeout(programs.SECONDS)
                helper.recv(1)


def _await(helper: socket.socket) -> bytes:
    helper.settimeout(1)
    deadline = time.monotonic() + 3 * programs.SECONDS
    while time.monotonic() < deadline:
        pulse.beat()
        with suppress(TimeoutError):
            return helper.recv(MESSAGE_BYTES)
    raise TimeoutError("timed out")
