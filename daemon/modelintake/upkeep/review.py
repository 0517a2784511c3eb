"""Judging a kept copy again: `approve`, `retry` and `rollback`.

None of them trusts the earlier examination. The copy is hashed and examined afresh, and then takes the
same way as any intake, with the delivery's original source and file list.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from modelintake import judge
from modelintake.core import text
from modelintake.core.codes import Effect
from modelintake.core.errors import Declined, Failure, UsageError
from modelintake.core.findings import Verdict, finding
from modelintake.core.model import Role, StagedFile, Use
from modelintake.core.results import Approval, Result
from modelintake.intake import Intake
from modelintake.policy.approving import shown_holds
from modelintake.policy.facts import Facts, Waiver, fingerprint
from modelintake.policy.schema import Policy
from modelintake.store import aliases, misfits, ownership
from modelintake.store.commit import Action
from modelintake.system.files import sha256_of


def approve(intake: Intake, number: int, reason: str, hashes: Sequence[str] = ()) -> Result:
    """Waive the holds that the record shows now, and no other. Too few approvals are only recorded."""
    store = intake.store
    why = _review(intake, "approve", number, reason)
    record = why.record
    assert record
    if record.result.verdict is Verdict.QUARANTINED:
        codes = text.some(dict.fromkeys(f.code for f in record.result.findings if f.effect is Effect.REFUSE))
        raise Declined(
            f"Intake {number} is quarantined ({codes}), and nobody can approve that. "
            f"`modelintake show {number}` says what to do."
        )
    policy = intake.policy()
    if not policy.approvers:
        raise Declined(f"The policy allows no approvals. `modelintake show {number}` says what else to do.")

    def compared(facts: Facts) -> Facts:
        try:
            return _compared(facts, hashes)
        except Declined:
            detail = {"name": record.result.name, "digest": record.result.digest, "sha256": list(hashes)}
            store.record("approve-failed", intake=number, reason=reason, detail=detail)
            raise

    shown = tuple(item for item in record.result.findings if item.effect is Effect.HOLD)
    approval = Approval(store.actor, reason, tuple(dict.fromkeys(f.code for f in shown)), tuple(hashes))
    others = tuple(one for one in record.result.pending_approvals if one.by != store.actor)
    if len(others) + 1 < policy.approvers:
        if others != record.result.pending_approvals:
            raise Declined(
                f"{store.actor} has approved intake {number} already, and the policy needs "
                f"{policy.approvers} different people. Each must log in under their own name."
            )
        compared(store.ledger.facts(number))
        return _add_approval(intake, why, approval, policy)
    with store.workspace() as work:
        model = restage(intake, why, work)
        model = model._replace(facts=compared(model.facts))
        waiver = Waiver(record.result.digest, shown, people=len(others) + 1)
        return intake.conclude(model, work, why, waiver, replace(approval, earlier=others))


def _add_approval(intake: Intake, why: Action, approval: Approval, policy: Policy) -> Result:
    store, record = intake.store, why.record
    assert record
    findings = tuple(item for item in record.result.findings if item.code != "approval-lapsed")
    given = (*record.result.pending_approvals, approval)
    result = replace(record.result, findings=findings, pending_approvals=given)
    with store.commit_lock(), store.change():
        why.require_unchanged(store.ledger)
        ownership.write_result(store, result, "approval", policy=fingerprint(policy), reason=why.reason)
    result = misfits.advised(store.ledger, record._replace(result=result), policy, intake.trust())
    intake.announce(result)
    return result


def retry(intake: Intake, number: int, *, strip: bool = False, name: str | None = None) -> Result:
    why = _review(intake, "strip-code" if strip else "retry", number)
    record = why.record
    assert record
    with intake.store.workspace() as work:
        model = restage(intake, why, work)
        if name:  # it is for this one model, so no variant is added to it
            staged = replace(model.facts.staged, variant=None)
            model = model._replace(facts=replace(model.facts, staged=staged, given_name=name))
        if strip:
            if model.facts.original or not any(item.code == "remote-code" for item in record.result.findings):
                raise Declined(
                    f"Intake {number} has no code that can be stripped. Retry it without --strip-code."
                )
            model = judge.strip_code(model, intake.trust(), work)
        return intake.conclude(model, work, why)


def rollback(intake: Intake, name: str, reason: str | None = None) -> Result:
    """An earlier approval still stands for the very holds that it waived."""
    ledger = intake.store.ledger
    with ledger.consistent():
        since, binding = ledger.chain.last().seq, ledger.binding(name)
        record = ledger.record(binding.previous or 0) if binding else None
    if owner := aliases.model_of(ledger.db, name):
        raise UsageError(f"{name} is an alias of {owner}. Run `modelintake rollback {owner}`.")
    if binding is None:
        raise UsageError(f"No model is installed as {name}. `modelintake list` shows the names.")
    if record is None:
        raise Declined(f"No earlier version of {binding.name} is kept. Deliver the one that you want.")
    why = Action("rollback", record.delivery, since, record, binding, reason)
    with intake.store.workspace() as work:
        model = restage(intake, why, work)
        approved = ledger.approval_of(record.result)
        waiver = Waiver(record.result.digest, restores=True)
        if approved and approved.approval:
            waiver = replace(waiver, holds=shown_holds(approved), people=len(approved.approval.people))
        return intake.conclude(model, work, why, waiver, record.result.approval)


def restage(intake: Intake, why: Action, work: Path) -> judge.Examined:
    return judge.examine_again(kept_copy(intake, why, work), intake.trust(), work)


def kept_copy(intake: Intake, why: Action, work: Path) -> judge.Examined:
    """Link an intake's kept files into staging, and check that they are still what was delivered."""
    record = why.record
    assert record
    store, folder = intake.store, work / f"kept-{record.id}"
    folder.mkdir()
    with store.commit_lock():
        why.require_unchanged(store.ledger)
        facts, kept = store.ledger.facts(record.id), store.ledger.kept(record.id)
        # Only files that were set aside can be gone, by a purge. They stay on record.
        files = tuple(
            file if file.sha256 in kept else replace(file, blob=None, role=Role.ASIDE)
            for file in facts.staged.files
        )
        records = tuple(file for file in facts.staged.records if file.sha256 in kept)
        for file in (*files, *records):
            if file.blob and file.sha256 and not (folder / file.blob).exists():
                try:
                    os.link(store.blobs.path(kept[file.sha256], file.sha256), folder / file.blob)
                except FileNotFoundError:
                    raise _damaged(file) from None
    done, read = 0, [file for file in files if file.blob and file.role is not Role.ASIDE]
    total = sum(file.size for file in read)

    def advance(count: int) -> None:
        nonlocal done
        done += count
        intake.progress("Reading", record.result.name, done, total)

    for file in read:
        if sha256_of(folder / str(file.blob), advance) != file.sha256:
            raise _damaged(file)
    staged = replace(facts.staged, files=files, records=records)
    return judge.Examined.at(replace(facts, staged=staged), folder)


