"""The way of a model: judge, try, commit, register."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from modelintake import judge
from modelintake.core.codes import Trait
from modelintake.core.errors import Failure
from modelintake.core.evidence import Trust
from modelintake.core.findings import Finding, Verdict, finding
from modelintake.core.model import Source, Use
from modelintake.core.results import Approval, Model, Progress, Result, Trial, no_progress
from modelintake.delivery.find import Candidate, Found, find
from modelintake.policy.decide import Decision, decide
from modelintake.policy.facts import Facts, Waiver, fingerprint
from modelintake.policy.schema import Policy
from modelintake.runtimes.reconcile import clashes, reconcile
from modelintake.source.tree import Tree
from modelintake.staging.copy import Copy
from modelintake.store import deliveries
from modelintake.store.blobs import link_tree
from modelintake.store.commit import Action, commit, commit_failure
from modelintake.store.store import Store
from modelintake.trust.store import load_trust


class Taken(NamedTuple):
    """What became of one candidate."""

    candidate: Candidate
    results: tuple[Result, ...] = ()
    copies: tuple[Copy, ...] = ()  # of each model that got a verdict; their folders are gone
    safe: frozenset[str] = frozenset()  # the origins of the staged files that are now durable on the box
    unfinished: tuple[Finding, ...] = ()  # in a patient intake, why a model was left for later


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
        progress: Progress = no_progress,
        announce: Callable[[Result], None] = lambda _: None,
    ) -> None:
        """`policy` gives the policy of the moment. `announce` is told each verdict as it falls."""
        self.store, self.policy, self.progress, self.announce = store, policy, progress, announce
        self.pending = False  # whether a runtime has yet to catch up with the ledger

    def trust(self) -> Trust:
        return load_trust(self.store.root.trust)

    def take(
        self,
        tree: Tree,
        source: Source,
        *,
        name: str | None = None,
        found: Found | None = None,
        patient: bool = False,
    ) -> Outcome:
        """One delivery. A `patient` intake records nothing about a model that looks half copied."""
        with self.store.intake_lock(lambda: self.progress("Waiting", "for another intake", 0, 0)):
            try:
                found = found or find(tree, keep_all=source.kind == "drop")
                mark = fingerprint(
                    (found.fingerprint, source.serial, source.kind, self.policy(), self.trust())
                )
                if source.kind == "usb" and (known := deliveries.recall(self.store.ledger, mark)):
                    return Outcome((), known, found.notices, found.unrelated, recognised=True)
                delivery = deliveries.Delivery(self.store, source)
                taken = tuple(self._take(tree, found, c, delivery, name, patient) for c in found.candidates)
            except Exception as error:
                failure = self._fail(tree.name, deliveries.Delivery(self.store, source), error)
                return Outcome(results=(failure,))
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
        name: str | None,
        patient: bool,
    ) -> Taken:
        if patient and (signs := [item for item in candidate.findings if item.has(Trait.UNFINISHED)]):
            return Taken(candidate, unfinished=tuple(signs))
        results: list[Result] = []
        copies: list[Copy] = []
        unfinished: list[Finding] = []
        safe: set[str] = set()
        try:
            with (
                delivery.attempt(fingerprint((found.fingerprint, candidate.origin))),
                judge.workspace(self.store.root.staging) as work,
            ):
                policy, trust, source = self.policy(), self.trust(), delivery.source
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
                ):
                    if patient and (signs := _unfinished(model.facts)):
                        unfinished += signs
                        continue
                    result = self.conclude(model, work, Action("intake", delivery.number))
                    kept = self.store.ledger.kept(result.id or 0)
                    safe |= {file.origin for file in model.facts.staged.files if file.sha256 in kept}
                    results.append(result)
                    copies.append(model.copy)
        except Exception as error:
            if patient and (sign := judge.failure_finding(error)).code == "source-changed":
                unfinished.append(sign)
            else:
                results.append(self._fail(candidate.name, delivery, error))
        return Taken(candidate, tuple(results), tuple(copies), frozenset(safe), tuple(unfinished))

    def conclude(
        self,
        model: judge.Examined,
        work: Path,
        why: Action,
        waiver: Waiver | None = None,
        approval: Approval | None = None,
    ) -> Result:
        """From the facts to the runtimes. Every install comes this way, under the intake lock."""
        facts, ledger = model.facts, self.store.ledger

        # No loader opens a model that does not already meet the policy or have an approval.
        so_far = self.decide(facts, self.policy(), None, waiver)
        trial = self._try(model, so_far, work) if so_far.result.verdict is Verdict.ACCEPTED else None

        # Decide again, because a key may have been revoked while the copy or the trial ran.
        with self.store.commit_lock():
            policy = self.policy()
            decision = self.decide(facts, policy, trial, waiver)
            if decision.result.verdict is Verdict.ACCEPTED and trial is None:
                late = finding("not-tried", "the policy or the trust changed during the intake")
                decision = self.decide(facts, policy, Trial("not-tried", (late,)), waiver)
            if approval and decision.waived:
                approved = replace(decision.result, approval=replace(approval, waived=decision.waived))
                decision = replace(decision, result=approved)
            number = commit(self.store, facts, model.copy.folder, decision, policy, why)

        if decision.result.verdict is Verdict.ACCEPTED:
            self.progress("Registering", decision.result.name, 0, 0)
            self.register()
        record = ledger.record(number)
        assert record
        self.announce(result := ledger.view(record))
        return result

    def decide(self, facts: Facts, policy: Policy, trial: Trial | None, waiver: Waiver | None) -> Decision:
        ledger = self.store.ledger
        in_runtimes = clashes(self.store.root, policy, ledger, _model(facts, Path())) if facts.digest else []
        history = ledger.history(facts)
        return decide(facts, policy, self.trust(), history, trial=trial, clashes=in_runtimes, waiver=waiver)

    def register(self) -> None:
        """Make each runtime match the ledger. A fault here leaves a verdict standing, and is retried."""
        self.pending = True
        with self.store.lock("register"), suppress(OSError, Failure):
            self.pending = reconcile(self.store.root, self.policy(), self.store.ledger)

    def _try(self, model: judge.Examined, so_far: Decision, work: Path) -> Trial:
        facts, ledger, policy = model.facts, self.store.ledger, self.policy().trial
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

        self.progress("Trying", facts.name, 0, 0)
        with judge.workspace(work) as place, judge.workspace(work) as scratch:
            link_tree(place / "model", {f.path: model.copy.folder / str(f.blob) for f in facts.files(*Use)})
            return try_model(_model(facts, place / "model"), policy, scratch, ledger.installed())

    def _fail(self, name: str, delivery: deliveries.Delivery, error: Exception) -> Result:
        result = judge.failed(name, delivery.source, error)
        trace = None if isinstance(error, OSError | Failure) else "".join(traceback.format_exception(error))
        with suppress(OSError, Failure):  # a disk that cannot take the model may not take this either
            result = commit_failure(self.store, result, delivery.number, trace)
        self.announce(result)
        return result


def _model(facts: Facts, folder: Path) -> Model:
    files = tuple(file for file in facts.listing(facts.inspection.uses) if file.installed)
    return Model(facts.name, facts.digest or "", str(folder), files, facts.inspection)


def _unfinished(facts: Facts) -> list[Finding]:
    findings = (*facts.findings, *facts.staged.findings, *facts.inspection.findings, *facts.vouching.findings)
    return [item for item in findings if item.has(Trait.UNFINISHED)]
