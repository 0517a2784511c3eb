"""The fast way to copy a large file, on Linux.

One thread reads into a ring of buffers. Hashing, writing and a confined scan of the tensor values each take
the same buffer at the same time, so the copy runs at the speed of the slowest of the four.
"""

import errno
import fcntl
import hashlib
import mmap
import os
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from typing import TypeVar

from modelintake.core import limits
from modelintake.core.errors import Failure, Refusal
from modelintake.core.findings import Finding
from modelintake.staging.reading import Reader
from modelintake.system import libc
from modelintake.system.child import Child, Jail

T = TypeVar("T")

_SLOT_BYTES = 4 * limits.MIB
_SLOTS = 6
_BLOCK_BYTES = 4096
_JUDGED_AFTER_BYTES = 64 * limits.MIB


class Ring:
    """Copies one file at a time."""

    def __init__(self, *, scan: bool) -> None:
        self._descriptor = libc.memory_file("modelintake-ring")
        self._child: Child | None = None
        self._read_bytes = 0
        self._reading = self._hashing = 0.0  # seconds that the reader has spent on each
        try:
            os.ftruncate(self._descriptor, _SLOTS * _SLOT_BYTES)
            self._memory = memoryview(mmap.mmap(self._descriptor, 0))
            # From here on only the mapping above can write, so the child cannot change what it is shown.
            libc.seal(self._descriptor, but_mappings=True)
            if scan:
                self._child = Child("modelintake.staging.scanning", Jail(), pass_fds=[self._descriptor])
        except OSError:
            os.close(self._descriptor)
            raise

    @property
    def is_hash_bound(self) -> bool:
        """The source could give more than one core can hash."""
        return self._read_bytes >= _JUDGED_AFTER_BYTES and self._hashing > self._reading / 2

    def close(self) -> None:
        if self._child:
            self._child.close()
        os.close(self._descriptor)

    def copy(
        self, reader: Reader, target: int | None, size: int, *, scan: bool, advance: Callable[[int], None]
    ) -> tuple[str, tuple[Finding, ...] | None]:
        """The SHA-256, and the scan's findings if the child saw every byte."""
        digest = hashlib.sha256()
        writer = None if target is None else _Writer(target, size)
        busy: deque[list[Future[None]]] = deque()
        with (
            ThreadPoolExecutor(1) as hashing,
            ThreadPoolExecutor(1) as writing,
            ThreadPoolExecutor(1) as side,
        ):
            if scan:
                side.submit(self._ask, "begin", self._descriptor, type(None))
            for offset in cycle(range(0, _SLOTS * _SLOT_BYTES, _SLOT_BYTES)):
                if len(busy) == _SLOTS:
                    self._wait(busy.popleft())
                started = time.monotonic()
                count = reader.fill(self._memory[offset : offset + _SLOT_BYTES])
                self._reading += time.monotonic() - started
                self._read_bytes += count
                if not count:
                    break
                chunk = self._memory[offset : offset + count]
                busy.append([hashing.submit(digest.update, chunk)])
                if writer:
                    busy[-1].append(writing.submit(writer.write, chunk))
                if scan:
                    busy[-1].append(side.submit(self._ask, "feed", (offset, count), type(None)))
                advance(count)
            for work in busy:
                self._wait(work)
        return digest.hexdigest(), self._ask("finish", None, tuple[Finding, ...]) if scan else None

    def _wait(self, work: list[Future[None]]) -> None:
        for other in work[1:]:
            other.result()
        started = time.monotonic()
        work[0].result()
        self._hashing += time.monotonic() - started

    def _ask(self, function: str, argument: object, answer: type[T]) -> T | None:
        """If the child fails there is no scan, and inspection makes its own from the staged copy."""
        if self._child is None:
            return None
        try:
            return self._child.call(function, argument, answer)
        except (Failure, Refusal):
            self._child.close()
            self._child = None
            return None


class _Writer:
    """Writes past the page cache, or where the file system cannot, leaves little behind in it."""

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor = descriptor
        self._written = 0
        self._direct = False
        try:
            os.posix_fallocate(descriptor, 0, size)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                raise
        with suppress(OSError):
            self._set_direct(True)

    def write(self, chunk: memoryview) -> None:
        while chunk:
            if self._direct and len(chunk) % _BLOCK_BYTES:
                self._set_direct(False)
            try:
                count = os.write(self._descriptor, chunk)
            except OSError as error:
                if not self._direct or error.errno != errno.EINVAL:
                    raise
                self._set_direct(False)
                continue
            chunk = chunk[count:]
            self._written += count
        if not self._direct:
            # Starts writing back what is new, and drops what has been written back since the last call.
            os.posix_fadvise(self._descriptor, 0, self._written, os.POSIX_FADV_DONTNEED)

    def _set_direct(self, direct: bool) -> None:
        flags = fcntl.fcntl(self._descriptor, fcntl.F_GETFL) & ~os.O_DIRECT
        fcntl.fcntl(self._descriptor, fcntl.F_SETFL, flags | (os.O_DIRECT if direct else 0))
        self._direct = direct
