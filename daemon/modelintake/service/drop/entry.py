"""One drop folder: take each delivery once it is still, clear away what is safe, and report the rest once."""

import shutil
from collections.abc import Collection, Iterable
from typing import NamedTuple

from modelintake import judge
from modelintake.core import filenames, limits, text
from modelintake.core.findings import Verdict, finding
from modelintake.core.model import Source
from modelintake.core.results import Result
from modelintake.delivery import evidence
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.find import Found, find
from modelintake.delivery.listing import Part
from modelintake.intake import Taken
from modelintake.policy.schema import Policy
from modelintake.service.drop import arrivals, clearing
from modelintake.service.drop.arrivals import Arrivals, Phase, mark
from modelintake.service.drop.clearing import Handled, Memory
from modelintake.service.reporter import Reporter
from modelintake.source.tree import Tree
from modelintake.store.blobs import QUARANTINE
from modelintake.upkeep import late_evidence

Marks = frozenset[str]


class Setback(NamedTuple):
    """How things stood when an intake failed. It is tried again once that has changed for the better."""

    policy: Policy
    quarantined: int = 0
    room_needed: float = float("inf")

    @classmethod
    def of(cls, taken: Taken, reporter: Reporter) -> "Setback":
        if not any(item.code == "no-space" for result in taken.results for item in result.findings):
            return cls(reporter.policy)
        free, size = shutil.disk_usage(reporter.root.staging).free, taken.candidate.size
        needed = size + reporter.policy.min_free_space
        more = needed if free < needed else free + max(size, limits.GIB)
        return cls(reporter.policy, reporter.store.ledger.area_size(QUARANTINE), more)

    def is_over(self, reporter: Reporter) -> bool:
        return (
            reporter.policy != self.policy
            or shutil.disk_usage(reporter.root.staging).free >= self.room_needed
            or (self.quarantined > 0 and reporter.store.ledger.area_size(QUARANTINE) < self.quarantined)
        )


