"""Judging a kept copy again: `approve`, `retry` and `rollback`.

None of them trusts the earlier examination. The copy is hashed and examined afresh, and then takes the
same way as any intake, with the delivery's original source and file list.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from modelintake import judge
from modelintake.core import text
from modelintake.core.codes import CODES, Effect, Trait
from modelintake.core.errors import Declined, Failure, UsageError
from modelintake.core.findings import Verdict, finding
from modelintake.core.model import Role, StagedFile, Use
from modelintake.core.results import Approval, Result
from modelintake.intake import Intake
from modelintake.policy.facts import Facts, Waiver
from modelintake.store.commit import Action
from modelintake.store.ledger import Record
from modelintake.system.files import sha256_of

_HOLDS_ON_NAME_AND_AGE = tuple(code for code, about in CODES.items() if Trait.SUCCESSION in about.traits)


def approve(intake: Intake, number: int, reason: str, hashes: Sequence[str] = ()) -> Result:
    with workbench(intake) as work:
        record = _waiting(intake, number)
        if record.result.verdict is Verdict.QUARANTINED:
            codes = text.some(
                dict.fromkeys(f.code for f in record.result.findings if f.effect is Effect.REFUSE)
            )
            raise Declined(
                f"Intake {number} is quarantined ({codes}), and nobody can approve that. "
                f"`modelintake show {number}` says what to do."
            )
        if not intake.policy().approvals:
            raise Declined(
                f"The policy allows no approvals. `modelintake show {number}` says what else to do."
            )
        model = restage(intake, record, work)
        model = model._replace(facts=_compared(model.facts, hashes))
        shown = tuple(item for item in record.result.findings if item.effect is Effect.HOLD)
        approval = Approval(intake.store.actor, text.printable(reason), (), tuple(hashes))
        why = Action("approve", record.delivery, number)
        return intake.conclude(model, work, why, Waiver(record.result.digest, shown), approval)


def retry(intake: Intake, number: int, *, strip: bool = False, name: str | None = None) -> Result:
    with workbench(intake) as work:
        record = _waiting(intake, number)
        model = restage(intake, record, work)
        if name:  # it is for this one model, so no variant is added to it
            staged = replace(model.facts.staged, variant=None)
            model = model._replace(facts=replace(model.facts, staged=staged, given_name=name))
        if not strip:
            return intake.conclude(model, work, Action("retry", record.delivery, number))
        if model.facts.original or not any(item.code == "remote-code" for item in record.result.findings):
            raise Declined(
                f"Intake {number} has no code that can be stripped. Retry it without --strip-code."
            )
        stripped = judge.strip_code(model, intake.trust(), work)
        return intake.conclude(stripped, work, Action("strip-code", record.delivery))


def rollback(intake: Intake, name: str) -> Result:
    ledger = intake.store.ledger
    with workbench(intake) as work:
        if (binding := ledger.binding(name)) is None:
            raise UsageError(f"No model is installed as {name}. `modelintake list` shows the names.")
        if (record := ledger.record(binding.previous or 0)) is None:
            raise Declined(f"No earlier version of {binding.name} is kept. Deliver the one that you want.")
        model = restage(intake, record, work)
        # An approval was for this digest, and still stands for the holds that it covered.
        earlier = record.result.approval if intake.policy().approvals else None
        waiver = Waiver(
            record.result.digest, codes=(*_HOLDS_ON_NAME_AND_AGE, *(earlier.waived if earlier else ()))
        )
        why = Action("rollback", record.delivery, withdraws=ledger.digest_under(name))
        return intake.conclude(model, work, why, waiver, earlier)


@contextmanager
def workbench(intake: Intake) -> Iterator[Path]:
    """The intake lock, and a folder in staging."""
    with (
        intake.store.intake_lock(lambda: intake.progress("Waiting", "for another intake", 0, 0)),
        judge.workspace(intake.store.root.staging) as work,
    ):
        yield work


def restage(intake: Intake, record: Record, work: Path) -> judge.Examined:
    return judge.examine_again(kept_copy(intake, record, work), intake.trust(), work)


def kept_copy(intake: Intake, record: Record, work: Path) -> judge.Examined:
    """Link an intake's kept files into staging, and check that they are still what was delivered."""
    store, folder = intake.store, work / f"kept-{record.id}"
    folder.mkdir()
    with store.commit_lock():
        facts, kept = store.ledger.facts(record.id), store.ledger.kept(record.id)
        # Only files that were set aside can be gone, by a purge. They stay on record.
        files = tuple(
            file if file.sha256 in kept else replace(file, blob=None, role=Role.ASIDE)
            for file in facts.staged.files
        )
        for file in files:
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
    return judge.Examined.at(replace(facts, staged=replace(facts.staged, files=files)), folder)


def _damaged(file: StagedFile) -> Failure:
    fix = "Check the disk, then deliver the model again."
    return Failure("internal-error", "the kept copy is missing or damaged", file=file.path, fix=fix)


def _waiting(intake: Intake, number: int) -> Record:
    if (record := intake.store.ledger.record(number)) is None:
        raise UsageError(f"There is no intake {number}. `modelintake list --all` shows them all.")
    if not record.waiting:
        state = (
            "was accepted already"
            if record.result.verdict is Verdict.ACCEPTED
            else "has no copy in the quarantine"
        )
        raise Declined(f"Intake {number} {state}. `modelintake show {number}` says more.")
    return record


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
