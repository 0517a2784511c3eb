"""Stage the models in an archive: copy it, unpack the copy in a confined child, and read that as a folder."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from modelintake.core import filenames, limits
from modelintake.core.errors import Failure, Refusal
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Archive, Piece, Role, StagedFile
from modelintake.core.tasks import ArchiveMember, UnpackRequest
from modelintake.delivery.bookkeeping import is_bookkeeping
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.find import find
from modelintake.delivery.listing import Part
from modelintake.source.tree import Entry, FolderTree, Tree
from modelintake.staging.copy import Copy, CopyOptions, claim_room, copy_candidate, room
from modelintake.system.child import Child, ChildOutOfMemory, Jail, seconds_for
from modelintake.system.files import remove_tree

_SMALL_FILES_BYTES = 64 * limits.MIB
_GROWTH = 16


class Unpacked:
    """A `Tree` over numbered files. The members' own paths exist only in memory."""

    focus = None
    above = ()

    def __init__(self, name: str, folder: Path, members: Sequence[ArchiveMember]) -> None:
        self.name, self._disk = name, FolderTree(folder)
        self.files: dict[str, Path] = {}
        self._folders: dict[str, dict[str, Entry]] = defaultdict(dict)
        self.has_unread = any(member.kind == "unread" for member in members)
        self.has_shadowed = False  # a later member has taken a file's name
        sizes = {entry.name: entry.size for entry in self._disk.entries("") if entry.kind == "file"}
        for number, (path, kind, target) in enumerate((m.path, m.kind, m.target) for m in members):
            name = posixpath.basename(path)
            blob = self.files.get(target, folder) if kind == "twin" else folder / str(number)
            self.has_shadowed |= self.files.pop(path, blob) != blob
            if kind in ("file", "twin") and blob.name in sizes:
                self.files[path] = blob
                self._put(path, Entry(name, "file", sizes[blob.name], inode=number, fixed=True))
            elif path:
                self._put(path, Entry(name, kind if kind in ("folder", "link") else "special", target=target))

    def _put(self, path: str, entry: Entry) -> None:
        """Of two members with one name the later counts, as it would for `tar -x`."""
        parent = posixpath.dirname(path)
        earlier = self._folders[parent].get(entry.name)
        if not entry.name or (earlier and (earlier.kind == "folder") != (entry.kind == "folder")):
            raise Refusal("unsafe-path", "One name in it is both a folder and a file or link.")
        self._folders[parent][entry.name] = entry
        if parent and not earlier:
            self._put(parent, Entry(posixpath.basename(parent), "folder"))

    def entries(self, folder: str) -> list[Entry]:
        return list(self._folders[folder].values())

    def part(self, path: str) -> Part:
        return Part(path, self._folders[posixpath.dirname(path)][posixpath.basename(path)])

    def open(self, path: str) -> int:
        return self._disk.open(self.files[path].name)

    def alive(self) -> bool:
        return True


def stage_archive(tree: Tree, candidate: Candidate, folder: Path, options: CopyOptions) -> Iterator[Copy]:
    outer = copy_candidate(tree, candidate, folder / "archive", options._replace(keep_all=True))
    archive = next(file for file in outer.staged.files if file.role is Role.ASIDE)
    if not archive.blob:  # past the policy's size, with no room to hold it
        yield outer
        return
    try:
        options.progress("Unpacking", candidate.name, 0, 0)
        inner = _unpack(outer.folder / archive.blob, folder / "unpacked", candidate.name, options)
        found = find(inner, keep_all=options.keep_all, archives=False)
        if limit := next((item for item in found.notices if item.code == "over-limit"), None):
            raise Refusal(limit.code, limit.message)
        if not found.candidates:
            raise Refusal("unsupported-format", "This is an archive with no model in it.")
    except Refusal as refusal:
        yield _refused(outer, archive, refusal.finding, options)
        return
    (outer.folder / archive.blob).unlink()
    holds = frozenset(f"{archive.origin}/{path}" for path in _contents(inner, found.candidates))
    if inner.has_unread or inner.has_shadowed:
        holds |= {archive.origin}  # which is not kept, so it stays where it was dropped
    for number, model in enumerate(found.candidates):
        if inner.has_unread:
            message = "This file holds more than one archive, or other data too. Only one archive was read."
            fix = "Bring each archive on its own. `tar --ignore-zeros -xf` unpacks joined tar files."
            model.findings.append(finding("set-aside", message, file=archive.path, fix=fix))
        copy = copy_candidate(inner, model, folder / str(number), options, inner.files)
        yield _placed(copy, outer, archive)._replace(archive_holds=holds)


