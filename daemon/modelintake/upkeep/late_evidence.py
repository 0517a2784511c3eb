"""A checksum or a signature that lands after its model is tried on the models that are held."""

import os
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from modelintake import judge
from modelintake.core.errors import Declined, Refusal
from modelintake.core.evidence import Level, Trust, Vouching
from modelintake.core.findings import Verdict
from modelintake.core.model import Role, Staged, StagedFile
from modelintake.core.results import Result, no_progress
from modelintake.core.tasks import VouchRequest
from modelintake.delivery.candidate import Candidate
from modelintake.intake import Intake
from modelintake.policy import editions, vouching
from modelintake.policy.facts import Facts
from modelintake.policy.schema import Policy
from modelintake.provenance.staged import StagedCopy, folder_of, name_of
from modelintake.signatures.programs import verifiers
from modelintake.source.tree import Tree
from modelintake.staging.copy import Copy, CopyOptions, copy_candidate
from modelintake.store.commit import Action
from modelintake.store.ledger import Record
from modelintake.system.child import Child, Jail, seconds_for
from modelintake.upkeep import review


def offer(intake: Intake, tree: Tree, evidence: Candidate) -> tuple[list[Result], dict[str, str]]:
    """The new verdicts, and by origin the SHA-256 of each file that vouched for a model and is kept."""
    ledger, policy = intake.store.ledger, intake.policy()
    since = ledger.chain.last().seq
    results: list[Result] = []
    safe: dict[str, str] = {}
    if not ledger.counts()["held"]:
        return results, safe
    with intake.store.workspace() as work, judge.workspace(work) as scratch:
        options = CopyOptions(True, no_progress, policy.max_model_size, 0, True)
        late = copy_candidate(tree, evidence, work / "late", options)
        with Child("modelintake.provenance.vouch", Jail([work], [scratch], verifiers())) as voucher:
            concerned = [
                record
                for record in ledger.waiting(Verdict.HELD)
                if record.result.evidence is not Level.SIGNED
                and _concerns(intake, policy, record, late, voucher, scratch)
            ]
        for record in concerned:
            why = Action("late-evidence", record.delivery, since, record)
            with suppress(Declined):  # a command got to it first
                facts, copy = review.kept_copy(intake, why, work)
                facts = replace(facts, staged=_joined(facts, late, copy.folder))
                model = judge.examine_again(judge.Examined.at(facts, copy.folder), intake.trust(), work)
                results.append(intake.conclude(model, work, why))
            kept = ledger.kept(record.id)
            safe |= {f.origin: f.sha256 for f in late.staged.files if f.sha256 and f.sha256 in kept}
    return results, safe


def _concerns(
    intake: Intake, policy: Policy, record: Record, late: Copy, voucher: Child, scratch: Path
) -> bool:
    """Whether the late files vouch for the model as far as is required. Less than that changes nothing.

    It is asked from the recorded digests, so that a model which they do not concern is not read again.
    """
    store, trust = intake.store, intake.trust()
    with judge.workspace(late.folder.parent) as folder:
        with store.commit_lock():
            facts, kept = store.ledger.facts(record.id), store.ledger.kept(record.id)
            blobs = {f.blob: f.sha256 for f in facts.staged.files if f.blob and f.sha256 and f.sha256 in kept}
            try:
                for blob, sha256 in blobs.items():
                    os.link(store.blobs.path(kept[sha256], sha256), folder / blob)
            except FileNotFoundError:  # damaged, which `verify` reports
                return False
        if facts.original:  # made on the box, so nobody can have vouched for it
            return False
        facts = replace(facts, staged=_joined(facts, late, folder))
        models = [facts, editions.narrowed(facts)] if facts.added else [facts]
        return any(_vouches(model, policy, trust, folder, voucher, scratch) for model in models)


def _vouches(facts: Facts, policy: Policy, trust: Trust, folder: Path, voucher: Child, scratch: Path) -> bool:
    staged, inspection = facts.staged, facts.inspection
    request = VouchRequest(
        str(folder), staged, inspection.uses, trust, str(scratch), projectors=inspection.projectors
    )
    try:
        now = voucher.call("vouch", request, Vouching, seconds_for(sum(f.size for f in staged.files)))
    except Refusal:
        return False
    before, joined = facts.vouching, replace(facts, vouching=now)
    adds = len(now.signatures) > len(before.signatures) or not set(now.checksummed) <= set(before.checksummed)
    evidence = vouching.weigh(joined, policy, trust)
    return adds and evidence.level.meets(vouching.required(joined, policy, evidence))


def _joined(facts: Facts, late: Copy, folder: Path) -> Staged:
    """The model's files with the late ones, which are linked into its staging folder."""
    home = StagedCopy(folder, facts.staged, facts.inspection.uses).home
    added = {}
    for file in late.staged.files:
        name, blob = posixpath.basename(file.path), f"late-{file.sha256}"
        if not (folder / blob).exists():
            os.link(late.folder / str(file.blob), folder / blob)
        origin = posixpath.join(_place(name, home, facts.staged.files), name)
        path = f"late/{str(file.sha256)[:12]}/{name}"
        added[path] = StagedFile(path, origin, Role.EVIDENCE, file.size, file.sha256, blob, late=True)
    # A list that could not be read gives way to a new one of the same name.
    unreadable = {item.file for item in facts.vouching.findings if item.code == "checksum-unreadable"}
    names = set(map(name_of, added.values()))
    earlier = (
        file
        for file in facts.staged.files
        if file.path not in added and not (file.path in unreadable and name_of(file) in names)
    )
    return replace(facts.staged, files=(*earlier, *added.values()))


def _place(name: str, home: str, files: Sequence[StagedFile]) -> str:
    """Where it would have lain, had it come in time: beside the file that it is named after, or at home."""
    subject = name.rpartition(".")[0]
    return next((folder_of(file) for file in files if name_of(file) == subject), home)
