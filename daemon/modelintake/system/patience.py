"""How this process waits for others: whom it tells, and which servers it has given up on."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

QUIET_SECONDS = 1.0  # a shorter wait is not mentioned


class Patience(NamedTuple):
    silent: dict[str, str]  # by URL, why each server is not asked again
    say: Callable[[str], None] = lambda _: None  # told what is waited for, as "for another trial"
    glance: float | None = None  # seconds for a first sign of life, where that is less than a call gets
    asks_again: bool = False  # it keeps `silent` true for others, and does not go by it


_of_process: list[Patience] = []
_of_thread = threading.local()


def current() -> Patience:
    return getattr(_of_thread, "patience", None) or (_of_process[-1] if _of_process else Patience({}))


@contextmanager
def in_process(patience: Patience) -> Iterator[None]:
    _of_process.append(patience)
    try:
        yield
    finally:
        _of_process.pop()


def in_thread(patience: Patience) -> None:
    """For the rest of this thread's life."""
    _of_thread.patience = patience
