"""Reading public keys for the trust store, each as its own tool saves it."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.structs import replace

from modelintake.core import limits
from modelintake.core.errors import UsageError
from modelintake.core.evidence import TrustedKey
from modelintake.signatures import bundle, certificates, keyless
from modelintake.signatures.packets import OpenPgpKey, unarmour
from modelintake.system.files import decode, read_bounded
from modelintake.trust import key_errors, openpgp, ssh
from modelintake.trust.key_errors import NotAKey

_BLOCK = re.compile(r"-{4,5} ?BEGIN ([A-Z0-9 ]+?) ?-{4,5}(.*?)-{4,5} ?END \1 ?-{4,5}", re.DOTALL)
_PRIVATE = re.compile(r"PRIVATE KEY|PuTTY-User-Key-File|^untrusted comment:.*secret key\s*^RW\S{130}", re.M)
_MINISIGN_KEY = re.compile(r"^\s*(RW[A-Za-z0-9+/]{54})\s*$", re.MULTILINE)
_PGP_BLOCK = "PGP PUBLIC KEY BLOCK"
_PGP_KEYS = (b"\x94", b"\x95", b"\x98", b"\x99", b"\x9a", b"\xc5", b"\xc6")  # each way to start the packet
_PGP_SIGNATURES = (b"\x88", b"\x89", b"\x8a", b"\xc2")
_STATES = ("active", "retired", "revoked")

_KINDS = (
    "a public key from `modelintake keygen NAME` or OpenSSL, a certificate, an exported OpenPGP key, an SSH "
    "public key, a minisign public key or a Sigstore trusted root"
)


def read_keys(
    signer: str,
    data: bytes,
    label: str,
    *,
    subject: str | None = None,
    issuer: str | None = None,
    known: Sequence[TrustedKey] = (),
) -> list[TrustedKey]:
    """Every key in a file, as revoked if the file revokes it. Raises UsageError, which names `label`.

    `subject` narrows a certificate, or with `issuer` names a keyless identity. A bare OpenPGP revocation
    certificate gives the key in `known` that it revokes, under the signer that the key has there.
    """
    try:
        keys = list(_read(signer, data, subject, issuer, known))
        if not keys:
            raise NotAKey(f"holds no key. It must be {_KINDS}")
        if subject and any(key.kind not in ("certificate", "keyless") for key in keys):
            raise NotAKey("is a plain key, and only a certificate or a trusted root takes a subject")
        if issuer and keys[0].kind != "keyless":
            raise NotAKey("is not a Sigstore trusted root, so it takes no --issuer")
    except NotAKey as error:
        raise UsageError(f"{label} {error}.") from None
    except (IndexError, *certificates.DAMAGE) as error:
        raise UsageError(f"{label} is damaged or cut short. Export the public key again.") from error
    return list({key.fingerprint: key for key in keys}.values())


def read_key_file(
    signer: str,
    path: Path,
    *,
    subject: str | None = None,
    issuer: str | None = None,
    known: Sequence[TrustedKey] = (),
) -> list[TrustedKey]:
    """`read_keys` on the content of a file."""
    data = read_bounded(path, limits.KEY_FILE_BYTES)
    return read_keys(signer, data, str(path), subject=subject, issuer=issuer, known=known)


def with_own_revocations(key: TrustedKey) -> TrustedKey:
    """The key with every revocation in its material applied. Raises ValueError if that is damaged.

    The first release did not read revocations, so each key that it stored or packed needs this.
    """
    return openpgp.with_own_revocations(key) if key.kind == "openpgp" else key


def in_one_state(keys: Sequence[TrustedKey]) -> tuple[TrustedKey, ...]:
    """Both forms of an ECDSA key in the more demoted state. To the first release they were two keys."""
    states = {bundle.other_fingerprint(key): key.state for key in keys}
    return tuple(
        replace(key, state=max(key.state, states.get(key.fingerprint, key.state), key=_STATES.index))
        for key in keys
    )


def merged(known: TrustedKey, new: TrustedKey) -> TrustedKey:
    """What the store holds after a key is added again.

    It keeps its signer and every revocation, and its state only moves towards revoked. An OpenPGP key has
    the packets of both, and an SSH key has the new options, unless it comes to be retired or revoked.
    """
    key = new if new.state == "active" else known
    if known.kind == new.kind == "openpgp":
        key = openpgp.merged(known, new)
    state = max(known.state, new.state, key.state, key=_STATES.index)
    return replace(key, signer=known.signer, state=state)


def remarks(key: TrustedKey) -> list[str]:
    """Sentences about a key for whoever adds it."""
    if key.kind == "openpgp":
        return openpgp.remarks(key)
    return ssh.remarks(key) if key.kind == "ssh" else []


def check_carried(key: TrustedKey) -> None:
    """Raise ValueError or UsageError unless a key from a trust update matches its fingerprint.

    Otherwise a revoked key could come back under another one. The caller checks the signer's name.
    """
    if key.kind == "openpgp":
        fingerprint = OpenPgpKey.stored(key.material).fingerprint
        read = [TrustedKey(key.signer, key.kind, fingerprint, key.material, key.state)]
        bare = replace(key, revoked_subkeys=(), retired_subkeys=())
    else:
        bare = replace(key, subject=None, options=()) if key.kind == "ssh" else key
        data = key.material.encode()
        read = read_keys(key.signer, data, "a key in it", subject=bare.subject, issuer=key.issuer)
        read = [replace(item, state=key.state, subject=bare.subject) for item in read]
    if read != [bare]:
        raise ValueError("a key in it does not match its fingerprint")


def _read(
    signer: str, data: bytes, subject: str | None, issuer: str | None, known: Sequence[TrustedKey]
) -> Iterator[TrustedKey]:
    text = decode(data)
    if _PRIVATE.search(text):
        raise key_errors.private_key()
    if data.startswith(b"\x30") and not text.isprintable() and b"BEGIN" not in data and b"AAAA" not in data:
        yield _from_der(signer, data, subject)
    elif data.startswith(_PGP_KEYS) or (data.startswith(_PGP_SIGNATURES) and b"\0" in data):
        yield from openpgp.read(signer, [data], known)
    elif text.lstrip().startswith("{"):
        yield _keyless(signer, text, subject, issuer)
    elif f"\n:-----BEGIN {_PGP_BLOCK}" in f"\n{text}":
        raise NotAKey(
            "is the spare revocation certificate that gpg makes with each key, and a colon guards it against "
            "use by accident. To revoke the key for good, remove the colon before -----BEGIN and add it again"
        )
    elif blocks := _BLOCK.findall(text):
        yield from openpgp.read(signer, [unarmour(b) for title, b in blocks if title == _PGP_BLOCK], known)
        for title, body in blocks:
            yield from _from_block(signer, title, body, subject)
    elif "BEGIN " in text:
        raise ValueError("no end marker")
    else:
        yield from (TrustedKey(signer, "minisign", line, line) for line in _MINISIGN_KEY.findall(text))
        yield from ssh.read(signer, text)


def _from_block(signer: str, title: str, body: str, subject: str | None) -> Iterator[TrustedKey]:
    if title == "SSH2 PUBLIC KEY":
        yield ssh.key(signer, unarmour(body))
    elif title == "PUBLIC KEY":
        yield _plain(signer, serialization.load_der_public_key(unarmour(body)))
    elif title == "CERTIFICATE":
        yield _certificate(signer, x509.load_der_x509_certificate(unarmour(body)), subject)
    elif "SIGNATURE" in title:
        raise key_errors.signature()


def _from_der(signer: str, data: bytes, subject: str | None) -> TrustedKey:
    try:
        return _certificate(signer, x509.load_der_x509_certificate(data), subject)
    except ValueError:
        pass
    try:
        return _plain(signer, serialization.load_der_public_key(data))
    except ValueError:
        pass
    try:
        serialization.load_der_private_key(data, None)
    except TypeError:  # it needs a passphrase
        raise key_errors.private_key() from None
    raise key_errors.private_key()


def _plain(signer: str, key: object) -> TrustedKey:
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name not in bundle.HASHES:
        raise NotAKey(
            "is not a P-256, P-384 or P-521 key, as model signatures need. Use `modelintake keygen NAME`"
        )
    return TrustedKey(signer, "key", bundle.fingerprint(key), bundle.public_pem(key).decode())


def _certificate(signer: str, certificate: x509.Certificate, subject: str | None) -> TrustedKey:
    fingerprint = certificate.fingerprint(hashes.SHA256()).hex()
    if subject:
        try:
            # OpenSSL prints `subject=C = US, O = Acme`.
            tight = re.sub(r"\s*(=|(?<!\\),)\s*", r"\1", subject.strip().removeprefix("subject="))
            name = x509.Name.from_rfc4514_string(tight)
        except ValueError:
            raise NotAKey("needs a subject such as 'CN=Model Signing,O=Acme,C=US'") from None
        subject = name.rfc4514_string()
        parts = sorted(part.rfc4514_string() for part in name)
        fingerprint = hashlib.sha256(json.dumps([fingerprint, parts]).encode()).hexdigest()
    pem = certificate.public_bytes(serialization.Encoding.PEM).decode()
    return TrustedKey(signer, "certificate", fingerprint, pem, subject=subject)


def _keyless(signer: str, text: str, subject: str | None, issuer: str | None) -> TrustedKey:
    root = json.loads(text)
    if "dsseEnvelope" in root:
        raise key_errors.signature()
    if "trustedroot" not in str(root.get("mediaType")) or not root.get("certificateAuthorities"):
        raise NotAKey(f"holds no key. It must be {_KINDS}")
    if not subject or not issuer:
        raise NotAKey("is a Sigstore trusted root, under which anyone can sign. Give --identity and --issuer")
    fingerprint = keyless.KeylessIdentity(subject, issuer).fingerprint
    return TrustedKey(signer, "keyless", fingerprint, json.dumps(root), subject=subject, issuer=issuer)