def _damaged(file: StagedFile) -> Failure:
    fix = "Check the disk, then deliver the model again."
    return Failure("internal-error", "the kept copy is missing or damaged", file=file.path, fix=fix)


def _review(intake: Intake, kind: str, number: int, reason: str | None = None) -> Action:
    since = intake.store.ledger.chain.last().seq
    if (record := intake.store.ledger.record(number)) is None:
        raise UsageError(f"There is no intake {number}. `modelintake list --all` shows them all.")
    if not record.waiting:
        state = (
            "was accepted already"
            if record.result.verdict is Verdict.ACCEPTED
            else "has no copy in the quarantine"
        )
        raise Declined(f"Intake {number} {state}. `modelintake show {number}` says more.")
    return Action(kind, record.delivery, since, record, reason=reason)


def _compared(facts: Facts, hashes: Sequence[str]) -> Facts:
    """Check the hashes from the publisher's page, and note which files they leave uncovered."""
    if not hashes:
        return facts
    if strangers := set(hashes) - {file.sha256 for file in facts.files(*Use)}:
        ours = text.some(f"{file.path} is {file.sha256}" for file in facts.files(Use.WEIGHTS))
        raise Declined(
            f"No file of this model has the SHA-256 {text.some(sorted(strangers))}, so it stays held. "
            f"Here, {ours}. If you copied the hash correctly, this is not the publisher's file."
        )
    uncovered = [file.path for file in facts.loaded if file.sha256 not in hashes]
    notes = [
        finding("uncovered", "none of the hashes that were given is this file's", file=p) for p in uncovered
    ]
    return replace(facts, findings=(*facts.findings, *notes))
