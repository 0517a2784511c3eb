"""A delivery as folders and files in memory, with links resolved from the listing and never by the system."""

import errno
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import zip_longest
from typing import NamedTuple, Protocol

from modelintake.core import filenames, limits
from modelintake.core.errors import Failure
from modelintake.core.findings import Finding, finding
from modelintake.core.kinds import Kind
from modelintake.core.text import plural
from modelintake.source.tree import Entry

_CACHE_LINK = re.compile(r"(?:^|/)(?:blobs/(?:\w\w/)?[0-9a-f]{40,64}$|\.git/annex/)")


class Part(NamedTuple):
    """One name in the delivery, as it was when it was listed."""

    path: str
    entry: Entry


class View(Protocol):
    """A delivery as a confined search sees it: a `Tree` that opens nothing."""

    name: str
    above: tuple[str, ...]
    focus: str | None

    def entries(self, folder: str, then: str | None = None) -> list[Entry]:
        """`then` is a folder that will be asked for later, and may be listed in the meantime."""

    def alive(self) -> bool: ...

    def peek(self, part: Part, limit: int) -> bytes:
        """A listed file's first bytes, or none if it has changed or cannot be read."""

    def peek_each(self, parts: Sequence[Part], limit: int) -> Iterator[bytes]:
        """`peek` of many files, in their order, with few questions. `limit` is at most `PEEK_BYTES`."""

    def look_into(self, archives: Sequence[Part]) -> list[tuple[str, bool | None]]:
        """For each path, whether it holds a model or a modelcar's weights. One with no answer is left out."""


class Fault(Enum):
    """Why a file must not be opened."""

    DANGLING = auto()
    LEADS_OUT = auto()
    SPECIAL = auto()
    HARD_LINK = auto()


@dataclass(slots=True, eq=False)
class File:
    """A file as a model sees it. Its bytes may lie behind a link, or in pieces."""

    name: str
    origin: str
    parts: tuple[Part, ...]  # the regular files that hold its bytes
    fault: Fault | None = None
    links: tuple[Part, ...] = ()  # the links on the way to them
    claims: tuple[str, ...] = ()  # its layout says that it has one of these digests
    kind: Kind | None = None  # set if it is weights, in any format, or an archive
    findings: tuple[Finding, ...] = ()
    broken: bool = False  # pieces that do not make a whole
    listed: bool = False  # a signature or the download's own records name it
    taken: bool = False

    @property
    def size(self) -> int:
        return sum(part.entry.size for part in self.parts)

    @property
    def has_bytes(self) -> bool:
        return not self.fault and bool(self.parts) and self.parts[0].entry.size > 0


@dataclass(slots=True, eq=False)
class Folder:
    name: str
    path: str
    parent: "Folder | None"
    files: dict[str, File] = field(default_factory=dict)
    folders: dict[str, "Folder"] = field(default_factory=dict)
    litter: list[Part] = field(default_factory=list)  # goes when the models here go
    records: "Folder | None" = None  # what `hf download --local-dir` keeps in `.cache/huggingface`
    twins: dict[str, Part] = field(default_factory=dict)  # second copies of its files, by digest
    repo: tuple[str | None, str] | None = None  # the namespace and the model, where a layout gives them
    revisions: tuple[str, ...] = ()  # and the commit and the tags
    expected: tuple[str, ...] | None = None  # in a Hub cache: the files that its records say a snapshot has
    artifact: str | None = None  # the name of the OCI artifact that it stands for
    is_clone: bool = False
    shared_blobs: "Folder | None" = None  # a Hub cache's store for all its repositories

    def walk(self) -> Iterator["Folder"]:
        """Top down. The caller may change a folder's children before they are visited."""
        yield self
        for folder in list(self.folders.values()):
            yield from folder.walk()

    def upwards(self) -> Iterator["Folder"]:
        folder: Folder | None = self
        while folder:
            yield folder
            folder = folder.parent

    def bare(self) -> "Folder":
        """It and the folders above it, without what they hold."""
        parent = self.parent and self.parent.bare()
        return replace(self, parent=parent, files={}, folders={}, litter=[], records=None, shared_blobs=None)

    def below(self) -> Iterator[File]:
        return (file for folder in self.walk() for file in folder.files.values())

    def folder(self, path: str) -> "Folder | None":
        found: Folder | None = self
        for name in path.split("/") if path else ():
            found = found.folders.get(name) if found else None
        return found

    def file(self, path: str) -> File | None:
        parent, _, name = path.rpartition("/")
        folder = self.folder(parent)
        return folder.files.get(name) if folder else None

    def relative(self, path: str) -> str:
        return path[len(self.path) + 1 :] if self.path else path


