"""Locks between processes and threads. The kernel lets go of them when their holder dies.

A holder touches its lock's file as its work advances, so a waiter can tell a busy one from a stopped one.
"""

import os
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from modelintake.system import patience, pulse

_RETRY_SECONDS = 0.02
_TOUCH_SECONDS = 0.5
_RANGE = struct.Struct("hhqqi4x")  # struct flock
EVERY_SLOT = -1


class Stalled(Exception):
    """The process that has a lock shows no sign of life."""


@contextmanager
def attempt(path: Path, slot: int | None = None) -> Iterator[bool]:
    """Hold the lock on a folder or a file if it is free, and say whether it was. A file is made if needed.

    With a `slot`, one file stands for as many locks as there are numbers.
    """
    import fcntl  # here, because the workstation's commands import this module on any system

    flags = os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT
    descriptor = os.open(path, flags | os.O_NOFOLLOW, 0o600)
    try:
        try:
            if slot is None:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            else:
                start, length = (0, 0) if slot == EVERY_SLOT else (slot, 1)
                wanted = _RANGE.pack(fcntl.F_WRLCK, os.SEEK_SET, start, length, 0)
                fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, wanted)
            taken = True
        except BlockingIOError:
            taken = False
        yield taken
    finally:
        os.close(descriptor)


@contextmanager
def hold(
    path: Path,
    what: str = "another modelintake process",
    *,
    slot: int | None = None,
    idle: float | None = None,
) -> Iterator[None]:
    """Wait for the lock, and say that the wait is for `what`.

    With `idle`, raises Stalled once the holder has given no sign of life for that many seconds.
    """
    began = stirred = time.monotonic()
    said, touched = False, None
    while True:
        with attempt(path, slot) as taken:
            if taken:
                with alive(path):
                    yield
                return
        now = time.monotonic()
        if not said and now - began > patience.QUIET_SECONDS:
            said = True
            patience.current().say(f"for {what}")
        if touched != (touched := path.stat().st_mtime_ns):
            stirred = now
        if idle is not None and now - stirred > idle:
            raise Stalled
        pulse.beat()
        time.sleep(_RETRY_SECONDS)


@contextmanager
def alive(path: Path) -> Iterator[None]:
    """Show those who wait for this lock that its holder is at work."""
    touch = _toucher(path)
    pulse.listeners.append(touch)
    try:
        yield
    finally:
        pulse.listeners.remove(touch)


def _toucher(path: Path) -> Callable[[], None]:
    last = time.monotonic()

    def touch() -> None:
        nonlocal last
        if time.monotonic() - last > _TOUCH_SECONDS:
            last = time.monotonic()
            with suppress(OSError):
                os.utime(path, follow_symlinks=False)

    return touch
