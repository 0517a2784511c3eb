"""`unlock`: hands a typed password to the mount helper. The daemon sees only that one is on offer."""

import os
import socket
import time
from contextlib import suppress

import pyudev

from modelintake.core import limits, text
from modelintake.core.errors import Declined, PolicyError, UsageError
from modelintake.helpers import programs
from modelintake.helpers.unlocking import OPENED
from modelintake.policy.load import load_policy
from modelintake.service.usb.rules import objection
from modelintake.system import sticks
from modelintake.system.root import Root
from modelintake.system.sticks import Stick, Volume


def locked_volume(root: Root, which: str | None) -> tuple[Stick, Volume]:
    """The one locked volume that is plugged in, or the one with this device or label. Raises UsageError."""
    if not root.is_system:
        raise UsageError("Only the installed service reads sticks. Unlock and mount it, and use `import`.")
    if os.geteuid():
        raise UsageError("Only root can reach the mount helper. Run: sudo modelintake unlock")
    locked = [
        (stick, volume)
        for disk in sticks.disks(pyudev.Context())
        if (stick := sticks.describe(disk)) and not sticks.in_use(disk)
        for volume in stick.volumes
        if volume.file_system in sticks.ENCRYPTIONS
    ]
    if not locked:
        raise UsageError("No LUKS or BitLocker stick is locked here. See `systemctl status modelintake`.")
    chosen = [(s, v) for s, v in locked if which in (None, v.name, f"/dev/{v.name}", v.label)]
    if len(chosen) != 1:
        devices = text.some([f"/dev/{volume.name}" for _, volume in locked])
        raise UsageError(f"Name one of the locked volumes: {devices}.")
    with suppress(PolicyError):  # the daemon keeps to the policy that it has
        if refusal := objection(load_policy(root.policy).usb, chosen[0][0]):
            raise Declined(f"{refusal}.")
    return chosen[0]


def offer(stick: Stick, volume: Volume, password: bytes) -> None:
    """Return once the helper has opened the volume with this password. Raises Declined if it could not."""
    path = sticks.offer(stick, volume)
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        try:
            path.chmod(0o600)  # nobody can connect before `listen`
            listener.listen(1)
            helper = _await_helper(listener, stick)
        finally:
            path.unlink(missing_ok=True)
    with helper, helper.makefile("rb") as stream:
        helper.settimeout(2 * programs.SECONDS)
        helper.sendall(password)
        helper.shutdown(socket.SHUT_WR)
        answer = stream.read(limits.MESSAGE_CHARS)
    if answer != OPENED:
        cause = text.printable(os.fsdecode(answer)) or "the mount helper gave no answer"
        raise Declined(f"{volume.title} is still locked: {cause}.")


def _await_helper(listener: socket.socket, stick: Stick) -> socket.socket:
    listener.settimeout(1)
    deadline = time.monotonic() + limits.UNLOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(TimeoutError):
            return listener.accept()[0]
        if not stick.present():
            raise UsageError("The stick was pulled. Plug it in again, and then run `unlock`.")
    raise UsageError(
        f"The daemon did not ask for the stick in {limits.UNLOCK_SECONDS} s, so it is still locked. "
        "See `systemctl status modelintake`, and run `unlock` when it is running and not busy."
    )
