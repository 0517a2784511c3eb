"""One page for a manager to read and print. It holds no script and fetches nothing."""

import jinja2

from modelintake import __version__
from modelintake.audit.snapshot import Snapshot
from modelintake.core import text
from modelintake.core.evidence import Level
from modelintake.core.findings import Verdict

_EVIDENCE = {
    Level.SIGNED: "Signed by a key that this box trusts",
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


def as_html(snapshot: Snapshot) -> bytes:
    events = [link.event for link in snapshot.links]
    latest = {event.intake: event.result for event in events if event.result}
    removals = [
        (event, _REMOVALS[event.kind], event.result.name if event.result else event.detail.get("name"))
        for event in events
        if event.kind in _REMOVALS
        and not (event.kind == "rollback" and event.result and event.result.verdict is not Verdict.ACCEPTED)
    ]
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=lambda value: text.printable(value) if isinstance(value, str) else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"size": text.size, "moment": lambda time: time[:16].replace("T", " ")}
    page = pages.get_template("report.html").render(
        box=snapshot,
        version=__version__,
        refusals=[result for result in latest.values() if result.verdict is not Verdict.ACCEPTED],
        removals=removals,
        namings=[(e, _NAMINGS[e.kind].format(**e.detail)) for e in events if e.kind in _NAMINGS],
        changes=[
            (event, line) for event in events if event.kind == "trust" for line in event.detail["changes"]
        ],
        evidence=_EVIDENCE,
        trials=_TRIALS,
    )
    return page.encode()
