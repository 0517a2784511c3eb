"""Unpacking a staged archive in a confined child, and reading the result as a folder."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from modelintake.core import limits
from modelintake.core.errors import Failure, Refusal
from modelintake.core.tasks import ArchiveMember, UnpackRequest
from modelintake.delivery.listing import Part
from modelintake.source.tree import Entry, FolderTree
from modelintake.staging.copy import CopyOptions, claim_room, room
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


def unpack(archive: Path, out: Path, options: CopyOptions) -> list[ArchiveMember]:
    """Its unpacked size is not known. Weights hardly shrink, so the first claim on the disk is modest."""
    wanted = 2 * archive.stat().st_size + _SMALL_FILES_BYTES
    while True:
        out.mkdir(mode=0o700)
        allowed = max(0, min(wanted, room(out, options)))
        try:
            with claim_room(out, allowed, options):
                return _members(archive, out, allowed)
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
