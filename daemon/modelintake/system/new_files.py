"""Writing files under names that came from outside: through no link, over no file, and all or none."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW
_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


def is_inside(path: str) -> bool:
    """Whether a path with `/` between its parts stays below the folder that it starts from."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/"))


class NewFiles:
    """Each file is a draft until `finish` names it. Only the owner can read it, and nobody can run it."""

    def __init__(self, top: int) -> None:
        self._top = top
        self._drafts: dict[str, str] = {}  # by the path that each is to have
        self._named: list[str] = []
        self._folders: list[str] = []

    @contextmanager
    def draft(self, path: str) -> Iterator[BinaryIO]:
        name = self._drafts[path] = f"modelintake-{secrets.token_hex(8)}.incomplete"
        with self._beside(path, make=True) as (folder, _):
            descriptor = os.open(name, _NEW_FILE, 0o600, dir_fd=folder)
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)

    def drop(self, path: str) -> None:
        with suppress(OSError), self._beside(path) as (folder, _):
            os.unlink(self._drafts.pop(path), dir_fd=folder)

    def finish(self) -> None:
        for path, draft in self._drafts.items():
            with self._beside(path) as (folder, name):
                _rename_to_new(draft, name, folder)
            self._named.append(path)
        for path in {path.rpartition("/")[0]: path for path in (*self._named, *self._folders)}.values():
            with self._beside(path) as (folder, _):
                os.fsync(folder)

    def discard(self) -> None:
        for path in list(self._drafts):
            self.drop(path)
        for paths, remove in ((self._named, os.unlink), (self._folders, os.rmdir)):
            for path in reversed(paths):
                with suppress(OSError), self._beside(path) as (folder, name):
                    remove(name, dir_fd=folder)

    @contextmanager
    def _beside(self, path: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
        """The folder that holds `path`, and its name there."""
        if not is_inside(path):
            raise OSError(errno.EINVAL, "This path leads out of the folder", path)
        *parents, name = path.split("/")
        folder = os.dup(self._top)
        try:
            for depth, parent in enumerate(parents, 1):
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(parent, 0o700, dir_fd=folder)
                        self._folders.append("/".join(parents[:depth]))
                above, folder = folder, os.open(parent, _FOLDER, dir_fd=folder)
                os.close(above)
            yield folder, name
        finally:
            os.close(folder)


@contextmanager
def new_files(top: Path) -> Iterator[NewFiles]:
    """`top` is made if need be. On any error, all that was written is removed."""
    top.mkdir(0o700, parents=True, exist_ok=True)
    descriptor = os.open(top, _FOLDER)
    files = NewFiles(descriptor)
    try:
        yield files
        files.finish()
    except BaseException as error:
        files.discard()
        error.add_note(f"What it had written to {top} was removed.")
        raise
    finally:
        os.close(descriptor)


def _rename_to_new(old: str, new: str, folder: int) -> None:
    try:
        os.link(old, new, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        # As on FAT. An empty file takes the name first, so the rename replaces only that.
        os.close(os.open(new, _NEW_FILE, 0o600, dir_fd=folder))
        os.replace(old, new, src_dir_fd=folder, dst_dir_fd=folder)
    else:
        os.unlink(old, dir_fd=folder)
