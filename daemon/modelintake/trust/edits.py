"""The changes that may be made to a trust store. Each gives a new store, and writes nothing.

A key only ever moves from active to retired to revoked, and no key and no denial is ever removed.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from modelintake.core import text
from modelintake.core.errors import UsageError
from modelintake.core.evidence import KeyState, TrustedKey, primary_of
from modelintake.signatures.packets import OpenPgpKey, unarmour
from modelintake.trust.store import Change, TrustStore, UpdateMark

STATES = ("active", "retired", "revoked")

_SIGNER = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}")
FINGERPRINT = re.compile(r"[0-9A-Fa-f ]{40,}(?:/[0-9A-Fa-f ]{40,})?|(?:SHA256:|RW)[A-Za-z0-9+/]{43,}")
_SELECTOR = re.compile(f"{_SIGNER.pattern}|{FINGERPRINT.pattern}")


class Edit(NamedTuple):
    """A store as a change would leave it."""

    store: TrustStore
    notes: tuple[str, ...] = ()
    update: UpdateMark | None = None
    before_saving: Callable[[], None] | None = None  # writes what goes with it, under the store's lock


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
    """Why this key cannot be added, if it cannot. One that brings a revocation always can."""
    known = store.trust.key(key.fingerprint)
    if key.state != "active" or (known and _newly_demoted_subkeys(known, key)):
        return None
    known = known or next(iter(_forms(store, key)), None)
    if (state := _state_of(store, key)) != "active":
        whose = f" of {known.signer}" if known else ""
        return (
            f"The key {key.fingerprint}{whose} is {state}, and cannot be trusted again under any name. "
            "Make a new one."
        )
    if known and known.signer.lower() != key.signer.lower():
        return f"The key {key.fingerprint} already belongs to {known.signer}, and a key has one signer."
    return None


def _fingerprints(key: TrustedKey) -> set[str]:
    from modelintake.signatures.bundle import fingerprints  # brings in cryptography

    return fingerprints(key)


def _forms(store: TrustStore, key: TrustedKey) -> list[TrustedKey]:
    """The store's entries for this key, which may be there both as PEM and as an SSH key."""
    marks = _fingerprints(key)
    return [other for other in store.keys if other.fingerprint.lower() in marks]


def _root_of(key: TrustedKey) -> str | None:
    """For a certificate that is narrowed to a subject, the fingerprint that it has without one."""
    is_narrowed = key.kind == "certificate" and key.subject
    return hashlib.sha256(unarmour(key.material)).hexdigest() if is_narrowed else None


def _state_of(store: TrustStore, key: TrustedKey) -> KeyState:
    """The furthest that the store has demoted this key, in any form."""
    if (root := _root_of(key)) and store.trust.is_revoked(root):
        return "revoked"
    barred = (store.barred[mark] for mark in _fingerprints(key) if mark in store.barred)
    states: list[KeyState] = ["active", *barred, *(other.state for other in _forms(store, key))]
    return max(states, key=STATES.index)


def add_keys(store: TrustStore, keys: Iterable[TrustedKey]) -> TrustStore:
    """Adding a key again refreshes it, as when an OpenPGP key has gained a subkey or a revocation."""
    from modelintake.signatures.bundle import other_fingerprint
    from modelintake.trust.keys import merged

    keys = list(keys)
    if problems := [problem for key in keys if (problem := obstacle(store, key))]:
        raise UsageError("\n".join(problems))
    spellings = {key.signer.lower(): key.signer for key in store.keys}
    held, other_forms = {key.fingerprint: key for key in store.keys}, dict(store.other_forms)
    for key in keys:
        if known := held.get(key.fingerprint):
            held[key.fingerprint] = merged(known, key)
        else:
            signer = spellings.setdefault(key.signer.lower(), check_signer(key.signer))
            if other := other_fingerprint(key):
                other_forms[other] = key.fingerprint
                signer = held[other].signer if other in held else signer
            state = max(key.state, _state_of(store, key), key=STATES.index)
            held[key.fingerprint] = replace(key, signer=signer, state=state)
    store = replace(store, keys=tuple(held.values()), other_forms=other_forms)
    for key in keys:
        store = demote(store, [key], key.state)  # in its other form too
    return _bar_subkeys(store)