class Listing:
    def __init__(self, tree: View, *, keep_all: bool) -> None:
        self.tree, self.keep_all = tree, keep_all
        self.top = Folder(tree.name, "", None)
        self.notices: list[Finding] = []
        self.weightless_fix: str | None = None  # the next step, if the top folder has only a tokenizer
        self.one_file = False  # the focus is a file in the top folder
        self.files = 0
        self.targets: set[str] = set()  # paths that links lead to
        self._entries = self._unreadable = 0
        self._links: dict[str, File] = {}
        self._twins: list[File] = []
        self._list(self.top, 0)
        self._check_hard_links()
        followed = [(file, *self._follow(file)) for file in self._links.values()]
        for file, end, links in followed:
            file.links = links
            if isinstance(end, Fault):
                file.fault = end
            else:
                file.parts, file.fault = end.parts, end.fault
                self.targets.add(end.origin)
        if self._unreadable:
            message = f"{plural(self._unreadable, 'folder')} could not be read, so not all was searched."
            self.notices.append(finding("no-model", message, fix="Make them readable, with `chmod -R a+rX`."))

    def peek(self, file: File, limit: int = limits.PEEK_BYTES) -> bytes:
        """The first bytes, to group files by. A read that fails here is reported when the file is copied."""
        return self.tree.peek(file.parts[0], limit) if file.has_bytes else b""

    def peek_each(self, files: Sequence[File], limit: int = limits.PEEK_BYTES) -> Iterator[bytes]:
        heads = self.tree.peek_each([file.parts[0] for file in files if file.has_bytes], limit)
        return (next(heads) if file.has_bytes else b"" for file in files)

    def place(self, folder: Folder, count: int) -> list[str]:
        """The last `count` names on the way to a folder, with "" for those that are not known."""
        below = folder.path.split("/") if folder.path else []
        return [*[""] * count, *self.tree.above, self.top.name, *below][-count:]

    def _list(self, folder: Folder, depth: int, then: str | None = None) -> None:
        inner = []
        prefix = f"{folder.path}/" if folder.path else ""
        for entry in sorted(self._read(folder.path, depth, then)):
            name = entry.name
            part = Part(prefix + name, entry)
            if filenames.LITTER.fullmatch(name):
                folder.litter += self._litter(part, depth)
            elif entry.kind == "folder":
                inner.append(Folder(name, part.path, folder))
            elif entry.kind == "file":
                file = folder.files[name] = File(name, part.path, (part,))
                if entry.links > 1:
                    self._twins.append(file)
            elif entry.kind == "link":
                folder.files[name] = self._links[part.path] = File(name, part.path, (), links=(part,))
            else:
                folder.files[name] = File(name, part.path, (), Fault.SPECIAL)
        self.files += len(folder.files)
        self.one_file |= not depth and self.tree.focus in folder.files
        folder.is_clone = any(child.name == ".git" for child in inner)
        wanted = list(filter(self._is_wanted, inner))
        for child, following in zip_longest(wanted, (child.path for child in wanted[1:])):
            folder.folders[child.name] = child
            self._list(child, depth + 1, following)

    def _is_wanted(self, folder: Folder) -> bool:
        """One file given to `import` may lie in a home folder, which is not ours to search."""
        if folder.name == ".git":
            return False
        repo = (self.tree.focus or "").partition("/")[0]
        if folder.parent is self.top and repo.startswith("models--") and not self.one_file:
            return folder.name in (repo, "blobs")  # one repository of a Hub cache, and the shared blobs
        if not self.one_file or not filenames.CONFIGS.isdisjoint(self.top.files):
            return True
        return bool(re.fullmatch(r"\.cache(?:/huggingface(?:/download|/trees)?)?", folder.path))

    def _litter(self, part: Part, depth: int) -> list[Part]:
        """A litter folder is entered only to be cleared away. What fsck has rescued is never litter."""
        if part.entry.kind != "folder":
            return [part]
        if not self.keep_all or part.entry.name.lower() == "lost+found":
            return []
        inside = (Part(f"{part.path}/{entry.name}", entry) for entry in self._read(part.path, depth + 1))
        return [found for item in inside for found in self._litter(item, depth + 1)]

    def _read(self, path: str, depth: int, then: str | None = None) -> list[Entry]:
        if depth > limits.FOLDER_DEPTH:
            return self._stop(f"Folders are nested more than {limits.FOLDER_DEPTH} deep.")
        if self._entries > limits.DELIVERY_FILES:
            return []
        try:
            entries = self.tree.entries(path, then)
        except OSError as error:
            if not path or error.errno == errno.EIO or not self.tree.alive():
                raise Failure("source-lost", f"The delivery cannot be listed: {error.strerror}.") from error
            self._unreadable += 1
            return []
        self._entries += len(entries)
        if self._entries > limits.DELIVERY_FILES:
            return self._stop(f"The delivery has more than {limits.DELIVERY_FILES:,} files and folders.")
        return entries

    def _stop(self, message: str) -> list[Entry]:
        notice = finding("over-limit", f"{message} What lies past that was not searched.")
        if notice not in self.notices:
            self.notices.append(notice)
        return []

    def _check_hard_links(self) -> None:
        inside = Counter(file.parts[0].entry.inode for file in self._twins)
        for file in self._twins:
            entry = file.parts[0].entry
            if is_outside(entry, inside[entry.inode], keep_all=self.keep_all):
                file.parts, file.fault = (), Fault.HARD_LINK

    def _follow(self, file: File) -> tuple[File | Fault, tuple[Part, ...]]:
        links: tuple[Part, ...] = ()
        while len(links) < limits.LINK_HOPS:
            link = file.links[0]
            links += (link,)
            path = posixpath.normpath(posixpath.join(posixpath.dirname(link.path), link.entry.target))
            found = self.top.file(path)
            if found is None:
                leads_out = path.startswith(("/", "../")) or path in (".", "..") or self.top.folder(path)
                left_behind = _CACHE_LINK.search(link.entry.target)
                return Fault.LEADS_OUT if leads_out and not left_behind else Fault.DANGLING, links
            if path not in self._links:
                return found, links
            file = found
        return Fault.LEADS_OUT, links


def is_outside(entry: Entry, names_inside: int, *, keep_all: bool) -> bool:
    """Anyone may write to a drop folder, so there a file with another name outside is an outside file.

    A path given to `import` is the admin's own choice, and `cp -al` is a fair way to have made it.
    """
    return entry.links > max(names_inside, 1) and (keep_all or entry.foreign)


def is_unchanged(descriptor: int, listed: Entry) -> bool:
    """Inode numbers are left out, because FAT makes them up anew whenever it has forgotten a file."""
    if listed.fixed:
        return True
    now = os.fstat(descriptor)
    if (now.st_size, now.st_mtime_ns, now.st_nlink) != (listed.size, listed.mtime_ns, listed.links):
        return False
    return now.st_ctime_ns == listed.ctime_ns
