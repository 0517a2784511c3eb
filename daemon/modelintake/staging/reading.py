"""Read a file from its delivery: once, in order, and only while it is the file that was listed."""

import errno
import io
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from modelintake.core import filenames, limits
from modelintake.core.errors import Failure
from modelintake.delivery.listing import Part, is_unchanged
from modelintake.source.tree import Tree
from modelintake.system import libc

_SWAPPED = (errno.ELOOP, errno.ENOTDIR, errno.ENOENT)
_FORGET_BYTES = 32 * limits.MIB
_PROBES = 16
# Files are copied on several threads, and a tree need not expect that.
_tree_lock = threading.Lock()


class Reader:
    """The parts of one file, as one stream."""

    def __init__(self, tree: Tree, parts: Sequence[Part]) -> None:
        self._tree = tree
        self._waiting = list(reversed(parts))
        self._part = parts[0]
        self._stream: io.FileIO | None = None
        self._offset = self._forgotten = 0
        self._forget = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._stream:
            self._stream.close()

    def fill(self, buffer: memoryview) -> int:
        """Fill the buffer, unless the file ends first."""
        filled = 0
        try:
            while filled < len(buffer) and (self._stream or self._waiting):
                filled += self._read(self._stream or self._open(), buffer[filled:])
        except OSError as error:
            if error.errno in _SWAPPED and self._is_alive():
                raise self._changed() from error
            raise self._lost(f"It could not be read: {error.strerror}.") from error
        if not self._is_alive():
            raise self._lost("The delivery went away while this file was being read.")
        return filled

    def _open(self) -> io.FileIO:
        self._part = self._waiting.pop()
        with _tree_lock:
            self._stream = stream = io.FileIO(self._tree.open(self._part.path))
        if not is_unchanged(stream.fileno(), self._part.entry):
            raise self._changed()
        self._offset = self._forgotten = 0
        size = self._part.entry.size
        if sys.platform == "linux" and size > _FORGET_BYTES:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)
            self._forget = not _is_cached(stream.fileno(), size)
        return stream

    def _read(self, stream: io.FileIO, buffer: memoryview) -> int:
        left = self._part.entry.size - self._offset
        count = (stream.readinto(buffer[:left]) or 0) if left else 0
        self._offset += count
        if sys.platform == "linux" and self._forget and (count == left or self._is_behind()):
            # From the start each time: the kernel keeps a large page that the range only partly covers.
            os.posix_fadvise(stream.fileno(), 0, self._offset, os.POSIX_FADV_DONTNEED)
            self._forgotten = self._offset
        if count == left or not count:
            if count != left or not is_unchanged(stream.fileno(), self._part.entry):
                raise self._changed()
            stream.close()
            self._stream, self._forget = None, False
        return count

    def _is_behind(self) -> bool:
        return self._offset - self._forgotten >= _FORGET_BYTES

    def _is_alive(self) -> bool:
        with _tree_lock:
            return self._tree.alive()

    def _changed(self) -> Failure:
        message = "The file was changed, replaced or removed while the model was being copied."
        return Failure("source-changed", message, file=filenames.unicode(self._part.path))

    def _lost(self, message: str) -> Failure:
        return Failure("source-lost", message, file=filenames.unicode(self._part.path))


def _is_cached(descriptor: int, size: int) -> bool:
    """What we bring into the page cache we take out again, or it would push out a model that is serving.

    A file that is there already is left there: it may be that very model. A probe that misses starts
    a read, and on a busy machine may find it done, so the probes count only if they read no block.
    `mincore` would start none, but it calls every page cached unless the caller may write the file.
    """
    if sys.platform == "linux":
        import resource

        blocks = resource.getrusage(resource.RUSAGE_THREAD).ru_inblock
        with suppress(OSError):
            for number in range(_PROBES):
                libc.read_if_cached(descriptor, size * number // _PROBES)
            return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock == blocks
    return False