def bar(store: TrustStore, fingerprint: str, state: KeyState) -> TrustStore:
    """Demote an OpenPGP subkey, or a key that the box does not have, so that it never takes it."""
    mark = _typed(fingerprint)
    barred = store.barred | {mark: max(state, store.barred.get(mark, state), key=STATES.index)}
    return _bar_subkeys(replace(store, barred=barred))


def _typed(which: str) -> str:
    return which.replace(" ", "").lower()


def _subkeys(key: TrustedKey) -> dict[str, str]:
    """Subkeys' fingerprints by what may be typed for them, in lower case: SUBKEY or PRIMARY/SUBKEY."""
    subkeys = OpenPgpKey.stored(key.material).subkeys if key.kind == "openpgp" else ()
    names = [subkey.fingerprint for subkey in subkeys]
    return {f"{prefix}{name}".lower(): name for name in names for prefix in ("", f"{key.fingerprint}/")}


def _bar_subkeys(store: TrustStore) -> TrustStore:
    """Move each bar on a subkey that the box has into that subkey's key."""
    if not store.barred:
        return store
    keys, left = [], dict(store.barred)
    for key in store.keys:
        revoked, retired = set(key.revoked_subkeys), set(key.retired_subkeys)
        for mark, subkey in _subkeys(key).items():
            if state := store.barred.get(mark):
                (revoked if state == "revoked" else retired).add(subkey)
                left.pop(mark, None)
        keys.append(
            replace(
                key, revoked_subkeys=tuple(sorted(revoked)), retired_subkeys=tuple(sorted(retired - revoked))
            )
        )
    return replace(store, keys=tuple(keys), barred=left)


def _newly_demoted_subkeys(old: TrustedKey | None, new: TrustedKey) -> dict[str, KeyState]:
    revoked, retired = (old.revoked_subkeys, old.retired_subkeys) if old else ((), ())
    found: dict[str, KeyState] = {s: "retired" for s in new.retired_subkeys if s not in revoked + retired}
    return found | {subkey: "revoked" for subkey in new.revoked_subkeys if subkey not in revoked}


def select(store: TrustStore, which: str) -> list[TrustedKey]:
    """The key with this fingerprint, else each subject under that certificate, else this signer's keys."""
    typed = _typed(which)
    return (
        [key for key in store.keys if typed in _fingerprints(key)]
        or [key for key in store.keys if _root_of(key) == typed]
        or [key for key in store.keys if key.signer.lower() == typed]
    )


def once_of(former: Mapping[str, Sequence[str]], signer: str) -> list[str]:
    """The fingerprints among `former` that were this signer's, whatever name they have now."""
    own = (mark for mark, signers in former.items() if _typed(signer) in map(str.lower, signers))
    return sorted(set(map(primary_of, own)))


def demote_each(store: TrustStore, fingerprints: Iterable[str], state: KeyState) -> TrustStore:
    """Retire or revoke these keys, whether the store has them or not."""
    for mark in fingerprints:
        keys = select(store, mark)
        if not any(_typed(mark) in _fingerprints(key) for key in keys):  # at most the subjects under it
            store, keys = bar(store, mark, state), keys if state == "revoked" else []
        store = demote(store, keys, state)
    return store


