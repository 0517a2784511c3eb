"""The trust store: one file, replaced in one step, and the changes that may be made to it.

A key only ever moves from active to retired to revoked, and no key and no denial is ever removed.
"""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from modelintake.core import limits, text
from modelintake.core.errors import UsageError
from modelintake.core.evidence import KeyState, Trust, TrustedKey, Versioned
from modelintake.system.files import read_bounded, write_durably

FORMAT = 1
STORE_FILE = "trust.json"
STATES = ("active", "retired", "revoked")

_SIGNER = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}")
_SELECTOR = re.compile(rf"{_SIGNER.pattern}|[0-9A-Fa-f ]{{40,}}|(?:SHA256:|RW)[A-Za-z0-9+/]{{43,}}")


class TrustError(UsageError):
    """The store cannot be read, so nothing can be decided."""


class TrustStore(Struct, frozen=True, forbid_unknown_fields=True):
    format: int
    keys: tuple[TrustedKey, ...]
    pins: tuple[str, ...]
    denied: tuple[str, ...]
    updates: dict[str, int]  # by fingerprint: the serial of the last trust update that the key signed

    @property
    def trust(self) -> Trust:
        return Trust(self.keys, frozenset(self.pins), frozenset(self.denied))


def load_trust(folder: Path) -> Trust:
    return load_store(folder).trust


def load_store(folder: Path) -> TrustStore:
    path = folder / STORE_FILE
    try:
        data = read_bounded(path, limits.TRUST_BYTES)
    except FileNotFoundError:
        return TrustStore(FORMAT, (), (), (), {})
    try:
        if (found := msgspec.json.decode(data, type=Versioned).format) > FORMAT:
            raise TrustError(
                f"{path} was written by a newer modelintake (format {found}; this one reads {FORMAT}). "
                "Install that release again."
            )
        return msgspec.json.decode(data, type=TrustStore)
    except (ValueError, RecursionError) as error:
        raise TrustError(
            f"The trust store {path} is damaged ({text.printable(str(error))}), so no model can be judged. "
            "Restore it from a backup. Deleting it would forget every revocation."
        ) from error


def change_store(folder: Path, change: Callable[[TrustStore], TrustStore]) -> tuple[TrustStore, TrustStore]:
    """Make one change under the store's lock. Gives the store before and after."""
    from modelintake.system import locks  # not on every system that only reads the store

    if not folder.is_dir():
        folder.mkdir()
        os.chmod(folder, 0o755)
    with locks.hold(folder / ".lock"):
        before = load_store(folder)
        after = change(before)
        if after != before:
            data = msgspec.json.format(msgspec.json.encode(after)) + b"\n"
            if len(data) > limits.TRUST_BYTES:
                raise UsageError(f"This would take the trust store past {text.size(limits.TRUST_BYTES)}.")
            write_durably(folder / STORE_FILE, data)
    return before, after


def check_signer(name: str) -> str:
    if not _SIGNER.fullmatch(name):
        raise UsageError(
            f"'{text.printable(text.shorten(name))}' cannot be a signer's name. Use up to 64 letters, "
            "digits, '_', '.', '@' and '-', such as it-team."
        )
    return name


def signer_from(file: Path) -> str:
    """A signer's name that suits a key file."""
    return re.sub(r"[^A-Za-z0-9_.@-]+", "-", file.stem).strip("_.@-")[:64] or "signer"


def check_selector(which: str) -> str:
    """A mistyped path must not pass for a signer that no box has."""
    if which.endswith((".pub", ".pem", ".asc", ".gpg", ".crt", ".key")) or not _SELECTOR.fullmatch(which):
        raise UsageError(f"'{which}' is no file, and no signer's name or key's fingerprint.")
    return which


def obstacle(store: TrustStore, key: TrustedKey) -> str | None:
    """Why this key cannot be added, if it cannot."""
    known = store.trust.key(key.fingerprint)
    if known and known.state != "active":
        return (
            f"The key {key.fingerprint} of {known.signer} is {known.state}, and cannot be trusted again "
            "under any name. Make a new one."
        )
    if known and known.signer.lower() != key.signer.lower():
        return f"The key {key.fingerprint} already belongs to {known.signer}, and a key has one signer."
    return None


def add_keys(store: TrustStore, keys: Iterable[TrustedKey]) -> TrustStore:
    """Adding a key again refreshes it, as when an OpenPGP key has gained a subkey."""
    keys = list(keys)
    if problems := [problem for key in keys if (problem := obstacle(store, key))]:
        raise UsageError("\n".join(problems))
    spellings = {key.signer.lower(): key.signer for key in store.keys}
    merged = {key.fingerprint: key for key in store.keys}
    for key in keys:
        signer = spellings.setdefault(key.signer.lower(), check_signer(key.signer))
        merged[key.fingerprint] = replace(key, signer=signer)
    return replace(store, keys=tuple(merged.values()))


def select(store: TrustStore, which: str) -> list[TrustedKey]:
    """The key with this fingerprint, else every key of the signer with this name."""
    typed = which.replace(" ", "").lower()
    return [key for key in store.keys if key.fingerprint.lower() == typed] or [
        key for key in store.keys if key.signer.lower() == typed
    ]


def demote(store: TrustStore, keys: Iterable[TrustedKey], state: KeyState) -> TrustStore:
    """Retire or revoke keys. A revoked key stays revoked."""
    chosen = {key.fingerprint for key in keys if STATES.index(key.state) < STATES.index(state)}
    changed = (replace(key, state=state) if key.fingerprint in chosen else key for key in store.keys)
    return replace(store, keys=tuple(changed))


def pin(store: TrustStore, digests: Iterable[str]) -> TrustStore:
    return replace(store, pins=tuple(sorted({*store.pins, *digests} - set(store.denied))))


def unpin(store: TrustStore, digests: Iterable[str]) -> TrustStore:
    return replace(store, pins=tuple(sorted(set(store.pins) - set(digests))))


def deny(store: TrustStore, digests: Iterable[str]) -> TrustStore:
    denied = {*store.denied, *digests}
    return replace(unpin(store, denied), denied=tuple(sorted(denied)))


def differences(before: TrustStore, after: TrustStore) -> list[str]:
    """What changed, one line each, for the admin and the ledger."""
    lines = []
    old_keys = {key.fingerprint: key for key in before.keys}
    for key in after.keys:
        old = old_keys.get(key.fingerprint)
        if key == old:
            continue
        verb: str = key.state if key.state != "active" else "refreshed" if old else "added"
        subject = f" ({key.subject})" if key.subject and key.kind != "ssh" else ""
        lines.append(text.printable(f"{verb} {key.signer}: {key.kind} {key.fingerprint}{subject}"))
    for verb, has, had in (
        ("pinned", after.pins, before.pins),
        ("unpinned", before.pins, after.pins),
        ("denied", after.denied, before.denied),
    ):
        lines += [f"{verb} {digest}" for digest in sorted(set(has) - set(had))]
    return lines
