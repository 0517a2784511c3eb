"""The decision. Facts go in and a verdict comes out, with no I/O and no clock."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from modelintake.core import text
from modelintake.core.codes import APPROVE, Effect, Trait
from modelintake.core.evidence import Level, Trust
from modelintake.core.findings import Finding, Verdict, finding, tidy, verdict_of
from modelintake.core.model import Use
from modelintake.core.results import Result, Trial
from modelintake.policy import rules
from modelintake.policy.evidence_level import Evidence, revocations, weigh
from modelintake.policy.facts import Facts, History, Release, Waiver
from modelintake.policy.schema import Policy

BY_NUMBER = re.compile(r"\b(approve|retry|purge|show) ID\b")
_REFUSAL_FIRST = "Deal with the refusal first."


class Decision(Struct, frozen=True):
    result: Result
    release: Release | None = None
    binds: bool = False  # whether the name should now point at this intake
    is_new: bool = True  # false where the name holds this very model already
    waived: tuple[str, ...] = ()


def decide(
    facts: Facts,
    policy: Policy,
    trust: Trust,
    history: History,
    *,
    trial: Trial | None = None,
    clashes: Sequence[Finding] = (),
    waiver: Waiver | None = None,
) -> Decision:
    """Without a `trial`, this is the verdict so far: a trial may start only if it is `accepted`."""
    evidence = weigh(facts, policy, trust)

    # 1. What no policy and no approval can change, and what the examination noticed.
    findings = [*facts.findings, *facts.staged.findings, *facts.inspection.findings, *evidence.findings]
    findings += [*rules.templates(facts, policy), *rules.other_files(facts, policy)]
    findings += revocations(facts, trust, history)
    if facts.digest is None:
        if verdict_of(findings) in (Verdict.ACCEPTED, Verdict.HELD):
            findings.append(finding("unsupported-format", "there are no safetensors or GGUF weights"))
        return Decision(_result(facts, facts.name, evidence, findings, trial))

    # 2. What the policy asks of the model, its evidence and its name.
    release = _release(facts, facts.digest, evidence)
    findings += [*rules.evidence(facts, policy, evidence), *rules.kind_of_model(facts, policy, evidence)]
    findings += [*rules.succession(facts, release, trust, history), *clashes]
    if facts.original:
        findings.append(finding("derived", f"made here from {facts.original.digest} by removing its code"))
    if trial:
        findings += _trial_findings(
            trial, needed=policy.trial.mode == "required", derived=bool(facts.original)
        )
    findings += [
        finding("set-aside", "the signature does not cover this document", file=path)
        for path in _unsigned_documents(facts, evidence)
    ]

    # 3. A model that is here already has been through its holds.
    name, current = facts.name, history.current
    holds = [item for item in findings if item.effect is Effect.HOLD]
    is_new = not (current and current.digest == facts.digest)
    if (
        is_new
        and holds
        and history.installed_as
        and not (facts.given_name or facts.vouching.package or waiver)
    ):
        name, is_new = history.installed_as[0], False
    if history.installed_as:
        findings.append(finding("already-installed", f"it is installed as {text.some(history.installed_as)}"))

    # 4. An approval counts only if it covers every hold, so that none passes unseen.
    waived: tuple[str, ...] = ()
    if not is_new:
        findings = [item for item in findings if item.effect is not Effect.HOLD]
    elif verdict_of(findings) is Verdict.HELD and waiver and _waives(waiver, facts, holds):
        waived = tuple(dict.fromkeys(hold.code for hold in holds))
        findings = [item for item in findings if item.effect is not Effect.HOLD]
        findings += [finding("waived", f"{hold.code}: {hold.message}", file=hold.file) for hold in holds]
    if verdict_of(findings) is Verdict.QUARANTINED:
        findings = [
            replace(item, fix=_REFUSAL_FIRST) if item.effect is Effect.HOLD else item for item in findings
        ]
    elif policy.approvals and all(_can_waive(hold, facts) for hold in holds):
        findings = [_offer_approval(item) for item in findings]

    accepted = verdict_of(findings) is Verdict.ACCEPTED
    if accepted and is_new and current:
        back = f"`modelintake rollback {name}` goes back."
        findings.append(finding("replaced", f"it takes the place of {current.digest[:12]}", fix=back))
    # The same model with a better signature becomes the record that later packages are compared with.
    better = (
        not holds
        and release.key
        and current
        and (not current.key or rules.supersedes(release, current, trust))
    )
    result = _result(facts, name, evidence, findings, trial)
    return Decision(result, release, accepted and (is_new or bool(better)), is_new, waived)


def numbered(result: Result, number: int) -> Result:
    """Give a result its intake number, also in the commands that its findings suggest."""
    findings = tuple(replace(item, fix=BY_NUMBER.sub(rf"\1 {number}", item.fix)) for item in result.findings)
    return replace(result, id=number, findings=findings)


def _release(facts: Facts, digest: str, evidence: Evidence) -> Release:
    if evidence.signature is None:
        return Release(digest)
    package = evidence.signature.package
    name_is_signed = (facts.name_in(package) or "").lower() == facts.name.lower()
    return Release(digest, evidence.signature.key, package.serial if package and name_is_signed else None)


def _trial_findings(trial: Trial, *, needed: bool, derived: bool) -> list[Finding]:
    findings = list(trial.findings)
    if trial.outcome == "failed" and verdict_of(findings) is Verdict.ACCEPTED:
        findings.append(finding("trial-failed", "the trial failed"))
    if derived and trial.outcome == "structure":
        findings.append(finding("not-tried", "the model is larger than free memory, so it was not loaded"))
    if trial.outcome == "not-tried" and not any(item.code == "not-tried" for item in findings):
        findings.append(finding("not-tried", "no trial ran"))
    if needed or derived:
        return [replace(item, effect=Effect.HOLD) if item.code == "not-tried" else item for item in findings]
    return findings


def _can_waive(hold: Finding, facts: Facts) -> bool:
    return not (facts.original and hold.has(Trait.TRIAL))


def _waives(waiver: Waiver, facts: Facts, holds: Iterable[Finding]) -> bool:
    # A trial words its complaint a little differently each time, so its code is what was shown.
    shown = {hold.code for hold in waiver.holds if hold.has(Trait.TRIAL)}
    return waiver.digest == facts.digest and all(
        _can_waive(hold, facts) and (waiver.covers(hold) or hold.code in shown) for hold in holds
    )


def _offer_approval(item: Finding) -> Finding:
    if item.effect is not Effect.HOLD or "modelintake approve" in item.fix:
        return item
    return replace(item, fix=f"{item.fix} {APPROVE}")


def _unsigned_documents(facts: Facts, evidence: Evidence) -> set[str]:
    if evidence.signature is None:
        return set()
    return {file.path for file in facts.files(Use.DOCUMENT)} - set(evidence.signature.covers)


def _result(
    facts: Facts, name: str, evidence: Evidence, findings: list[Finding], trial: Trial | None
) -> Result:
    verdict, inspection = verdict_of(findings), facts.inspection
    installed = set(inspection.uses) - _unsigned_documents(facts, evidence)
    signed = evidence.signature.package if evidence.signature else None
    return Result(
        name=name,
        format=inspection.format,
        digest=facts.digest,
        verdict=verdict,
        evidence=evidence.level if facts.digest else Level.NONE,
        signer=evidence.signer,
        findings=tidy(findings),
        files=facts.listing(installed if verdict is Verdict.ACCEPTED else ()),
        kind=inspection.kind if facts.digest else None,
        serial=signed.serial if signed else None,
        licenses=inspection.licenses,
        architectures=inspection.architectures,
        templates=tuple(dict.fromkeys(template.sha256 for template in inspection.templates)),
        trial=trial,
        source=facts.source,
    )
