"""What a command had done when a signal stopped it, read back from the ledger."""

from collections.abc import Iterable
from contextlib import suppress

from modelintake.core import text
from modelintake.core.errors import Failure, Stopping
from modelintake.core.findings import Verdict
from modelintake.store.ledger import Ledger
from modelintake.store.views import view

_DONE = {"remove": "{name} was uninstalled.", "purge": "Intake {intake} was purged."}
_FINISH = "A runtime may be behind. A running daemon catches up, and so does `modelintake verify`."


def account(stop: Stopping, ledger: Ledger, recorded: Iterable[int]) -> None:
    """Give `stop` the verdicts and the deletions among these events."""
    with suppress(OSError, Failure):
        events = [ledger.chain.event(seq) for seq in recorded]
        decided = dict.fromkeys(event.intake or 0 for event in events if event.result)
        stop.results += (view(ledger, record) for record in map(ledger.record, decided) if record)
        deletions = [event for event in events if event.kind in _DONE]
        if decided:
            stop.add_note(f"It had recorded {text.plural(len(decided), 'verdict')}, and no more.")
        elif not deletions:
            stop.add_note("It had recorded no verdict, and deleted nothing.")
        for event in deletions:
            stop.add_note(_DONE[event.kind].format(name=event.detail["name"], intake=event.intake))
        if any(event.kind in ("remove", "revoke") for event in events) or any(
            result.verdict is Verdict.ACCEPTED for result in stop.results
        ):
            stop.add_note(_FINISH)
