"""Who vouches for a model: what the box trusts, and what came with the delivery."""

import re
from enum import StrEnum
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from modelintake.core.findings import Finding
from modelintake.core.text import shorten, some

SIGNATURE_FILE = "model.sig"
PACKAGE_FILE = "modelintake.json"
TRUST_UPDATE_FILE = "modelintake-trust.json"
TRUST_SIGNATURE_FILE = "modelintake-trust.sig"
TRUST_LINK_FILE = "modelintake-trust.after"
TRUST_POLICY_FILE = "modelintake-trust.policy"

KeyState = Literal["active", "retired", "revoked"]

_SUBKEY = re.compile(r"([0-9A-Fa-f]+)/[0-9A-Fa-f]+")  # other fingerprints are base64, which has `/` too


def primary_of(fingerprint: str) -> str:
    """The first part of an OpenPGP `PRIMARY/SUBKEY`. Any other fingerprint is its own."""
    return found[1] if (found := _SUBKEY.fullmatch(fingerprint)) else fingerprint


def spellings(fingerprint: str) -> set[str]:
    """What names this key, in lower case. For `PRIMARY/SUBKEY`, each part does too."""
    mark = fingerprint.lower()
    return {mark, *mark.split("/")} if _SUBKEY.fullmatch(mark) else {mark}


class Level(StrEnum):
    NONE = "none"
    CHECKSUM = "checksum"
    PINNED = "pinned"
    SIGNED = "signed"

    def meets(self, required: "Level") -> bool:
        return list(Level).index(self) >= list(Level).index(required)


class Versioned(Struct):
    """Any of our files, read just far enough to see whether this release knows its format."""

    format: int = 1


class SignerOptions(Struct, frozen=True):
    """The options on one line of OpenSSH's `allowed_signers`."""

    namespaces: str = "file"  # a pattern list
    valid_after: int | None = None  # seconds since 1970
    valid_before: int | None = None


class TrustedKey(Struct, frozen=True):
    signer: str
    kind: Literal["key", "certificate", "keyless", "openpgp", "ssh", "minisign"]
    fingerprint: str  # unique in the trust store
    material: str  # public only: PEM, armour, a key line or a Sigstore trusted root
    state: KeyState = "active"
    subject: str | None = None  # the leaf's subject under a shared root, or a keyless identity
    issuer: str | None = None  # a keyless identity's issuer
    revoked_subkeys: tuple[str, ...] = ()  # fingerprints of OpenPGP subkeys that their owner revoked
    retired_subkeys: tuple[str, ...] = ()  # and of those revoked only as superseded or no longer used
    options: tuple[SignerOptions, ...] = ()  # of an SSH key, one for each line that lists it

    def through(self, subkey: str) -> "TrustedKey":
        """This key, in the state that it has for what one of its subkeys signed."""
        if subkey in self.revoked_subkeys:
            return replace(self, state="revoked")
        if subkey in self.retired_subkeys and self.state == "active":
            return replace(self, state="retired")
        return self


class Trust(Struct, frozen=True):
    """The trust store at one moment."""

    keys: tuple[TrustedKey, ...] = ()
    pins: frozenset[str] = frozenset()
    denied: frozenset[str] = frozenset()
    barred: frozenset[str] = frozenset()  # in lower case: revoked keys that are known only by fingerprint
    other_forms: dict[str, str] = {}  # an ECDSA key's fingerprint, by that of its other form

    def key(self, fingerprint: str) -> TrustedKey | None:
        """The key with this fingerprint. `PRIMARY/SUBKEY` gives an OpenPGP key in that subkey's state."""
        primary, _, subkey = fingerprint.partition("/")
        for key in self.keys:
            if key.fingerprint == (primary if key.kind == "openpgp" else fingerprint):
                return key.through(subkey)
        return next((key for key in self.keys if key.fingerprint == self.other_forms.get(fingerprint)), None)

    def is_barred(self, fingerprint: str) -> bool:
        """Whether this key, or either part of `PRIMARY/SUBKEY`, was revoked by its fingerprint alone."""
        return not self.barred.isdisjoint(spellings(fingerprint))

    def is_revoked(self, fingerprint: str) -> bool:
        key = self.key(fingerprint)
        return key.state == "revoked" if key else self.is_barred(fingerprint)

    @property
    def has_revocations(self) -> bool:
        """Whether any key or subkey is revoked."""
        return bool(self.barred) or any(key.state == "revoked" or key.revoked_subkeys for key in self.keys)


class SplitFile(Struct, frozen=True):
    path: str
    size: int
    sha256: str
    pieces: tuple[str, ...]  # named PATH.001, PATH.002 and so on


class Statement(Struct, frozen=True, kw_only=True):
    """What `pack --against` found for one model of a package. The box cannot check it."""

    model: str  # that model's digest
    original: str  # the name of what it was compared with
    digest: str  # and its digest
    weights: str  # the verdict of `diff`
    differs: tuple[str, ...] = ()  # the parts that have a difference
    unchecked: tuple[str, ...] = ()  # and those that could not be compared in full

    @property
    def words(self) -> str:
        differs = f"it differs in {some(self.differs)}" if self.differs else "no difference was found"
        unchecked = f"; not compared in full: {some(self.unchecked)}" if self.unchecked else ""
        original = f"{shorten(self.original, 200)} (digest {shorten(self.digest)})"
        return f"compared with {original}: weights {shorten(self.weights)}; {differs}{unchecked}"


class ConvertedFile(Struct, frozen=True):
    """A file that `pack --convert` made, and the file that it was made from."""

    path: str
    source: str
    source_sha256: str


class Package(Struct, frozen=True, kw_only=True):
    """The content of `modelintake.json`, which `pack` writes and signs."""

    format: int = 1
    name: str
    serial: int
    repo: str | None = None
    commit: str | None = None
    tags: tuple[str, ...] = ()  # and branches, at that commit
    split: tuple[SplitFile, ...] = ()
    against: tuple[Statement, ...] = ()
    converted: tuple[ConvertedFile, ...] = ()


class Signature(Struct, frozen=True):
    """A signature that verified under a key in the trust store, whatever that key's state."""

    file: str
    key: str  # the fingerprint, or PRIMARY/SUBKEY for an OpenPGP subkey: `Trust.key` reads both
    covers: tuple[str, ...]  # paths of the staged files that it signs under their names, and that match
    package: Package | None = None  # if it signs the package's manifest too
    variant: str | None = None  # what the signed names make this model in its package; "" for the only one
    evidence: tuple[str, ...] = ()  # paths of the lists and manifests that it rests on


class Vouching(Struct, frozen=True):
    """What the checksums and signatures that came with a model say about it."""

    findings: tuple[Finding, ...] = ()
    checksummed: tuple[str, ...] = ()  # paths that match a checksum strong enough to count
    signatures: tuple[Signature, ...] = ()
    package: Package | None = None  # the manifest as it came, signed or not
    used: tuple[str, ...] = ()  # paths of the EVIDENCE files that concern this model; the rest are forgotten
