"""What goes into a decision: the facts about a model, and what the ledger remembers of it."""

import hashlib
from collections.abc import Container

import msgspec
from msgspec import Struct

from modelintake.core import names
from modelintake.core.evidence import Package, Vouching
from modelintake.core.findings import Finding
from modelintake.core.model import Inspection, Role, Source, Staged, StagedFile, Use, digest_of
from modelintake.core.results import FileResult


class Facts(Struct, frozen=True):
    """All that was learned about one staged model. It is stored with the intake."""

    source: Source
    staged: Staged
    inspection: Inspection
    vouching: Vouching
    findings: tuple[Finding, ...] = ()  # about the examination itself
    given_name: str | None = None  # from `--name`
    original: "Facts | None" = None  # the model that `--strip-code` made this one from

    def files(self, *uses: Use) -> list[StagedFile]:
        return [file for file in self.staged.files if self.inspection.uses.get(file.path) in uses]

    @property
    def loaded(self) -> list[StagedFile]:
        """The files that a loader reads."""
        return self.files(Use.WEIGHTS, Use.COMPANION)

    def listing(self, installed: Container[str]) -> tuple[FileResult, ...]:
        """The files as a result shows them, the model's own first."""
        files = sorted(self.staged.files, key=lambda file: (file.role is not Role.CONTENT, file.path))
        return tuple(FileResult(f.path, f.size, f.sha256, f.path in installed) for f in files)

    @property
    def digest(self) -> str | None:
        return digest_of((f.path, f.sha256 or "") for f in self.loaded) if self.files(Use.WEIGHTS) else None

    @property
    def weights_digest(self) -> str | None:
        """Names the weights whatever they are called and whatever lies beside them."""
        hashes = {file.sha256 or "" for file in self.files(Use.WEIGHTS)}
        return digest_of(("", sha256) for sha256 in hashes) if hashes else None

    @property
    def name(self) -> str:
        if self.given_name:
            return self._with_variant(self.given_name)
        if self.original:
            return self.original.name
        return self.name_in(self.vouching.package) or self.staged.name

    def name_in(self, package: Package | None) -> str | None:
        if package is None or not names.is_name(package.name):
            return None
        return self._with_variant(package.name)

    def _with_variant(self, name: str) -> str:
        """Where one name covers several quantisations, each is a variant."""
        namespace, model, variant = names.split(name)
        if variant and variant.lower() == (self.staged.variant or "").lower():
            return name
        return names.make(model, namespace, "-".join(filter(None, (variant, self.staged.variant))))


class Release(Struct, frozen=True):
    """A model as it was accepted under a name."""

    digest: str
    key: str | None = None  # the fingerprint that signed it
    serial: int | None = None  # only where the name was signed too


class History(Struct, frozen=True):
    current: Release | None = None  # what the name holds now
    highest: tuple[Release, ...] = ()  # for each key, the newest package ever accepted under the name
    installed_as: tuple[str, ...] = ()  # the names that hold this digest now
    withdrawn: bool = False
    digest_vouchers: frozenset[str] = frozenset()  # keys that were ever seen to sign this digest
    weights_vouchers: frozenset[str] = frozenset()


class Waiver(Struct, frozen=True):
    """Lets holds pass, for one digest alone."""

    digest: str | None
    holds: tuple[Finding, ...] = ()  # exactly these, as they were shown
    codes: tuple[str, ...] = ()  # and any with these codes

    def covers(self, hold: Finding) -> bool:
        same = ((shown.code, shown.file, shown.message) for shown in self.holds)
        return hold.code in self.codes or (hold.code, hold.file, hold.message) in same


def fingerprint(value: object) -> str:
    """A hash of a policy or a trust store by its meaning, so that a changed comment changes nothing."""
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()
