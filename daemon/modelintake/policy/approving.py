"""What a held model's findings tell the admin to do, and what its approvals cover. Pure."""

import re

from msgspec.structs import replace

from modelintake.core import text
from modelintake.core.codes import APPROVE, APPROVE_TOGETHER, REVIEW, Effect, Trait
from modelintake.core.findings import Finding, Verdict, finding
from modelintake.core.results import Result
from modelintake.policy.facts import Facts
from modelintake.policy.schema import Policy

BY_NUMBER = re.compile(r"\b(approve|retry|review|try|show) ID\b")
# The sentences that are added below, and those that release a3dfdd8 stored.
_OFFERS = re.compile(
    r" To accept it as it is, [^`]*`modelintake approve \w+ --reason TEXT`\."
    r"|, or install it as it is with `modelintake approve \w+ --reason TEXT`"
)


def shown_holds(approved: Result) -> tuple[Finding, ...]:
    """The holds that an approval waived, as its result records them."""
    notes = ((item, *item.message.partition(": ")) for item in approved.findings if item.code == "waived")
    return tuple(
        replace(item, code=code, effect=Effect.HOLD, message=message) for item, code, _, message in notes
    )


def numbered(result: Result, number: int) -> Result:
    """Give a result its intake number, also in the commands that its findings suggest."""
    findings = tuple(replace(item, fix=BY_NUMBER.sub(rf"\1 {number}", item.fix)) for item in result.findings)
    return replace(result, id=number, findings=findings)


def can_waive(hold: Finding, facts: Facts) -> bool:
    return not (facts.original and hold.has(Trait.TRIAL))


def pointing_to_review(findings: list[Finding]) -> list[Finding]:
    return [
        replace(item, fix=f"{item.fix} {REVIEW}")
        if item.effect is Effect.HOLD and "modelintake review" not in item.fix
        else item
        for item in findings
    ]


def offering_approval(findings: list[Finding], facts: Facts, policy: Policy) -> list[Finding]:
    """Each hold offers `approve` if that can work, and does not if it cannot."""
    holds = [item for item in findings if item.effect is Effect.HOLD]
    offer = ""
    if policy.approvers and all(can_waive(hold, facts) for hold in holds):
        offer = APPROVE if policy.approvers == 1 else APPROVE_TOGETHER.format(policy.approvers)

    def advised(hold: Finding) -> Finding:
        return replace(hold, fix=f"{_OFFERS.sub('', hold.fix)} {offer}".rstrip())

    return [advised(item) if item.effect is Effect.HOLD else item for item in findings]


def is_offered(result: Result) -> bool:
    """Whether `offering_approval` found that `approve` can work."""
    return any(_OFFERS.search(item.fix) for item in result.findings if item.effect is Effect.HOLD)


def with_approvals_so_far(result: Result, before: Result) -> Result:
    """`before` is the same intake's last result. Its waiting approvals last only while the holds do."""
    if not before.pending_approvals or result.verdict is Verdict.ACCEPTED:
        return result
    if _subject(result) == _subject(before):
        return replace(result, pending_approvals=before.pending_approvals)
    people = text.some(approval.by for approval in before.pending_approvals)
    lapsed = finding("approval-lapsed", f"the approval by {people} was for other holds or another name")
    return replace(result, findings=(*result.findings, lapsed))


def _subject(result: Result) -> object:
    """What an approver agrees to. A trial's findings are worded afresh at each run."""
    holds = {
        (item.code, item.file, "" if item.has(Trait.TRIAL) else item.message)
        for item in result.findings
        if item.effect is not Effect.NOTE
    }
    return result.name.lower(), result.digest, holds
