"""Which of the revocations in an OpenPGP key are genuine.

gpgv promises no revocation check, and says nothing of a key until it is given something that the key
signed. Anyone can append a packet to a published key, so a revocation counts only if it verifies. This
module lays out the signed bytes (RFC 9580, section 5.2.4), and `cryptography` verifies them.
"""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import dsa, ec, ed448, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

from modelintake.signatures import packets
from modelintake.signatures.packets import OpenPgpKey, Packet, SignatureFields

_RSA, _DSA, _ECDSA, _EDDSA, _ED25519, _ED448 = (1, 3), 17, 19, 22, 27, 28
_REVOKER, _REASON = 12, 29
_NOT_COMPROMISED = (b"\x01", b"\x03")  # superseded, or no longer used

# SHA-1 is here because a revocation only takes trust away.
_HASHES: dict[int, hashes.HashAlgorithm] = {
    2: hashes.SHA1(),
    8: hashes.SHA256(),
    9: hashes.SHA384(),
    10: hashes.SHA512(),
    11: hashes.SHA224(),
    12: hashes.SHA3_256(),
    14: hashes.SHA3_512(),
}
_CURVES: dict[str, ec.EllipticCurve] = {  # by OID
    "2a8648ce3d030107": ec.SECP256R1(),
    "2b81040022": ec.SECP384R1(),
    "2b81040023": ec.SECP521R1(),
    "2b8104000a": ec.SECP256K1(),
    "2b2403030208010107": ec.BrainpoolP256R1(),
    "2b240303020801010b": ec.BrainpoolP384R1(),
    "2b240303020801010d": ec.BrainpoolP512R1(),
}
_ED448_OID = "2b6571"


class OwnRevocations(NamedTuple):
    """What the packets of one key revoke. Subkeys are given by fingerprint."""

    whole_key: bool
    revoked_subkeys: frozenset[str]
    retired_subkeys: frozenset[str]  # revoked only as superseded or no longer used
    unverified: frozenset[str]  # the key or subkeys that have a revocation, and none that verifies


def read_revocations(key: OpenPgpKey, others: Iterable[OpenPgpKey] = ()) -> OwnRevocations:
    """A key among `others` may revoke this one if its owner named it as a designated revoker."""
    claimed = key.signatures(key.primary, packets.KEY_REVOCATION)
    revokers = [key.primary, *_designated(key, others)] if claimed else []
    whole_key = any(verifies(s, revoker, key.primary) for s in claimed for revoker in revokers)
    revoked, retired = set[str](), set[str]()
    unverified = {key.fingerprint} if claimed and not whole_key else set()
    for subkey in key.subkeys:
        claimed = key.signatures(subkey, packets.SUBKEY_REVOCATION)
        genuine = [s for s in claimed if verifies(s, key.primary, key.primary, subkey)]
        if claimed:
            group = unverified if not genuine else retired if all(map(_is_soft, genuine)) else revoked
            group.add(subkey.fingerprint)
    return OwnRevocations(whole_key, frozenset(revoked), frozenset(retired), frozenset(unverified))


def _is_soft(revocation: SignatureFields) -> bool:
    """With no reason, or an unknown one, the key is taken to be compromised."""
    reasons = revocation.values(_REASON)
    return bool(reasons) and all(reason[:1] in _NOT_COMPROMISED for reason in reasons)


def _designated(key: OpenPgpKey, others: Iterable[OpenPgpKey]) -> list[Packet]:
    named = {
        value[2:].hex().upper()
        for signature in key.signatures(key.primary, packets.DIRECT_KEY)
        if verifies(signature, key.primary, key.primary)
        for value in signature.values(_REVOKER)
    }
    return [other.primary for other in others if other.fingerprint in named] if named else []


def verifies(signature: SignatureFields, signer: Packet, *signed: Packet) -> bool:
    """Whether `signer` made this signature over a key, or over a key and one subkey."""
    data = signature.before + b"".join(key.as_hashed for key in signed) + signature.after
    try:
        _verify(signer.body, signature.value, data, _HASHES[signature.hash_algorithm])
    except (InvalidSignature, UnsupportedAlgorithm, ValueError, LookupError, OverflowError):
        return False
    return True


def _verify(key: bytes, value: bytes, data: bytes, algorithm: hashes.HashAlgorithm) -> None:
    kind, public = key[5], key[6 if key[0] == 4 else 10 :]
    if kind in _RSA:
        n, e = _integers(public)
        value = _integers(value)[0].to_bytes((n.bit_length() + 7) // 8)
        rsa.RSAPublicNumbers(e, n).public_key().verify(value, data, padding.PKCS1v15(), algorithm)
    elif kind == _DSA:
        (p, q, g, y), (r, s) = _integers(public), _integers(value)
        with warnings.catch_warnings(action="ignore"):  # DSA is deprecated, and old keys get revoked
            numbers = dsa.DSAPublicNumbers(y, dsa.DSAParameterNumbers(p, q, g))
            numbers.public_key().verify(encode_dss_signature(r, s), data, algorithm)
    elif kind == _ECDSA:
        (oid, point), (r, s) = _curve_and_point(public), _integers(value)
        curve_key = ec.EllipticCurvePublicKey.from_encoded_point(_CURVES[oid], point)
        curve_key.verify(encode_dss_signature(r, s), data, ec.ECDSA(algorithm))
    elif kind == _EDDSA:
        (oid, point), (r, s) = _curve_and_point(public), _integers(value)
        size = 57 if oid == _ED448_OID else 32
        _verify_edwards(
            point[-size:].rjust(size, b"\0"), r.to_bytes(size) + s.to_bytes(size), data, algorithm
        )
    elif kind in (_ED25519, _ED448):
        _verify_edwards(public, value, data, algorithm)
    else:
        raise ValueError("an unknown kind of key")


def _verify_edwards(public: bytes, value: bytes, data: bytes, algorithm: hashes.HashAlgorithm) -> None:
    digest = hashes.Hash(algorithm)
    digest.update(data)
    kind = ed25519.Ed25519PublicKey if len(public) == 32 else ed448.Ed448PublicKey
    kind.from_public_bytes(public).verify(value, digest.finalize())


def _curve_and_point(public: bytes) -> tuple[str, bytes]:
    end = 1 + public[0]
    return public[1:end].hex(), public[end + 2 :]


def _integers(data: bytes) -> list[int]:
    found, at = [], 0
    while at < len(data):
        end = at + 2 + (int.from_bytes(data[at : at + 2]) + 7) // 8
        found.append(int.from_bytes(data[at + 2 : end]))
        at = end
    return found
