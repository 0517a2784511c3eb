"""Notes on a record that later events have made untrue."""

from collections.abc import Callable

from msgspec.structs import replace

from modelintake.core.results import Result


def without_rollback(result: Result, goes_back: Callable[[Result], bool]) -> Result:
    """Without the note that offers `rollback`, unless that still `goes_back` from this model."""
    others = tuple(item for item in result.findings if item.code != "replaced" or "rollback" not in item.fix)
    return result if others == result.findings or goes_back(result) else replace(result, findings=others)
