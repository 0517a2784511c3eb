"""Sigstore bundles with a DSSE envelope: reading one, finding who signed it, and writing one."""

import base64
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import Struct

from modelintake.core import limits
from modelintake.core.errors import UsageError
from modelintake.core.evidence import TrustedKey
from modelintake.signatures import detached
from modelintake.signatures.attestation import Attestation, Forged, UnknownSigner, Unreadable, decisive

MEDIA_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
HASHES = {"secp256r1": hashes.SHA256(), "secp384r1": hashes.SHA384(), "secp521r1": hashes.SHA512()}


class SigningKey(Protocol):
    """A private key in a file, on a token or in an agent."""

    def public_key(self) -> ec.EllipticCurvePublicKey: ...

    def sign(self, data: bytes, algorithm: ec.EllipticCurveSignatureAlgorithm, /) -> bytes:
        """An ECDSA signature in DER."""


class _Encoded(Struct, rename="camel"):
    raw_bytes: bytes = b""
    hint: str | None = None


class _Certificates(Struct):
    certificates: list[_Encoded]


class _Material(Struct, rename="camel"):
    public_key: _Encoded | None = None
    x509_certificate_chain: _Certificates | None = None
    certificate: _Encoded | None = None
    tlog_entries: list[msgspec.Raw] = []


class _EnvelopeSignature(Struct):
    sig: bytes


class _Envelope(Struct, rename="camel"):
    payload: bytes
    payload_type: str
    signatures: list[_EnvelopeSignature]


class _BundleDocument(Struct, rename="camel"):
    media_type: str
    verification_material: _Material
    dsse_envelope: _Envelope | None = None
    message_signature: dict[str, object] | None = None


