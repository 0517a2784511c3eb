"""An earlier decision in the light of today's policy. Pure, and it changes no verdict."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from modelintake.core import text
from modelintake.core.codes import Effect
from modelintake.core.evidence import Level, Trust, TrustedKey
from modelintake.core.findings import Finding, finding
from modelintake.core.results import Result
from modelintake.policy import approving, rules, vouching
from modelintake.policy.approving import numbered, shown_holds
from modelintake.policy.facts import Facts, History, Waiver
from modelintake.policy.schema import Policy
from modelintake.policy.vouching import Evidence

_BY_POLICY = frozenset({"unverified", "against-policy", "template-trigger"})
_LIFTED = "Today this hold is gone or changed."
_RETRY = "Run `modelintake retry ID`."
_UNKNOWN_KEY = re.compile(r"it is signed by the (?:\w+ )?key (\S+), which this box does not trust")


def unmet(facts: Facts, result: Result, policy: Policy, trust: Trust) -> list[Finding]:
    """Why this policy would not admit an installed model, on the evidence and approval that it came with."""
    evidence = vouching.recorded(facts, result)
    found = list(_objections(facts, policy, trust, evidence))
    if facts.given_name and policy.approvers == 1:  # `rename` lets one admin choose any name
        named = list(rules.naming(facts, policy, trust, evidence))
        found = [item for item in found if item not in named]
    if policy.trial.mode == "required" and (not result.trial or result.trial.outcome == "not-tried"):
        found.append(finding("not-tried", "no trial ran, and the policy requires one", effect=Effect.HOLD))
    if not (approval := result.approval):
        return found
    if not 0 < policy.approvers <= len(approval.people):
        wanted = f"needs {policy.approvers}" if policy.approvers else "allows none"
        short = f"it came in on {text.plural(len(approval.people), 'approval')}, and the policy {wanted}"
        return [*found, finding("against-policy", short)] if found else []
    waiver = Waiver(result.digest, shown_holds(result))
    # An approval that waived a stricter `require` covers today's too.
    stricter = (level for level in Level if level.meets(vouching.required(facts, policy, evidence)))
    waived = (rules.evidence(facts, Policy(version=1, require=level), evidence) for level in stricter)
    is_waived = any(waiver.covers(hold) for holds in waived for hold in holds)
    return [item for item in found if not (waiver.covers(item) or (item.code == "unverified" and is_waived))]


def held(facts: Facts, result: Result, policy: Policy, trust: Trust, history: History) -> Result:
    """A held model's result, with the next steps that work today."""
    now = list(_objections(facts, policy, trust, vouching.weigh(facts, policy, trust)))
    refused = vouching.refusals(facts, policy, trust, history, restores=history.is_previous)
    before, still = {_key(item) for item in result.findings}, {_key(item) for item in now}
    added, findings = [item for item in now if _key(item) not in before], []
    knows_signer = any(_added_since(item, trust) for item in result.findings)
    for item in result.findings:
        is_lifted = item.code == "upgrade" and policy.upgrades != "review"
        is_lifted |= item.code in _BY_POLICY and item.effect is Effect.HOLD and _key(item) not in still
        is_lifted |= item.code == "unverified" and knows_signer
        if key := _added_since(item, trust):
            message = f"it names a key of {key.signer}, which was added after it came"
            findings.append(replace(item, message=message, fix=_RETRY))
            continue
        findings.append(replace(item, fix=f"{_LIFTED} {_RETRY}") if is_lifted else item)
    # With a new hold, an approval of the old ones would not count.
    findings = approving.offering_approval(
        findings, facts, replace(policy, approvals=False) if added or refused else policy
    )
    findings += [
        finding("outside-policy", f"today's policy adds {item.code}: {item.message}", fix=_RETRY)
        for item in added
    ]
    findings += [
        finding("outside-policy", f"it would be refused today: {item.message}", file=item.file, fix=_RETRY)
        for item in refused
    ]
    if given := [approval.by for approval in result.pending_approvals]:
        wanted = f"needs {policy.approvers}" if policy.approvers else "now allows none"
        message = (
            f"it has {text.plural(len(given), 'approval')}, by {text.some(given)}, and the policy {wanted}"
        )
        findings.append(finding("approval-waiting", message))
    return numbered(replace(result, findings=tuple(findings)), result.id or 0)


def needs_retry(result: Result) -> bool:
    """Whether `held` found that the policy or the trust has changed this model's holds."""
    return any(item.code == "outside-policy" or item.fix.startswith(_LIFTED) for item in result.findings)


def _added_since(item: Finding, trust: Trust) -> TrustedKey | None:
    """The key that this finding calls unknown, if it is trusted now. Only `retry` checks its signature."""
    named = _UNKNOWN_KEY.fullmatch(item.message) if item.code == "signer-unknown" else None
    key = trust.key(named[1]) if named else None
    return key if key and key.state == "active" else None


def _key(item: Finding) -> tuple[str, str | None, str]:
    return item.code, item.file, item.message


def _objections(facts: Facts, policy: Policy, trust: Trust, evidence: Evidence) -> Iterator[Finding]:
    found = [*rules.templates(facts, policy), *rules.other_files(facts, policy)]
    found += [*rules.evidence(facts, policy, evidence), *rules.naming(facts, policy, trust, evidence)]
    found += rules.kind_of_model(facts, policy, evidence)
    return (item for item in found if item.effect is not Effect.NOTE)
