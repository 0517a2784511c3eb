"""Making and opening the private key that signs packages."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from modelintake.core import limits
from modelintake.core.errors import UsageError
from modelintake.signatures import bundle
from modelintake.system.files import decode, read_bounded, sync_folder
from modelintake.system.root import Root


def key_files(name: str) -> tuple[Path, Path]:
    """Where a new key pair goes. Neither file may exist."""
    stem = name.removesuffix(".key").removesuffix(".pub")
    if not os.path.basename(stem):
        raise UsageError("Give the key a name, as in `modelintake keygen it-team`.")
    private, public = Path(f"{stem}.key"), Path(f"{stem}.pub")
    for path in (private, public):
        if os.path.lexists(path):
            raise UsageError(f"{path} exists, and a key is never overwritten. Choose another name.")
    if not private.parent.is_dir():
        raise UsageError(f"There is no folder {private.parent}. Make it first.")
    return private, public


def generate(private: Path, public: Path, passphrase: bytes | None) -> str:
    """Write a new key pair, and give its fingerprint."""
    key = ec.generate_private_key(ec.SECP256R1())
    encryption = (
        serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
    )
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)
    written = []
    try:
        for path, data, mode in ((private, pem, 0o600), (public, bundle.public_pem(key.public_key()), 0o644)):
            with open(path, "xb", opener=partial(os.open, mode=mode)) as file:
                written.append(path)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
    except BaseException:
        for path in written:
            path.unlink()
        raise
    sync_folder(private.parent)
    return bundle.fingerprint(key.public_key())


def box_key(root: Root) -> ec.EllipticCurvePrivateKey:
    """The key that signs a box's exports and what it publishes."""
    if not os.path.lexists(root.audit_key):
        raise UsageError(
            f"There is no {root.audit_key}. `modelintake init` makes one, and overwrites nothing."
        )
    return open_key(root.audit_key, bytes)


def open_key(path: Path, passphrase: Callable[[], bytes]) -> ec.EllipticCurvePrivateKey:
    """`passphrase` is asked only if the key has one."""
    pem = decode(read_bounded(path, limits.KEY_FILE_BYTES)).encode()
    wanted = "Use the NAME.key that `modelintake keygen NAME` wrote."
    if b"OPENSSH PRIVATE KEY" in pem:
        raise UsageError(f"{path} is an SSH key. Add it with `ssh-add`, and give --key ssh-agent.")
    if b"PUBLIC KEY" in pem and b"PRIVATE KEY" not in pem:
        raise UsageError(f"{path} is a public key, which cannot sign. {wanted}")
    is_encrypted = b"ENCRYPTED" in pem
    try:
        key = serialization.load_pem_private_key(pem, passphrase() if is_encrypted else None)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        if is_encrypted:
            raise UsageError(f"That passphrase does not open {path}.") from error
        raise UsageError(f"{path} is not a private key in PEM form. {wanted}") from error
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.curve.name not in bundle.HASHES:
        raise UsageError(f"{path} is not a P-256, P-384 or P-521 key, as model signatures need. {wanted}")
    return key
