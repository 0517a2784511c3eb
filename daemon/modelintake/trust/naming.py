"""The ways in which an admin may name a key that the box has. A trust update has only the exact ones."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from modelintake.core import text
from modelintake.core.errors import UsageError
from modelintake.core.evidence import KeyState, TrustedKey, primary_of, spellings
from modelintake.trust import edits
from modelintake.trust.store import TrustStore

_SHORTEST = 8  # characters of a fingerprint, so that a mistyped signer is never taken for one


def demoted(store: TrustStore, which: str, state: KeyState, known: Mapping[str, Sequence[str]]) -> TrustStore:
    """Retire or revoke what an admin typed. Raises UsageError if nothing fits.

    `known` are the keys in the ledger, with their signers. A signer's name stands for each key that the box
    ever had under it. A key that was lost can also be named by its file or its whole fingerprint.
    """
    known = {**store.former, **known}
    if own := edits.once_of(known, which):
        return edits.demote_each(edits.demote(store, edits.select(store, which), state), own, state)
    lost = _lost_keys(store, which, known)
    try:
        for name in spelled_out(store, which):
            store = edits.demote_named(store, name, state)
    except UsageError:
        if not lost:
            raise
    return edits.demote_each(store, lost, state)


def _lost_keys(store: TrustStore, which: str, known: Iterable[str]) -> list[str]:
    """The fingerprints that a file or a fingerprint stands for, among those that the store does not have."""
    typed, found = {which.replace(" ", "").lower()}, list[str]()
    lost = [mark for mark in known if not store.trust.key(mark)]
    if lost and not edits.select(store, which) and os.path.isfile(which):
        from modelintake.signatures.bundle import fingerprints

        typed = {mark for key in _read(Path(which)) for mark in fingerprints(key)}
    for mark in lost:
        if (primary := primary_of(mark)).lower() in typed:
            found.append(primary)
        elif typed & spellings(mark):
            found.append(mark)
    return found


def spelled_out(store: TrustStore, which: str) -> list[str]:
    """The fingerprints that a key's file or the start of one stands for, or else what was typed.

    A signer's name and a whole fingerprint come first. Raises UsageError if the start fits several keys,
    or if the box has none of the file's.
    """
    if edits.select(store, which):
        return [which]
    if os.path.isfile(which):
        return _in_file(store, Path(which))
    typed = which.replace(" ", "").lower().removeprefix("sha256:")
    found = [key for key in store.keys if key.fingerprint.lower().removeprefix("sha256:").startswith(typed)]
    if len(typed) < _SHORTEST or not found:
        return [which]
    if len(found) > 1:
        listed = text.some(f"{key.fingerprint} of {key.signer}" for key in found)
        raise UsageError(f"Several keys start with {which}: {listed}. Type more of it.")
    return [found[0].fingerprint]


def in_every_form(store: TrustStore, which: str) -> set[str]:
    """Each fingerprint that a record may have for the keys that `which` names."""
    from modelintake.signatures.bundle import fingerprints

    keys = (key for name in spelled_out(store, which) for key in edits.select(store, name))
    return {mark for key in keys for mark in fingerprints(key)}


def _read(file: Path) -> Sequence[TrustedKey]:
    from modelintake.trust.keys import read_key_file

    return read_key_file(edits.signer_from(file), file)


def _in_file(store: TrustStore, file: Path) -> list[str]:
    keys = _read(file)
    if found := [known.fingerprint for key in keys for known in edits.select(store, key.fingerprint)]:
        return found
    raise UsageError(
        f"This box does not have the key in {file}, which is {text.some(key.fingerprint for key in keys)}. "
        "`modelintake trust list` shows those that it has."
    )
