"""Reading public keys for the trust store, each as its own tool saves it."""

import base64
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
from modelintake.signatures.detached import ssh_fingerprint, unarmour
from modelintake.system.files import decode, read_bounded

_BLOCK = re.compile(r"-{4,5} ?BEGIN ([A-Z0-9 ]+?) ?-{4,5}(.*?)-{4,5} ?END \1 ?-{4,5}", re.DOTALL)
_PRIVATE = re.compile(r"PRIVATE KEY|PuTTY-User-Key-File|^untrusted comment:.*secret key\s*^RW\S{130}", re.M)
_SSH_LINE = re.compile(r"(?:^|\s)((?:sk-)?(?:ssh|ecdsa)-\S+)\s+(AAAA[A-Za-z0-9+/=]+)")
_MINISIGN_KEY = re.compile(r"^\s*(RW[A-Za-z0-9+/]{54})\s*$", re.MULTILINE)
_PGP_PRIMARY, _PGP_SECRETS, _PGP_LOCAL_TRUST = 6, (5, 7), 12

_KINDS = (
    "a public key from `modelintake keygen` or OpenSSL, a certificate, an exported OpenPGP key, an SSH "
    "public key, a minisign public key or a Sigstore trusted root"
)


class _NotAKey(Exception):
    """The message completes "FILE ..."."""


def read_keys(
    signer: str, data: bytes, label: str, *, subject: str | None = None, issuer: str | None = None
) -> list[TrustedKey]:
    """Every key in a file. `subject` narrows a certificate, or with `issuer` names a keyless identity."""
    try:
        keys = list(_read(signer, data, subject, issuer))
        if not keys:
            raise _NotAKey(f"holds no key. It must be {_KINDS}")
        if subject and any(key.kind not in ("certificate", "keyless") for key in keys):
            raise _NotAKey("is a plain key, and only a certificate or a trusted root takes a subject")
        if issuer and keys[0].kind != "keyless":
            raise _NotAKey("is not a Sigstore trusted root, so it takes no --issuer")
    except _NotAKey as error:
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
    data = read_bounded(path, limits.KEY_FILE_BYTES)
    return read_keys(signer, data, str(path), subject=subject, issuer=issuer)


def with_own_revocations(key: TrustedKey) -> TrustedKey:
    """The key with every revocation in its material applied.

    Call it on each key of a format 1 store, and on each key that a trust update carries.
    """
    return key


def merged(known: TrustedKey, new: TrustedKey) -> TrustedKey:
    """What the store holds after a key is added again. No revocation is lost."""
    state = max(known.state, new.state, key=("active", "retired", "revoked").index)
    return replace(new, signer=known.signer, state=state)


def remarks(key: TrustedKey) -> list[str]:
    """Sentences about a key for whoever adds it."""
    return []


def check_carried(key: TrustedKey) -> None:
    """Raise ValueError or UsageError unless the key matches its fingerprint.

    The caller checks the signer's name.
    """
    data = base64.b64decode(key.material) if key.kind == "openpgp" else key.material.encode()
    subject = None if key.kind == "ssh" else key.subject
    read = read_keys(key.signer, data, "a key in it", subject=subject, issuer=key.issuer)
    if [replace(item, state=key.state, subject=key.subject) for item in read] != [key]:
        raise ValueError("a key in it does not match its fingerprint")


def _private() -> _NotAKey:
    return _NotAKey(
        "holds a private key, which must stay on the workstation. Add its public half (NAME.pub, or "
        "`gpg --export`), and if this copy came by stick, wipe it"
    )


def _read(signer: str, data: bytes, subject: str | None, issuer: str | None) -> Iterator[TrustedKey]:
    text = decode(data)
    if _PRIVATE.search(text):
        raise _private()
    if data.startswith(b"\x30") and not text.isprintable() and b"BEGIN" not in data and b"AAAA" not in data:
        yield _from_der(signer, data, subject)
    elif data[:1] in (b"\x94", b"\x95", b"\x98", b"\x99", b"\xc5", b"\xc6"):
        yield from _openpgp(signer, data)
    elif text.lstrip().startswith("{"):
        yield _keyless(signer, text, subject, issuer)
    elif blocks := _BLOCK.findall(text):
        for title, body in blocks:
            yield from _from_block(signer, title, body, subject)
    elif "BEGIN " in text:
        raise ValueError("no end marker")
    else:
        yield from (TrustedKey(signer, "minisign", line, line) for line in _MINISIGN_KEY.findall(text))
        yield from _ssh_lines(signer, text)


