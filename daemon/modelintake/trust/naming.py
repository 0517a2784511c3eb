"""The ways in which an admin may name a key that the box has. A trust update has only the exact ones."""

import os
from collections.abc import Callable
from pathlib import Path

from modelintake.core import text
from modelintake.core.errors import UsageError
from modelintake.core.evidence import KeyState
from modelintake.trust import edits
from modelintake.trust.store import TrustStore

_SHORTEST = 8  # characters of a fingerprint, so that a mistyped signer is never taken for one


def demoted(store: TrustStore, which: str, state: KeyState, has_vouched: Callable[[str], bool]) -> TrustStore:
    """Retire or revoke what an admin typed. Raises UsageError if nothing fits.

    A key that vouched here and was lost in a reset can still be named by its whole fingerprint.
    """
    for name in spelled_out(store, which):
        try:
            store = edits.demote_named(store, name, state)
        except UsageError:
            if not has_vouched(name.replace(" ", "")):
                raise
            store = edits.bar(store, name, state)
    return store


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


def _in_file(store: TrustStore, file: Path) -> list[str]:
    from modelintake.trust.keys import read_key_file

    keys = read_key_file(edits.signer_from(file), file)
    if found := [known.fingerprint for key in keys for known in edits.select(store, key.fingerprint)]:
        return found
    raise UsageError(
        f"This box does not have the key in {file}, which is {text.some(key.fingerprint for key in keys)}. "
        "`modelintake trust list` shows those that it has."
    )
