"""What the commands that use a private key share."""

import os
import sys
import time
from pathlib import Path

import click

from modelintake.core.errors import UsageError
from modelintake.packing.keypair import SigningKey, open_key
from modelintake.provenance.package import MAX_SERIAL

PASSPHRASE_VARIABLE = "MODELINTAKE_PASSPHRASE"

out_argument = click.argument("out", type=click.Path(path_type=Path, readable=False))
key_option = click.option(
    "--key",
    "key_file",
    required=True,
    metavar="FILE",
    type=click.Path(path_type=Path, exists=True, dir_okay=False),
    help=f"The NAME.key from `keygen`. Its passphrase is asked for, or taken from {PASSPHRASE_VARIABLE}.",
)
serial_option = click.option(
    "--serial",
    metavar="N",
    type=click.IntRange(0, MAX_SERIAL),
    default=lambda: int(time.time()),
    help="Higher means newer. The default is the Unix time.",
)


def passphrase(question: str, otherwise: str = "", *, twice: bool = False) -> bytes:
    """From the environment, the terminal, or the first line of standard input."""
    if given := os.environ.get(PASSPHRASE_VARIABLE):
        return os.fsencode(given)
    if sys.stdin.isatty():
        return os.fsencode(click.prompt(question, hide_input=True, confirmation_prompt=twice, err=True))
    if line := sys.stdin.buffer.readline().rstrip(b"\r\n"):
        return line
    raise UsageError(f"There is no terminal to ask for a passphrase. Set {PASSPHRASE_VARIABLE}{otherwise}.")


def signing_key(path: Path) -> SigningKey:
    return open_key(path, lambda: passphrase(f"Passphrase for {path}"))
