"""Disk space and memory that running intakes count on, so that no two count on the same.

A claim is a small file that its holder keeps locked, so it ends with its holder.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from modelintake.system import locks
from modelintake.system.root import Root

_BYTES = 8


class Claims(NamedTuple):
    folder: Path

    @classmethod
    def on_disk(cls, root: Root) -> "Claims":
        return cls(root.private / "claimed-disk")

    @classmethod
    def on_memory(cls, root: Root) -> "Claims":
        return cls(root.private / "claimed-memory")

    def total(self) -> int:
        """What is claimed now."""
        with self._in_turn():
            return self._sum()

    def last_stirred(self) -> int:
        """A stamp that changes for as long as some holder is at work."""
        stamps = [0]
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                stamps.append(path.stat().st_mtime_ns)
        return sum(stamps)

    @contextmanager
    def claim(self, amount_given: Callable[[int], int]) -> Iterator[Callable[[int], None]]:
        """`amount_given` is told what others have claimed, and gives the amount to claim or raises.

        The block gets a function that lowers the claim, for when part of it has been used.
        """
        path = self.folder / os.urandom(8).hex()
        with ExitStack() as stack:
            with self._in_turn():
                amount = amount_given(self._sum())
                stack.callback(path.unlink, missing_ok=True)
                stack.enter_context(locks.attempt(path))
                descriptor = stack.enter_context(path.open("wb", buffering=0)).fileno()
                os.write(descriptor, amount.to_bytes(_BYTES))
                stack.enter_context(locks.alive(path))

            def lower(left: int) -> None:
                with suppress(OSError):
                    os.pwrite(descriptor, max(0, min(left, amount)).to_bytes(_BYTES), 0)

            yield lower

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        self.folder.mkdir(0o700, exist_ok=True)
        with locks.hold(self.folder, "another intake to say how much it needs"):
            yield

    def _sum(self) -> int:
        total = 0
        for path in self.folder.iterdir():
            with locks.attempt(path) as abandoned, suppress(FileNotFoundError):
                if abandoned:
                    path.unlink()
                else:
                    total += int.from_bytes(path.read_bytes())
        return total
