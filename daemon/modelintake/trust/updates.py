"""Trust updates: signed, numbered changes to the trust store."""

import base64
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from modelintake.core.digests import entry
from modelintake.core.errors import Declined, Refusal, UsageError
from modelintake.core.evidence import (
    TRUST_SIGNATURE_FILE,
    TRUST_UPDATE_FILE,
    KeyState,
    Trust,
    TrustedKey,
    Versioned,
)
from modelintake.signatures.attestation import Unreadable, decisive
from modelintake.signatures.bundle import Bundle, signers_of
from modelintake.trust import store as trust_store
from modelintake.trust.keys import read_keys
from modelintake.trust.store import TrustStore

FORMAT = 1
# The type is among the signed bytes, so neither this nor a model's signature can pass for the other.
PAYLOAD_TYPE = "application/vnd.modelintake.trust-update+json"

_MAKE_AGAIN = "Make it again with `modelintake trust pack`."


class Update(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The content of `modelintake-trust.json`."""

    format: int = FORMAT
    serial: int
    keys: tuple[TrustedKey, ...] = ()  # each in the state that it is to have
    retire: tuple[str, ...] = ()  # signers' names or fingerprints
    revoke: tuple[str, ...] = ()
    pin: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


class Claim(Struct, frozen=True):
    """What root needs from the signature file. None of it is believed."""

    signature: bytes
    hint: str | None


class Applied(NamedTuple):
    store: TrustStore
    skipped: list[str]


def read_claim(data: bytes) -> Claim:
    """Runs in a confined child of the service user, which must not be the one to say who signed."""
    try:
        bundle = Bundle(data)
        if bundle.payload_type != PAYLOAD_TYPE:
            raise Unreadable("it signs something other than a trust update")
    except Unreadable as error:
        message = f"it cannot be checked: {error}"
        raise Refusal("malformed", message, file=TRUST_SIGNATURE_FILE, fix=_MAKE_AGAIN) from error
    return Claim(bundle.signature, bundle.hint)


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
            _check_key(key)
        for digest in (*update.pin, *update.deny):
            if (read := entry(digest, tag="sha256")) is None or read.digest != digest:
                raise ValueError("a digest in it is not a SHA-256 in lower case")
    except (ValueError, RecursionError, UsageError) as error:
        raise Refusal("malformed", f"{TRUST_UPDATE_FILE} cannot be read: {error}", fix=_MAKE_AGAIN) from error
    return update


def _check_key(key: TrustedKey) -> None:
    """A revoked key must not come back under a fingerprint that is not its own."""
    data = base64.b64decode(key.material) if key.kind == "openpgp" else key.material.encode()
    subject = None if key.kind == "ssh" else key.subject
    read = read_keys(
        trust_store.check_signer(key.signer), data, "a key in it", subject=subject, issuer=key.issuer
    )
    if [replace(item, state=key.state, subject=key.subject) for item in read] != [key]:
        raise ValueError("a key in it does not match its fingerprint")


def apply_update(store: TrustStore, update: Update, signer: TrustedKey) -> Applied:
    """The store after an update. The caller has checked that the signer may make one."""
    # A revoked key's serials are forgotten, or whoever stole it could block every later update.
    siblings = (key for key in store.keys if key.signer == signer.signer and key.state != "revoked")
    last = max(store.updates.get(key.fingerprint, -1) for key in siblings)
    if update.serial <= last:
        raise Declined(
            f"This is update {update.serial}, and {signer.signer}'s update {last} is already applied. "
            "It is a replay or an older one, so nothing was changed."
        )
    skipped = []
    brought = {key.fingerprint for key in update.keys if key.state == "active"}
    demotions: dict[KeyState, tuple[str, ...]] = {"retired": update.retire, "revoked": update.revoke}
    for state, selectors in demotions.items():
        for which in selectors:
            # Naming a signer means its keys so far, so that one update can swap them for a new one.
            chosen = [key for key in trust_store.select(store, which) if key.fingerprint not in brought]
            skipped += [] if chosen else [f"This box has no signer or key '{which}' to be {state}."]
            store = trust_store.demote(store, chosen, state)
    for key in update.keys:
        if known := (store.trust.key(key.fingerprint) if key.state != "active" else None):
            store = trust_store.demote(store, [known], key.state)
        elif problem := trust_store.obstacle(store, key):
            skipped.append(problem)  # and go on: the revocations beside it still matter
        else:
            store = trust_store.add_keys(store, [key])
    store = trust_store.pin(trust_store.deny(store, update.deny), update.pin)
    return Applied(replace(store, updates=store.updates | {signer.fingerprint: update.serial}), skipped)
