"""What the runtimes may still serve after a model has taken another version's place."""

from collections.abc import Sequence

from modelintake.core.findings import Verdict
from modelintake.core.results import LeftBehind, Result
from modelintake.runtimes.rows import whereabouts
from modelintake.store import lineage
from modelintake.store.ledger import Ledger


def left_behind(ledger: Ledger, results: Sequence[Result]) -> LeftBehind:
    """Of the names that these verdicts installed. Asks no runtime."""
    accepted = [result for result in results if result.verdict is Verdict.ACCEPTED]
    if lingering := ledger.lingering() if accepted else []:
        versions = {digest for result in accepted for digest in lineage.digests_named(ledger.db, result.name)}
        lingering = [item for item in lingering if item.may_be(digests=versions)]
    # A rollback that was held is finished by `approve` or `retry`.
    rollbacks = [one for one in accepted if ledger.chain.first_about(one.id or 0).kind == "rollback"]
    replacing = [result for result in rollbacks if any(item.code == "replaced" for item in result.findings)]
    _, unseen = whereabouts(row for result in replacing for row in ledger.registrations(result.name))
    return LeftBehind(tuple(lingering), bool(rollbacks), unseen)
