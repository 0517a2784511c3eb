"""`try` and `ask`: run a model in the sandbox, because an admin asks for that very model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from modelintake import judge
from modelintake.core import names, text
from modelintake.core.codes import Effect
from modelintake.core.errors import Declined, UsageError
from modelintake.core.findings import Verdict, finding, tidy
from modelintake.core.model import Use
from modelintake.core.portrait import Exchange, TriedModel, Tryout
from modelintake.core.results import Model, Result, Trial
from modelintake.intake import Intake
from modelintake.policy.approving import numbered
from modelintake.policy.decide import decide
from modelintake.policy.facts import fingerprint
from modelintake.policy.schema import Policy, Prompt, TrialPolicy
from modelintake.store import ownership
from modelintake.store.blobs import link_tree
from modelintake.store.commit import Action
from modelintake.store.ledger import Record
from modelintake.trial.run import QUESTION, ask, try_model
from modelintake.upkeep.lookup import find, predecessor
from modelintake.upkeep.review import restage


def answer(intake: Intake, name: str, prompt: str) -> tuple[str, str]:
    """An installed model's name, and its answer. Nothing is recorded."""
    with intake.store.workspace() as scratch:
        policy, installed = intake.policy(), intake.store.ledger.installed()
        model = next((model for model in installed if model.name.lower() == name.lower()), None)
        if model is None:
            raise UsageError(f"No model is in use as {name}. `modelintake list` shows the names.")
        with intake.trial_lock(model):
            intake.progress("Asking", model.name, 0, 0)
            return model.name, ask(model, prompt, policy.trial, scratch, installed)


def try_out(intake: Intake, which: str, questions: Sequence[str]) -> Tryout:
    """Installs nothing and changes no verdict. An installed model's record takes the new trial."""
    store, ledger, policy = intake.store, intake.store.ledger, intake.policy()
    record = find(ledger, which)
    why = Action("try", record.delivery, ledger.chain.last().seq, record)
    asked = _prompts(policy, record.result.name, questions)
    with store.workspace() as work:
        installed = None if record.waiting else _installed(intake, record)
        model = installed or _held(intake, policy, why, work)
        old = predecessor(ledger, record)
        tried, other = _run(intake, record, model, asked, work), None
        if old and (beside := ledger.model_under(old.result.name)) and not ledger.is_damaged(beside.tree):
            other = _run(intake, old, beside, asked, work)
    found = Tryout(tried, installed is not None, other)
    detail = {"name": tried.name, "digest": tried.digest, **msgspec.to_builtins(found)}
    fields: dict[str, Any] = {"policy": fingerprint(policy), "detail": detail}
    with store.commit_lock(), store.change():
        if installed and tried.trial.outcome != "not-tried" and ledger.record(record.id) == record:
            ownership.write_result(store, _with_trial(record.result, tried.trial), "try", **fields)
        else:
            store.note("try", intake=record.id, **fields)
    return found


def _prompts(policy: Policy, name: str, questions: Sequence[str]) -> TrialPolicy:
    """Both models get the prompts that apply to this name."""
    own = [replace(one, names=("*",)) for one in policy.trial.prompts if names.matches(name, one.names)]
    own += [Prompt(question, "") for question in questions]
    return replace(policy.trial, prompts=tuple(own or [Prompt(QUESTION, "")]))


def _installed(intake: Intake, record: Record) -> Model:
    ledger, result = intake.store.ledger, record.result
    model = ledger.model_under(result.name)
    if result.verdict is not Verdict.ACCEPTED or model is None or model.digest != result.digest:
        raise UsageError(
            f"Intake {record.id} is neither held nor installed. `modelintake show {record.id}` says more."
        )
    if ledger.is_damaged(model.tree):
        raise Declined(f"The stored copy of {result.name} is damaged. Deliver it again, which repairs it.")
    return model


def _held(intake: Intake, policy: Policy, why: Action, work: Path) -> Model:
    """The kept copy, examined afresh. No loader opens what is refused, then or now."""
    assert why.record
    result = why.record.result
    if result.verdict is Verdict.HELD:
        facts, copy = restage(intake, why, work)
        result = decide(facts, policy, intake.trust(), intake.store.ledger.history(facts)).result
    if result.verdict in (Verdict.QUARANTINED, Verdict.FAILED):
        codes = text.some(dict.fromkeys(f.code for f in result.findings if f.effect is Effect.REFUSE))
        raise Declined(
            f"Intake {why.record.id} is refused ({codes}), so no loader may open it. "
            f"`modelintake show {why.record.id}` says what to do."
        )
    link_tree(work / "model", {f.path: copy.folder / str(f.blob) for f in facts.files(*Use)})
    return facts.as_model(str(work / "model"))


def _run(intake: Intake, record: Record, model: Model, policy: TrialPolicy, work: Path) -> TriedModel:
    answers: list[Exchange] = []
    intake.progress("Trying", record.result.name, 0, 0)
    with intake.trial_lock(model), judge.workspace(work) as scratch:
        trial = try_model(model, policy, scratch, intake.store.ledger.installed(), answers.append)
    findings = numbered(replace(record.result, findings=trial.findings), record.id).findings
    trial = replace(trial, findings=findings)
    return TriedModel(record.id, record.result.name, model.digest, trial, tuple(answers))


def _with_trial(result: Result, trial: Trial) -> Result:
    """An installed model stays, so all that its trial found is a note."""
    fix = f"It stays installed. To take it out of use, run `modelintake remove {result.name}`."
    notes = tuple(
        item
        if item.effect is Effect.NOTE
        else finding(item.code, item.message, file=item.file, fix=fix, effect=Effect.NOTE)
        for item in trial.findings
    )
    stale = {(item.code, item.message) for item in (result.trial.findings if result.trial else ())}
    kept = (f for f in result.findings if f.code != "not-tried" and (f.code, f.message) not in stale)
    return replace(result, trial=replace(trial, findings=notes), findings=tidy([*kept, *notes]))
