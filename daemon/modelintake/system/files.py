"""Bounded reads, durable writes, and removing folders that we made read-only."""

import codecs
import hashlib
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from modelintake.core import limits, text
from modelintake.core.errors import UsageError
from modelintake.system import pulse


def read_bounded(path: Path, limit: int) -> bytes:
    """A file that the admin named."""
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise UsageError(f"{path} is larger than {text.size(limit)}, so it is not the right file.")
    return data


def decode(data: bytes) -> str:
    """Text as editors and shells save it: UTF-8, or whatever its byte-order mark says."""
    marked_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if marked_utf16 else "utf-8-sig", errors="replace")


def sync_folder(folder: Path) -> None:
    if sys.platform == "win32":  # folders cannot be opened there
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_durably(path: Path, data: bytes, mode: int = 0o644) -> None:
    """After a crash, `path` holds the old bytes or the new ones, never a mix."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".tmp-")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.chmod(temporary, mode)
            os.fsync(descriptor)
        rename_durably(Path(temporary), path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def rename_durably(old: Path, new: Path) -> None:
    os.replace(old, new)
    sync_folder(new.parent)


def keep_reserve(path: Path, size: int) -> None:
    """Hold room in a file that is deleted when the disk is full. It takes what is free, up to `size`."""
    with suppress(OSError):
        held = path.stat().st_size if path.exists() else 0
        if held < size:
            with path.open("ab") as file:
                free = shutil.disk_usage(path.parent).free
                # The file system needs a little of it for its own records, and how much is not known.
                for spare in (0, 16 * limits.KIB, free // 2):
                    with suppress(OSError):
                        os.posix_fallocate(file.fileno(), 0, min(size, held + free - spare))
                        break


def draw_on_reserve(path: Path, size: int) -> None:
    """Free a little of the reserve, and leave enough to record a removal."""
    with suppress(OSError):
        if (left := path.stat().st_size - size) >= limits.MIB:
            os.truncate(path, left)


@pulse.uninterrupted()
def remove_tree(folder: Path) -> None:
    """Remove one of our own folders, if it exists. Links in it are removed, never followed."""
    if not folder.is_dir() or folder.is_symlink():
        folder.unlink(missing_ok=True)
        return
    for parent, _, _ in os.walk(folder):
        if not os.lstat(parent).st_mode & stat.S_IWUSR:
            os.chmod(parent, stat.S_IRWXU)
    shutil.rmtree(folder)


def sha256_of(path: Path, advance: Callable[[int], None] | None = None, *, from_disk: bool = False) -> str:
    """Hash one of our own files. `advance` is told the size of each piece that is read.

    `from_disk` drops the file's idle pages first and as it goes: the disk is then what is checked, and
    the cache is not flooded. Pages that a runtime has mapped stay.
    """
    digest, piece = hashlib.sha256(), bytearray(limits.MIB)
    with path.open("rb", buffering=0) as file:
        while True:
            if from_disk and sys.platform == "linux" and file.tell() % (256 * limits.MIB) == 0:
                os.posix_fadvise(file.fileno(), 0, file.tell(), os.POSIX_FADV_DONTNEED)
            if not (count := file.readinto(piece)):
                break
            digest.update(memoryview(piece)[:count])
            pulse.beat()
            if advance:
                advance(count)
    return digest.hexdigest()
