"""`trust pack` on the workstation, and `trust apply` on the box."""

import os
from collections.abc import Iterable
from pathlib import Path

import click
from msgspec.structs import replace

from modelintake.cli.common import emit, json_option, reason_option
from modelintake.cli.screen import say, speak_of
from modelintake.cli.signing import key_option, out_argument, serial_option, signing_key
from modelintake.cli.trust_changes import dry_run_option, report
from modelintake.core import limits
from modelintake.core.errors import UsageError
from modelintake.core.evidence import KeyState, TrustedKey
from modelintake.packing import target
from modelintake.packing.seal import seal_update
from modelintake.system.files import decode, read_bounded
from modelintake.system.root import Root
from modelintake.trust import edits, updates
from modelintake.trust.keys import read_key_file
from modelintake.trust.pins import read_digests

_WHICH = "NAME|FINGERPRINT|FILE"


@click.command()
@out_argument
@key_option
@serial_option
@click.option("--add", metavar="NAME FILE", type=(str, Path), multiple=True, help="Trust a public key.")
@click.option("--retire", metavar=_WHICH, multiple=True, help="Retire a signer's keys so far, or one key.")
@click.option("--revoke", metavar=_WHICH, multiple=True, help="Revoke a signer's keys so far, or one key.")
@click.option("--pin", metavar="HEX|LIST", multiple=True, help="Pin digests.")
@click.option("--deny", metavar="HEX|LIST", multiple=True, help="Deny digests.")
@click.option(
    "--after",
    metavar="DIR",
    type=click.Path(path_type=Path, exists=True),
    help="The update before this one, so that a box that missed it says so.",
)
@click.option(
    "--policy",
    metavar="FILE",
    type=click.Path(path_type=Path, exists=True, dir_okay=False),
    help="A policy for each box that gives this signer `policy_updates: true`.",
)
@json_option
def pack(
    out: Path,
    key_name: str,
    serial: int,
    add: tuple[tuple[str, Path], ...],
    retire: tuple[str, ...],
    revoke: tuple[str, ...],
    pin: tuple[str, ...],
    deny: tuple[str, ...],
    after: Path | None,
    policy: Path | None,
    as_json: bool,
) -> None:
    """Make the folder OUT a signed trust update.

    Each option may be repeated. A box takes the update only from a signer with `trust_updates: true`.
    """
    if not (add or retire or revoke or pin or deny or policy):
        raise UsageError(
            "The update would change nothing. Give --add, --retire, --revoke, --pin, --deny or --policy."
        )
    target.require_empty(out)
    carried = _policy_text(policy) if policy else None
    added = [key for name, file in add for key in read_key_file(edits.check_signer(name), file)]
    update = updates.Update(
        serial=serial,
        keys=(*added, *_from_files(retire, "retired"), *_from_files(revoke, "revoked")),
        retire=tuple(edits.check_selector(which) for which in retire if not os.path.isfile(which)),
        revoke=tuple(edits.check_selector(which) for which in revoke if not os.path.isfile(which)),
        pin=tuple(read_digests(pin)),
        deny=tuple(read_digests(deny)),
    )
    seal_update(update, signing_key(key_name), out, updates.read_folder(after) if after else None, carried)
    changes = updates.describe(update) + [f"policy {policy}"] * bool(policy)
    if as_json:
        emit(path=str(out), serial=serial, changes=changes)
        return
    speak_of(None)
    for line in changes:
        say(line)
    say(
        f"{out} is trust update {serial}, written and synced. On the box: `sudo modelintake trust apply PATH`"
    )


def _policy_text(path: Path) -> str:
    from modelintake.policy import shared

    text = decode(read_bounded(path, limits.POLICY_BYTES))
    shared.check(text, str(path))
    return text


def _from_files(selectors: Iterable[str], state: KeyState) -> list[TrustedKey]:
    """The key itself travels, so that a box that has not seen it yet will never take it."""
    files = [Path(which) for which in selectors if os.path.isfile(which)]
    return [
        replace(key, state=state) for file in files for key in read_key_file(edits.signer_from(file), file)
    ]


@click.command()
@click.argument("path", type=click.Path(path_type=Path, exists=True))
@dry_run_option
@reason_option()
@json_option
@click.pass_obj
def apply(root: Root, path: Path, dry_run: bool, reason: str | None, as_json: bool) -> None:
    """Verify the trust update in the folder PATH, and apply it.

    One that comes after a later one still revokes, retires and denies, and adds nothing. So does one whose
    policy is refused, with exit code 1.
    """
    from modelintake.cli.opening import open_box  # needs Linux, and `trust pack` does not

    with open_box(root) as box:
        outcome = box.trust.apply(path, reason, dry_run=dry_run)
    report(outcome, as_json, dry_run=dry_run, withdraws=True, unchanged="No key, pin or denial changed.")
