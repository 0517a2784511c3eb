import shlex

import click

from modelintake.cli.common import emit, json_option
from modelintake.cli.screen import keep_whole, say
from modelintake.cli.signing import passphrase
from modelintake.packing.keypair import generate, key_files
from modelintake.trust.edits import signer_from


@click.command()
@click.argument("name")
@click.option("--no-passphrase", is_flag=True, help="Leave the private key unencrypted.")
@json_option
def command(name: str, no_passphrase: bool, as_json: bool) -> None:
    """Write NAME.key, which signs and stays on the workstation, and NAME.pub, which goes to the box.

    The passphrase is asked for, or taken from MODELINTAKE_PASSPHRASE.
    """
    private, public = key_files(name)
    secret = None
    if not no_passphrase:
        secret = passphrase("Passphrase for the new key", ", or give --no-passphrase", twice=True)
    fingerprint = generate(private, public, secret)
    if as_json:
        emit(private=str(private), public=str(public), fingerprint=fingerprint, encrypted=bool(secret))
        return
    say(f"Private key: {private}{'' if secret else ' (not encrypted)'}. Keep it on this machine.")
    say(f"Public key:  {public}")
    say(f"Fingerprint: {fingerprint}")
    say("On the box, run this and compare the fingerprint that it prints:")
    keep_whole(add := f"sudo modelintake trust add {signer_from(public)} {shlex.quote(public.name)}")
    say(f"  {add}")
