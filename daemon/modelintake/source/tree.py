"""The only code that touches a delivery by its path. Everything else goes through a `Tree`.

Paths are from the tree's top, with `/` between the parts. They are names as the system gives them, so they
may hold undecodable bytes as surrogates. A tree follows no link: `listing.py` resolves links from the
listing alone, so one can only ever lead to something that is listed.
"""

import errno
import os
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from modelintake.core import limits
from modelintake.core.errors import UsageError

_BY_DESCRIPTOR = os.open in os.supports_dir_fd  # not on Windows
_FOLDER_FLAGS = os.O_RDONLY | getattr(os, "O_DIRECTORY", 0) | getattr(os, "O_NOFOLLOW", 0)
# O_NONBLOCK, or a FIFO that is swapped in would hang the open.
_FILE_FLAGS = os.O_RDONLY | sum(
    getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_NOCTTY", "O_BINARY")
)


class Entry(NamedTuple):
    """One name in a folder, as `lstat` sees it."""

    name: str
    kind: Literal["file", "folder", "link", "special"]
    size: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0
    inode: int = 0
    links: int = 1  # hard links
    foreign: bool = False  # not its folder's owner's, and not readable by all
    target: str = ""  # what a link says
    fixed: bool = False  # it lies in our own staging, where nothing else can change it


class Tree(Protocol):
    @property
    def name(self) -> str:
        """What the top is called: a folder's name or a stick's label."""

    @property
    def above(self) -> tuple[str, ...]:
        """The names of the folders above the top, outermost first, where they are the admin's own path."""

    @property
    def focus(self) -> str | None:
        """If set, only the models that have this file, or a file in this folder, are wanted."""

    def entries(self, folder: str) -> list[Entry]:
        """What one folder holds, in any order. The top is "". Raises OSError."""

    def open(self, path: str) -> int:
        """A read-only descriptor of a regular file, which the caller closes. Raises OSError."""

    def alive(self) -> bool:
        """False once the delivery as a whole has gone."""


class FolderTree:
    """A folder, or one file with what lies beside it."""

    def __init__(
        self,
        path: str | Path,
        *,
        alive: Callable[[], bool] | None = None,
        only: Collection[str] | None = None,
        name: str | None = None,
    ) -> None:
        try:
            self.top, self.focus = _locate(Path(path))
            self._identity = os.stat(self.top)
        except OSError as error:
            raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
        self.name = self.top.name if name is None else name
        self.above = self.top.parent.parts[1:] if name is None else ()
        self._alive = alive
        self._only = only

    def entries(self, folder: str) -> list[Entry]:
        with self._enter(folder) as (descriptor, prefix):
            place = prefix if descriptor is None else descriptor
            owner = os.stat(place).st_uid
            if not folder and self._only is not None:
                names = list(self._only)
            else:
                with os.scandir(place) as listing:
                    names = [item.name for item in islice(listing, limits.DELIVERY_FILES + 1)]
            found = []
            for name in names:
                try:
                    found.append(_entry(name, prefix + name, descriptor, owner))
                except FileNotFoundError:  # removed since it was listed
                    continue
            return found

    def open(self, path: str) -> int:
        with self._beside(path) as (parent, name):
            # Looked at first because merely opening a device can act on it, and again in case of a swap.
            _require_regular(os.lstat(name, dir_fd=parent))
            descriptor = os.open(name, _FILE_FLAGS, dir_fd=parent)
        try:
            _require_regular(os.fstat(descriptor))
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def alive(self) -> bool:
        with suppress(OSError):
            return (not self._alive or self._alive()) and os.path.samestat(os.stat(self.top), self._identity)
        return False

    def remove(self, path: str, listed: Entry) -> bool:
        """For drop folders. Removes an empty folder, or a file or link that is still as it was listed."""
        with self._beside(path) as (parent, name):
            if listed.kind == "folder":
                os.rmdir(name, dir_fd=parent)
                return True
            now = os.lstat(name, dir_fd=parent)
            if (now.st_ino, now.st_size, now.st_mtime_ns) != (listed.inode, listed.size, listed.mtime_ns):
                return False
            if listed.links == 1 and now.st_ctime_ns != listed.ctime_ns:  # removing a twin changes it
                return False
            os.unlink(name, dir_fd=parent)
            return True

    @contextmanager
    def _beside(self, path: str) -> Iterator[tuple[int | None, str]]:
        self._check(path)
        folder, _, name = path.rpartition("/")
        with self._enter(folder) as (descriptor, prefix):
            yield descriptor, prefix + name

    @contextmanager
    def _enter(self, folder: str) -> Iterator[tuple[int | None, str]]:
        """The folder as a descriptor, reached one part at a time, or else as a prefix for names."""
        parts = self._check(folder) if folder else []
        if not _BY_DESCRIPTOR:
            yield None, os.path.join(self.top, *parts, "")
            return
        descriptor = os.open(self.top, _FOLDER_FLAGS)
        try:
            if not os.path.samestat(os.fstat(descriptor), self._identity):
                raise OSError(errno.ESTALE, "the delivery has gone")
            for part in parts:
                outer, descriptor = descriptor, os.open(part, _FOLDER_FLAGS, dir_fd=descriptor)
                os.close(outer)
            yield descriptor, ""
        finally:
            os.close(descriptor)

    def _check(self, path: str) -> list[str]:
        parts = path.split("/")
        outside = "\0" in path or any(part in ("", ".", "..") for part in parts)
        if outside or (self._only is not None and parts[0] not in self._only):
            raise OSError(errno.EINVAL, "not a path inside the delivery")
        return parts


def _locate(path: Path) -> tuple[Path, str | None]:
    """The top and the focus. Links in the path itself are the admin's own, and are followed."""
    named = path.absolute().parent.resolve() / path.name
    for folder in named.parents:
        # `hf download` prints a snapshot's path, and the files there are links into the repo's `blobs`.
        inside = named.relative_to(folder)
        if folder.name.startswith("models--") and inside.parts[0] == "snapshots" and ".." not in inside.parts:
            os.lstat(named)
            return _in_cache(folder, inside)
    os.stat(path)
    real = path.resolve()
    if real.is_dir():
        return _in_cache(real, Path()) if real.name.startswith("models--") else (real, None)
    return real.parent, real.name


def _in_cache(repo: Path, inside: Path) -> tuple[Path, str | None]:
    """Where a Hub cache keeps large files in one store for all its repositories, the cache is the top."""
    if os.path.isfile(repo.parent / "blobs" / ".huggingface-shared-blobs"):
        return repo.parent, (repo.name / inside).as_posix()
    return repo, inside.as_posix() if inside.parts else None


def _entry(name: str, path: str, parent: int | None, owner: int) -> Entry:
    facts = os.lstat(path, dir_fd=parent)
    mode = facts.st_mode
    stamp = facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, facts.st_ino
    if stat.S_ISREG(mode):
        return Entry(name, "file", *stamp, facts.st_nlink, facts.st_uid != owner and not mode & stat.S_IROTH)
    if stat.S_ISLNK(mode):
        return Entry(name, "link", *stamp, target=os.readlink(path, dir_fd=parent).replace(os.sep, "/"))
    return Entry(name, "folder" if stat.S_ISDIR(mode) else "special", *stamp)


def _require_regular(facts: os.stat_result) -> None:
    if not stat.S_ISREG(facts.st_mode):
        raise OSError(errno.ELOOP, "no longer a regular file")