def _unpack(archive: Path, out: Path, name: str, options: CopyOptions) -> Unpacked:
    """Its unpacked size is not known. Weights hardly shrink, so the first claim on the disk is modest."""
    wanted = 2 * archive.stat().st_size + _SMALL_FILES_BYTES
    while True:
        out.mkdir(mode=0o700)
        allowed = max(0, min(wanted, room(out, options)))
        try:
            with claim_room(out, allowed, options):
                return Unpacked(name, out, _members(archive, out, allowed))
        except Failure as failure:
            if failure.finding.code != "no-space" or allowed < wanted:
                raise
        remove_tree(out)
        wanted *= _GROWTH


def _members(archive: Path, out: Path, allowed: int) -> list[ArchiveMember]:
    request = UnpackRequest(str(archive), str(out), allowed)
    try:
        with Child("modelintake.delivery.members", Jail([archive], [out])) as child:
            return child.call("unpack", request, list[ArchiveMember], seconds_for(archive.stat().st_size))
    except ChildOutOfMemory:
        raise Refusal("over-limit", "Reading its list of members takes too much memory.") from None


def _refused(outer: Copy, archive: StagedFile, why: Finding, options: CopyOptions) -> Copy:
    """The verdict is on the archive itself."""
    files = outer.staged.files
    if not options.keep_all and archive.size > limits.ASIDE_COPY_BYTES:
        files = tuple(replace(file, blob=None, sha256=None) if file is archive else file for file in files)
    findings = (*outer.staged.findings, finding(why.code, why.message, file=archive.path, fix=why.fix))
    return outer._replace(staged=replace(outer.staged, files=files, findings=findings))


def _contents(inner: Unpacked, models: Sequence[Candidate]) -> set[str]:
    """All that would be lost with the archive: its models' files, and any that belong to none."""
    spent = {part.path for model in models for part in model.spent if is_bookkeeping(inner, part)}
    spent |= {twin.path for m in models for folder in m.folder.upwards() for twin in folder.twins.values()}
    members = [member.file for model in models for member in model.members.values()]
    others = inner.files.keys() - spent - {part.path for file in members for part in file.parts}
    litter = {path for path in others if any(map(filenames.LITTER.fullmatch, path.split("/")))}
    others -= {path for path in litter if is_bookkeeping(inner, inner.part(path))}
    return others | ({file.origin for file in members} - spent)


def _placed(copy: Copy, outer: Copy, archive: StagedFile) -> Copy:
    """The model as if the archive were a folder, with the evidence that lay around that."""

    def below(origin: str) -> str:
        return posixpath.normpath(f"{archive.origin}/{origin}")

    files = {
        file.path: replace(
            file,
            origin=below(file.origin),
            pieces=tuple(Piece(below(piece.origin), piece.size) for piece in file.pieces),
        )
        for file in copy.staged.files
    }
    for file in outer.staged.files:
        if file.role is Role.EVIDENCE and file.blob:
            path, blob = f"../{file.path}", f"beside-{file.blob}"
            if not (copy.folder / blob).exists():
                os.link(outer.folder / file.blob, copy.folder / blob)
            files[path] = replace(file, path=path, blob=blob)
    staged = replace(
        copy.staged,
        origin=below(copy.staged.origin),
        files=tuple(files.values()),
        archive=Archive(archive.origin, str(archive.sha256)),
    )
    return copy._replace(staged=staged)
