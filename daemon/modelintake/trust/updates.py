"""Trust updates: signed, numbered changes to the trust store."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from modelintake.core import limits
from modelintake.core.digests import entry
from modelintake.core.errors import Declined, Refusal, UsageError
from modelintake.core.evidence import (
    TRUST_LINK_FILE,
    TRUST_POLICY_FILE,
    TRUST_SIGNATURE_FILE,
    TRUST_UPDATE_FILE,
    KeyState,
    Trust,
    TrustedKey,
    Versioned,
)
from modelintake.signatures.attestation import Unreadable, decisive
from modelintake.signatures.bundle import Bundle, signers_of
from modelintake.source.tree import FolderTree
from modelintake.trust import edits, keys
from modelintake.trust.edits import Edit
from modelintake.trust.store import TrustStore, UpdateMark

FORMAT = 1
# The type is among the signed bytes, so neither this nor a model's signature can pass for the other.
PAYLOAD_TYPE = "application/vnd.modelintake.trust-update+json"
LINK_TYPE = "application/vnd.modelintake.trust-link+json"
POLICY_TYPE = "application/vnd.modelintake.trust-policy+json"
# An update that has a policy beside it ends in an empty line. That is signed, so nobody can take the policy
# away unnoticed, and it is no new field, which the first release would refuse.
POLICY_ENDING = b"\n\n"

_MAKE_AGAIN = "Make it again, as `modelintake trust pack --help` describes."


class Update(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The content of `modelintake-trust.json`."""

    format: int = FORMAT
    serial: int
    keys: tuple[TrustedKey, ...] = ()  # each in the state that it is to have
    retire: tuple[str, ...] = ()  # signers' names or fingerprints
    revoke: tuple[str, ...] = ()
    pin: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


class UpdateLink(Struct, frozen=True):
    """Names the update before this one. It travels beside it, as the first release takes no new field."""

    update: str  # the SHA-256 of the update that this goes with
    after: str
    after_serial: int


class UpdatePolicy(Struct, frozen=True):
    """A policy that travels beside an update."""

    update: str  # the SHA-256 of the update that this goes with
    text: str


class Claim(Struct, frozen=True):
    """What root needs from a signature file. None of it is believed."""

    signature: bytes
    hint: str | None
    payload: bytes


class UpdateFiles(NamedTuple):
    """An update's files, as they were read."""

    document: bytes
    signature: bytes
    link: bytes | None
    policy: bytes | None

    @property
    def has_policy(self) -> bool:
        """Whether it was made with one, be that there or not."""
        return self.document.endswith(POLICY_ENDING)

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.document).hexdigest()


def read_folder(path: Path) -> UpdateFiles:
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

    def optional(name: str) -> bytes | None:
        return content(name) if os.path.lexists(tree.top / found[0] / name) else None

    return UpdateFiles(
        content(TRUST_UPDATE_FILE),
        content(TRUST_SIGNATURE_FILE),
        optional(TRUST_LINK_FILE),
        optional(TRUST_POLICY_FILE),
    )


def read_claim(data: bytes) -> Claim:
    """Runs in a confined child of the service user, which must not be the one to say who signed."""
    try:
        bundle = Bundle(data)
        if bundle.payload_type not in (PAYLOAD_TYPE, LINK_TYPE, POLICY_TYPE):
            raise Unreadable("it signs something other than a trust update")
    except Unreadable as error:
        message = f"it cannot be checked: {error}"
        raise Refusal("malformed", message, file=TRUST_SIGNATURE_FILE, fix=_MAKE_AGAIN) from error
    return Claim(
        bundle.signature, bundle.hint, b"" if bundle.payload_type == PAYLOAD_TYPE else bundle.payload
    )


def signer_of(document: bytes, claim: Claim, known: Trust) -> TrustedKey:
    """The active key that signed these bytes. Nothing in the update is read before this."""
    if key := decisive(signers_of(claim.signature, PAYLOAD_TYPE, document, known.keys)):
        if key.state != "active":
            raise Declined(
                f"The key of {key.signer} that signed this update is {key.state}, so nothing was changed."
            )
        return key
    if key := known.key(claim.hint or ""):
        message = f"it claims to be by {key.signer}, and is not what was signed, so nothing was changed"
        raise Refusal("bad-signature", message, file=TRUST_UPDATE_FILE, fix=_MAKE_AGAIN)
    message = f"it is signed by the key {claim.hint}, which this box does not trust, so nothing was changed"
    raise Refusal("signer-unknown", message, fix="Sign it with a key that `modelintake trust list` shows.")