class DropEntry:
    """One folder in a drop folder, or all of its loose files."""

    def __init__(self, place: Arrivals, memory: Memory, folder: str | None) -> None:
        self._place, self._memory, self._folder = place, memory, folder
        self._handled = memory.of(place.path)
        self._looked_at: object = None
        self._unfinished: dict[Marks, str] = {}  # candidates that wait, with the reason
        self._failed: dict[Marks, Setback] = {}
        self._offered: set[str] = set()  # evidence that has been tried on the held models
        self._stuck: list[Part] = []  # may be removed, and could not be
        self._spent_anew = False
        self._parts: dict[str, Part] = {}  # by path, during a look
        self._marks: dict[str, str] = {}
        self.waiting: str | None = None
        self.is_open = True  # something in it has yet to get a verdict

    def look(
        self, reporter: Reporter, own: list[str], shared: list[str], *, patient: bool, calm: bool
    ) -> list[Result]:
        """`shared` is evidence that lies beside the folder. `calm`: no other delivery may need ours."""
        entries, rules = self._place.entries, reporter.policy.drop
        phases = {name: entries[name].phase(rules) for name in (*own, *shared)}
        if not patient:
            phases = {name: Phase.OVERDUE if p.is_still else p for name, p in phases.items()}
        state = (
            calm,
            [(name, phase, phase.is_still and entries[name].stamp) for name, phase in phases.items()],
        )
        retried = [marks for marks, setback in self._failed.items() if setback.is_over(reporter)]
        for marks in retried:
            del self._failed[marks]
        if state == self._looked_at and not retried:
            if self._stuck and not clearing.remove(self._place.tree(), self._stuck):
                self._stuck = []
            return []
        self._stuck, self.waiting, self.is_open = [], None, True
        still = [name for name, phase in phases.items() if phase.is_still]
        contents = self._place.contents(still)
        if len(contents) < len(still) or (self._folder and len(still) < len(phases)):
            self._looked_at = None
            return []
        self._looked_at = state
        try:
            self._note(contents)
            results = self._judge(reporter, own, phases, calm)
            self._clear(reporter, [part for name in own for part in contents.get(name, ())], calm)
        finally:
            self._parts, self._marks = {}, {}
        return results

    def _note(self, contents: dict[str, list[Part]]) -> None:
        """Take the marks of what is here, and forget those of what is not."""
        self._parts = {part.path: part for parts in contents.values() for part in parts}
        self._marks = {path: mark(part) for path, part in self._parts.items()}
        present = set(self._marks.values())
        for handled in map(self._record, contents):
            handled.seen, handled.spent = handled.seen & present, handled.spent & present
        self._offered &= present
        self._unfinished = {marks: why for marks, why in self._unfinished.items() if marks <= present}
        self._failed = {marks: setback for marks, setback in self._failed.items() if marks <= present}

    def _judge(
        self, reporter: Reporter, own: list[str], phases: dict[str, Phase], calm: bool
    ) -> list[Result]:
        names = set(own)
        news = {path for path in self._parts if _top(path) in names and not self._is_seen(path)}
        moving = {name for name, phase in phases.items() if not phase.is_still}
        self.is_open = bool(moving)
        if not news:
            return []
        # What was left lying earlier is no part of what comes now, unless it may vouch for it.
        old = {n for n in names - moving - set(map(_top, news)) if not self._record(n).spent}
        tree = self._place.tree({name for name in phases if name not in old or filenames.is_evidence(name)})
        whole = frozenset(self._marks[path] for path in news)
        results: list[Result] = []
        try:
            if whole in self._failed:
                self.is_open = True
                return []
            found = find(tree, keep_all=True, pins=reporter.box.intake.pins)
            if found.awaits_weights and any(phases[_top(path)] is not Phase.OVERDUE for path in news):
                self.waiting, self.is_open, reported = "no weights have come yet", True, True
            else:
                reported = self._take(reporter, tree, found, news, phases, results)
            news = {path for path in news if not self._is_seen(path)}
            if not moving or self._folder is None:
                results += self._offer(reporter, tree, news - _own_evidence(found))
        except Exception as error:
            reporter.notice(judge.failure_finding(error))
            self._failed[whole], self.is_open = Setback(reporter.policy), True
            return results
        if not self.is_open:
            self._report(reporter, found, news, reported=reported, calm=calm)
        return results

    def _take(
        self,
        reporter: Reporter,
        tree: Tree,
        found: Found,
        news: set[str],
        phases: dict[str, Phase],
        results: list[Result],
    ) -> bool:
        """Hand in the candidates that are ready. True if any was."""
        paths = {candidate: candidate.paths or news for candidate in found.candidates}
        claimed = {_top(path) for own in paths.values() for path in own}
        stranger = any(phase is Phase.CHANGING and name not in claimed for name, phase in phases.items())
        ready: dict[bool, list[Candidate]] = {False: [], True: []}  # by whether it may still wait
        open_ones, keys = [], {}
        for candidate, own in paths.items():
            stages = {phases.get(_top(path), Phase.OVERDUE) for path in own}
            moving = not all(phase.is_still for phase in stages)
            if not moving and all(_is_loose_evidence(path) for path in own & news):
                continue
            open_ones.append(candidate)
            key = keys[candidate] = frozenset(self._marks[path] for path in own if path in self._marks)
            patient = stages != {Phase.OVERDUE}
            if moving or stranger or key in self._failed or not self._is_as_scanned(candidate):
                continue
            if patient and key not in self._unfinished and (path := arrivals.ends_in_zeros(tree, candidate)):
                self._unfinished[key] = f"{path}: it ends in zeros, as a copy that is under way does"
            if not patient or key not in self._unfinished:
                ready[patient].append(candidate)
        done = []
        for patient, candidates in ready.items():
            if not candidates:
                continue
            tops = {_top(candidate.origin) for candidate in candidates}
            where = self._place.path / (self._folder or (tops.pop() if len(tops) == 1 else ""))
            batch = found._replace(candidates=tuple(candidates))
            outcome = reporter.take(
                tree, Source("drop", filenames.unicode(str(where))), found=batch, patient=patient
            )
            results += outcome.results
            for taken in outcome.taken:
                key = keys[taken.candidate]
                if taken.unfinished:
                    first = taken.unfinished[0]
                    self._unfinished[key] = ": ".join(filter(None, (first.file, first.message)))
                elif any(result.verdict is Verdict.FAILED for result in taken.results):
                    self._failed[key] = Setback.of(taken, reporter)
                else:
                    self._unfinished.pop(key, None)
                    done.append(taken)
        finished = {taken.candidate for taken in done}
        open_ones = [candidate for candidate in open_ones if candidate not in finished]
        self._conclude(done, {path for candidate in open_ones for path in paths[candidate]})
        self.is_open |= bool(open_ones)
        reasons = (self._unfinished.get(keys[c]) for c in open_ones if keys[c] not in self._failed)
        self.waiting = next(filter(None, reasons), None)
        return any(ready.values())

    def _conclude(self, done: list[Taken], still_needed: Collection[str]) -> None:
        for taken in done:
            spent = clearing.removable(taken.candidate, taken.copies, taken.results, taken.safe)
            self._spend(part for part in spent if part.path not in still_needed)

    def _offer(self, reporter: Reporter, tree: Tree, news: set[str]) -> list[Result]:
        """Evidence that no model here has used may be for one that is held."""
        fresh = {path for path in news if self._marks[path] not in self._offered}
        self._offered.update(self._marks[path] for path in fresh)
        # With what came before it, because a list and its signature may land apart.
        lying = news | set(filter(_is_loose_evidence, self._parts))
        if not fresh or not (candidate := evidence.on_its_own(tree, lying)).paths & fresh:
            return []
        results, safe = late_evidence.offer(reporter.box.intake, tree, candidate)
        if results:
            reporter.conclude(results)
        if not self.is_open:
            self._spend(clearing.removable(candidate, (), (), safe))
        return results

    def _report(
        self, reporter: Reporter, found: Found, news: set[str], *, reported: bool, calm: bool
    ) -> None:
        """Files that belong to no model are counted, and never named."""
        left = [path for path in news if not self._is_seen(path) and (calm or not _is_loose_evidence(path))]
        for path in left:
            self._record(_top(path)).seen.add(self._marks[path])
        files = [path for path in left if self._parts[path].entry.kind != "folder"]
        files = [path for path in files if not any(map(filenames.LITTER.fullmatch, path.split("/")))]
        notices = [item for item in found.notices if item.code != "no-model" or self._folder]
        where = filenames.unicode(str(self._place.path / (self._folder or "")))
        if (not reported and len(left) > 1) or files:
            for item in () if reported else notices:
                reporter.notice(item)
        if files and not any(item.code == "trust-update" for item in notices):
            message = f"{text.plural(len(files), 'file')} not kept with any model, and left as they are."
            reporter.notice(finding("left-in-place", message, file=where))

    def _clear(self, reporter: Reporter, parts: list[Part], calm: bool) -> None:
        spent = [part for part in parts if self._marks[part.path] in self._record(_top(part.path)).spent]
        spent = [p for p in spent if calm or "/" in p.path or not arrivals.is_for_all(p.path)]
        self._memory.save()
        if not self.is_open:
            emptied = {_top(part.path) for part in spent}
            folders = (p for p in parts if p.entry.kind == "folder" and ".git" not in p.path.split("/"))
            spent += [part for part in folders if _top(part.path) in emptied]
        if errors := clearing.remove(self._place.tree(), spent):
            self._stuck = spent
            if self._spent_anew:
                message = f"{text.plural(len(errors), 'file')} could not be removed: {errors[0].strerror}."
                where = filenames.unicode(str(self._place.path / (self._folder or "")))
                reporter.notice(finding("left-in-place", message, file=where))
        self._spent_anew = False

    def _is_as_scanned(self, candidate: Candidate) -> bool:
        return all(self._marks.get(part.path) == mark(part) for part in candidate.parts)

    def _spend(self, parts: Iterable[Part]) -> None:
        for part in parts:
            handled = self._record(_top(part.path))
            handled.seen.add(mark(part))
            handled.spent.add(mark(part))
            self._spent_anew = True

    def _is_seen(self, path: str) -> bool:
        return self._marks[path] in self._record(_top(path)).seen

    def _record(self, name: str) -> Handled:
        return self._handled.setdefault(arrivals.key(name), Handled())


def _top(path: str) -> str:
    return path.partition("/")[0]


def _is_loose_evidence(path: str) -> bool:
    return "/" not in path and filenames.is_evidence(path)


def _own_evidence(found: Found) -> set[str]:
    """What lies in a model's own folder is meant for that model, whatever has become of it."""
    return {path for candidate in found.candidates for path in candidate.paths if "/" in path}