def public_pem(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def fingerprint(key: ec.EllipticCurvePublicKey) -> str:
    """The hint that OMS puts in a bundle, which is also what `sha256sum NAME.pub` prints."""
    return hashlib.sha256(public_pem(key)).hexdigest()


def fingerprints(key: TrustedKey) -> set[str]:
    """In lower case, and in each of its forms."""
    return {mark.lower() for mark in (key.fingerprint, other_fingerprint(key)) if mark}


def other_fingerprint(key: TrustedKey) -> str | None:
    """An ECDSA key has two, as it can be given in PEM or in OpenSSH's form."""
    if (public := _public(key)) is None:
        return None
    return fingerprint(public) if key.kind == "ssh" else ssh_fingerprint(public)


def ssh_fingerprint(key: ec.EllipticCurvePublicKey) -> str:
    """What `ssh-add -l` prints."""
    line = key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return detached.ssh_fingerprint(base64.b64decode(line.split()[1]))


def sign(key: SigningKey, payload_type: str, payload: bytes) -> bytes:
    public = key.public_key()
    signature = key.sign(_signed_bytes(payload_type, payload), ec.ECDSA(HASHES[public.curve.name]))
    if not _verifies(public, signature, payload_type, payload):
        raise UsageError("The signature does not fit the key's public half. Give each key pair its own id.")
    bundle = {
        "mediaType": MEDIA_TYPE,
        "verificationMaterial": {"publicKey": {"hint": fingerprint(public)}, "tlogEntries": []},
        "dsseEnvelope": {
            "payload": base64.b64encode(payload).decode(),
            "payloadType": payload_type,
            "signatures": [{"sig": base64.b64encode(signature).decode(), "keyid": ""}],
        },
    }
    return msgspec.json.encode(bundle) + b"\n"


def _signed_bytes(payload_type: str, payload: bytes) -> bytes:
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


class Bundle:
    """A bundle that was read, and is not yet verified."""

    def __init__(self, data: bytes) -> None:
        try:
            read = msgspec.json.decode(data, type=_BundleDocument)
        except (ValueError, RecursionError) as error:
            raise Unreadable(f"it is not a whole Sigstore bundle ({error})") from error
        if not read.media_type.startswith("application/vnd.dev.sigstore.bundle"):
            raise Unreadable("it is not a Sigstore bundle")
        if read.message_signature is not None:
            raise Unreadable(
                "a bundle for one file, from `sigstore sign` or `cosign sign-blob`, is not supported",
                fix="Sign the model's folder with `model_signing sign` or "
                "`modelintake pack SOURCE OUT --key KEY`.",
            )
        if read.dsse_envelope is None:
            raise Unreadable("it is not a whole Sigstore bundle (it has no `dsseEnvelope`)")
        if len(read.dsse_envelope.signatures) != 1:
            raise Unreadable("a bundle holds exactly one signature, and this one does not")
        self._data, self._material = data, read.verification_material
        self.signature = read.dsse_envelope.signatures[0].sig
        self.payload, self.payload_type = read.dsse_envelope.payload, read.dsse_envelope.payload_type

    def verify(self, keys: Sequence[TrustedKey]) -> Attestation:
        """Who signed the payload. Raises UnknownSigner, Forged or Unreadable."""
        # The hint is not signed, so it never chooses the key: a revoked one could hide behind it.
        signers = signers_of(self.signature, self.payload_type, self.payload, keys)
        material = self._material
        chain = material.x509_certificate_chain.certificates if material.x509_certificate_chain else []
        if encoded := [item.raw_bytes for item in (*chain, material.certificate) if item]:
            return self._verify_certified(encoded, keys, signers)
        if signer := decisive(signers):
            expired = signer.kind == "ssh" and detached.is_expired_for_files(signer)
            return Attestation(signer, self.payload, expired=expired)
        if material.public_key is None:
            raise Unreadable("it names no key and no certificate")
        for key in keys:
            if _signs_bundles(key) and self.hint in fingerprints(key):
                raise Forged(key)
        raise UnknownSigner(f"the key {self.hint or 'that it does not name'}")

    @property
    def hint(self) -> str | None:
        """The fingerprint of the plain key that it claims to be by."""
        if (named := self._material.public_key) is None:
            return None
        return fingerprint(carried) if (carried := _load(named.raw_bytes)) else named.hint

    def _verify_certified(
        self, encoded: list[bytes], keys: Sequence[TrustedKey], signers: list[TrustedKey]
    ) -> Attestation:
        from modelintake.signatures import certificates, keyless

        if len(encoded) > limits.CERTIFICATE_CHAIN:
            raise Unreadable(f"it holds more than {limits.CERTIFICATE_CHAIN} certificates")
        chain = certificates.CertificateChain(encoded)
        anchors = [key for key in keys if key.kind == "certificate" and chain.leads_to(key)]
        if (anchor := decisive(anchors)) and not self._is_by(chain.public_key):
            raise Forged(anchor)
        if signer := decisive(signers + anchors):
            return Attestation(signer, self.payload, expired=chain.is_expired())
        if identity := keyless.identity_of(chain.leaf):
            return Attestation(keyless.verify(self._data, identity, keys), self.payload)
        raise UnknownSigner(chain.describe())

    def _is_by(self, key: object) -> bool:
        return _verifies(key, self.signature, self.payload_type, self.payload)


def signers_of(
    signature: bytes, payload_type: str, payload: bytes, keys: Sequence[TrustedKey]
) -> list[TrustedKey]:
    """The plain keys that made this signature. It parses nothing but the signature's two numbers."""
    plain = filter(_signs_bundles, keys)
    return [key for key in plain if _verifies(_public(key), signature, payload_type, payload)]


def _signs_bundles(key: TrustedKey) -> bool:
    """An SSH key does if it may sign files. A revoked one is recognised whatever its namespaces."""
    return key.kind == "key" or (key.kind == "ssh" and (key.state == "revoked" or detached.signs_files(key)))


def _public(key: TrustedKey) -> ec.EllipticCurvePublicKey | None:
    if key.kind == "ssh" and key.material.startswith("ecdsa-sha2-"):
        with suppress(ValueError, UnsupportedAlgorithm):
            public = serialization.load_ssh_public_key(key.material.encode())
            return public if isinstance(public, ec.EllipticCurvePublicKey) else None
    return _load(key.material.encode()) if key.kind == "key" else None


def _verifies(key: object, signature: bytes, payload_type: str, payload: bytes) -> bool:
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name not in HASHES:
        return False
    with suppress(InvalidSignature):
        key.verify(signature, _signed_bytes(payload_type, payload), ec.ECDSA(HASHES[key.curve.name]))
        return True
    return False


def _load(pem: bytes) -> ec.EllipticCurvePublicKey | None:
    with suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := serialization.load_pem_public_key(pem), ec.EllipticCurvePublicKey):
            return key
    return None
