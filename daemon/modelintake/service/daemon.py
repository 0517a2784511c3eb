"""The daemon's loop: watchers hand deliveries in, and between them the runtimes are kept in step."""

import errno
import queue
import signal
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from modelintake.audit import metrics
from modelintake.core import text, wording
from modelintake.core.errors import Damaged, Failure, PolicyError, UsageError
from modelintake.core.results import Lingering
from modelintake.policy.facts import fingerprint
from modelintake.service import uploader
from modelintake.service.reporter import Reporter, Watcher
from modelintake.store import published
from modelintake.system import control, locks, patience, pulse, systemd

_TICK_SECONDS = 5.0
_GLANCE_SECONDS = 1.0  # a runtime that is slower to answer is left to the uploader
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 2.0, 60.0


class Daemon:
    def __init__(self, reporter: Reporter, watchers: Sequence[Watcher]) -> None:
        self.reporter, self.log, self._watchers = reporter, reporter.log, watchers
        # SimpleQueue is safe to use from a signal handler, and an Event is not.
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._reloads: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._seen: tuple[object, ...] = ()
        self._next_register, self._retry = 0.0, _FIRST_RETRY_SECONDS
        self._faults: dict[str, str] = {}
        self._lingering: list[Lingering] = []
        self._pending = self._uploaded = False
        self._published: int | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Be the one daemon of this root, until the block ends. A signal that stops it raises Stopping."""
        path = control.lock_path(self.reporter.root)
        signal.signal(signal.SIGHUP, lambda *_: self._reloads.put(None))
        for stopping in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stopping, self._stop)
        with ExitStack() as stack:
            # `status` holds this lock for an instant to see if it is free, so one try is not enough.
            for _ in range(20):
                if stack.enter_context(locks.attempt(path)):
                    break
                time.sleep(0.05)
            else:
                raise UsageError(f"A daemon is running on {self.reporter.root.config} already.")
            control.publish_pid(self.reporter.root)
            stack.enter_context(patience.in_process(patience.Patience({}, self._say_waiting)))
            with suppress(PolicyError):  # a command may have acted on a newer file before there was a daemon
                self.reporter.box.load_policy()
            control.publish_policy(self.reporter.root, fingerprint(self.reporter.policy))
            threading.Thread(target=self._serve_reloads, daemon=True).start()
            _feed_watchdog()
            with self._surviving("recovery"):
                self.reporter.store.recover()
            stack.callback(self.log.info, "Stopped", kind="stopped")
            stack.callback(systemd.notify, STOPPING=1)
            yield

    def serve(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(patience.in_process(patience.current()._replace(glance=_GLANCE_SECONDS)))
            second = uploader.Uploader(self.reporter.box, self.log, self._after_uploads)
            self.reporter.box.uploader = second.ask
            second.start()
            stack.callback(second.stop)
            for watcher in self._watchers:
                watcher.start(self._wake)
                stack.callback(watcher.stop)
            self.reporter.show()
            systemd.notify(READY=1)
            folders = ", ".join(self.reporter.policy.drop.folders or [str(self.reporter.root.drop)])
            self.log.info(f"Ready. Watching {folders}", kind="ready")
            while True:
                with suppress(queue.Empty):
                    self._wakes.get(timeout=self.turn())
                    while True:
                        self._wakes.get_nowait()

    def turn(self) -> float:
        """Do what is due, and return the seconds until something next will be."""
        pulse.beat()
        admits = False
        with self._surviving("trust"):
            if withdrawn := self.reporter.box.catch_up():
                self.reporter.conclude([done.result for done in withdrawn])
            admits = bool(self.reporter.box.policy())
        with self._surviving("upkeep"):
            self._keep_up()
        delays = [_TICK_SECONDS, (systemd.watchdog_interval() or 60) / 3]
        for watcher in self._watchers if admits else ():
            with self._surviving(type(watcher).__name__):
                if (delay := watcher.poll(self.reporter)) is not None:
                    delays.append(delay)
        return min(delays)

    def _keep_up(self) -> None:
        reporter, box, now = self.reporter, self.reporter.box, time.monotonic()
        seen = (reporter.store.ledger.chain.last().hash, reporter.policy)
        changed = seen != self._seen
        due = changed or now >= self._next_register
        if due:
            box.register()
            self._retry = _FIRST_RETRY_SECONDS if changed else min(2 * self._retry, _LAST_RETRY_SECONDS)
            self._next_register = time.monotonic() + (self._retry if box.pending else _LAST_RETRY_SECONDS)
        stamp = published.stamp(reporter.root)  # `publish` does not write to the ledger
        if due or self._uploaded or stamp != self._published:
            ledger, self._uploaded, self._published = reporter.store.ledger, False, stamp
            pending, lingering = ledger.pending(), ledger.lingering()
            was_pending, self._pending = self._pending, bool(pending)
            if was_pending and not self._pending:
                self.log.info("Every runtime has caught up", kind="registered")
            for item in lingering:
                if item not in self._lingering:
                    self.log.error(f"{wording.lingering(item)} {item.fix}", kind="lingering", name=item.name)
            self._lingering = lingering
            behind = (
                f"{lingering[0].runtime} may still serve {lingering[0].name}"
                if lingering
                else f"Behind: {text.some(sorted({runtime for runtime, _ in pending}))}"
            )
            reporter.wait(
                "runtimes", f"{behind}. See {reporter.root.command} status" if pending or lingering else None
            )
            reporter.refresh()
            control.write_metrics(reporter.root, metrics.as_text(reporter.store.ledger))
        self._seen = seen

    @contextmanager
    def _surviving(self, job: str) -> Iterator[None]:
        """No fault in one job stops the daemon. One that lasts is reported once."""
        try:
            yield
        except Exception as error:
            full = isinstance(error, OSError) and error.errno == errno.ENOSPC
            no_room = f"The disk is full. For what to purge: {self.reporter.root.command} status"
            message = no_room if full else f"{job} failed: {error}"
            message = str(error) if isinstance(error, Damaged) else message
            if self._faults.get(job) != message:
                self._faults[job] = message
                expected = isinstance(error, OSError | Failure | UsageError)
                self.log.error(message, kind="fault", trace=None if expected else traceback.format_exc())
                self.reporter.fault(job, message)
        else:
            if self._faults.pop(job, None):
                self.reporter.fault(job, None)

    def _serve_reloads(self) -> None:
        """On a thread of its own, so that a reload is answered in the middle of a long copy."""
        while True:
            self._reloads.get()
            began, problems = time.monotonic(), []
            try:
                self.reporter.box.load_policy()
                control.publish_policy(self.reporter.root, fingerprint(self.reporter.policy))
                self.log.info(
                    "Reloaded the policy", kind="reloaded", policy=fingerprint(self.reporter.policy)
                )
            except Exception as error:
                problems = error.problems if isinstance(error, PolicyError) else [str(error)]
                for problem in problems:
                    self.log.error(problem, kind="policy")
                self.log.error(
                    "The policy was not reloaded, and the old one stays in force", kind="reload-failed"
                )
            control.write_reloaded(self.reporter.root, control.Reloaded(began, tuple(problems)))
            self._wake()

    def _after_uploads(self) -> None:
        self._uploaded = True
        self._wake()

    def _say_waiting(self, what: str) -> None:
        self.log.info(f"Waiting {what}", kind="waiting")

    def _wake(self) -> None:
        self._wakes.put(None)

    def _stop(self, *_: object) -> None:
        pulse.stop.set()
        self._wake()


def _feed_watchdog() -> None:
    """Ping only as work advances, so that systemd notices an intake that is stuck."""
    interval, last = systemd.watchdog_interval(), 0.0

    def ping() -> None:
        nonlocal last
        if threading.current_thread().name == uploader.THREAD:
            return
        if interval and time.monotonic() - last > interval / 10:
            last = time.monotonic()
            systemd.notify(WATCHDOG=1)

    pulse.listeners.append(ping)
