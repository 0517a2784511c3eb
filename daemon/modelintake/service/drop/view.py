"""One delivery in a drop folder, as it lay at one moment."""

from collections.abc import Iterable

from modelintake.core import filenames
from modelintake.delivery.listing import Part
from modelintake.service.drop.arrivals import Arrivals, key, mark, top
from modelintake.service.drop.machine import Phase
from modelintake.service.drop.memory import Handled, Memory


class DropView:
    def __init__(self, place: Arrivals, memory: Memory, folder: str | None, phases: dict[str, Phase]) -> None:
        """`folder` is None for the loose files. `phases` has its entries, and the evidence beside them."""
        self.place, self.memory, self.folder, self.phases = place, memory, folder, phases
        self.own = {folder} if folder else set(phases)
        self.moving = {name for name, phase in phases.items() if not phase.is_still}
        self.stamps = {name: place.entries[name].stamp for name in phases.keys() - self.moving}
        self.contents = place.contents(self.stamps)
        self.parts = {part.path: part for parts in self.contents.values() for part in parts}
        self.marks = {path: mark(part) for path, part in self.parts.items()}
        self.where = filenames.unicode(str(place.path / (folder or "")))
        self._handled = memory.of(place.path)
        # An entry that has changed since the scan is no longer still.
        self.overtaken = self.stamps.keys() - self.contents.keys()
        self.moving |= self.overtaken
        self.phases |= dict.fromkeys(self.overtaken, Phase.CHANGING)

    def record(self, path: str) -> Handled:
        """Of the entry that this path lies in."""
        return self._handled.setdefault(key(top(path)), Handled())

    def forget_absent(self) -> None:
        present = set(self.marks.values())
        for record in map(self.record, self.contents):
            if not (record.seen <= present and record.receipts.keys() <= present):
                record.seen &= present
                record.receipts = {
                    mark: receipt for mark, receipt in record.receipts.items() if mark in present
                }
                self.memory.is_stale = True

    def news(self) -> set[str]:
        """Its own paths that were neither judged nor reported as they are now."""
        own = (path for path in self.parts if top(path) in self.own)
        return {path for path in own if self.marks[path] not in self.record(path).seen}

    def note_seen(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.record(path).seen.add(self.marks[path])
            self.memory.is_stale = True

    def phases_of(self, paths: Iterable[str]) -> set[Phase]:
        return {self.phases.get(top(path), Phase.OVERDUE) for path in paths}

    def is_as_scanned(self, part: Part) -> bool:
        return self.marks.get(part.path) == mark(part)