def demote_named(store: TrustStore, which: str, state: KeyState) -> TrustStore:
    """Demote the signer, key or subkey that an admin typed. Raises UsageError if nothing fits."""
    if keys := select(store, which):
        return demote(store, keys, state)
    if any(_typed(which) in _subkeys(key) for key in store.keys):
        return bar(store, which, state)
    signers = text.some(sorted({key.signer for key in store.keys}), 20) or "none"
    lost = " A lost key needs its whole fingerprint, from `modelintake trust list`." * bool(store.lost)
    raise UsageError(
        f"'{which}' is no signer, no key's fingerprint, and not the first 8 or more characters of one. "
        f"The signers are: {signers}.{lost}"
    )


def demote(store: TrustStore, keys: Iterable[TrustedKey], state: KeyState) -> TrustStore:
    """Retire or revoke keys. A revoked key stays revoked.

    Revoking a certificate revokes each subject under it. Retiring does not, so that it can be narrowed.
    """
    forms = [form for key in keys for form in _forms(store, key)]
    roots = {key.fingerprint for key in forms if state == "revoked"}
    forms += [key for key in store.keys if _root_of(key) in roots]
    chosen = {key.fingerprint for key in forms if STATES.index(key.state) < STATES.index(state)}
    changed = (replace(key, state=state) if key.fingerprint in chosen else key for key in store.keys)
    return replace(store, keys=tuple(changed))


def pin(store: TrustStore, digests: Iterable[str]) -> TrustStore:
    return replace(store, pins=tuple(sorted({*store.pins, *digests} - set(store.denied))))


def pin_all(store: TrustStore, digests: list[str]) -> TrustStore:
    """`pin`, for what an admin typed. Raises UsageError if one is denied."""
    if denied := sorted(set(digests) & set(store.denied)):
        raise UsageError(f"{text.some(denied)} is denied, which cannot be undone. Nothing was pinned.")
    return pin(store, digests)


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
        demoted = _newly_demoted_subkeys(old, key)
        if key != old and not (demoted and old and old.state == key.state):
            verb: str = key.state if key.state != "active" else "refreshed" if old else "added"
            subject = f" ({key.subject})" if key.subject and key.kind != "ssh" else ""
            lines.append(text.printable(f"{verb} {key.signer}: {key.kind} {key.fingerprint}{subject}"))
        lines += [f"{state} {key.signer}: subkey {key.fingerprint}/{sub}" for sub, state in demoted.items()]
    whose = {mark.lower(): f" (once of {text.some(names)})" for mark, names in after.former.items() if names}
    lines += [
        f"{state} the key {mark}, which this box does not have{whose.get(mark, '')}"
        for mark, state in after.barred.items()
        if before.barred.get(mark) != state
    ]
    for verb, has, had in (
        ("pinned", after.pins, before.pins),
        ("unpinned", before.pins, after.pins),
        ("denied", after.denied, before.denied),
    ):
        lines += [f"{verb} {digest}" for digest in sorted(set(has) - set(had))]
    return lines


def adds_trust(before: TrustStore, after: TrustStore) -> bool:
    """Whether there is a new pin, or an active key that is new or changed other than by a revocation."""
    old = {key.fingerprint: key for key in before.keys}

    def widens(key: TrustedKey) -> bool:
        known = old.get(key.fingerprint)
        narrowed = known and _newly_demoted_subkeys(known, key)
        return key.state == "active" and key != known and not narrowed

    return not set(after.pins) <= set(before.pins) or any(map(widens, after.keys))


def logged(
    before: TrustStore, edit: Edit, actor: str, reason: str | None, replaces: str | None = None
) -> TrustStore:
    """The edited store, with the change as the last in its log."""
    after = edit.store
    change = Change(
        id=os.urandom(8).hex(),
        time=text.now(),
        actor=actor,
        reason=reason,
        lines=tuple(differences(before, after)),
        revoked=tuple(sorted(after.revoked - before.revoked)),
        denied=tuple(sorted(set(after.denied) - set(before.denied))),
        update=edit.update,
        keys_before=len(before.keys),
        replaces=replaces,
        serials={} if replaces is None else after.updates,
        checksum=after.checksum,
    )
    return replace(after, log=(*after.log, change))
