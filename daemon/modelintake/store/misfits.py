"""The ledger's models under today's policy. Nothing is changed: an installed model stays."""

from collections.abc import Iterable

from modelintake.core import text
from modelintake.core.errors import UsageError
from modelintake.core.evidence import Trust
from modelintake.core.findings import Finding, Verdict, finding
from modelintake.core.results import Misfit, Result
from modelintake.policy import today
from modelintake.policy.facts import History
from modelintake.policy.schema import Policy
from modelintake.store import signers, trust_log
from modelintake.store.ledger import Ledger, Record
from modelintake.store.views import view


def known_trust(ledger: Ledger) -> Trust:
    """For advice only. Where the trust store is lost, which is reported elsewhere, nobody is trusted."""
    try:
        return trust_log.checked(ledger)[0].trust
    except (UsageError, OSError):
        return Trust()


def installed(ledger: Ledger, policy: Policy, trust: Trust) -> list[Misfit]:
    """The installed models that this policy would not admit."""
    return _among(ledger.current(), ledger, policy, trust)


def notes(ledger: Ledger, names: Iterable[str], policy: Policy, trust: Trust) -> list[Finding]:
    """For another delivery of the model that is installed under these names."""
    bindings = filter(None, map(ledger.binding, names))
    records = filter(None, (ledger.record(binding.current or 0) for binding in bindings))
    return [
        finding(
            "outside-policy",
            f"today's policy would not admit the installed {one.name}: "
            + text.some(item.message for item in one.findings),
        )
        for one in _among(records, ledger, policy, trust)
    ]


def advised(ledger: Ledger, record: Record, policy: Policy | None, trust: Trust) -> Result:
    """`view`, in which a held model's next steps follow this policy."""
    if policy and record.waiting and record.result.verdict is Verdict.HELD:
        facts = ledger.facts(record.id)
        history = ledger.history(facts) if trust.denied or trust.has_revocations else History()
        return today.held(facts, signers.with_key(ledger.db, record.result), policy, trust, history)
    return view(ledger, record)


def half_approved(ledger: Ledger) -> list[Record]:
    """The held intakes that have some of the approvals that they need."""
    query = "SELECT id FROM events CROSS JOIN intakes ON id = intake WHERE kind = 'approval' AND waiting"
    records = map(ledger.record, sorted(set(ledger.db.column(query))))
    return [record for record in records if record and record.result.pending_approvals]


def _among(records: Iterable[Record], ledger: Ledger, policy: Policy, trust: Trust) -> list[Misfit]:
    return [
        Misfit(record.id, record.result.name, tuple(findings))
        for record in records
        if (findings := today.unmet(ledger.facts(record.id), record.result, policy, trust))
    ]
