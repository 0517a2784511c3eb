"""`trust pack` on the workstation, and `trust apply` on the box."""

import os
from collections.abc import Iterable
from pathlib import Path

import click
from msgspec.structs import replace

from modelintake.cli.common import emit, json_option
from modelintake.cli.display import say
from modelintake.cli.signing import key_option, out_argument, serial_option, signing_key
from modelintake.cli.trust_changes import change, dry_run_option, rehearse
from modelintake.core import limits
from modelintake.core.errors import Declined, UsageError
from modelintake.core.evidence import TRUST_SIGNATURE_FILE, TRUST_UPDATE_FILE, KeyState, TrustedKey
from modelintake.packing import target
from modelintake.packing.seal import seal_update
from modelintake.policy.load import load_policy
from modelintake.source.tree import FolderTree
from modelintake.system.child import Jail, run_confined
from modelintake.system.privilege import as_service_user
from modelintake.system.root import Root
from modelintake.trust import store as trust_store
from modelintake.trust import updates
from modelintake.trust.keys import read_key_file
from modelintake.trust.pins import read_digests
from modelintake.trust.store import TrustStore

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
@json_option
def pack(
    out: Path,
    key_file: Path,
    serial: int,
    add: tuple[tuple[str, Path], ...],
    retire: tuple[str, ...],
    revoke: tuple[str, ...],
    pin: tuple[str, ...],
    deny: tuple[str, ...],
    as_json: bool,
) -> None:
    """Make the folder OUT a signed trust update.

    Each option may be repeated. A box takes the update only from a signer with `trust_updates: true`.
    """
    if not (add or retire or revoke or pin or deny):
        raise UsageError("The update would change nothing. Give --add, --retire, --revoke, --pin or --deny.")
    target.require_empty(out)
    added = [key for name, file in add for key in read_key_file(trust_store.check_signer(name), file)]
    update = updates.Update(
        serial=serial,
        keys=(*added, *_from_files(retire, "retired"), *_from_files(revoke, "revoked")),
        retire=tuple(trust_store.check_selector(which) for which in retire if not os.path.isfile(which)),
        revoke=tuple(trust_store.check_selector(which) for which in revoke if not os.path.isfile(which)),
        pin=tuple(read_digests(pin)),
        deny=tuple(read_digests(deny)),
    )
    seal_update(update, signing_key(key_file), out)
    if as_json:
        emit(path=str(out), serial=serial, changes=updates.describe(update))
        return
    for line in updates.describe(update):
        say(line)
    say(f"{out} is trust update {serial}, written and synced. On the box: sudo modelintake trust apply PATH")


def _from_files(selectors: Iterable[str], state: KeyState) -> list[TrustedKey]:
    """The key itself travels, so that a box that has not seen it yet will never take it."""
    files = [Path(which) for which in selectors if os.path.isfile(which)]
    return [
        replace(key, state=state)
        for file in files
        for key in read_key_file(trust_store.signer_from(file), file)
    ]


@click.command()
@click.argument("path", type=click.Path(path_type=Path, exists=True))
@dry_run_option
@json_option
@click.pass_obj
def apply(root: Root, path: Path, dry_run: bool, as_json: bool) -> None:
    """Verify the trust update in the folder PATH, and apply it."""
    document, signature = _read(path)
    policy = load_policy(root.policy)
    claim = as_service_user(
        root,
        lambda: run_confined("modelintake.trust.updates:read_claim", signature, updates.Claim, Jail()),
        updates.Claim,
    )
    notes: list[str] = []

    def make(store: TrustStore) -> TrustStore:
        key = updates.signer_of(document, claim, store.trust)
        if not policy.signer(key.signer).trust_updates:
            raise Declined(
                f"{key.signer} signed this update, and may not make one, so nothing was changed. To allow "
                f"it, put `signers: {{{key.signer}: {{trust_updates: true}}}}` in {root.policy}."
            )
        update = updates.read_update(document)
        applied = updates.apply_update(store, update, key)
        notes.extend([*applied.skipped, f"This is update {update.serial}, signed by {key.signer}."])
        return applied.store

    (rehearse if dry_run else change)(root, make, as_json, notes=notes)


def _read(path: Path) -> tuple[bytes, bytes]:
    """Root reads these, from a place that others can write to, so no link is followed."""
    tree = FolderTree(path)
    inner = [""] + [
        f"{entry.name}/" for entry in tree.entries("") if entry.kind == "folder" and not tree.focus
    ]
    found = [folder for folder in inner if os.path.lexists(tree.top / folder / TRUST_UPDATE_FILE)]
    if not found:
        raise UsageError(
            f"There is no {TRUST_UPDATE_FILE} in {path}. Give the folder that `trust pack` made."
        )
    if len(found) > 1 and found[0]:
        raise UsageError(
            f"There are several updates: {', '.join(sorted(found))}. Apply each, the oldest first."
        )

    def content(name: str) -> bytes:
        try:
            with open(tree.open(found[0] + name), "rb") as file:
                data = file.read(limits.TRUST_BYTES + 1)
        except OSError as error:
            raise Declined(f"{name} cannot be read: {error.strerror}. Copy the whole folder again.") from None
        if len(data) > limits.TRUST_BYTES:
            raise Declined(f"{name} is too large to be part of a trust update.")
        return data

    return content(TRUST_UPDATE_FILE), content(TRUST_SIGNATURE_FILE)
