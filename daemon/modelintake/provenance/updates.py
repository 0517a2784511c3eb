"""Trust updates: signed, numbered changes to the trust store."""

import base64
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from modelintake.core.errors import Declined, Refusal, UsageError
from modelintake.core.evidence import TRUST_UPDATE_FILE, Trust, TrustedKey
from modelintake.provenance import trust
from modelintake.provenance.attestation import Forged, UnknownSigner, Unreadable
from modelintake.provenance.bundle import Bundle
from modelintake.provenance.checksums import entry
from modelintake.provenance.keys import read_keys
from modelintake.provenance.trust import Store, Versioned

FORMAT = 1
SIGNATURE_FILE = "modelintake-trust.sig"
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


class Delivered(Struct, frozen=True):
    document: bytes
    signature: bytes
    trust: Trust


class Verified(Struct, frozen=True):
    update: Update
    key: str  # the fingerprint that signed it


class Applied(NamedTuple):
    store: Store
    skipped: list[str]


def verify_update(delivered: Delivered) -> Verified:
    """Runs in a confined child. Nothing in the update is read before its signature has verified."""
    try:
        bundle = Bundle(delivered.signature)
        if bundle.payload_type != PAYLOAD_TYPE:
            raise Unreadable("it signs something other than a trust update")
        attestation = bundle.verify(delivered.trust.keys)
        if attestation.content != delivered.document:
            raise Forged(attestation.key)
    except Unreadable as error:
        raise Refusal("malformed", f"{SIGNATURE_FILE} cannot be checked: {error}", fix=_MAKE_AGAIN) from error
    except UnknownSigner as error:
        message = f"it is signed by {error}, which this box does not trust"
        raise Refusal("signer-unknown", message, fix="Sign it with a key in `modelintake trust list`.") from error
    except Forged as error:
        message = f"it claims to be by {error.key.signer}, and was changed after it was signed"
        raise Refusal("bad-signature", message, fix=_MAKE_AGAIN) from error
    return Verified(_read(attestation.content), attestation.key.fingerprint)


def _read(document: bytes) -> Update:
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
    read = read_keys(trust.check_signer(key.signer), data, "a key in it", subject=subject, issuer=key.issuer)
    if [replace(item, state=key.state, subject=key.subject) for item in read] != [key]:
        raise ValueError("a key in it does not match its fingerprint")


def apply_update(store: Store, verified: Verified) -> Applied:
    """The store after an update. The caller has checked that the signer may make one."""
    update, signer = verified.update, store.trust.key(verified.key)
    if signer is None or signer.state != "active":
        state = signer.state if signer else "unknown"
        raise Declined(f"The key that signed this update is {state}, so nothing was changed.")
    # A revoked key's serials are forgotten, or whoever stole it could block every later update.
    siblings = (key for key in store.keys if key.signer == signer.signer and key.state != "revoked")
    last = max(store.updates.get(key.fingerprint, -1) for key in siblings)
    if update.serial <= last:
        raise Declined(
            f"This update has serial {update.serial}, and {signer.signer}'s update {last} is already applied. "
            "It is a replay or an older one, so nothing was changed."
        )
    skipped = []
    brought = {key.fingerprint for key in update.keys if key.state == "active"}
    for state, selectors in (("retired", update.retire), ("revoked", update.revoke)):
        for which in selectors:
            # Naming a signer means its keys so far, so that one update can swap them for a new one.
            chosen = [key for key in trust.select(store, which) if key.fingerprint not in brought]
            skipped += [] if chosen else [f"This box has no signer or key '{which}' to be {state}."]
            store = trust.demote(store, chosen, state)
    for key in update.keys:
        if known := (store.trust.key(key.fingerprint) if key.state != "active" else None):
            store = trust.demote(store, [known], key.state)
        elif problem := trust.obstacle(store, key):
            skipped.append(problem)  # and go on: the revocations beside it still matter
        else:
            store = trust.add_keys(store, [key])
    store = trust.pin(trust.deny(store, update.deny), update.pin)
    return Applied(replace(store, updates=store.updates | {verified.key: update.serial}), skipped)
