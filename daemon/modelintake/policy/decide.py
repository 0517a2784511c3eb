"""The decision. Facts go in and a verdict comes out, with no I/O and no clock."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from modelintake.core import text
from modelintake.core.codes import Effect
from modelintake.core.evidence import Level, Signature, Trust
from modelintake.core.findings import Finding, Verdict, finding, tidy, verdict_of
from modelintake.core.model import Use
from modelintake.core.results import Result, Trial
from modelintake.policy import aliases, approving, next_steps, rules, vouching
from modelintake.policy.facts import Facts, History, NameUse, Outgrown, Release, Serial, Waiver
from modelintake.policy.schema import Policy
from modelintake.policy.vouching import Evidence

_REFUSAL_FIRST = "Deal with the refusal first."


class Decision(Struct, frozen=True):
    result: Result
    release: Release | None = None
    binds: bool = False  # whether the name should now point at this intake
    is_new: bool = True  # false where the name holds this very model already
    waived: tuple[str, ...] = ()
    vouchers: tuple[Signature, ...] = ()  # these and the serials count only if the model is accepted
    serials: tuple[Serial, ...] = ()
    adds_files: bool = True  # false for a copy of an installed model that brings no right to add any
    displaced: tuple[NameUse, ...] = ()  # the aliases that yield to it
    outgrown: tuple[str, ...] = ()  # the names whose model was an earlier part of this one, and gives way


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
    evidence = vouching.weigh(facts, policy, trust)
    restores = bool(waiver and waiver.restores)
    outgrown = [one for one in history.outgrown if vouching.gives_way(one, trust)]
    history = _without(history, outgrown, facts.name)

    # 1. What no policy and no approval can change, and what the examination noticed.
    findings = [*facts.findings, *facts.staged.findings, *facts.inspection.findings, *evidence.findings]
    findings += [*rules.templates(facts, policy), *rules.other_files(facts, policy)]
    findings = next_steps.refined(findings, facts, history)
    brought_back = restores or bool(waiver and history.is_previous)  # a held rollback is approved
    findings += vouching.refusals(facts, policy, trust, history, restores=brought_back)
    if facts.digest is None:
        if verdict_of(findings) in (Verdict.ACCEPTED, Verdict.HELD):
            findings.append(finding("unsupported-format", "there are no safetensors or GGUF weights"))
        result = _result(facts, facts.name, evidence, [*findings, *map(_taken_out, outgrown)], trial, ())
        return Decision(result, outgrown=tuple(one.name for one in outgrown))

    # 2. What the policy asks of the model, its evidence and its name.
    serials = vouching.serials(facts, policy, trust)
    key = evidence.signature.key if evidence.signature else None
    signed = next((one for one in serials if one.key == key and one.name.lower() == facts.name.lower()), None)
    release = Release(facts.digest, key, signed.serial if signed else None)
    findings += [*rules.evidence(facts, policy, evidence), *rules.naming(facts, policy, trust, evidence)]
    findings += [*rules.kind_of_model(facts, policy, evidence), *rules.statements(facts, evidence)]
    history = replace(history, serials=tuple(s for s in history.serials if s.digest not in facts.digests))
    succession = [*rules.succession(facts.name, release, signed, trust, history)]
    succession += rules.upgrade(facts, policy, release, trust, history)
    if verdict_of(findings) is not Verdict.QUARANTINED:
        findings += vouching.denied_weights(facts, evidence, trust, history)
        succession += vouching.removed(facts, evidence, history)
    findings += [*succession, *clashes, *aliases.holds(facts.name, history)]
    if facts.original:
        findings.append(finding("derived", f"made here from {facts.original.digest} by removing its code"))
    if trial:
        tried = _trial_findings(trial, needed=policy.trial.mode == "required", derived=bool(facts.original))
        findings += next_steps.refined(tried, facts, history)
    left_out = _documents_left_out(facts, evidence, trust)
    findings += [finding("set-aside", why, file=path) for path, why in left_out.items()]

    # 3. A model that is here already has been through its holds.
    name, current = facts.name, history.current
    holds = [item for item in findings if item.effect is Effect.HOLD]
    is_new = not (current and current.digest == facts.digest)
    asks_for_name = facts.given_name or facts.vouching.package or waiver
    if renamed := aliases.installed_as(facts, history):
        name, is_new = renamed, False
    elif is_new and holds and history.installed_as and not asks_for_name:
        name, is_new = history.installed_as[0], False
    if history.installed_as:
        message = f"it was already installed as {text.some(history.installed_as)}"
        findings.append(finding("already-installed", message))

    # 4. An approval counts only if it covers every hold, so that none passes unseen.
    waived: list[Finding] = []
    if not is_new:
        findings = [item for item in findings if item.effect is not Effect.HOLD]
    elif verdict_of(findings) is Verdict.HELD and waiver and waiver.digest == facts.digest:
        needed = [hold for hold in holds if not (restores and hold in succession)]
        if all(approving.can_waive(hold, facts) and waiver.covers(hold) for hold in needed):
            waived = needed
            findings = [item for item in findings if item.effect is not Effect.HOLD]
            findings += [finding("waived", f"{h.code}: {h.message}", file=h.file) for h in waived]
    if verdict_of(findings) is Verdict.QUARANTINED:
        findings = [
            replace(item, fix=_REFUSAL_FIRST) if item.effect is Effect.HOLD else item for item in findings
        ]
    else:
        findings = approving.offering_approval(approving.pointing_to_review(findings), facts, policy)

    # 5. What an accepted model changes.
    accepted = verdict_of(findings) is Verdict.ACCEPTED
    if accepted and is_new and current:
        back = f"`modelintake rollback {name}` goes back."
        message = f"it takes the place of {current.digest[:12]}{rules.changes(facts, history)}"
        findings.append(finding("replaced", message, fix=back))
    for part in outgrown if accepted and is_new else ():
        message = f"it takes the place of {part.digest[:12]}, which was installed before all of it had come"
        findings.append(finding("replaced", message, fix="Nothing to do."))
    findings += () if accepted else map(_taken_out, outgrown)
    better = not is_new and not holds and _is_better_record(facts, evidence, release, trust, history)
    by_admin = is_new and (facts.source.kind == "import" or waiver is not None)
    adds_files = not history.installed_as or by_admin or (key is not None and (is_new or better))

    # 6. Its other names. A copy that may add no file to an installed model gives it none.
    may_add = adds_files and (is_new or better)
    alias, notes = aliases.claim(facts, name, evidence, policy, history, may_add=may_add)
    displaced = aliases.displaced(name, history) if accepted and is_new else []
    notes += [finding("alias", f"{use.name} is no longer an alias of {use.model}") for use in displaced]
    findings += notes if verdict_of(findings) is not Verdict.QUARANTINED else []
    result = _result(facts, name, evidence, findings, trial, left_out)
    if accepted:
        revisions = aliases.revisions_of(facts, evidence) if is_new or may_add else history.revisions
        result = replace(result, aliases=(alias,) if alias else (), revisions=revisions)
    return Decision(
        result,
        release,
        binds=accepted and (is_new or better),
        is_new=is_new,
        waived=tuple(dict.fromkeys(hold.code for hold in waived)),
        vouchers=tuple(vouching.vouchers(facts, name, policy, trust)),
        serials=tuple(serials),
        adds_files=adds_files,
        displaced=tuple(displaced),
        outgrown=tuple(one.name for one in outgrown),
    )


def _taken_out(part: Outgrown) -> Finding:
    message = f"{part.name} ({part.digest[:12]}) was an earlier part of this, and is no longer installed"
    return finding("outgrown", message)


def _without(history: History, outgrown: Sequence[Outgrown], name: str) -> History:
    """The history as if these earlier parts of a dropped entry had never been installed."""
    gone = {one.name.lower() for one in outgrown}
    if name.lower() in gone:
        history = replace(history, current=None, evidence=Level.NONE, revisions=())
    return replace(history, installed_as=tuple(n for n in history.installed_as if n.lower() not in gone))


def _is_better_record(
    facts: Facts, evidence: Evidence, release: Release, trust: Trust, history: History
) -> bool:
    """Whether this delivery of the installed model should be the record that its name points at."""
    current = history.current
    if current is None:
        return False
    if release.key:
        return not current.key or rules.supersedes(release, current, trust)
    # A pin is the box's own word. Any signature that came along could later be turned against the model.
    newly_pinned = evidence.level is Level.PINNED and not history.evidence.meets(Level.PINNED)
    return newly_pinned and not (facts.vouching.signatures or facts.original or current.key)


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


def _documents_left_out(facts: Facts, evidence: Evidence, trust: Trust) -> dict[str, str]:
    """By path, why a document is not installed."""
    left_out = {}
    for file in facts.files(Use.DOCUMENT):
        if file.sha256 in trust.denied:
            left_out[file.path] = "this document's SHA-256 is denied on this box"
        elif evidence.signature and file.path not in evidence.signature.covers:
            left_out[file.path] = "the signature does not cover this document"
    return left_out


def _result(
    facts: Facts,
    name: str,
    evidence: Evidence,
    findings: list[Finding],
    trial: Trial | None,
    left_out: Iterable[str],
) -> Result:
    verdict, inspection = verdict_of(findings), facts.inspection
    installed = set(inspection.uses).difference(left_out)
    signed = evidence.signature.package if evidence.signature else None
    return Result(
        name=name,
        format=inspection.format,
        digest=facts.digest,
        verdict=verdict,
        evidence=evidence.level if facts.digest else Level.NONE,
        signer=evidence.signer,
        key=evidence.signature.key if evidence.signature else None,
        findings=tidy(findings),
        files=facts.listing(installed if verdict is Verdict.ACCEPTED else ()),
        kind=inspection.kind if facts.digest else None,
        serial=signed.serial if signed else None,
        repo=signed.repo if signed else None,
        commit=signed.commit if signed else None,
        licenses=inspection.licenses,
        architectures=inspection.architectures,
        templates=tuple(dict.fromkeys(template.sha256 for template in inspection.templates)),
        trial=trial,
        source=facts.source,
    )
