"""Long work calls `beat` as it advances. That feeds the watchdog, and is where a stop takes effect."""

import threading
from collections.abc import Callable

from modelintake.core.errors import Stopping

listeners: list[Callable[[], None]] = []
stop = threading.Event()


def beat() -> None:
    if stop.is_set():
        raise Stopping
    for listener in tuple(listeners):  # another thread may change the list
        listener()
