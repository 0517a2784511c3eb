"""What unsigned checksums say about a model.

A file is matched when its digest appears in a checksum file, and mismatched when an entry names it with
another digest.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from modelintake.core import digests, filenames, limits
from modelintake.core.digests import WEAK, Checksum
from modelintake.core.errors import Refusal
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Role, StagedFile, Use
from modelintake.formats import bad_downloads
from modelintake.provenance import checksums
from modelintake.provenance.staged import (
    Segment,
    StagedCopy,
    folder_of,
    inside,
    name_of,
    normal,
    pieces,
    place_of,
    whole,
)
from modelintake.system.files import decode

_HUB_RECORD = re.compile(r"(?:(.*)/)?\.cache/huggingface/(?:download/(.+)\.metadata|trees/[^/]+\.json)")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class Checksums:
    """Collects the results of every checksum file that came with one model."""

    def __init__(self, copy: StagedCopy, *, anywhere: bool = False) -> None:
        self._copy = copy
        self._anywhere = anywhere  # late evidence lies in no folder of the model's
        self._parts = {place: part for place, part in copy.parts.items() if part.file.path in copy.uses}
        self._folded = {place.casefold(): part for place, part in self._parts.items()}
        self._by_sha256: dict[str | None, list[StagedFile]] = defaultdict(list)
        for file in copy.installed:
            self._by_sha256[file.sha256].append(file)
        if copy.staged.archive:
            self._by_sha256[copy.staged.archive.sha256] = copy.installed
        self._matched: set[str] = set()  # places
        self._weak: dict[str, str] = {}  # by path, the checksum file that matched it too weakly to count
        self._notes: list[Finding] = []
        self.mismatches: dict[str, list[Finding]] = {}  # by path
        self.used: set[str] = set()

    def matched(self) -> set[str]:
        return {file.path for file in self._copy.installed if self._is_matched(file)} - set(self.mismatches)

    def notes(self) -> list[Finding]:
        matched = self.matched()
        weak = {source for path, source in self._weak.items() if path not in matched}
        message = "MD5, SHA-1 and CRC32 can show damage, but are too weak to count as evidence"
        return self._notes + [finding("weak-checksum", message, file=source) for source in sorted(weak)]

    def _is_matched(self, file: StagedFile) -> bool:
        by_pieces = bool(file.pieces) and all(part.place in self._matched for part in pieces(file))
        return by_pieces or place_of(file) in self._matched

    def read_claims(self) -> None:
        """The digests that a Hub cache or an Ollama store names its files by."""
        for file in self._copy.installed:
            algorithm, _, digest = (file.claimed or "").partition(":")
            if claim := digests.entry(digest, tag=algorithm):
                self._check(whole(file), claim, "the digest that it was stored under")

    def read_files(self, files: Iterable[StagedFile]) -> None:
        records = [(file, _HUB_RECORD.fullmatch(place_of(file))) for file in files]
        # A folder that was downloaded twice keeps a tree of each commit, and only one can be right.
        trees = sum(1 for _, record in records if record and not record[2])
        for file, record in sorted(records, key=lambda pair: not (pair[1] and pair[1][2])):
            try:
                if record:
                    self._read_hub_record(file, record[1] or "", record[2], only_tree=trees == 1)
                else:
                    self._read_file(file)
            except Refusal as error:
                self.used.add(file.path)
                self._notes.append(error.finding)

    def _read_hub_record(self, file: StagedFile, folder: str, name: str | None, *, only_tree: bool) -> None:
        content = decode(self._copy.read(file, limits.MANIFEST_BYTES))
        if name:
            etag = "".join(content.split()[1:2])
            entries = [digests.entry(etag, name, "git" if len(etag) == 40 else "sha256")]
        else:
            entries = [
                item
                for item in checksums.read_listing(content).entries
                if normal(posixpath.join(folder, item.name or "")) not in self._matched
            ]
        self.read_entries(file, filter(None, entries), folder, condemn=bool(name) or only_tree)

    def _read_file(self, file: StagedFile) -> None:
        name, folder = name_of(file), folder_of(file)
        stem = filenames.sidecar_of(name)
        subjects = self._copy.is_named(stem, folder) if stem else []
        declared = file.role is Role.EVIDENCE and (stem is not None or filenames.is_list_name(name))
        is_ours = declared and (bool(subjects) or self._is_for_model(name, stem, folder))
        if file.size > (limits.CHECKSUM_FILE_BYTES if declared else limits.DIGEST_NOTE_BYTES) and not is_ours:
            return
        data = self._copy.read(file, limits.CHECKSUM_FILE_BYTES)
        entries, unusable = checksums.read_listing(decode(data), name)
        if not declared:  # in a note, 40 hex digits beside a name are as likely a commit as a checksum
            entries = [item for item in entries if item.algorithm != "sha1"]
        if stem and len(entries) == 1 and entries[0].name is None:
            named = normal(posixpath.join(folder, stem))
            places = (
                [named]
                if named in (*self._parts, self._copy.archive)
                else [place_of(subject) for subject in subjects]
            )
            if len(places) == 1:
                entries = [entries[0]._replace(name=posixpath.basename(places[0]))]
        self.read_entries(file, entries, folder, condemn=file.role is Role.EVIDENCE)
        if is_ours and file.path not in self.used and (refusal := bad_downloads.stand_in(data, file.size)):
            fix = "Download this list again from its publisher. One made from this copy proves nothing."
            self._notes.append(
                finding("checksum-unreadable", refusal.finding.message, file=file.path, fix=fix)
            )
        elif unusable and (is_ours or folder == self._copy.home):
            self._notes.append(finding("weak-checksum", f"it is not evidence: {unusable}", file=file.path))
        elif is_ours and not entries:
            why = "it is empty" if file.size == 0 else "no line in it holds a whole checksum"
            self._notes.append(finding("checksum-unreadable", why, file=file.path))
        elif not subjects:
            return
        self.used.add(file.path)

    def _is_for_model(self, name: str, stem: str | None, folder: str) -> bool:
        """Whether its name and place say that it is meant for this model, whatever is in it."""
        if filenames.is_list_name(name):
            return folder == self._copy.home or inside(folder, self._copy.home) is not None
        return normal(posixpath.join(folder, stem or "")) == self._copy.home

    def read_entries(
        self,
        source: StagedFile,
        entries: Iterable[Checksum],
        folder: str,
        *,
        condemn: bool,
        vouch: bool = True,
    ) -> None:
        """Check the entries of one file, whose names start from `folder`."""
        entries = list(entries)
        names = [normal(item.name or "") for item in entries]
        prefix = self._foreign_folder(folder, names, entries)
        strays: dict[str, set[str]] = defaultdict(set)
        for name, item in zip(names, entries, strict=True):
            part = self._named(folder, name) or self._named(folder, inside(prefix, name) or "")
            if part and (condemn or self._copy.matches(part, item)):
                self._check(part, item, source.path, vouch=vouch)
                self.used.add(source.path)
            if condemn and not self._anywhere and normal(posixpath.join(folder, name)) == self._copy.archive:
                self.mismatches |= self._copy.archive_mismatch([item], source.path)
                self.used.add(source.path)
            if not item.span:
                strays[item.algorithm].add(item.digest)
        for part in self._by_digest(strays) if vouch else ():
            if self._anywhere or inside(folder, part.place) is not None:
                self._matched.add(part.place)
                self.used.add(source.path)

    def _named(self, folder: str, name: str) -> Segment | None:
        if not name or self._anywhere:
            return None
        place = posixpath.join(folder, name)
        return self._parts.get(place) if place in self._copy.parts else self._folded.get(place.casefold())

    def _foreign_folder(self, folder: str, names: list[str], entries: list[Checksum]) -> str:
        """What the list's folder was called where the list was made, if its names start with that."""
        confirmed: Counter[str] = Counter()
        guesses = set()
        for name, item in zip(names, entries, strict=True):
            steps = name.split("/")[: limits.FOLDER_DEPTH]
            for depth in range(1, len(steps)):
                if part := self._named(folder, "/".join(steps[depth:])):
                    prefix = "/".join(steps[:depth])
                    if item.digest == part.file.sha256:
                        confirmed[prefix] += 1
                    if _ABSOLUTE.match(name) or steps[depth - 1] == posixpath.basename(folder):
                        guesses.add(prefix)
                    break
        # A match outranks a guess, but not a list whose names are right as they stand.
        if any(self._named(folder, name) for name in names):
            return ""
        return confirmed.most_common(1)[0][0] if confirmed else min(sorted(guesses), key=len, default="")

    def _by_digest(self, digests: dict[str, set[str]]) -> Iterator[Segment]:
        for digest in digests.get("sha256", ()):
            yield from map(whole, self._by_sha256.get(digest, ()))
        # Anything else costs a pass over the file, so it is tried only on weights that still lack evidence.
        for algorithm in digests.keys() - WEAK - {"git"}:
            for file in self._copy.weights:
                if self._is_matched(file) or file.path in self.mismatches:
                    continue
                for part in (whole(file), *pieces(file)):
                    if self._copy.digest(file, algorithm, part.start, part.size) in digests[algorithm]:
                        yield part

    def _check(self, part: Segment, item: Checksum, source: str, *, vouch: bool = True) -> None:
        path = part.file.path
        if not self._copy.matches(part, item):
            if path not in self.mismatches:
                self.mismatches[path] = self._copy.mismatch(part, item, source)
        elif item.algorithm in WEAK:
            if self._copy.uses[path] is Use.WEIGHTS:
                self._weak[path] = source
        elif vouch:
            self._matched.add(part.place)