def describe(update: Update) -> list[str]:
    verbs = {"active": "add", "retired": "retire", "revoked": "revoke"}
    lines = [f"{verbs[key.state]} {key.signer}: {key.kind} {key.fingerprint}" for key in update.keys]
    named = {"retire": update.retire, "revoke": update.revoke, "pin": update.pin, "deny": update.deny}
    return lines + [f"{verb} {item}" for verb, items in named.items() for item in items]


def read_update(document: bytes) -> Update:
    try:
        if (found := msgspec.json.decode(document, type=Versioned).format) > FORMAT:
            message = f"a newer modelintake made it (format {found}; this one reads {FORMAT})"
            raise Refusal("unsupported-format", message, fix="Upgrade modelintake on this box.")
        update = msgspec.json.decode(document, type=Update)
        for key in update.keys:
            edits.check_signer(key.signer)
            keys.check_carried(key)
        update = replace(update, keys=tuple(map(keys.with_own_revocations, update.keys)))
        for digest in (*update.pin, *update.deny):
            if (read := entry(digest, tag="sha256")) is None or read.digest != digest:
                raise ValueError("a digest in it is not a SHA-256 in lower case")
    except (ValueError, RecursionError, UsageError) as error:
        raise Refusal("malformed", f"{TRUST_UPDATE_FILE} cannot be read: {error}", fix=_MAKE_AGAIN) from error
    return update


def gap(store: TrustStore, link: Claim | None, mark: UpdateMark) -> Iterator[str]:
    """A note, if the link names an update that this box has not applied, or is not the signer's."""
    signer = [key for key in store.keys if key.fingerprint == mark.key]
    try:
        if not (link and signers_of(link.signature, LINK_TYPE, link.payload, signer)):
            raise ValueError
        if (named := msgspec.json.decode(link.payload, type=UpdateLink)).update != mark.sha256:
            raise ValueError
    except ValueError:
        yield f"{TRUST_LINK_FILE} is not signed for this update, so a gap before it cannot be seen."
        return
    if not _was_applied(store, named.after) and named.after_serial != _inherited_serial(store, mark.signer):
        yield (
            f"It follows update {named.after_serial}, which this box has no record of applying. Apply that "
            "one too: its revocations and denials still count."
        )


def carried_policy(store: TrustStore, claim: Claim | None, mark: UpdateMark) -> str:
    """The text of the policy that the update's own key signed for it. Raises Declined."""
    signer = [key for key in store.keys if key.fingerprint == mark.key]
    if claim and signers_of(claim.signature, POLICY_TYPE, claim.payload, signer):
        with suppress(ValueError):
            if (carried := msgspec.json.decode(claim.payload, type=UpdatePolicy)).update == mark.sha256:
                return carried.text
    raise Declined(
        f"{TRUST_POLICY_FILE} is missing, or not signed for this update. Copy the whole folder again."
    )


def apply_in_part(store: TrustStore, update: Update, signer: str) -> Edit:
    """What an update takes away, and its signer's own new keys, so that a rotation locks nobody out.

    It does not count as applied, and can come again.
    """
    after, notes = _take_away(store, update, store.keys)
    for key in update.keys:
        if key.state == "active" and key.signer.lower() == signer.lower() and not edits.obstacle(after, key):
            after = edits.add_keys(after, [key])
    return Edit(after, tuple(notes))


