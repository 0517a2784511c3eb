"""The folder that a package is written to, which is often on a stick."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from modelintake.core import limits, text
from modelintake.core.errors import Failure, UsageError
from modelintake.system.files import sha256_of, sync_folder

FAT32_LARGEST = 4 * limits.GIB - 1
FAT32_PIECE = 4 * limits.GIB - limits.MIB
NO_ROOM = "Free some room there, or use a larger stick."

UNFINISHED = ".incomplete"  # the box refuses a model that has such a file
_CLUSTER = 128 * limits.KIB  # the most that a stick wastes on one file
_MOUNTS = Path("/proc/self/mountinfo")
# What a freshly formatted stick may hold.
_SYSTEM_ENTRIES = {
    "lost+found", "System Volume Information", "$RECYCLE.BIN", ".Trashes", ".Spotlight-V100", ".fseventsd",
    ".DS_Store",
}  # fmt: skip


def require_empty(out: Path) -> None:
    if os.path.lexists(out) and not (out.is_dir() and set(os.listdir(out)) <= _SYSTEM_ENTRIES):
        raise UsageError(f"{out} exists and is not an empty folder. Name a new folder, which is then made.")
    if not os.access(nearest(out), os.W_OK) or not nearest(out).is_dir():
        raise UsageError(f"{nearest(out)} is not a folder that you can write to. Is the stick mounted?")


def nearest(path: Path) -> Path:
    """The path itself, or the closest folder above it that exists."""
    return next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())


def require_room(place: Path, sizes: Iterable[int], fix: str) -> None:
    needed, free = sum(size + _CLUSTER for size in sizes), shutil.disk_usage(nearest(place)).free
    if needed > free:
        message = f"{text.size(needed)} is needed in {place}, and {text.size(free)} is free"
        raise Failure("no-space", message, fix=fix)


def is_fat32(out: Path) -> bool:
    """Known on Linux. Elsewhere it shows when a write fails."""
    with suppress(OSError):
        mounts = _MOUNTS.read_text(errors="replace").splitlines()
        device = os.stat(nearest(out)).st_dev
        number = f"{os.major(device)}:{os.minor(device)}"
        types = (line.partition(" - ")[2].split()[0] for line in mounts if line.split()[2] == number)
        return not {"vfat", "msdos"}.isdisjoint(types)
    return False


class Writer:
    """Files get their real names only once all of them are on the disk, and the largest last.

    `replacing` are the files of an earlier package in the folder. They stay until then, and those of them
    that were neither adopted nor written again are removed.
    """

    def __init__(self, out: Path, replacing: Collection[str] = ()) -> None:
        self._out = out.absolute()
        self._old = set(replacing)
        self._folders: list[Path] = []
        self._files: list[Path] = []
        self._named: list[Path] = []

    def adopt(self, path: str, size: int, sha256: Callable[[], str]) -> bool:
        """Take a file that is here already, perhaps from a run that was cut short, if it has this content."""
        for name in (path, path + UNFINISHED):
            place = self._out / name
            with suppress(OSError):
                is_there = name in self._old and not place.is_symlink() and place.stat().st_size == size
                if is_there and sha256_of(place, from_disk=True) == sha256():
                    if name != path:
                        with place.open("ab") as file:
                            os.fsync(file.fileno())
                        self._files.append(self._out / path)
                    self._old.remove(name)
                    return True
        return False

    def clear_leftovers(self) -> None:
        for name in [name for name in self._old if name.endswith(UNFINISHED)]:
            self._remove(name)

    def write(self, path: str, chunks: Iterable[bytes]) -> None:
        final = self._out / path
        for folder in reversed(final.parents):
            if not folder.exists():
                folder.mkdir()
                self._folders.append(folder)
        with open(f"{final}{UNFINISHED}", "xb") as file:
            self._files.append(final)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())

    def finish(self) -> None:
        """In reverse, so that the signature is there to show what is missing if this is cut short."""
        last = max(self._files, key=lambda final: os.path.getsize(f"{final}{UNFINISHED}"))
        others = [final for final in reversed(self._files) if final != last]
        for name in [name for name in self._old if self._out / name not in self._files]:
            self._remove(name)
        for final in others:
            self._name(final)
        for folder in {path.parent for path in (*self._files, *self._folders)}:
            sync_folder(folder)
        self._name(last)
        sync_folder(last.parent)

    def _name(self, final: Path) -> None:
        self._named.append(final)
        os.replace(f"{final}{UNFINISHED}", final)

    def _remove(self, name: str) -> None:
        (self._out / name).unlink(missing_ok=True)
        self._old.remove(name)
        with suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (self._out / folder).rmdir()

    def discard(self) -> None:
        for path in (*self._named, *(Path(f"{final}{UNFINISHED}") for final in self._files)):
            with suppress(OSError):
                os.unlink(path)
        for folder in reversed(self._folders):
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def writing(out: Path, replacing: Collection[str] = ()) -> Iterator[Writer]:
    """Write the signature last. On any error, all that was written is removed."""
    writer = Writer(out, replacing)
    try:
        yield writer
        writer.finish()
    except BaseException as error:
        writer.discard()
        error.add_note(f"What it had written to {out} was removed.")
        raise
