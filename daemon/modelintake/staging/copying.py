"""Copy files into staging, hashing each on the way."""

import errno
import hashlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from modelintake.core import limits
from modelintake.core.errors import Failure, Stopping
from modelintake.core.findings import Finding
from modelintake.delivery.listing import Part
from modelintake.source.tree import Tree
from modelintake.staging.reading import Reader
from modelintake.system import pulse

if TYPE_CHECKING:
    from modelintake.staging.ring import Ring

LARGE_BYTES = 48 * limits.MIB  # below this, starting threads and a child costs more than it saves
_CHUNK_BYTES = limits.MIB
_MOST_RINGS = 4
_TICK_SECONDS = 0.05
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


class CopyJob(NamedTuple):
    parts: Sequence[Part]
    target: Path
    scan: bool  # it is weights
    in_place: bool = False  # `target` holds these bytes already, so they are only hashed

    @property
    def size(self) -> int:
        return sum(part.entry.size for part in self.parts)


class Copied(NamedTuple):
    sha256: str
    scan: tuple[Finding, ...] | None = None


def copy_all(
    tree: Tree, jobs: Sequence[CopyJob], *, durable: bool, report: Callable[[int], None]
) -> dict[Path, Copied]:
    """`report` is told the bytes done so far, always on the caller's thread."""
    large = [job for job in jobs if job.size >= LARGE_BYTES and sys.platform == "linux"]
    copier = _Copier(tree, durable, report)
    with writing(), ExitStack() as stack:
        ring = _new_ring(large, stack)
        fast = {job.target for job in large} if ring else set()
        done = {job.target: copier.plainly(job) for job in jobs if job.target not in fast}
        return done | (copier.in_rings(large, ring, stack) if ring else {})


@contextmanager
def writing() -> Iterator[None]:
    """A fault of our own disk is no fault of the model."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise Failure("no-space", "The disk filled up while the model was being copied.") from error
        raise Failure("internal-error", f"The copy could not be written: {error.strerror}.") from error


def _new_ring(jobs: Sequence[CopyJob], stack: ExitStack) -> "Ring | None":
    if not jobs:
        return None
    from modelintake.staging.ring import Ring

    try:
        ring = Ring(scan=any(job.scan for job in jobs))
    except OSError:  # no sealed memory on this kernel, or no room for another process
        return None
    stack.callback(ring.close)
    return ring


class _Copier:
    def __init__(self, tree: Tree, durable: bool, report: Callable[[int], None]) -> None:
        self._tree, self._durable, self._report = tree, durable, report
        self._done = 0
        self._lock = threading.Lock()
        self._abandoned = threading.Event()

    def plainly(self, job: CopyJob) -> Copied:
        digest = hashlib.sha256()
        buffer = memoryview(bytearray(min(_CHUNK_BYTES, job.size + 1)))
        with Reader(self._tree, job.parts) as reader, self._target(job) as target:
            while count := reader.fill(buffer):
                chunk = buffer[:count]
                digest.update(chunk)
                while chunk and target is not None:
                    chunk = chunk[os.write(target, chunk) :]
                self._advance(count)
                self._tick()
        return Copied(digest.hexdigest())

    def in_rings(self, jobs: Sequence[CopyJob], first: "Ring", stack: ExitStack) -> dict[Path, Copied]:
        """One file after another, and several at once only while the source is waiting for the hashing.

        That way a slow stick is never made to seek between files.
        """
        waiting, idle = list(reversed(jobs)), [first]
        most = min(len(os.sched_getaffinity(0)), _MOST_RINGS)
        running: dict[Future[Copied], tuple[CopyJob, Ring]] = {}
        done: dict[Path, Copied] = {}
        with ThreadPoolExecutor(most) as threads:
            try:
                while waiting or running:
                    room = len(running) < most and all(ring.is_hash_bound for _, ring in running.values())
                    if waiting and room and (ring := idle.pop() if idle else _new_ring(waiting, stack)):
                        job = waiting.pop()
                        running[threads.submit(self._through, ring, job)] = job, ring
                    before = self._done
                    for future in wait(running, _TICK_SECONDS, FIRST_COMPLETED).done:
                        job, ring = running.pop(future)
                        done[job.target] = future.result()
                        idle.append(ring)
                    if self._done > before or pulse.stop.is_set():  # a stuck read must starve the watchdog
                        self._tick()
            finally:
                self._abandoned.set()
        self._tick()
        return done

    def _through(self, ring: "Ring", job: CopyJob) -> Copied:
        with Reader(self._tree, job.parts) as reader, self._target(job) as target:
            return Copied(*ring.copy(reader, target, job.size, scan=job.scan, advance=self._advance))

    @contextmanager
    def _target(self, job: CopyJob) -> Iterator[int | None]:
        descriptor = os.open(job.target, os.O_RDONLY if job.in_place else _NEW_FILE, 0o600)
        try:
            yield None if job.in_place else descriptor
            if self._durable:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def _advance(self, count: int) -> None:
        if self._abandoned.is_set():
            raise Stopping
        with self._lock:
            self._done += count

    def _tick(self) -> None:
        pulse.beat()
        self._report(self._done)
