"""The way of a model: judge, try, commit, register."""

import traceback
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from msgspec.structs import replace

from modelintake import judge
from modelintake.core import private_names, text
from modelintake.core.codes import Trait
from modelintake.core.errors import Failure, UsageError
from modelintake.core.evidence import Trust
from modelintake.core.findings import Finding, Verdict, finding
from modelintake.core.model import Source, Use
from modelintake.core.results import Approval, Model, Progress, Result, Trial
from modelintake.delivery.find import Candidate, Found, find
from modelintake.policy import approving
from modelintake.policy.decide import Decision, decide
from modelintake.policy.facts import Facts, Waiver, fingerprint
from modelintake.policy.schema import Policy, TrialPolicy
from modelintake.runtimes.clashes import foreign_names, rivals, strangers
from modelintake.source.tree import Tree
from modelintake.staging.copy import Copy
from modelintake.store import deliveries, growth, misfits, trust_log
from modelintake.store.blobs import link_tree
from modelintake.store.commit import Action, commit, commit_failure
from modelintake.store.ledger import Ledger
from modelintake.store.store import Store
from modelintake.store.views import view
from modelintake.system.claims import Claims
from modelintake.system.owners import owner_of


class Taken(NamedTuple):
    """What became of one candidate."""

    candidate: Candidate
    results: tuple[Result, ...] = ()
    copies: tuple[Copy, ...] = ()  # of each model that got a verdict; their folders are gone
    safe: Mapping[str, str] = MappingProxyType({})  # by origin, the SHA-256 of each file that the box keeps
    unfinished: tuple[Finding, ...] = ()  # in a patient intake, why a model was left for later
    whole: bool = False  # a signature shows that nothing is missing or still to come


class Growth(NamedTuple):
    """A dropped entry was judged before, and has changed since."""

    folder: str  # the drop folder
    after: int  # the last intake before its first


class Outcome(NamedTuple):
    taken: tuple[Taken, ...] = ()
    results: tuple[Result, ...] = ()
    notices: tuple[Finding, ...] = ()
    unrelated: int = 0
    recognised: bool = False  # the stick was judged before, and was not read again


