"""The lock file beside a list: what each entry came to, so that the next run comes to the same."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from modelintake.core import limits, names, revisions
from modelintake.core.errors import UsageError
from modelintake.core.evidence import Package, Versioned
from modelintake.core.model import Format
from modelintake.packing.lists.entries import ListEntry
from modelintake.policy.facts import fingerprint
from modelintake.provenance.package import MAX_SERIAL
from modelintake.system.files import decode, read_bounded, write_durably

FORMAT = 1


class LockedModel(Struct, frozen=True, omit_defaults=True):
    name: str
    digest: str = msgspec.field(name="model_digest")  # or it would read as a checksum of the file `name`
    format: Format | None = None
    kind: str | None = None
    base: str | None = None  # of an adapter
    parts_from: tuple[str, ...] = ()  # the repositories that it loads parts from


class LockedPackage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    entry: ListEntry
    serial: int
    commit: str | None = None
    against: str | None = None  # the entry's, at its commit
    models: tuple[LockedModel, ...]
    files: tuple[str, ...]  # with no hashes, or a model beside the lock would take it for its checksums
    content: str  # see `content_of`
    passed: str | None = None  # a hash of what it was judged by, if it would be accepted


class LockDocument(Struct):
    format: int
    packages: list[LockedPackage]


def content_of(package: Package, files: Mapping[str, str]) -> str:
    """The same for two packages that differ only in their serial, their key or how their files are cut."""
    return fingerprint((replace(package, serial=0, split=()), dict(files)))


class LockFile:
    def __init__(self, list_path: Path) -> None:
        self.path = list_path.with_suffix(".lock")
        if not os.access(self.path.parent, os.W_OK):
            raise UsageError(
                f"{self.path} cannot be written. Keep the list in a folder that you can write to."
            )
        found = self._read() if self.path.exists() else []
        self._packages = {package.name.lower(): package for package in found}

    def _read(self) -> list[LockedPackage]:
        content = decode(read_bounded(self.path, limits.LOCK_BYTES))
        try:
            if msgspec.json.decode(content, type=Versioned).format > FORMAT:
                raise UsageError(f"A newer modelintake wrote {self.path}. Upgrade modelintake here.")
            packages = msgspec.json.decode(content, type=LockDocument).packages
            for one in packages:
                has_commit = one.commit is None or revisions.is_commit(one.commit)
                if not (names.is_name(one.name) and has_commit and 0 <= one.serial <= MAX_SERIAL):
                    raise ValueError("a name, a commit or a serial in it is not one that `pack` writes")
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f"{self.path} cannot be read: {error}. Restore it, or delete it to start afresh."
            ) from error
        return packages

    def named(self, name: str) -> LockedPackage | None:
        return self._packages.get(name.lower())

    def of(self, entry: ListEntry) -> LockedPackage | None:
        """What this very entry came to. An entry that was edited since has none."""
        return next((one for one in self._packages.values() if one.entry == entry), None)

    def commit_of(self, entry: ListEntry) -> str | None:
        """An entry stays at its commit for as long as its `source` is the same."""
        others = (self.of(entry), self.named(entry.name or ""), *self._packages.values())
        return next((one.commit for one in others if one and one.entry.source == entry.source), None)

    def record(self, package: LockedPackage) -> None:
        others = {name: one for name, one in self._packages.items() if one.entry != package.entry}
        self._save(others | {package.name.lower(): package})

    def keep_only(self, entries: Collection[ListEntry]) -> None:
        self._save({name: one for name, one in self._packages.items() if one.entry in entries})

    def _save(self, packages: dict[str, LockedPackage]) -> None:
        if packages != self._packages:
            document = LockDocument(FORMAT, [packages[name] for name in sorted(packages)])
            write_durably(self.path, msgspec.json.format(msgspec.json.encode(document)) + b"\n")
            self._packages = packages
