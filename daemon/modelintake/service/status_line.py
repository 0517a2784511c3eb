"""The one line of `systemctl status`, when the daemon is at rest."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from modelintake.core import text
from modelintake.core.findings import Verdict
from modelintake.core.results import Result

_WAITING = {Verdict.HELD: "review", Verdict.QUARANTINED: "show"}


def at_rest(
    latest: Sequence[Result], remarks: Iterable[str], counts: Mapping[str, int], command: str
) -> list[str]:
    """The line's sentences: the latest delivery, the remarks on it, and then the box as it stands.

    `counts` are the ledger's. `command` is how the admin starts the program, so that a hint works as typed.
    """
    news = [sentence for sentence in (_delivery(latest, command), *remarks) if sentence]
    installed = f"{text.plural(counts['installed'], 'model')} installed"
    sentences = [*news, installed] if news else [f"Ready: {installed}"]
    told = Counter(result.verdict for result in latest)
    if any(counts[verdict] > told[verdict] for verdict in _WAITING):
        waiting = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in _WAITING if counts[verdict])
        sentences.append(f"{waiting} in all: {command} status")
    if counts["damaged"]:
        sentences.append(f"{counts['damaged']:,} damaged: {command} verify")
    return sentences


def _delivery(results: Sequence[Result], command: str) -> str:
    """Such as `1 accepted, 1 held: sudo modelintake review 12`."""
    counts = Counter(result.verdict for result in results)
    line = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
    first = {result.verdict: result for result in reversed(results)}
    if failed := first.get(Verdict.FAILED):
        return f"{line}: {failed.findings[0].code}. {failed.findings[0].fix}"
    for verdict, step in _WAITING.items():
        if verdict in first:
            return f"{line}: {command} {step} {first[verdict].id}"
    return line
