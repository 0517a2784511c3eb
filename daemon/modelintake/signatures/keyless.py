"""Sigstore's keyless signatures, verified offline against a trusted root that is in the trust store."""

import hashlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from cryptography import x509

from modelintake.core.evidence import TrustedKey
from modelintake.signatures.attestation import Forged, UnknownSigner, Unreadable

_ISSUER = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.1")
_ISSUER_AS_DER = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.8")
_EPOCH = "1970-01-01T00:00:00Z"


class KeylessIdentity(NamedTuple):
    subject: str
    issuer: str

    @property
    def fingerprint(self) -> str:
        """It leaves the trusted root out, so that a newer root does not undo a revocation."""
        return hashlib.sha256(json.dumps(["keyless", *self]).encode()).hexdigest()


def identity_of(leaf: x509.Certificate) -> KeylessIdentity | None:
    """Who a Fulcio certificate says that it was issued to."""
    values = {extension.oid: extension.value for extension in leaf.extensions}
    names = values.get(x509.SubjectAlternativeName.oid)
    if not isinstance(names, x509.SubjectAlternativeName):
        return None
    subjects = [name.value for name in names if isinstance(name.value, str)]
    if _ISSUER in values:
        issuer = values[_ISSUER].value
    elif len(wrapped := getattr(values.get(_ISSUER_AS_DER), "value", b"")) > 2:
        issuer = wrapped[2 + (wrapped[1] & 0x7F if wrapped[1] & 0x80 else 0) :]
    else:
        return None
    return KeylessIdentity(subjects[0], issuer.decode(errors="replace")) if subjects else None


def verify(data: bytes, identity: KeylessIdentity, keys: Sequence[TrustedKey]) -> TrustedKey:
    key = next((key for key in keys if key.fingerprint == identity.fingerprint), None)
    if key is None:
        raise UnknownSigner(f"the keyless identity {identity.subject} of {identity.issuer}")
    try:
        from sigstore.errors import Error
        from sigstore.models import Bundle, TrustedRoot
        from sigstore.verify import Verifier, policy
        from sigstore_models.trustroot import v1
    except ImportError as error:
        fix = "Install modelintake with its `keyless` extra, then run `modelintake retry ID`."
        raise Unreadable("keyless signatures need the `sigstore` package", fix) from error
    try:
        bundle = Bundle.from_json(data)
        logged = int(json.loads(data)["verificationMaterial"]["tlogEntries"][0].get("integratedTime") or 0)
    except (Error, ValueError, LookupError, TypeError) as error:
        raise Unreadable(f"it is not a whole keyless bundle ({error})") from error
    root = TrustedRoot(v1.TrustedRoot.from_json(json.dumps(_as_of(json.loads(key.material), logged))))
    try:
        expected = policy.Identity(identity=identity.subject, issuer=identity.issuer)
        Verifier(trusted_root=root).verify_dsse(bundle, expected)
    except (Error, ValueError) as error:
        raise Forged(key) from error
    return key


def _as_of(root: dict[str, Any], logged: int) -> dict[str, Any]:
    """The trusted root as it stood when the entry was logged.

    The library leaves out every key that starts after the clock's time, which on a box with a reset clock
    is all of them. Newer logs give no time; there the library checks a signed timestamp instead.
    """
    for group in ("tlogs", "ctlogs", "certificateAuthorities", "timestampAuthorities"):
        for item in list(root.get(group, [])):
            period = item.get("publicKey", item).get("validFor")
            if not period:
                continue
            start = datetime.fromisoformat(period["start"])
            if logged and start.timestamp() > logged and group != "timestampAuthorities":
                root[group].remove(item)
            elif start > datetime.now(UTC):
                period["start"] = _EPOCH
    return root
