"""Long work calls `beat` as it advances. That feeds the watchdog, and is where a stop takes effect."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from modelintake.core.errors import Stopping

listeners: list[Callable[[], None]] = []
stop = threading.Event()
_thread = threading.local()


def beat() -> None:
    if stop.is_set():
        raise Stopping
    for listener in tuple(listeners):  # another thread may change the list
        listener()


def interrupt() -> None:
    """For a signal handler: stop here and now, unless that is put off or under way already."""
    if not stop.is_set():
        stop.set()
        if getattr(_thread, "is_shielded", False):
            _thread.is_due = True
        else:
            raise Stopping


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off an `interrupt` until this short block has ended."""
    was, _thread.is_shielded = getattr(_thread, "is_shielded", False), True
    try:
        yield
    finally:
        _thread.is_shielded = was
        if not was and _thread.__dict__.pop("is_due", False):
            raise Stopping
