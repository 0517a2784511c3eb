"""One page for a manager to read and print. It holds no script and fetches nothing."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from modelintake import __version__
from modelintake.audit import pages, versions
from modelintake.audit.snapshot import Events, Snapshot
from modelintake.core import text
from modelintake.core.evidence import Level
from modelintake.core.findings import Verdict
from modelintake.store.chain import Event

_EVIDENCE = {
    Level.SIGNED: "Signed by a key that this box trusted when the model came in",
    Level.PINNED: "Its digest was pinned on the box beforehand",
    Level.CHECKSUM: "Checksum only: the copy is intact, and its maker is unproven",
    Level.NONE: "None",
}
_TRIALS = {
    "ran": "Ran in the sandbox",
    "loaded": "Loaded in the sandbox, not run",
    "structure": "Structure checked, not run",
    "failed": "Failed",
    "not-tried": "Not tried",
}
_REMOVALS = {
    "remove": "Removed",
    "rollback": "Rolled back to the version before",
    "revoke": "Withdrawn, because its signer or digest was revoked",
    "damaged": "Taken out of use, because its stored copy was damaged",
    "expire": "Deleted, as the version before last",
    "purge": "Deleted from the quarantine",
}
_NAMINGS = {
    "rename": "Renamed from {was}",
    "alias": "Got the alias {alias}",
    "unalias": "Lost the alias {alias}",
}


class _Rows:
    """A table that has one row for each of these events, made only as it is written."""

    def __init__(self, events: Events, numbers: Sequence[int], row: Callable[[Event], object]) -> None:
        self._events, self._numbers, self._row = events, numbers, row

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[object]:
        return map(self._row, self._events.at(self._numbers))


def _is_removal(event: Event) -> bool:
    failed = event.kind == "rollback" and event.result and event.result.verdict is not Verdict.ACCEPTED
    return event.kind in _REMOVALS and not failed


def _removal(event: Event) -> tuple[Event, str, str | None]:
    return event, _REMOVALS[event.kind], event.result.name if event.result else event.detail.get("name")


def as_html(snapshot: Snapshot) -> Iterator[bytes]:
    events = snapshot.events
    refused: dict[int | None, int] = {}  # for each intake, its latest verdict's event, or 0 if it is accepted
    removals, rare = [], []  # the first can be as many as the intakes
    was_any_installed = False
    for event in events:
        if event.result:
            was_any_installed |= event.result.verdict is Verdict.ACCEPTED
            refused[event.intake] = 0 if event.result.verdict is Verdict.ACCEPTED else event.seq
        if _is_removal(event):
            removals.append(event.seq)
        elif event.kind in (*_NAMINGS, "trust", "policy"):
            rare.append(event)
    page = pages.template("report.html", size=text.size).generate(
        box=snapshot,
        version=__version__,
        refusals=_Rows(events, list(filter(None, refused.values())), lambda event: event.result),
        removals=_Rows(events, removals, _removal),
        namings=[(e, _NAMINGS[e.kind].format(**e.detail)) for e in rare if e.kind in _NAMINGS],
        versions=chain.from_iterable(versions.in_pages(events, snapshot.keys_of))
        if was_any_installed
        else (),
        policies=versions.policy_changes(rare),
        changes=[
            (event, line) for event in rare if event.kind == "trust" for line in event.detail["changes"]
        ],
        evidence=_EVIDENCE,
        trials=_TRIALS,
    )
    return map(str.encode, page)
