"""What goes into a decision: the facts about a model, and what the ledger remembers of it."""

import hashlib
from collections.abc import Container, Iterable
from functools import cached_property
from typing import Literal

import msgspec
from msgspec import Struct

from modelintake.core import names
from modelintake.core.codes import Trait
from modelintake.core.evidence import Level, Signature, Vouching
from modelintake.core.findings import Finding
from modelintake.core.model import Identity, Inspection, Role, Source, Staged, StagedFile, Use, digest_of
from modelintake.core.results import FileResult, Model, Result


class Facts(Struct, frozen=True, dict=True):
    """All that was learned about one staged model. It is stored with the intake."""

    source: Source
    staged: Staged
    inspection: Inspection
    vouching: Vouching
    findings: tuple[Finding, ...] = ()  # about the examination itself
    given_name: str | None = None  # from `--name`
    original: "Facts | None" = None  # the model that `--strip-code` made this one from
    earlier: tuple[int, ...] = ()  # the intakes of this dropped entry before it grew

    def files(self, *uses: Use) -> list[StagedFile]:
        return [file for file in self.staged.files if self.inspection.uses.get(file.path) in uses]

    @property
    def loaded(self) -> list[StagedFile]:
        """The files that a loader reads."""
        return self.files(Use.WEIGHTS, Use.COMPANION)

    @property
    def essential(self) -> list[StagedFile]:
        """What makes the model what it is: its weights, or all the files of a repository that has none."""
        return self.loaded if self.staged.weightless else self.files(Use.WEIGHTS)

    def listing(self, installed: Container[str]) -> tuple[FileResult, ...]:
        """The files as a result shows them, the model's own first."""
        files = sorted(self.staged.files, key=lambda file: (file.role is not Role.CONTENT, file.path))
        return tuple(FileResult(f.path, f.size, f.sha256, f.path in installed) for f in files)

    def as_model(self, path: str = "") -> Model:
        """The model as a loader or a runtime would get it, from the folder `path`."""
        files = tuple(file for file in self.listing(self.inspection.uses) if file.installed)
        return Model(self.name, self.digest or "", path, files, self.inspection)

    @cached_property
    def digest(self) -> str | None:
        return digest_of((f.path, f.sha256 or "") for f in self.loaded) if self.essential else None

    @property
    def added(self) -> list[StagedFile]:
        """The files that a loader reads and that release a3dfdd8 did not install."""
        return [file for file in self.loaded if file.change == "added"]

    @cached_property
    def former_identities(self) -> tuple[Identity, ...]:
        """What release a3dfdd8 took this model for, or each of the models that it saw here."""
        if (today := self.identity) is None:
            return ()
        dropped = [file for file in self.staged.files if file.path in self.inspection.dropped]
        files = {f.path: f.sha256 or "" for f in (*self.loaded, *dropped) if f.change != "added"}
        found = []
        for paths in [model.paths for model in self.staged.former] or [{path: path for path in files}]:
            own = {old: files[new] for new, old in paths.items() if new in files}
            weights = today.weights.intersection(own.values())
            found.append(Identity(digest_of(own.items()), _content_of(own.values()), weights))
        return tuple(found)

    @property
    def former_digests(self) -> list[str]:
        return [identity.digest for identity in self.former_identities]

    @cached_property
    def digests(self) -> frozenset[str]:
        """Each digest that covers all that a loader reads: today's, and a3dfdd8's if it took no less."""
        former = () if self.added or self.staged.former else self.former_digests
        return frozenset(filter(None, (self.digest, *former)))

    @cached_property
    def identity(self) -> Identity | None:
        if (digest := self.digest) is None:
            return None
        weights = self.essential
        main = [file for file in weights if file.path not in self.inspection.projectors] or weights
        content = _content_of(file.sha256 or "" for file in self.loaded)
        archive = self.staged.archive
        return Identity(
            digest, content, frozenset(f.sha256 or "" for f in main), archive.sha256 if archive else None
        )

    @property
    def name(self) -> str:
        """The typed name, else the signed one. An unsigned manifest never names a model that is signed."""
        if self.given_name:
            return _with_variant(self.given_name, self.staged.variant)
        if self.original:
            return self.original.name
        signatures = sorted(self.vouching.signatures, key=lambda signature: -len(signature.covers))
        if signed := next(filter(None, map(self.signed_name, signatures)), None):
            return signed
        if (package := self.vouching.package) and not signatures and names.is_name(package.name):
            return _with_variant(package.name, self.staged.variant)
        return self.staged.name

    def signed_name(self, signature: Signature) -> str | None:
        package = signature.package
        if package is None or not names.is_name(package.name):
            return None
        # A record of format 1 has no signed variant, and keeps the name that it was accepted under.
        return _with_variant(
            package.name, self.staged.variant if signature.variant is None else signature.variant
        )