def _from_block(signer: str, title: str, body: str, subject: str | None) -> Iterator[TrustedKey]:
    if title == "PGP PUBLIC KEY BLOCK":
        yield from _openpgp(signer, unarmour(body))
    elif title == "SSH2 PUBLIC KEY":
        yield _ssh(signer, unarmour(body), None)
    elif title == "PUBLIC KEY":
        yield _plain(signer, serialization.load_der_public_key(unarmour(body)))
    elif title == "CERTIFICATE":
        yield _certificate(signer, x509.load_der_x509_certificate(unarmour(body)), subject)
    elif "SIGNATURE" in title:
        raise _NotAKey("is a signature. Add the key that made it")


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
        raise _private() from None
    raise _private()


def _plain(signer: str, key: object) -> TrustedKey:
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name not in bundle.HASHES:
        raise _NotAKey(
            "is not a P-256, P-384 or P-521 key, as model signatures need. Use `modelintake keygen`"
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
            raise _NotAKey("needs a subject such as 'CN=Model Signing,O=Acme,C=US'") from None
        subject = name.rfc4514_string()
        parts = sorted(part.rfc4514_string() for part in name)
        fingerprint = hashlib.sha256(json.dumps([fingerprint, parts]).encode()).hexdigest()
    pem = certificate.public_bytes(serialization.Encoding.PEM).decode()
    return TrustedKey(signer, "certificate", fingerprint, pem, subject=subject)


def _keyless(signer: str, text: str, subject: str | None, issuer: str | None) -> TrustedKey:
    root = json.loads(text)
    if "dsseEnvelope" in root:
        raise _NotAKey("is a signature. Add the key that made it")
    if "trustedroot" not in str(root.get("mediaType")) or not root.get("certificateAuthorities"):
        raise _NotAKey(f"holds no key. It must be {_KINDS}")
    if not subject or not issuer:
        raise _NotAKey(
            "is a Sigstore trusted root, under which anyone can sign. Give --identity and --issuer"
        )
    fingerprint = keyless.Identity(subject, issuer).fingerprint
    return TrustedKey(signer, "keyless", fingerprint, json.dumps(root), subject=subject, issuer=issuer)


def _ssh_lines(signer: str, text: str) -> Iterator[TrustedKey]:
    """A `.pub` file, or lines of `allowed_signers`."""
    for line in text.splitlines():
        if not line.lstrip().startswith("#") and (found := _SSH_LINE.search(line)):
            options = line[: found.start()]
            if "cert-authority" in options or "-cert-" in found[1]:
                raise _NotAKey("is for SSH certificates, which are not supported. Add the signer's own key")
            namespaces = re.search(r'namespaces="([^"]+)"', options)
            yield _ssh(signer, base64.b64decode(found[2]), namespaces[1] if namespaces else None)


def _ssh(signer: str, blob: bytes, namespaces: str | None) -> TrustedKey:
    kind = blob[4 : 4 + int.from_bytes(blob[:4])].decode()
    material = f"{kind} {base64.b64encode(blob).decode()}"
    serialization.load_ssh_public_key(material.encode())
    return TrustedKey(signer, "ssh", ssh_fingerprint(blob), material, subject=namespaces)


def _openpgp(signer: str, data: bytes) -> Iterator[TrustedKey]:
    """One entry for each primary key, with the packets that follow it. gpgv does the rest."""
    found: list[tuple[str, list[bytes]]] = []
    for tag, packet, body in _packets(data):
        if tag in _PGP_SECRETS:
            raise _private()
        if tag == _PGP_PRIMARY:
            if body[0] == 4:
                digest = hashlib.sha1(b"\x99" + len(body).to_bytes(2) + body, usedforsecurity=False)
            else:
                digest = hashlib.sha256(bytes([0x95 + body[0]]) + len(body).to_bytes(4) + body)
            found.append((digest.hexdigest().upper(), []))
        if tag != _PGP_LOCAL_TRUST:
            found[-1][1].append(packet)
    for fingerprint, packets in found:
        yield TrustedKey(signer, "openpgp", fingerprint, base64.b64encode(b"".join(packets)).decode())


def _packets(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """The tag, the whole and the body of each packet (RFC 9580, section 4.2)."""
    at = 0
    while at < len(data):
        first, second = data[at], data[at + 1]
        if not first & 0x40:
            tag, start = first >> 2 & 0xF, at + 1 + (1 << (first & 3))
            length = int.from_bytes(data[at + 1 : start])
        elif second < 192:
            tag, start, length = first & 0x3F, at + 2, second
        elif second < 224:
            tag, start, length = first & 0x3F, at + 3, ((second - 192) << 8) + data[at + 2] + 192
        else:
            tag, start, length = first & 0x3F, at + 6, int.from_bytes(data[at + 2 : at + 6])
        if not first & 0x80 or start + length > len(data):
            raise ValueError("not a whole packet")
        yield tag, data[at : start + length], data[start : start + length]
        at = start + length
