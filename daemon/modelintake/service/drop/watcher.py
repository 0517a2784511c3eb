"""Watching the drop folders. No event proves that a copy has ended, so an event only wakes a scan."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer

from modelintake.core import filenames
from modelintake.core.errors import UsageError
from modelintake.core.findings import finding
from modelintake.core.results import Result
from modelintake.service.drop.arrivals import Arrivals, key
from modelintake.service.drop.entry import DropEntry
from modelintake.service.drop.judging import Turn
from modelintake.service.drop.machine import Phase
from modelintake.service.drop.memory import Memory
from modelintake.service.reporter import Reporter
from modelintake.system import pulse

_SHORTEST_PAUSE_SECONDS = 0.1
_LONGEST_BUSY_PAUSE_SECONDS = 1.0
# Of the time between scans to the time that one takes.
_BUSY_REST_RATIO, _LINGERING_REST_RATIO, _IDLE_REST_RATIO = 5, 25, 1000
_LONGEST_REST_SECONDS = 300.0
_NEW_NAMES = [events.FileCreatedEvent, events.DirCreatedEvent, events.FileMovedEvent, events.DirMovedEvent]


class DropFolder:
    """The deliveries in one drop folder: each folder in it, and the loose files together."""

    def __init__(self, path: Path, memory: Memory) -> None:
        self._place, self._memory = Arrivals(path), memory
        self._folders: dict[str, DropEntry] = {}
        self._loose = DropEntry(self._place, memory, None)
        self._unreadable = False

    @property
    def is_open(self) -> bool:
        return any(delivery.is_open for delivery in (self._loose, *self._folders.values()))

    @property
    def lingers(self) -> bool:
        return any(delivery.lingers for delivery in (self._loose, *self._folders.values()))

    def scan(self, reporter: Reporter, now: float) -> bool:
        """Whether anything in it is still changing."""
        try:
            self._place.scan(now, reporter.policy.drop)
        except (OSError, UsageError) as error:
            if not self._unreadable:
                fix = "Check that it exists, is mounted, and can be read by the daemon's user."
                reporter.notice(finding("source-lost", f"A drop folder cannot be read: {error}", fix=fix))
            self._unreadable = True
            return False
        self._unreadable = False
        return any(
            entry.phase(reporter.policy.drop) is Phase.CHANGING for entry in self._place.entries.values()
        )

    def take(self, reporter: Reporter, turn: Turn) -> list[Result]:
        """Act on the latest scan. It may be called again from inside a long copy that it began."""
        if self._unreadable:
            return []
        place, results = self._place, []
        handled = self._memory.of(place.path)
        for gone in handled.keys() - set(map(key, place.entries)):
            del handled[gone]
            self._memory.is_stale = True
        for name in self._folders.keys() - set(place.folders):
            del self._folders[name]
            reporter.wait(str(place.path / name), None)
        for name in place.folders:
            if name in place.entries:  # unless it went during another's copy
                if name not in self._folders:
                    self._folders[name] = DropEntry(place, self._memory, name)
                results += _look(reporter, place.path / name, self._folders[name], turn)
        calm = not any(delivery.is_open or delivery.lingers for delivery in self._folders.values())
        results += _look(reporter, place.path, self._loose, turn._replace(calm=calm))
        self._memory.save()
        return results

    def close(self, reporter: Reporter) -> None:
        for name in ("", *self._folders):
            reporter.wait(str(self._place.path / name), None)


def _look(reporter: Reporter, path: Path, delivery: DropEntry, turn: Turn) -> list[Result]:
    before = delivery.waiting
    results = delivery.look(reporter, turn)
    if (why := delivery.waiting) != before:
        reporter.wait(str(path), why and f"Waiting for the rest of {filenames.unicode(str(path))}: {why}")
    return results


class DropWatcher(events.FileSystemEventHandler):
    def __init__(self) -> None:
        self._folders: dict[Path, DropFolder] = {}
        self._memory: Memory | None = None
        self._observer = Observer()
        self._wake: Callable[[], None] = lambda: None
        self._scanned = self._cost = 0.0
        self._stirred = True

    def start(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._observer.start()

    def stop(self) -> None:
        self._observer.stop()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if not self._stirred:
            self._stirred = True
            self._wake()

    def poll(self, reporter: Reporter) -> float | None:
        folders = self._follow_policy(reporter)
        reporter.meanwhile = partial(self._let_pass, reporter)
        busy = self._stirred or any(folder.is_open for folder in folders)
        lingers = any(folder.lingers for folder in folders)
        ratio = _BUSY_REST_RATIO if busy else _LINGERING_REST_RATIO if lingers else _IDLE_REST_RATIO
        if (early := self._next_scan(ratio)) > 0:
            return early if busy or lingers else None
        self._scan(reporter)
        for folder in folders:
            folder.take(reporter, Turn())
        if not (self._stirred or any(folder.is_open or folder.lingers for folder in folders)):
            return None
        return min(max(reporter.policy.drop.settle / 2, _SHORTEST_PAUSE_SECONDS), _LONGEST_BUSY_PAUSE_SECONDS)

    def drain(self, reporter: Reporter) -> list[Result]:
        """Wait for copies that are under way, then take as it is everything that nobody is writing."""
        folders = self._follow_policy(reporter)
        while self._scan(reporter):
            pulse.beat()
            time.sleep(_SHORTEST_PAUSE_SECONDS + reporter.policy.drop.settle / 4)
        return [result for folder in folders for result in folder.take(reporter, Turn(patient=False))]

    def _let_pass(self, reporter: Reporter, left: int) -> None:
        """From inside a long copy, with `left` bytes to go: take the models that are much smaller."""
        if self._next_scan(_LINGERING_REST_RATIO) <= 0:
            self._scan(reporter)
            self._stirred = True  # this turn clears nothing away
            for folder in list(self._folders.values()):
                folder.take(reporter, Turn(room=left / 2))

    def _next_scan(self, rest_ratio: int) -> float:
        """The seconds until one is due."""
        rest = min(max(self._cost * rest_ratio, _SHORTEST_PAUSE_SECONDS), _LONGEST_REST_SECONDS)
        return self._scanned + rest - time.monotonic()

    def _scan(self, reporter: Reporter) -> bool:
        """Whether anything is still changing."""
        self._stirred, began = False, time.thread_time()
        changing = [folder.scan(reporter, time.monotonic()) for folder in self._folders.values()]
        self._scanned, self._cost = time.monotonic(), time.thread_time() - began
        return any(changing)

    def _follow_policy(self, reporter: Reporter) -> list[DropFolder]:
        self._memory = memory = self._memory or Memory(reporter.root.private / "dropped.json")
        paths = list(dict.fromkeys(map(Path, reporter.policy.drop.folders))) or [reporter.root.drop]
        if paths != list(self._folders):
            for path in self._folders.keys() - set(paths):
                self._folders[path].close(reporter)
            self._folders = {path: self._folders.get(path) or DropFolder(path, memory) for path in paths}
            self._observer.unschedule_all()
            for path in paths:
                with suppress(OSError):  # the poll finds it all the same
                    self._observer.schedule(self, str(path), event_filter=_NEW_NAMES)
            self._stirred = True
        return list(self._folders.values())
