"""Giving verdicts to what is new in one delivery of a drop folder, and reporting what is no model."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from modelintake import judge
from modelintake.core import filenames, limits, text
from modelintake.core.codes import Trait
from modelintake.core.findings import Finding, Verdict, finding
from modelintake.core.model import Role, Source
from modelintake.core.results import Result
from modelintake.delivery import evidence
from modelintake.delivery.bookkeeping import is_bookkeeping
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.find import Found
from modelintake.intake import Growth, Taken
from modelintake.service.drop import clearing, kinship, machine, signs
from modelintake.service.drop.arrivals import key, mark, top
from modelintake.service.drop.machine import DropReceipt, Phase
from modelintake.service.drop.setback import Setback
from modelintake.service.drop.view import DropView
from modelintake.service.reporter import Reporter
from modelintake.source.tree import Tree
from modelintake.store import growth
from modelintake.system.files import decode
from modelintake.upkeep import late_evidence

Marks = frozenset[str]
_QUICK_BYTES = 64 * limits.MIB  # larger models are taken last, so that the others need not wait


class Turn(NamedTuple):
    patient: bool = True  # False takes whatever is still as it is, and clears it unless it looks half copied
    calm: bool = True  # no other delivery may need the checksums and signatures in this one
    room: float = math.inf  # in the middle of a long copy: the most bytes that a model may have to go first


@dataclass
class Pending:
    """What one delivery has that is without a verdict, from one look to the next."""

    unfinished: dict[Marks, str] = field(default_factory=dict)  # candidates that wait, with the reason
    failed: dict[Marks, Setback | None] = field(default_factory=dict)  # None once it may be tried again
    judged: set[Marks] = field(default_factory=set)  # with a verdict, though some file may not be kept
    offered: set[str] = field(default_factory=set)  # evidence that has been tried on the held models
    in_hand: set[str] = field(default_factory=set)  # the paths that are being taken right now

    def retry(self, reporter: Reporter) -> bool:
        """Whether the cause of some failure has gone."""
        over = [marks for marks, setback in self.failed.items() if setback and setback.is_over(reporter)]
        self.failed |= dict.fromkeys(over)
        return bool(over)

    def forget_absent(self, present: set[str]) -> None:
        self.offered &= present
        self.judged = {marks for marks in self.judged if marks <= present}
        self.unfinished = {marks: why for marks, why in self.unfinished.items() if marks <= present}
        self.failed = {marks: setback for marks, setback in self.failed.items() if marks <= present}


class Judging:
    def __init__(self, view: DropView, pending: Pending, reporter: Reporter, turn: Turn) -> None:
        self._view, self._pending, self._reporter, self._turn = view, pending, reporter, turn
        self._undecided = False  # some model has no verdict
        self._doubted: set[Candidate] = set()  # they looked half copied before they were read
        self._news = view.news()
        self.results: list[Result] = []
        self.needed: set[str] = set()  # the paths of the models that have no verdict
        self.waiting: str | None = None

    @property
    def is_open(self) -> bool:
        return self._undecided or bool(self._view.moving)

    def run(self) -> None:
        view, pending = self._view, self._pending
        pending.forget_absent(set(view.marks.values()))
        if not self._news:
            return
        everything = frozenset(view.marks[path] for path in self._news)
        if pending.failed.get(everything):
            self._leave(self._news)
            return
        try:
            self._judge()
        except Exception as error:
            problem = judge.failure_finding(error)
            if problem.code == "internal-error":
                self.results.append(self._reporter.fail(view.folder or "", Source("drop", view.where), error))
            else:
                self._reporter.notice(problem)
            self._fail(everything, [problem], 0)
            self._leave(self._news)

    def _judge(self) -> None:
        view = self._view
        tree, found = self._find()
        phases = view.phases_of(self._news)
        if found.awaits_weights and (view.moving or not machine.is_overdue(phases)):
            self.waiting, said = "no weights have come yet", True
            self._leave(self._news)
        else:
            said = self._take(tree, found)
        if self._turn.room < math.inf:
            return
        self._offer(tree, view.news() - _own_evidence(found))
        if not self._undecided:
            self._report(tree, found, said=said)

    def _find(self) -> tuple[Tree, Found]:
        """What is new, with what was judged and may have grown, and what is coming and may belong to it."""
        view = self._view
        new = set(map(top, self._news))
        vouching = {name for name in view.contents if filenames.is_evidence(name)}
        judged = {name for name in view.own - view.moving - new if view.record(name).receipts}
        coming = kinship.kin(view.moving, new | judged)
        tree, found = self._search(new | vouching | judged | coming)
        if (judged or coming) and not any(c.paths & self._news - vouching for c in found.candidates):
            # Nothing that is new is a part of those, so it is judged as if it had come alone.
            alone = self._search(new | vouching)
            if alone[1].candidates or alone[1].awaits_weights:
                return alone
        return tree, found

    def _search(self, names: Collection[str]) -> tuple[Tree, Found]:
        tree = self._view.place.tree(names)
        return tree, self._reporter.box.intake.find(tree, Source("drop", self._view.where))

    def _take(self, tree: Tree, found: Found) -> bool:
        """Hand in the candidates that are ready. True if any was."""
        view = self._view
        temporary = signs.temporary_files(view.parts)
        ready: dict[bool, list[Candidate]] = {False: [], True: []}  # by whether it may still wait
        for candidate in found.candidates:
            phases = view.phases_of(self._paths(candidate))
            if not self._has_news(tree, candidate):
                continue
            if self._is_ready(tree, candidate, phases, temporary):
                ready[not machine.is_overdue(phases)].append(candidate)
            else:
                self._leave(self._paths(candidate))
        in_hand = {path for some in ready.values() for one in some for path in self._model_paths(one)}
        self._pending.in_hand |= in_hand
        try:
            for patient, candidates in ready.items():
                if candidates:
                    candidates.sort(key=lambda candidate: max(candidate.size, _QUICK_BYTES))
                    self._hand_in(tree, found._replace(candidates=tuple(candidates)), patient=patient)
        finally:
            self._pending.in_hand -= in_hand
        return any(ready.values())

    def _has_news(self, tree: Tree, candidate: Candidate) -> bool:
        """Whether it is new, or has grown. Loose evidence may be anybody's, and must name it."""
        if not self._view.moving.isdisjoint(map(top, candidate.paths)):
            return True
        if self._marks(candidate) in self._pending.judged:
            return False
        news = self._paths(candidate) & self._news
        return any(not _is_loose_evidence(path) or _speaks_of(tree, path, candidate) for path in news)

    def _is_ready(self, tree: Tree, candidate: Candidate, phases: set[Phase], temporary: list[str]) -> bool:
        view, pending, marks = self._view, self._pending, self._marks(candidate)
        if pending.failed.get(marks) or not all(map(view.is_as_scanned, candidate.parts)):
            return False
        if candidate.size > self._turn.room or pending.in_hand & self._model_paths(candidate):
            return False
        if _is_stray(candidate) and sum(phase is Phase.CHANGING for phase in view.phases.values()) > 1:
            return False  # it may be the first of a heap, which is left alone
        why = pending.unfinished.get(marks) or signs.unfinished(tree, candidate, temporary)
        if why:
            self._doubted.add(candidate)
        if machine.waits_for_more(phases, looks_unfinished=bool(why)):
            self.waiting = self.waiting or why
            return False
        return True

    def _hand_in(self, tree: Tree, batch: Found, *, patient: bool) -> None:
        view = self._view
        tops = {top(candidate.origin) for candidate in batch.candidates}
        where = view.place.path / (view.folder or (tops.pop() if len(tops) == 1 else ""))
        source = Source("drop", filenames.unicode(str(where)))
        grown = self._note_growth(batch.candidates)
        outcome = self._reporter.take(tree, source, found=batch, patient=patient, grown=grown)
        self.results += outcome.results
        by_candidate = {taken.candidate: taken for taken in outcome.taken}
        for candidate in batch.candidates:
            taken = by_candidate.get(candidate) or Taken(candidate, outcome.results)
            marks = self._marks(candidate)
            failures = [result for result in taken.results if result.verdict is Verdict.FAILED]
            if taken.unfinished:
                why = ": ".join(filter(None, (taken.unfinished[0].file, taken.unfinished[0].message)))
                self._pending.unfinished[marks], self.waiting = why, self.waiting or why
                self._leave(self._paths(candidate))
            elif failures:
                self._fail(marks, [item for result in failures for item in result.findings], candidate.size)
                self._leave(self._paths(candidate))
            else:
                self._pending.judged.add(marks)
                self._issue_receipts(tree, taken)
        view.memory.save()

    def _note_growth(self, candidates: Collection[Candidate]) -> dict[Candidate, Growth]:
        """Those that were judged before. The others are noted first, so that no crash hides their intake."""
        view, grown = self._view, {}
        records = {c: [view.record(name) for name in set(map(top, self._model_paths(c)))] for c in candidates}
        for candidate, own in records.items():
            if known := [record.grows_since for record in own if record.grows_since is not None]:
                grown[candidate] = Growth(filenames.unicode(str(view.place.path)), min(known))
        latest = growth.latest_intake(self._reporter.store.ledger)
        for record in (record for own in records.values() for record in own):
            if record.grows_since is None:
                record.grows_since, view.memory.is_stale = latest, True
        view.memory.save()
        return grown

    def _issue_receipts(self, tree: Tree, taken: Taken) -> None:
        """Note which files a verdict is about, and which of them the box can give back."""
        view, candidate = self._view, taken.candidate
        model, home = key(candidate.origin), f"{candidate.folder.path}/"
        parts = [(part, needs) for part, needs in clearing.removable(tree, taken) if view.is_as_scanned(part)]
        findings = (item for result in taken.results for item in result.findings)
        doubted = candidate in self._doubted or any(item.has(Trait.UNFINISHED) for item in findings)
        for part, needs in parts:
            view.record(part.path).receipts[mark(part)] = DropReceipt(model, needs, taken.whole, doubted)
        for name in {top(part.path) for part, _ in parts}:
            for part in view.contents[name]:
                if part.entry.kind == "folder" and ".git" not in part.path.split("/"):
                    whole = taken.whole and f"{part.path}/".startswith(home)
                    view.record(name).receipts[mark(part)] = DropReceipt(model, (), whole)
        view.note_seen(part.path for part, _ in parts)

    def _offer(self, tree: Tree, news: set[str]) -> None:
        """Evidence that no model here has used may be for one that is held."""
        view, offered = self._view, self._pending.offered
        fresh = {
            path for path in news if view.marks[path] not in offered and filenames.is_evidence(_name(path))
        }
        offered.update(view.marks[path] for path in fresh)
        # With what came before it, because a list and its signature may land apart.
        lying = news | set(filter(_is_loose_evidence, view.parts))
        if not fresh or not (candidate := evidence.on_its_own(tree, lying)).paths & fresh:
            return
        results, safe = late_evidence.offer(self._reporter.box.intake, tree, candidate)
        if results:
            self.results += results
            self._reporter.conclude(results)
        self._issue_receipts(tree, Taken(candidate, safe=safe))

    def _report(self, tree: Tree, found: Found, *, said: bool) -> None:
        """Files that belong to no model are counted, and never named. `said`: its notices were given."""
        view, reporter = self._view, self._reporter
        calm = self._turn.calm and not view.moving
        left = {path for path in view.news() if calm or not _is_loose_evidence(path)}
        undecided = kinship.kin(set(map(top, left)), view.moving)
        left = {path for path in left if top(path) not in undecided}
        view.note_seen(left)
        files = [part for part in map(view.parts.__getitem__, left) if part.entry.kind != "folder"]
        files = [part for part in files if not (_is_litter(part.path) and is_bookkeeping(tree, part))]
        notices = [item for item in found.notices if item.code != "no-model" or view.folder]
        if not said and (files or len(left) > 1):
            for item in notices:
                reporter.notice(item)
        if files and not any(item.code == "trust-update" for item in notices):
            message = f"{text.plural(len(files), 'file')} not kept with any model, and left in place."
            reporter.notice(finding("left-in-place", message, file=view.where))

    def _leave(self, paths: set[str]) -> None:
        self._undecided = True
        self.needed |= paths

    def _fail(self, marks: Marks, findings: list[Finding], size: int) -> None:
        again = marks in self._pending.failed
        self._pending.failed[marks] = Setback.of(findings, size, self._reporter, again=again)

    def _paths(self, candidate: Candidate) -> set[str]:
        """A model that is past a limit has no files, and is about all that is new."""
        return candidate.paths or self._news

    def _marks(self, candidate: Candidate) -> Marks:
        """Stands for a candidate for as long as none of its files changes."""
        marks = self._view.marks
        return frozenset(marks[path] for path in self._paths(candidate) if path in marks)

    def _model_paths(self, candidate: Candidate) -> set[str]:
        """Without the loose files that several models may share."""
        paths = self._paths(candidate)
        return {p for p in paths if not (_is_loose_evidence(p) or filenames.is_document(p))} or paths


def _name(path: str) -> str:
    return filenames.clean(path.rpartition("/")[2])


def _is_stray(candidate: Candidate) -> bool:
    files = candidate.members.values()
    return len(files) == 1 and all(one.role is Role.ASIDE and not one.file.kind for one in files)


def _is_litter(path: str) -> bool:
    return any(map(filenames.LITTER.fullmatch, path.split("/")))


def _is_loose_evidence(path: str) -> bool:
    return "/" not in path and filenames.is_evidence(path)


def _speaks_of(tree: Tree, path: str, candidate: Candidate) -> bool:
    """Whether a loose checksum or signature is about this loose model."""
    files = [member.file for member in candidate.members.values() if member.role is Role.CONTENT]
    weights = [file.origin for file in files if file.kind]
    if any(file.listed for file in files) or any(path.startswith(f"{name}.") for name in weights):
        return True
    with suppress(OSError), open(tree.open(path), "rb") as listed:
        words = decode(listed.read(limits.DIGEST_NOTE_BYTES))
        return any(name in words for name in weights)
    return False


def _own_evidence(found: Found) -> set[str]:
    """What lies in a model's own folder is meant for that model, whatever has become of it."""
    return {path for candidate in found.candidates for path in candidate.paths if "/" in path}
