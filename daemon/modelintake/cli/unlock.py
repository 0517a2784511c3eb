import os
import sys

import click

from modelintake.cli.common import emit, json_option
from modelintake.cli.screen import say
from modelintake.core import limits
from modelintake.core.errors import UsageError
from modelintake.service.usb import unlock
from modelintake.system.root import Root


@click.command()
@click.argument("device", required=False)
@json_option
@click.pass_obj
def command(root: Root, device: str | None, as_json: bool) -> None:
    """Unlock a LUKS or BitLocker stick with a typed password, so that the daemon can read it.

    DEVICE, such as /dev/sdb1 or a label, is needed only if several are locked. With no terminal, the
    password is the first line of standard input. The exit code is 1 if the stick stays locked.
    """
    stick, volume = unlock.locked_volume(root, device)
    password = _password(f"Password for {volume.title}")
    click.echo("Waiting for the daemon to ask for the stick", err=True)
    unlock.offer(stick, volume, password)
    if as_json:
        emit(unlocked=f"/dev/{volume.name}")
    else:
        say(f"Unlocked {volume.title}, read-only. For the verdicts: `systemctl status modelintake`")


def _password(question: str) -> bytes:
    if sys.stdin.isatty():
        return os.fsencode(click.prompt(question, hide_input=True, err=True))
    if line := sys.stdin.buffer.readline(limits.STICK_KEY_BYTES).rstrip(b"\r\n"):
        return line
    raise UsageError("There is no terminal to ask for the password, and none on standard input.")
