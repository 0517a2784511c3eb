"""Watching the drop folders. No event proves that a copy has ended, so an event only wakes a scan."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer

from modelintake.core import filenames
from modelintake.core.errors import UsageError
from modelintake.core.findings import finding
from modelintake.core.results import Result
from modelintake.service.drop.arrivals import Arrivals, Phase, key
from modelintake.service.drop.clearing import Memory
from modelintake.service.drop.entry import DropEntry
from modelintake.service.reporter import Reporter
from modelintake.system import pulse

_SHORTEST_PAUSE_SECONDS = 0.1
_LONGEST_BUSY_PAUSE_SECONDS = 1.0
_BUSY_REST_RATIO, _IDLE_REST_RATIO = 5, 1000  # of the time between scans to the time that one takes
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

    def scan(self, reporter: Reporter) -> bool:
        """Whether anything in it is still changing."""
        try:
            self._place.scan(time.monotonic(), reporter.policy.drop)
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

    def take(self, reporter: Reporter, *, patient: bool) -> list[Result]:
        if self._unreadable:
            return []
        place, results = self._place, []
        handled = self._memory.of(place.path)
        for gone in handled.keys() - set(map(key, place.entries)):
            del handled[gone]
        for name in self._folders.keys() - set(place.folders()):
            del self._folders[name]
            reporter.wait(str(place.path / name), None)
        for name in place.folders():
            delivery = self._folders.setdefault(name, DropEntry(place, self._memory, name))
            results += delivery.look(reporter, [name], place.evidence(), patient=patient, calm=True)
            _show(reporter, place.path / name, delivery)
        calm = not any(delivery.is_open for delivery in self._folders.values())
        results += self._loose.look(reporter, place.loose(), [], patient=patient, calm=calm)
        _show(reporter, place.path, self._loose)
        return results

    def close(self, reporter: Reporter) -> None:
        for name in ("", *self._folders):
            reporter.wait(str(self._place.path / name), None)


def _show(reporter: Reporter, path: Path, delivery: DropEntry) -> None:
    why = delivery.waiting and f"Waiting for the rest of {filenames.unicode(str(path))}: {delivery.waiting}"
    reporter.wait(str(path), why)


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
        busy = self._stirred or any(folder.is_open for folder in folders)
        rest = self._cost * (_BUSY_REST_RATIO if busy else _IDLE_REST_RATIO)
        rest = min(max(rest, _SHORTEST_PAUSE_SECONDS), _LONGEST_REST_SECONDS)
        if (early := self._scanned + rest - time.monotonic()) > 0:
            return early if busy else None
        self._stirred, began = False, time.thread_time()
        for folder in folders:
            folder.scan(reporter)
        self._scanned, self._cost = time.monotonic(), time.thread_time() - began
        for folder in folders:
            folder.take(reporter, patient=True)
        if not any(folder.is_open for folder in folders):
            return None
        return min(max(reporter.policy.drop.settle / 2, _SHORTEST_PAUSE_SECONDS), _LONGEST_BUSY_PAUSE_SECONDS)

    def drain(self, reporter: Reporter) -> list[Result]:
        """Wait for copies that are under way, then take everything as it is."""
        folders = self._follow_policy(reporter)
        while sum(folder.scan(reporter) for folder in folders):
            pulse.beat()
            time.sleep(_SHORTEST_PAUSE_SECONDS + reporter.policy.drop.settle / 4)
        return [result for folder in folders for result in folder.take(reporter, patient=False)]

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
