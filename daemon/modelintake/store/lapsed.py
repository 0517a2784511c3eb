"""Notes on a record that later events have made untrue."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from modelintake.core.results import Result

_ON_THE_KEPT_COPY = re.compile(r"`modelintake (?:approve|retry|review|try) \d")
_AGAIN = "This intake waits no more. To have the model judged again, deliver it again."


def not_installed(result: Result) -> Result:
    """It answers to no other name. Once it is closed, no next step needs the copy that it had."""
    is_closed = any(item.code == "closed" for item in result.findings)
    findings = tuple(
        replace(item, fix=_AGAIN) if is_closed and _ON_THE_KEPT_COPY.search(item.fix) else item
        for item in result.findings
    )
    return replace(result, findings=findings, aliases=(), revisions=())


def without_rollback(result: Result, goes_back: Callable[[Result], bool]) -> Result:
    """Without the note that offers `rollback`, unless that still `goes_back` from this model."""
    others = tuple(item for item in result.findings if item.code != "replaced" or "rollback" not in item.fix)
    return result if others == result.findings or goes_back(result) else replace(result, findings=others)
