"""Locks between processes. The kernel lets go of them when their holder dies."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from modelintake.system import pulse

_RETRY_SECONDS = 0.02


@contextmanager
def attempt(path: Path) -> Iterator[bool]:
    """Hold the lock on a folder or a file if it is free, and say whether it was. A file is made if needed."""
    flags = os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT
    descriptor = os.open(path, flags | os.O_NOFOLLOW, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            taken = True
        except BlockingIOError:
            taken = False
        yield taken
    finally:
        os.close(descriptor)


@contextmanager
def hold(path: Path, waiting: Callable[[], None] | None = None) -> Iterator[None]:
    """Wait for the lock. `waiting` is called once if someone else has it."""
    while True:
        with attempt(path) as taken:
            if taken:
                yield
                return
        if waiting:
            waiting()
            waiting = None
        pulse.beat()
        time.sleep(_RETRY_SECONDS)
