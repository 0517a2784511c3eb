"""A signal unwinds a command, so that it clears up after itself and says how far it got."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from modelintake.core.errors import Stopping
from modelintake.core.text import plural
from modelintake.system import pulse

if TYPE_CHECKING:
    from modelintake.core.results import Result


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """One that was being ignored, as under `nohup`, still is."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {n: signal.getsignal(n) for n in numbers if is_main and signal.getsignal(n) != signal.SIG_IGN}
    for number in before:
        signal.signal(number, lambda *_: pulse.interrupt())
    try:
        yield
    finally:
        if not pulse.stop.is_set():  # otherwise a second one must not cut the last words short
            for number, handler in before.items():
                signal.signal(number, handler)


@contextmanager
def telling(results: "Sequence[Result]") -> Iterator[None]:
    """If the block is cut short, the verdicts that are in `results` by then are reported."""
    try:
        yield
    except Stopping as stop:
        stop.results += results
        stop.add_note(f"It had checked {plural(len(results), 'model')}, and kept nothing.")
        raise
