"""The files of the store and the quarantine. Bytes get here by hard link from staging, never by a copy.

Blobs and quarantined files are named by their SHA-256, and a model's tree after its digest, so nothing from a
delivery is ever a path here, except the checked paths inside a tree.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from modelintake.core import limits
from modelintake.system.files import remove_tree, rename_durably, sha256_of, sync_folder
from modelintake.system.root import Root

BLOBS, QUARANTINE, MODELS = "blobs", "quarantine", "models"
_MODES = {BLOBS: 0o444, QUARANTINE: 0o400}  # who may read a model is decided by the `models` folder
_INCOMING = ".incoming"
_SMALL_BYTES = 64 * limits.MIB  # quick to hash under the commit lock


def link_tree(folder: Path, files: Mapping[str, Path]) -> list[Path]:
    """Make `folder` show each file under its path. Returns the folders that this took."""
    folders = {folder}
    folder.mkdir()
    for path, blob in files.items():
        target = folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        folders.update(folder / parent for parent in Path(path).parents)
        os.link(blob, target)
    return sorted(folders)


class BlobStore:
    """Used under the commit lock."""

    def __init__(self, root: Root) -> None:
        self._folders = {BLOBS: root.blobs, QUARANTINE: root.quarantine, MODELS: root.models}

    def path(self, area: str, name: str) -> Path:
        return self._folders[area] / name

    def put(self, area: str, files: Mapping[str, Path]) -> None:
        """Shelve files by their SHA-256. One that is there already is replaced, which repairs it.

        A small blob that is sound stays, or each tree that shares it would have to be linked again.
        """
        for sha256, source in files.items():
            if area == BLOBS and _is_small_and_sound(self.path(BLOBS, sha256)):
                continue
            # A quarantined file that is also a blob stays readable to the runtimes.
            if area == BLOBS or not _same(source, self.path(BLOBS, sha256)):
                source.chmod(_MODES[area])
            self._relink(source, self.path(area, sha256))
        if files:
            sync_folder(self._folders[area])

    def install_tree(self, tree: str, files: Mapping[str, str]) -> None:
        """Build a model's tree from paths and SHA-256 values. A loader sees all of it or none."""
        growing = self.path(MODELS, _INCOMING)
        remove_tree(growing)
        for folder in link_tree(growing, {path: self.path(BLOBS, sha256) for path, sha256 in files.items()}):
            folder.chmod(0o555)
            sync_folder(folder)
        remove_tree(self.path(MODELS, tree))
        rename_durably(growing, self.path(MODELS, tree))

    def align_tree(self, tree: str, files: Mapping[str, str]) -> None:
        """Give a tree that is in use these files, one step at a time. Only its documents ever differ."""
        top = self.path(MODELS, tree)
        for path in [path for path in top.rglob("*") if not path.is_dir()]:
            if path.relative_to(top).as_posix() not in files:
                with _writable(path.parent):
                    path.unlink()
        for folder in sorted((path for path in top.rglob("*") if path.is_dir()), reverse=True):
            if not any(folder.iterdir()):
                with _writable(folder.parent):
                    folder.rmdir()
        for name in files:
            for folder in (top / parent for parent in reversed(Path(name).parents[:-1])):
                if not folder.is_dir() and folder.parent.is_dir():
                    with _writable(folder.parent):
                        folder.mkdir(0o555)
        self.refresh((tree, path, sha256) for path, sha256 in files.items())

    def refresh(self, links: Iterable[tuple[str, str, str]]) -> None:
        """Point existing trees at blobs that were replaced. Takes (tree, path, SHA-256)."""
        for tree, path, sha256 in links:
            blob, target = self.path(BLOBS, sha256), self.path(MODELS, tree) / path
            if not _same(blob, target) and target.parent.is_dir() and blob.exists() and not target.is_dir():
                with _writable(target.parent):
                    self._relink(blob, target)

    def discard(self, strays: Iterable[tuple[str, str]]) -> None:
        areas = set()
        for area, name in strays:
            remove_tree(self.path(area, name))
            areas.add(area)
        for area in areas:
            sync_folder(self._folders[area])

    def tidy(self) -> None:
        """Remove what a crash left half made."""
        for area in (BLOBS, MODELS):
            remove_tree(self.path(area, _INCOMING))

    def _relink(self, source: Path, target: Path) -> None:
        if _same(source, target):
            return
        incoming = self.path(BLOBS, _INCOMING)
        incoming.unlink(missing_ok=True)
        os.link(source, incoming)
        os.replace(incoming, target)


@contextmanager
def _writable(folder: Path) -> Iterator[None]:
    folder.chmod(0o755)
    try:
        yield
    finally:
        folder.chmod(0o555)
    sync_folder(folder)


def _is_small_and_sound(blob: Path) -> bool:
    with suppress(OSError):
        facts = blob.lstat()
        is_as_made = facts.st_mode == stat.S_IFREG | _MODES[BLOBS] and facts.st_uid == os.geteuid()
        return is_as_made and facts.st_size <= _SMALL_BYTES and sha256_of(blob, from_disk=True) == blob.name
    return False


def _same(one: Path, other: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(one.lstat(), other.lstat())
    return False
