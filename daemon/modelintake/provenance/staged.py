"""The staged copy as evidence sees it: files under their delivered names, and their digests."""

import hashlib
import posixpath
import re
import unicodedata
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from modelintake.core import limits, text
from modelintake.core.digests import GIT_HASHES, Checksum
from modelintake.core.errors import Refusal
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Role, Staged, StagedFile, Use
from modelintake.system import pulse

_CHUNK = limits.MIB
_BLOB_NAME = re.compile(r"(?:.*/)?blobs/(?:sha256[-:])?[0-9a-f]{40,64}")
_COPY_AGAIN = "Download or copy the file again, and eject the stick properly."


class Segment(NamedTuple):
    """A delivered file: a whole staged file, or one of the pieces that it was joined from."""

    file: StagedFile
    place: str
    start: int
    size: int
    is_piece: bool = False


def normal(name: str) -> str:
    """One spelling for a name, whichever system wrote it down."""
    name = posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))
    return "" if name == "." else name


def inside(folder: str, place: str) -> str | None:
    """`place` as seen from `folder`, if it lies below it."""
    if not folder:
        return place
    return place[len(folder) + 1 :] if place.startswith(f"{folder}/") else None


def is_blob(file: StagedFile) -> bool:
    """Whether it came named by its digest, so that a link or an index gave it its name."""
    return bool(_BLOB_NAME.fullmatch(file.origin))


def place_of(file: StagedFile) -> str:
    """Where it lay in the delivery. A blob has no name of its own, and takes the one that it was given."""
    if is_blob(file):
        return normal(posixpath.join(posixpath.dirname(file.origin), file.path))
    return normal(file.origin)


def folder_of(file: StagedFile) -> str:
    return posixpath.dirname(place_of(file))


def name_of(file: StagedFile) -> str:
    return posixpath.basename(place_of(file))


def whole(file: StagedFile) -> Segment:
    return Segment(file, place_of(file), 0, file.size)


def pieces(file: StagedFile) -> list[Segment]:
    found, start = [], 0
    for piece in file.pieces:
        found.append(Segment(file, normal(piece.origin), start, piece.size, is_piece=True))
        start += piece.size
    return found


