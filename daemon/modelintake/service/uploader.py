"""The daemon's second thread, which does the waiting for runtimes so that no intake has to."""

import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from modelintake.box import Box
from modelintake.core.errors import Failure, Stopping, UsageError
from modelintake.service.logs import Log
from modelintake.system import patience, pulse

THREAD = "uploader"
_GRACE_SECONDS = 3.0  # in which a runtime that answers takes a small model, so that its verdict can say so


class Uploader:
    def __init__(self, box: Box, log: Log, finished: Callable[[], None]) -> None:
        """`box` has the policy in force. `finished` is called on the new thread after each pass."""
        self._box, self._log, self._finished = box, log, finished
        self._turn = threading.Condition()
        self._asked = self._begun = self._done = 0
        self._thread = threading.Thread(
            target=self._serve, args=(patience.current(),), name=THREAD, daemon=True
        )

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        pulse.stop.set()
        self.ask(wait=False)
        self._thread.join(_GRACE_SECONDS)

    def ask(self, wait: bool) -> None:
        """Have every runtime brought up to date. `wait` gives that a moment, unless a pass is under way."""
        with self._turn:
            is_idle = self._begun == self._done
            self._asked = asked = self._begun + 1
            self._turn.notify_all()
            deadline = time.monotonic() + _GRACE_SECONDS * (wait and is_idle)
            while self._done < asked and time.monotonic() < deadline and not pulse.stop.is_set():
                self._turn.wait(0.1)

    def _serve(self, others: patience.Patience) -> None:
        patience.in_thread(patience.Patience(others.silent, others.say, asks_again=True))
        with suppress(Stopping):
            while True:
                with self._turn:
                    self._turn.wait_for(lambda: self._asked > self._done)
                    self._begun = self._asked
                pulse.beat()
                self._register()
                with self._turn:
                    self._done = self._begun
                    self._turn.notify_all()
                self._finished()

    def _register(self) -> None:
        try:
            # A box of its own, because a connection to the ledger belongs to one thread.
            with Box(self._box.root, self._box.listener, self._box.actor) as box:
                box.loaded = self._box.loaded
                box.register()
        except (OSError, Failure, UsageError):
            pass  # the first thread meets the same fault, and reports it
        except Exception as error:
            self._log.error(f"Registering failed: {error}", kind="fault", trace=traceback.format_exc())
