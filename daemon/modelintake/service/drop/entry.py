"""One delivery in a drop folder, from one scan to the next: judge what is new, then clear what may go."""

import math

from modelintake.core import filenames, text
from modelintake.core.findings import finding
from modelintake.core.results import Result
from modelintake.delivery.listing import Part
from modelintake.service.drop import arrivals, clearing, kinship, machine
from modelintake.service.drop.arrivals import Arrivals, top
from modelintake.service.drop.judging import Judging, Pending, Turn
from modelintake.service.drop.machine import Phase
from modelintake.service.drop.memory import Memory
from modelintake.service.drop.view import DropView
from modelintake.service.reporter import Reporter


class DropEntry:
    """One folder in a drop folder, or all of its loose files."""

    def __init__(self, place: Arrivals, memory: Memory, folder: str | None) -> None:
        self._place, self._memory, self._folder = place, memory, folder
        self._pending = Pending()
        self._looked_at: object = None
        self._stuck: list[Part] = []  # may be removed, and could not be
        self.waiting: str | None = None
        self.is_open = True  # something in it has yet to get a verdict
        self.lingers = False  # it has its verdicts, and files that go once `patience` has passed

    def look(self, reporter: Reporter, turn: Turn) -> list[Result]:
        """Act on the latest scan. This costs little if that showed nothing new."""
        if self._folder and self._pending.in_hand:
            return []
        own = self._phases([self._folder] if self._folder else self._place.loose, reporter, turn)
        beside = self._beside(reporter, turn) if self.is_open else {}
        entries = self._place.entries
        state = (
            turn.calm,
            turn.room == math.inf,
            [(name, phase, phase.is_still and entries[name].stamp) for name, phase in (own | beside).items()],
        )
        if not self._pending.retry(reporter) and state == self._looked_at:
            if not self._can_remove_now():
                return []
        elif self._folder and not own[self._folder].is_still:
            self._looked_at, self._stuck = state, []
            self.is_open, self.waiting = True, _who_writes(own)
            return []
        view = DropView(self._place, self._memory, self._folder, own | self._beside(reporter, turn))
        self._looked_at = None if view.overtaken else state
        view.forget_absent()
        judging = Judging(view, self._pending, reporter, turn)
        try:
            judging.run()
        except BaseException:
            self._looked_at = None
            raise
        self.is_open, self.waiting = judging.is_open, judging.waiting or _who_writes(own)
        if turn.room == math.inf:
            self._clear(view, reporter, judging, turn)
        return judging.results

    def _phases(self, names: list[str], reporter: Reporter, turn: Turn) -> dict[str, Phase]:
        phases = {name: self._place.entries[name].phase(reporter.policy.drop) for name in names}
        if turn.patient:
            return phases
        return {name: Phase.OVERDUE if phase.is_still else phase for name, phase in phases.items()}

    def _beside(self, reporter: Reporter, turn: Turn) -> dict[str, Phase]:
        """The loose evidence that a folder may use. Any that is still coming is tried on it later."""
        phases = self._phases(self._place.evidence if self._folder else [], reporter, turn)
        return {name: phase for name, phase in phases.items() if phase.is_still}

    def _can_remove_now(self) -> bool:
        """Whether a folder that we could not empty has been opened to us since."""
        return not all(map(self._place.is_shut_in, self._stuck))

    def _clear(self, view: DropView, reporter: Reporter, judging: Judging, turn: Turn) -> None:
        receipts = {
            path: receipt
            for path, mark in view.marks.items()
            if top(path) in view.own and (receipt := view.record(path).receipts.get(mark))
        }
        phases: dict[str, set[Phase]] = {}
        for path, receipt in receipts.items():
            phases.setdefault(receipt.model, set()).add(view.phases[top(path)])
            if receipt.looks_unfinished:  # it has all of `patience`, however impatient this turn is
                phases[receipt.model].add(self._place.entries[top(path)].phase(reporter.policy.drop))
        wanted = judging.needed | self._wanted_loose(view, set(map(top, receipts)), calm=turn.calm)
        for path in wanted & receipts.keys():
            if not kinship.is_for_all(path):  # the rest of its model stays with it
                phases[receipts[path].model].add(Phase.CHANGING)
        due = [
            path
            for path, receipt in receipts.items()
            if machine.may_go(receipt, phases[receipt.model], is_wanted=path in wanted)
            and not (self.is_open and view.parts[path].entry.kind == "folder")
        ]
        staying = {
            top(path) for path in receipts.keys() - set(due) if view.parts[path].entry.kind != "folder"
        }
        self.lingers = bool(staying) or len(due) < len(receipts)
        if staying and judging.results:
            patience = text.duration(reporter.policy.drop.patience)
            message = f"The files stay in {view.where} until nothing has changed for {patience}"
            if not turn.patient:
                message = f"Files stay in {view.where}, because it looks half copied or is still in use"
            reporter.log.info(message, kind="originals")
        if not self._remove(view, reporter, due):
            self._looked_at, self.is_open = None, True
            return
        for name in view.own - view.moving - staying - set(map(top, judging.needed)):
            if view.phases[name] is Phase.OVERDUE and view.record(name).grows_since is not None:
                view.record(name).grows_since, self._memory.is_stale = None, True

    def _wanted_loose(self, view: DropView, judged: set[str], *, calm: bool) -> set[str]:
        """The loose files that a copy which is under way may turn out to need."""
        if self._folder:
            return set()
        for_all = set() if calm and not self.is_open else set(filter(kinship.is_for_all, judged))
        return for_all | kinship.kin(judged, view.moving)

    def _remove(self, view: DropView, reporter: Reporter, paths: list[str]) -> bool:
        """False if one has changed or been opened since the scan, which an intake may have left hours ago."""
        was_stuck, self._stuck = bool(self._stuck), []
        if not paths:
            return True
        if any(view.parts[path].entry.kind != "folder" for path in paths):
            self._memory.save()
        ledger, tree = reporter.store.ledger, self._place.tree()
        purged = {p for p in paths if not clearing.is_kept(ledger, view.record(p).receipts[view.marks[p]])}
        names = set(map(top, paths))
        now = self._place.contents({name: view.stamps[name] for name in names})
        written = [name for name, parts in now.items() if arrivals.has_writer(tree, parts)]
        for name in written:
            self._place.reopened(name)
        if written or len(now) < len(names):
            return False
        parts = [view.parts[path] for path in paths if path not in purged]
        if errors := clearing.remove(tree, parts):
            self._stuck = [p for p in parts if p.entry.kind != "folder" and self._place.is_shut_in(p)]
        if errors and not was_stuck:
            message = f"{text.plural(len(errors), 'file')} could not be removed: {errors[0].strerror}."
            reporter.notice(finding("left-in-place", message, file=view.where))
        for path in purged:
            del view.record(path).receipts[view.marks[path]]
            self._memory.is_stale = True
        if count := sum(view.parts[path].entry.kind == "file" for path in purged):
            message = f"{text.plural(count, 'file')} left, because the box no longer has a copy."
            reporter.notice(finding("left-in-place", message, file=view.where))
        return True


def _who_writes(phases: dict[str, Phase]) -> str | None:
    """A loose file is named only if it is weights, because another's name may be a secret."""
    written = [kinship.final_name(name) for name, phase in phases.items() if phase is Phase.WRITING]
    if not written:
        return None
    name = next(filter(filenames.weights_name, written), "a file")
    return f"a program still has {filenames.unicode(name)} open for writing"