class StagedCopy:
    def __init__(
        self,
        folder: Path,
        staged: Staged,
        uses: Mapping[str, Use],
        seen: Sequence[Finding] = (),
        projectors: Sequence[str] = (),
    ) -> None:
        self.folder, self.staged, self.uses, self.projectors = folder, staged, uses, projectors
        self.installed = [file for file in staged.files if file.path in uses and file.blob]
        self.loaded = [file for file in self.installed if uses[file.path] is not Use.DOCUMENT]
        self.weights = [file for file in self.installed if uses[file.path] is Use.WEIGHTS]
        self.evidence = [file for file in staged.files if file.role is Role.EVIDENCE and file.blob]
        self.parts = {part.place: part for file in staged.files for part in (*pieces(file), whole(file))}
        self.home = self._home()
        self.archive = normal(staged.archive.origin) if staged.archive else None
        self._seen = {(item.file, item.code) for item in (*staged.findings, *seen)}
        self._digests: dict[tuple[str | None, str, int, int], str] = {}

    def _home(self) -> str:
        """The model's own folder in the delivery."""
        for file in self.weights or [file for file in self.staged.files if file.role is Role.CONTENT]:
            return "/".join(place_of(file).split("/")[: -file.path.count("/") - 1])
        return normal(self.staged.origin)

    def is_named(self, stem: str, folder: str) -> list[StagedFile]:
        """The installed files that a sidecar in `folder` is for, by their name with or without its ending."""
        place = normal(posixpath.join(folder, stem))
        if (part := self.parts.get(place)) is not None:
            return [part.file] if part.file.path in self.uses else []
        return [
            file for file in self.weights if posixpath.splitext(place_of(file))[0].lower() == place.lower()
        ]

    def path(self, file: StagedFile) -> Path:
        assert file.blob
        return self.folder / file.blob

    def read(self, file: StagedFile, limit: int) -> bytes:
        if file.size > limit:
            message = f"it is {text.size(file.size)}, and the limit for such a file is {text.size(limit)}"
            raise Refusal("over-limit", message, file=file.path)
        return self.path(file).read_bytes()

    def matches(self, part: Segment, entry: Checksum) -> bool:
        start, end = entry.span or (0, part.size)
        if part.file.blob is None or end > part.size:
            return False
        return self.digest(part.file, entry.algorithm, part.start + start, end - start) == entry.digest

    def digest(self, file: StagedFile, algorithm: str, start: int, size: int) -> str:
        if algorithm == "sha256" and size == file.size and file.sha256:
            return file.sha256
        key = (file.blob, algorithm, start, size)
        if key not in self._digests:
            self._digests[key] = _digest(algorithm, self._chunks(file, start, size), size)
        return self._digests[key]

    def _chunks(self, file: StagedFile, start: int, size: int) -> Iterator[bytes]:
        with self.path(file).open("rb") as stream:
            stream.seek(start)
            while size and (chunk := stream.read(min(size, _CHUNK))):
                pulse.beat()
                size -= len(chunk)
                yield chunk

    def mismatch(
        self, part: Segment, entry: Checksum, source: str, signer: str | None = None
    ) -> list[Finding]:
        """Why a file differs. An accident is named as one, so that what is left can be taken seriously."""
        path = part.file.path
        if (path, "not-downloaded") in self._seen:
            return []
        what = f"its piece {posixpath.basename(part.place)}" if part.is_piece else "it"
        fix: str | None = _COPY_AGAIN
        notes = []
        if self._line_ends_differ(part, entry):
            message, fix = (
                f"{what} differs from {source} in its line ends alone",
                finding("line-ends", "").fix,
            )
            notes.append(
                finding("line-ends", "its line ends were converted, as git's autocrlf does", file=path)
            )
        elif entry.size is not None and part.size < entry.size:
            lacks = f"{entry.size - part.size:,} of {entry.size:,} bytes are missing, going by {source}"
            return [finding("incomplete", f"the download or the copy stopped early: {lacks}", file=path)]
        elif part.size == 0 or self.is_cut_short(part.file):
            message = f"{what} cannot match {source}, because the download or the copy stopped early"
        elif self._ends_in_zeros(part):
            message = (
                f"{what} differs from {source} and ends in zeros: the download or the copy stopped early"
            )
        elif signer:
            message = f"{what} was changed after it was signed: it is not what {signer} signed in {source}"
            fix = finding("bad-signature", "").fix
        else:
            found = self.digest(part.file, entry.algorithm, part.start, part.size) if not entry.span else None
            figures = f", which gives {entry.algorithm} {entry.digest}; the copy has {found}" if found else ""
            message, fix = f"{what} differs from {source}{figures}", None
        return [finding("checksum-mismatch", message, file=path, fix=fix), *notes]

    def archive_mismatch(self, entries: Sequence[Checksum], source: str) -> dict[str, list[Finding]]:
        """By path. The archive is not kept, so only its SHA-256 can be compared."""
        archive = self.staged.archive
        if not archive or all(
            e.algorithm != "sha256" or e.span or e.digest == archive.sha256 for e in entries
        ):
            return {}
        message = f"the archive differs from {source}; the copy has sha256 {archive.sha256}"
        found = [finding("checksum-mismatch", message, file=posixpath.basename(archive.origin))]
        return {file.path: found for file in self.installed}

    def is_cut_short(self, file: StagedFile) -> bool:
        return (file.path, "incomplete") in self._seen or (file.path, "not-downloaded") in self._seen

    def _line_ends_differ(self, part: Segment, entry: Checksum) -> bool:
        is_text = self.uses.get(part.file.path) in (Use.COMPANION, Use.DOCUMENT)
        if not is_text or part.is_piece or entry.span or part.size > limits.TEXT_BYTES:
            return False
        unix = self.path(part.file).read_bytes().replace(b"\r\n", b"\n")
        forms = (unix, unix.replace(b"\n", b"\r\n"))
        return any(_digest(entry.algorithm, iter([form]), len(form)) == entry.digest for form in forms)

    def _ends_in_zeros(self, part: Segment) -> bool:
        run = limits.ZERO_TAIL_BYTES
        if part.size < run or part.file.blob is None:
            return False
        return not any(
            chunk.strip(b"\0") for chunk in self._chunks(part.file, part.start + part.size - run, run)
        )


def _digest(algorithm: str, chunks: Iterator[bytes], size: int) -> str:
    if algorithm == "crc32":
        value = 0
        for chunk in chunks:
            value = zlib.crc32(chunk, value)
        return f"{value:08x}"
    if algorithm == "blake3":
        from blake3 import blake3

        tree = blake3()
        for chunk in chunks:
            tree.update(chunk)
        return tree.hexdigest()
    state = hashlib.new(GIT_HASHES.get(algorithm, algorithm), usedforsecurity=False)
    if algorithm in GIT_HASHES:
        state.update(b"blob %d\0" % size)
    for chunk in chunks:
        state.update(chunk)
    return state.hexdigest()