def _content_of(hashes: Iterable[str]) -> str:
    return digest_of(("", sha256) for sha256 in set(hashes))


def _with_variant(name: str, quantisation: str | None) -> str:
    """Where one name covers several quantisations, each is a variant."""
    namespace, model, variant = names.split(name)
    if variant and variant.lower() == (quantisation or "").lower():
        return name
    return names.make(model, namespace, "-".join(filter(None, (variant, quantisation))))


class Release(Struct, frozen=True):
    """A model as it was accepted under a name."""

    digest: str
    key: str | None = None  # the fingerprint that signed it
    serial: int | None = None  # only where the name was signed too


class Serial(Struct, frozen=True):
    """One model of a signed package that was accepted."""

    package: str  # the name in the manifest
    name: str  # that name with the model's variant
    key: str
    serial: int
    digest: str


class Relative(Struct, frozen=True):
    """A model that the box has seen before, with the same weights as the one in hand."""

    identity: Identity
    vouchers: frozenset[str] = frozenset()  # keys
    withdrawn: bool = False  # an admin removed it or rolled it back


class NameUse(Struct, frozen=True):
    """One use of a name, now or in the past.

    It is a `model`'s own, a `claimed` or `typed` alias, an alias that an admin `dropped`, a model's `former`
    name, a name that was `signed` with a serial, or that of a `foreign` model in a runtime.
    """

    name: str
    model: str  # the own name of the model that it concerns
    kind: Literal["model", "claimed", "typed", "dropped", "former", "signed", "foreign"]


class Outgrown(Struct, frozen=True):
    """A name that holds an earlier part of the dropped entry in hand, with no signer or approval."""

    name: str
    digest: str
    facts: Facts
    has_typed_alias: bool


class History(Struct, frozen=True):
    current: Release | None = None  # what the name holds now
    serials: tuple[Serial, ...] = ()  # for each key and variant, the newest under the package's name
    evidence: Level = Level.NONE  # what `current` was accepted on
    current_result: Result | None = None
    installed_as: tuple[str, ...] = ()  # the names that hold this digest now
    relatives: tuple[Relative, ...] = ()  # of the model, and of the one that it was made from
    is_previous: bool = False  # whether a name keeps this digest for `rollback`
    revisions: tuple[str, ...] = ()  # of `current`
    names: tuple[NameUse, ...] = ()  # of the model's name, of the Hub names that it shows, and its aliases
    served: tuple[str, ...] = ()  # every installed model's name and alias, if this one needs another
    outgrown: tuple[Outgrown, ...] = ()


class Waiver(Struct, frozen=True):
    """Lets holds pass, for one digest alone."""

    digest: str | None
    holds: tuple[Finding, ...] = ()  # exactly these, as they were shown
    restores: bool = False  # a rollback, which may also take the name back
    people: int = 1  # who approved

    def covers(self, hold: Finding) -> bool:
        if hold.has(Trait.TRIAL):  # worded a little differently at each run
            return any(shown.code == hold.code for shown in self.holds)
        return (hold.code, hold.file, hold.message) in ((s.code, s.file, s.message) for s in self.holds)


def fingerprint(value: object) -> str:
    """A hash of a policy or a trust store by its meaning, so that a changed comment changes nothing."""
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()
