"""Comparing a verified list of files with the staged copy. Here a name counts as much as a digest."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable

from modelintake.core import filenames, limits
from modelintake.core.digests import WEAK, Checksum
from modelintake.core.errors import Refusal
from modelintake.core.evidence import PACKAGE_FILE, Package, Signature
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Role, StagedFile
from modelintake.core.variants import variants
from modelintake.provenance.missing_files import Absences, whole_name, would_install
from modelintake.provenance.package import read_package
from modelintake.provenance.staged import (
    Segment,
    StagedCopy,
    inside,
    is_blob,
    normal,
    pieces,
    place_of,
    whole,
)

_INDEX = re.compile(r"(?:.*/)?(?:manifests|trees)/.*")


class ListMatch:
    """One signer's list, whose names start from `folder`, against one model."""

    def __init__(self, copy: StagedCopy, entries: Iterable[Checksum], folder: str, source: str, signer: str):
        self._copy, self._folder, self._source, self._signer = copy, folder, source, signer
        self._listed: dict[str, list[Checksum]] = defaultdict(list)
        for item in entries:
            if item.name:
                self._listed[normal(posixpath.join(folder, normal(item.name)))].append(item)
        self._present = set(copy.parts)
        self.covers: list[str] = []
        self.mismatches: dict[str, list[Finding]] = {}  # by path
        self.findings: list[Finding] = []
        self.package: Package | None = None
        self.concerns = False  # whether the list names any of this model's files
        self._evidence: list[str] = []

    def signature(self, file: str, key: str) -> Signature:
        """What `run` found, as the word of the key that signed `file`."""
        evidence = tuple(dict.fromkeys((self._source, *self._evidence)))
        return Signature(file, key, tuple(self.covers), self.package, self._variant(), evidence)

    def _variant(self) -> str:
        """From the signed names alone, so that no file that is added or taken away changes it."""
        listed = (whole_name(place) for place, entries in self._listed.items() if entries)
        stems = {
            (posixpath.dirname(place), filenames.stem(filenames.clean(posixpath.basename(place))))
            for place in listed
            if place.lower().endswith(".gguf")
        }
        own = {filenames.stem(posixpath.basename(file.path)) for file in self._copy.weights}
        projectors = {filenames.stem(posixpath.basename(path)) for path in self._copy.projectors}
        models = [
            stem for _, stem in sorted(stems) if "mmproj" not in stem.lower() and stem not in projectors
        ]
        pairs = zip(models, variants(models), strict=True)
        return next((variant or "" for stem, variant in pairs if stem in own), "")

    def run(self) -> "ListMatch":
        if entries := self._listed.get(self._copy.archive or ""):
            self.concerns = True
            self.mismatches = self._copy.archive_mismatch(entries, self._source)
            if not self.mismatches and any(item.algorithm == "sha256" and not item.span for item in entries):
                self.covers = [file.path for file in self._copy.installed]
            return self
        self._read_package()
        for file in self._copy.staged.files:
            if file.path in self._copy.uses:
                if self._is_signed(file):
                    self.covers.append(file.path)
            elif file.blob and would_install(file.path) and file.path not in self.mismatches:
                # Damaging a signed config until it is set aside would be a way to remove it.
                self._holds(whole(file), place_of(file), mark=False)
        if self.concerns:
            self._find_missing()
        else:
            self.mismatches, self.findings = {}, []
        return self

    def _read_package(self) -> None:
        part = self._copy.parts.get(posixpath.join(self._folder, PACKAGE_FILE))
        if part is None or not self._holds(part, part.place):
            return
        try:
            self.package = read_package(self._copy.read(part.file, limits.MANIFEST_BYTES))
        except Refusal as error:
            self.findings.append(error.finding)
            return
        for split in self.package.split:
            place = normal(posixpath.join(self._folder, split.path))
            self._listed[place].append(Checksum("sha256", split.sha256, split.path, split.size))

    def _is_signed(self, file: StagedFile) -> bool:
        place = place_of(file)
        # The name that a loader will see, if staging has cleaned the delivered one.
        cleaned = posixpath.join(posixpath.dirname(place), posixpath.basename(normal(file.path)))
        if place in self._listed:
            signed = self._holds(whole(file), place)
            if signed and self.package:
                self._present.update(self._pieces_of(place))
        elif file.pieces and any(part.place in self._listed for part in pieces(file)):
            signed = all([self._holds(part, part.place) for part in pieces(file)])  # noqa: C419  (report each)
        else:
            return self._fits(whole(file), cleaned) or (is_blob(file) and self._holds_blob(file))
        # Renaming must not put these bytes where the signer put others, unless there is only one file.
        return signed and (
            cleaned == place
            or cleaned not in self._listed
            or len(self._copy.loaded) == 1
            or self._fits(whole(file), cleaned)
        )

    def _pieces_of(self, place: str) -> list[str]:
        assert self.package
        splits = (item for item in self.package.split if normal(item.path) == inside(self._folder, place))
        return [normal(posixpath.join(self._folder, piece)) for item in splits for piece in item.pieces]

    def _holds_blob(self, file: StagedFile) -> bool:
        """A list that signs a blob under its digest says nothing of its use. The index does, if signed."""
        origin = normal(file.origin)
        if origin not in self._listed:
            return False
        self._present.add(origin)
        indexes = [item for item in self._copy.evidence if _INDEX.fullmatch(item.origin)]
        return (
            self._holds(whole(file), origin)
            and bool(indexes)
            and all(self._holds(whole(item), place_of(item)) for item in indexes)
        )

    def _fits(self, part: Segment, place: str) -> bool:
        """Like `_holds`, for a name that the file did not come under: a difference proves nothing."""
        if place in self._listed and self._difference(part, place) is None:
            self._present.add(place)
            return self._holds(part, place)
        return False

    def _holds(self, part: Segment, place: str, *, mark: bool = True) -> bool:
        """Whether the list has this name, with a strong digest, and the bytes match it."""
        if place not in self._listed:
            return False
        self.concerns |= mark
        if item := self._difference(part, place):
            found = self._copy.mismatch(part, item, self._source, self._signer)
            self.mismatches.setdefault(part.file.path, found)
            return False
        if part.file.role is Role.EVIDENCE:
            self._evidence.append(part.file.path)
        return any(item.algorithm not in WEAK for item in self._listed[place])

    def _difference(self, part: Segment, place: str) -> Checksum | None:
        entries = self._listed[place]
        if shards := sorted((item.span, item) for item in entries if item.span):
            end = 0
            for (start, stop), item in shards:
                if start != end:  # bytes between two shards would be signed by nobody
                    return item
                end = stop
            if end != part.size:
                return shards[-1][1]._replace(size=end)
        return next((item for item in entries if not self._copy.matches(part, item)), None)

    def _find_missing(self) -> None:
        absences = Absences(self._copy, self._listed, self._folder, is_package=self.package is not None)
        for place in self._listed:
            if place in self._present or not absences.matters(place):
                continue
            # Pieces that somebody has joined by hand are not missing.
            joined = self._copy.parts.get(whole_name(place))
            if joined and not joined.file.pieces and joined.file.path in self.covers:
                continue
            name = inside(self._copy.home, place) or inside(self._folder, place) or place
            message = f"{self._signer} signed this file in {self._source}, and it is not in the delivery"
            fix = "Copy the whole signed folder again, and eject the stick properly."
            self.findings.append(finding("incomplete", message, file=name, fix=fix))