class Intake:
    def __init__(
        self,
        store: Store,
        policy: Callable[[], Policy],
        register: Callable[[str], object],
        progress: Progress,
        announce: Callable[[Result], None],
    ) -> None:
        """`policy` gives the policy in force, or raises UsageError if the box may admit nothing.

        `register` gives the named model to the runtimes, and `announce` is told each verdict as it falls.
        """
        self.store, self.policy, self.register = store, policy, register
        self.progress, self.announce = progress, announce

    def trust(self) -> Trust:
        return trust_log.checked(self.store.ledger)[0].trust

    def pins(self) -> frozenset[str]:
        return self.trust().pins

    def find(self, tree: Tree, source: Source) -> Found:
        """Raises Failure for a delivery whose search has killed the daemon too often."""
        with deliveries.searching(self.store.root, source, tree):
            return find(tree, keep_all=source.kind == "drop", pins=self.pins)

    def fail(self, name: str, source: Source, error: Exception) -> Result:
        return self._fail(name, deliveries.Delivery(self.store, source), error)

    def take(
        self,
        tree: Tree,
        source: Source,
        *,
        name: str | None = None,
        found: Found | None = None,
        patient: bool = False,
        grown: Mapping[Candidate, Growth] | None = None,
    ) -> Outcome:
        """One delivery. A `patient` intake records nothing about a model that looks half copied."""
        try:
            found = found or self.find(tree, source)
            mark = fingerprint((found.fingerprint, source.serial, source.kind, self.policy(), self.trust()))
            if source.kind == "usb" and (known := deliveries.recall(self.store.ledger, mark)):
                return Outcome((), known, found.notices, found.unrelated, recognised=True)
            delivery = deliveries.Delivery(self.store, source)
            since = self.store.ledger.chain.last().seq
            taken = tuple(
                self._take(tree, found, c, delivery, since, name, patient, (grown or {}).get(c))
                for c in found.candidates
            )
        except Exception as error:
            return Outcome(results=(self.fail(tree.name, source, error),))
        results = tuple(result for one in taken for result in one.results)
        if source.kind == "usb" and results and all(r.verdict is not Verdict.FAILED for r in results):
            delivery.mark(mark)
        return Outcome(taken, results, found.notices, found.unrelated)

    def _take(
        self,
        tree: Tree,
        found: Found,
        candidate: Candidate,
        delivery: deliveries.Delivery,
        since: int,
        name: str | None,
        patient: bool,
        grown: Growth | None,
    ) -> Taken:
        if patient and (signs := [item for item in candidate.findings if item.has(Trait.UNFINISHED)]):
            return Taken(candidate, unfinished=tuple(signs))
        results: list[Result] = []
        copies: list[Copy] = []
        unfinished: list[Finding] = []
        safe: dict[str, str] = {}
        whole = False
        try:
            with (
                delivery.attempt(fingerprint((found.fingerprint, candidate.origin))),
                self.store.workspace() as work,
            ):
                policy, trust, source = self.policy(), self.trust(), delivery.source
                if source.kind == "drop":
                    source = replace(source, owner=_owners(tree, candidate))
                for model in judge.examine_candidate(
                    tree,
                    candidate,
                    source,
                    policy,
                    trust,
                    work,
                    name=name,
                    progress=self.progress,
                    durable=True,
                    claims=Claims.on_disk(self.store.root),
                    is_kept=self.store.ledger.has_earlier_edition,
                ):
                    if patient and (signs := _unfinished(model.facts)):
                        unfinished += signs
                        continue
                    if grown:
                        earlier = growth.earlier_parts(
                            self.store.ledger, model.facts, *grown, delivery.number
                        )
                        model = model._replace(facts=replace(model.facts, earlier=earlier))
                    result = self.conclude(model, work, Action("intake", delivery.number, since))
                    kept = self.store.ledger.kept(result.id or 0)
                    files = model.facts.staged.with_records
                    safe |= {f.origin: f.sha256 for f in files if f.sha256 and f.sha256 in kept}
                    whole = not results and _is_whole(model.facts, result)
                    results.append(result)
                    copies.append(model.copy)
        except Exception as error:
            if patient and (sign := judge.failure_finding(error)).code == "source-changed":
                unfinished.append(sign)
            else:
                results.append(self._fail(candidate.name, delivery, error, candidate))
        return Taken(candidate, tuple(results), tuple(copies), safe, tuple(unfinished), whole)

    def conclude(
        self,
        model: judge.Examined,
        work: Path,
        why: Action,
        waiver: Waiver | None = None,
        approval: Approval | None = None,
    ) -> Result:
        """From the facts to the runtimes. Every install comes this way.

        Raises Declined if the record or the name in `why` is no longer as it was found.
        """
        facts, store, ledger = model.facts, self.store, self.store.ledger
        in_runtimes = facts.as_model() if facts.digest else None

        def decided(policy: Policy, trial: Trial | None) -> Decision:
            clashes = [*foreign, *_removed_since(ledger, facts, why.since)]
            clashes += rivals(store.root, policy, ledger.installed(), in_runtimes) if in_runtimes else []
            history = ledger.history(facts)
            history = replace(
                history, names=(*history.names, *in_use), outgrown=growth.outgrown(ledger, facts)
            )
            clashes += misfits.notes(ledger, history.installed_as, policy, self.trust())
            return decide(facts, policy, self.trust(), history, trial=trial, clashes=clashes, waiver=waiver)

        # No loader opens a model that does not already meet the policy or have an approval.
        policy = self.policy()
        waiver = _allowed(waiver, policy)
        foreign = strangers(store.root, policy, ledger, in_runtimes) if in_runtimes else []
        in_use = foreign_names(store.root, policy, ledger, in_runtimes) if in_runtimes else ()
        why.require_unchanged(ledger)
        so_far = decided(policy, None)
        trial = (
            self._try(model, policy.trial, so_far, work)
            if so_far.result.verdict is Verdict.ACCEPTED
            else None
        )

        # Decide again, because a key may have been revoked while the copy or the trial ran.
        policy = self.policy()
        with store.commit_lock():
            why.require_unchanged(ledger)
            waiver = _allowed(waiver, policy)
            decision = decided(policy, trial)
            if decision.result.verdict is Verdict.ACCEPTED and trial is None:
                late = finding("not-tried", "the policy or the trust changed during the intake")
                decision = decided(policy, Trial("not-tried", (late,)))
            if approval and decision.waived:
                approved = replace(decision.result, approval=replace(approval, waived=decision.waived))
                decision = replace(decision, result=approved)
            if why.record and why.intake:
                carried = approving.with_approvals_so_far(decision.result, why.record.result)
                decision = replace(decision, result=carried)
            record = commit(store, facts, model.copy.folder, decision, policy, why)

        # The verdict is durable, and no fault from here on may turn it into another.
        result = record.result
        with suppress(Exception):
            if result.verdict is Verdict.ACCEPTED:
                self.progress("Registering", result.name, 0, 0)
            if result.verdict is Verdict.ACCEPTED or decision.outgrown:
                self.register(result.name)
        with suppress(OSError, Failure):
            result = view(ledger, ledger.record(record.id) or record)
        self.announce(result)
        return result

    def trial_lock(self, model: Model | None = None) -> AbstractContextManager[None]:
        """Claim the memory that a loader may take for this model. With no model, claim all of it."""
        from modelintake.trial.run import most_memory
        from modelintake.trial.sharing import memory_for_trial

        most = most_memory(model, self.store.ledger.installed()) if model else None
        return memory_for_trial(self.store.root, most)

    def _try(self, model: judge.Examined, policy: TrialPolicy, so_far: Decision, work: Path) -> Trial:
        facts, ledger = model.facts, self.store.ledger
        if not so_far.is_new and (binding := ledger.binding(so_far.result.name)):
            record = ledger.record(binding.current or 0)
            if record and (earlier := record.result.trial):
                return earlier
        if policy.mode == "off" and not facts.original:
            reason = finding(
                "not-tried", "the policy turns trials off", fix="To try models, set `trial.mode`."
            )
            return Trial("not-tried", (reason,))
        from modelintake.trial.run import try_model

        with (
            self.trial_lock(facts.as_model()),
            judge.workspace(work) as place,
            judge.workspace(work) as scratch,
        ):
            self.progress("Trying", facts.name, 0, 0)
            link_tree(place / "model", {f.path: model.copy.folder / str(f.blob) for f in facts.files(*Use)})
            return try_model(facts.as_model(str(place / "model")), policy, scratch, ledger.installed())

    def _fail(
        self, name: str, delivery: deliveries.Delivery, error: Exception, candidate: Candidate | None = None
    ) -> Result:
        result = judge.failed(name, delivery.source, error)
        trace = (
            None
            if isinstance(error, OSError | Failure | UsageError)
            else "".join(traceback.format_exception(error))
        )
        if candidate and candidate.private:
            result, trace = private_names.concealed(result, candidate.origin), None
        with suppress(OSError, Failure):  # a disk that cannot take the model may not take this either
            result = commit_failure(self.store, result, delivery.number, trace)
        self.announce(result)
        return result


