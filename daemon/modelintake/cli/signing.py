"""What the commands that use a private key share."""

import os
import sys
import time
from pathlib import Path

import click

from modelintake.core import limits
from modelintake.core.errors import UsageError
from modelintake.packing import pkcs11_key, ssh_agent
from modelintake.packing.keypair import open_key
from modelintake.provenance.package import MAX_SERIAL
from modelintake.signatures.bundle import SigningKey
from modelintake.system.files import decode, read_bounded

PASSPHRASE_VARIABLE = "MODELINTAKE_PASSPHRASE"

out_argument = click.argument("out", type=click.Path(path_type=Path, readable=False))
key_option = click.option(
    "--key",
    "key_name",
    required=True,
    metavar="KEY",
    help="The NAME.key from `keygen`, a pkcs11: URI, or ssh-agent[:FINGERPRINT]. A passphrase or a PIN is "
    f"asked for, or taken from {PASSPHRASE_VARIABLE}.",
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


def signing_key(name: str) -> SigningKey:
    """The key that `--key` names. An SSH `.pub` file names its private half in the agent."""
    if name.lower().startswith(pkcs11_key.PREFIX):
        return pkcs11_key.TokenKey(name, lambda token: passphrase(f"PIN for {token}", " to the token's PIN"))
    scheme, _, selector = name.partition(":")
    if scheme.lower() == ssh_agent.PREFIX:
        if not os.path.isfile(selector):
            return ssh_agent.find(selector)
        name = selector
    path = Path(name)
    if not path.exists() or path.is_dir():
        shown = name.partition("?")[0].partition("pin-value")[0]  # a mistyped URI may hold a PIN
        raise UsageError(f"There is no key file {shown}. --key takes a file, a pkcs11: URI or ssh-agent.")
    if path.is_file():  # a pipe can be read only once
        content = decode(read_bounded(path, limits.KEY_FILE_BYTES)).strip()
        if content.startswith(("ecdsa-", "ssh-", "sk-")):
            return ssh_agent.holder_of(content.encode())
    return open_key(path, lambda: passphrase(f"Passphrase for {path}"))
