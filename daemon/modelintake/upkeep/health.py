"""What `status`, `verify` and `doctor` all report: lost trust, and withdrawals that are not finished."""

from collections.abc import Iterator
from contextlib import suppress

from modelintake.core import text, wording
from modelintake.core.errors import Damaged
from modelintake.core.results import Problem
from modelintake.store import trust_log
from modelintake.store.ledger import Ledger

_FINISH = "Run `modelintake verify`, or start the daemon."


def as_problem(error: Damaged) -> Problem:
    return Problem(error.subject, error.cause, error.fix)


def problems(ledger: Ledger) -> Iterator[Problem]:
    """Changes nothing, and asks no runtime."""
    try:
        trust_log.checked(ledger)
    except Damaged as error:
        yield as_problem(error)
    yield from unfinished(ledger)


def unfinished(ledger: Ledger) -> Iterator[Problem]:
    """The changes of trust that are not enforced, and the models that a runtime should no longer have."""
    with suppress(Damaged):
        yield from _unenforced(ledger)
    for item in ledger.lingering():
        yield Problem(item.name, wording.lingering(item), item.fix)


def _unenforced(ledger: Ledger) -> Iterator[Problem]:
    store, changes = trust_log.checked(ledger)
    for change in changes:
        if change.actor:
            what = text.some(change.lines, 2) or "a trust update"
            yield Problem(
                "trust", f"A change by {change.actor} is not yet recorded and enforced: {what}.", _FINISH
            )
            continue
        from modelintake.upkeep.enforce import revoked

        if names := [case.name for case in revoked(ledger, store.trust, change.denied)]:
            message = f"By this release's rules, {text.some(names)} is revoked, and it is not yet withdrawn."
            yield Problem("trust", message, _FINISH)