def _allowed(waiver: Waiver | None, policy: Policy) -> Waiver | None:
    return replace(waiver, holds=()) if waiver and not 0 < policy.approvers <= waiver.people else waiver


def _removed_since(ledger: Ledger, facts: Facts, since: int) -> list[Finding]:
    """A `remove` wins over an intake of that model that was under way."""
    if any(event.detail["digest"] == facts.digest for event in ledger.chain.of_kind("remove", since)):
        return [finding("withdrawn", "an admin removed this very model while it was on its way in")]
    return []


def _owners(tree: Tree, candidate: Candidate) -> str | None:
    owners = set()
    for part in candidate.parts:
        with suppress(OSError), open(tree.open(part.path), "rb", buffering=0) as file:
            owners.add(owner_of(file.fileno()))
    return text.some(sorted(filter(None, owners))) or None


def _is_whole(facts: Facts, result: Result) -> bool:
    """Whether it is the only model of a signed package, with no file that the signature leaves out."""
    if result.verdict is not Verdict.ACCEPTED or facts.staged.archive:
        return False
    paths = {file.path for file in facts.staged.files}
    return any(
        one.key == result.key and one.variant == "" and paths <= {one.file, *one.covers, *one.evidence}
        for one in facts.vouching.signatures
    )


def _unfinished(facts: Facts) -> list[Finding]:
    findings = (*facts.findings, *facts.staged.findings, *facts.inspection.findings, *facts.vouching.findings)
    return [item for item in findings if item.has(Trait.UNFINISHED)]
