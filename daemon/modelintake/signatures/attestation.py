"""What comes of verifying one signature file, whatever its kind."""

from collections.abc import Iterable
from typing import NamedTuple

from modelintake.core.evidence import TrustedKey


class Attestation(NamedTuple):
    """A signature that a key in the trust store made."""

    key: TrustedKey  # in the state of the subkey, if one signed
    content: bytes = b""  # what it signs, where that is inside the signature file
    expired: bool = False
    subkey: str | None = None  # the fingerprint of the OpenPGP subkey that signed

    @property
    def voucher(self) -> str:
        """The value for `Signature.key`."""
        return f"{self.key.fingerprint}/{self.subkey}" if self.subkey else self.key.fingerprint


class Unreadable(Exception):
    """The signature cannot be checked. The message completes "it cannot be checked: ..."."""

    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.fix = fix


class UnknownSigner(Exception):
    """No key in the trust store made it. The message says who it claims to be from."""


class Forged(Exception):
    """It claims to be by a key in the trust store, and does not verify."""

    def __init__(self, key: TrustedKey) -> None:
        super().__init__(key.signer)
        self.key = key


def decisive(keys: Iterable[TrustedKey]) -> TrustedKey | None:
    """Of the entries that fit one signature, a revoked one counts first, then the most specific."""
    order = ("revoked", "active", "retired")
    return min(
        keys, key=lambda key: (order.index(key.state), key.kind != "key", key.subject is None), default=None
    )