def apply_update(store: TrustStore, update: Update, mark: UpdateMark) -> Edit:
    """The store after an update. The caller has checked that the signer may make one.

    An update that comes after a later one only takes trust away. Raises Declined if that changes nothing.
    """
    if _was_applied(store, mark.sha256):
        raise Declined(
            f"Update {update.serial} of {mark.signer} is already applied. It is a replay, so nothing was "
            "changed."
        )
    siblings = _serial_keys(store, mark.signer)
    inherited = _inherited_serial(store, mark.signer)
    last = max(inherited, *(store.updates.get(fingerprint, -1) for fingerprint in siblings))
    if update.serial > last:
        after, notes = _take_away(store, update, store.keys)
        for key in (key for key in update.keys if key.state == "active"):
            if problem := edits.obstacle(after, key):
                notes.append(problem)  # and go on: the revocations beside it still matter
            else:
                after = edits.add_keys(after, [key])
                notes += keys.remarks(key)
        after = replace(edits.pin(after, update.pin), updates=store.updates | {mark.key: update.serial})
        return Edit(after, tuple(notes), mark)

    later = (
        c for c in store.log if c.update and c.update.key in siblings and c.update.serial >= update.serial
    )
    undated = update.serial <= inherited
    after, notes = _take_away(store, update, None if undated else store.keys[: next(later).keys_before])
    order = f"This is update {update.serial}, and {mark.signer}'s update {last} is already applied."
    if update.pin or any(key.state == "active" for key in update.keys):
        notes.append("Its keys and pins are not added. Put those that you still want in a new update.")
    notes += [
        f"Update {last} was signed by a key that was lost in a reset. If that key was stolen, run "
        f"`modelintake trust revoke {lost}`, and its serials no longer count."
        for lost in edits.once_of(store.lost, mark.signer)
        if store.updates.get(lost) == last
    ]
    if after == store:
        raise Declined(
            "\n".join([f"{order} It is a replay or an older one, so nothing was changed.", *notes])
        )
    return Edit(after, (f"{order} So it only takes trust away.", *notes), mark)


def _take_away(
    store: TrustStore, update: Update, meant: tuple[TrustedKey, ...] | None
) -> tuple[TrustStore, list[str]]:
    """Apply the demotions and denials.

    A signer's name stands for its keys among `meant`, if that is known, and those from before a reset.
    """
    notes = []
    # Naming a signer means its keys so far, so that one update can swap them for a new one.
    brought = {key.fingerprint for key in update.keys if key.state == "active"}
    earlier = {key.fingerprint for key in meant or ()} - brought
    demotions: dict[KeyState, tuple[str, ...]] = {"retired": update.retire, "revoked": update.revoke}
    for state, selectors in demotions.items():
        for which in selectors:
            found = edits.select(store, which)
            former = edits.once_of(store.former, which)
            by_name = bool(former) or any(key.signer.lower() == which.lower() for key in found)
            chosen = [key.fingerprint for key in found if key.fingerprint in earlier or not by_name]
            chosen += [mark for mark in former if mark not in brought]
            if not found and edits.FINGERPRINT.fullmatch(which):
                store = edits.bar(store, which, state)
            elif by_name and meant is None:
                marks = {*(key.fingerprint for key in found), *former} - brought
                if doubtful := sorted(m for m in marks if edits.demote_each(store, [m], state) != store):
                    notes.append(
                        f"It names {which} to be {state}, and this box cannot tell which keys that meant: "
                        f"{', '.join(doubtful)}. Run `modelintake trust {state[:-1]} FINGERPRINT` for each "
                        "one that it did."
                    )
            elif chosen:
                store = edits.demote_each(store, chosen, state)
            elif by_name:
                notes.append(f"No key of {which} is {state} by it: each came with it, or after a later one.")
            else:
                notes.append(f"This box has no signer or key '{which}' to be {state}.")
    for key in update.keys:
        if key.state != "active":
            store = edits.demote(store, edits.select(store, key.fingerprint), key.state)
            store = edits.add_keys(store, [key])
        for subkey in (*key.retired_subkeys, *key.revoked_subkeys):
            state = "revoked" if subkey in key.revoked_subkeys else "retired"
            store = edits.bar(store, f"{key.fingerprint}/{subkey}", state)
    return edits.deny(store, update.deny), notes


def _was_applied(store: TrustStore, sha256: str) -> bool:
    return any(change.update and change.update.sha256 == sha256 for change in store.log)


def _serial_keys(store: TrustStore, signer: str) -> set[str]:
    """A revoked key's serials are forgotten, or whoever stole it could block every later update."""
    marks = {key.fingerprint for key in store.keys if key.signer == signer and key.state != "revoked"}
    return marks | {other for other, mark in store.other_forms.items() if mark in marks}


def _inherited_serial(store: TrustStore, signer: str) -> int:
    """The signer's last update before the log began, in format 1 or in a store that was lost."""
    serials = store.log[0].serials if store.log else {}
    former = filterfalse(store.trust.is_revoked, edits.once_of(store.former, signer))
    return max((serials.get(mark, -1) for mark in (*_serial_keys(store, signer), *former)), default=-1)
