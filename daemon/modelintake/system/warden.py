"""Watches a confined child from outside, for the limits that the kernel cannot hold it to alone.

RLIMIT_DATA forgets pages once they are made read-only, starts afresh in each new process, and has to leave
room for mapped files. RLIMIT_NPROC counts the whole user and exempts root. So we measure, and kill.
"""

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

_ROUND_SECONDS = 0.05
_PROCESSES = 16
_THREADS = 1024
_FILE_COST = 4096  # so that a flood of empty files counts too
_HELD = ("RssAnon", "RssShmem", "VmSwap", "VmPTE")  # what the kernel cannot simply drop and read again

Breach = Literal["memory", "processes", "disk space"]


class Warden:
    def __init__(self, pid: int, memory: int, folders: Sequence[Path], disk: int | None) -> None:
        self.peak_memory = 0  # resident, with mapped files
        self.breach: Breach | None = None
        self._pid, self._memory, self._folders, self._disk = pid, memory, folders, disk
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Call this before the child is reaped, after which its id could be someone else's."""
        self._done.set()
        self._thread.join()
        self.breach = self.breach or self._measure()

    def _watch(self) -> None:
        while not self._done.wait(_ROUND_SECONDS):
            if breach := self._measure():
                self.breach = breach
                with suppress(ProcessLookupError):
                    os.killpg(self._pid, signal.SIGKILL)
                return

    def _measure(self) -> Breach | None:
        family, memory, threads = [self._pid], 0, 0
        for pid in family:
            with suppress(OSError):  # it has just ended, or there is no /proc
                tasks = os.listdir(f"/proc/{pid}/task")
                threads += len(tasks)
                # Any thread's figures are the whole process's, but a first thread that has ended has none.
                sizes = _sizes(f"/proc/{pid}/task/{tasks[-1]}/status") if tasks else {}
                memory += sum(sizes.get(name, 0) for name in _HELD)
                self.peak_memory = max(self.peak_memory, sizes.get("VmHWM", 0))
                for task in tasks:
                    family += map(int, Path(f"/proc/{pid}/task/{task}/children").read_bytes().split())
            if len(family) > _PROCESSES or threads > _THREADS:
                return "processes"
        if memory > self._memory:
            return "memory"
        if self._disk is not None:
            used = 0
            for size in _file_sizes(self._folders):
                if (used := used + size + _FILE_COST) > self._disk:
                    return "disk space"
        return None


def _sizes(status: str) -> dict[str, int]:
    rows = (line.split() for line in Path(status).read_text(errors="replace").splitlines()[1:])
    return {row[0].rstrip(":"): int(row[1]) * 1024 for row in rows if row[2:] == ["kB"]}


def _file_sizes(folders: Sequence[Path]) -> Iterator[int]:
    waiting = [os.fspath(folder) for folder in folders]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                yield entry.stat(follow_symlinks=False).st_size
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
