"""Compares two models part by part. Runs in the confined child."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from modelintake.compare.files import compare_files
from modelintake.compare.opened import Observations, OpenModel
from modelintake.compare.settings import compare_settings
from modelintake.compare.templates import compare_templates
from modelintake.compare.tokenizers import compare_tokenizers
from modelintake.compare.weights.verdict import compare_weights
from modelintake.core import limits, text
from modelintake.core.comparison import Aspect, CompareRequest, Comparison, Difference


def compare_models(request: CompareRequest) -> Comparison:
    a, b, account = OpenModel("A", request.a), OpenModel("B", request.b), Observations()
    outcome = compare_weights(a, b, account) if request.weights else None
    for part in (compare_templates, compare_tokenizers, compare_settings, compare_files):
        part(a, b, account)
    return Comparison(
        a=request.a.name,
        b=request.b.name,
        weights=outcome.verdict if outcome else None,
        summary=_line(outcome.summary) if outcome else "",
        original=outcome.original if outcome else "A",
        differences=tuple(_bounded(account.differences)),
        unchecked=tuple(_bounded(account.unchecked)),
        notes=tuple(map(_line, account.notes)),
        cannot_see=tuple(account.cannot_see),
    )


def _line(words: str) -> str:
    return text.shorten(text.printable(words[: limits.MESSAGE_CHARS + 1]), limits.MESSAGE_CHARS)


def _whole(pieces: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(piece.encode(errors="backslashreplace").decode() for piece in pieces)


def _bounded(items: Iterable[Difference]) -> Iterator[Difference]:
    """No part can crowd out another, and each `where` and `message` is one line of plain text."""
    counts = Counter[Aspect]()
    for item in items:
        counts[item.part] += 1
        if counts[item.part] <= limits.DIFF_ITEMS:
            pieces = {"added": _whole(item.added), "removed": _whole(item.removed)}
            yield replace(item, where=_line(item.where), message=_line(item.message), **pieces)
    for part, count in counts.items():
        if count > limits.DIFF_ITEMS:
            yield Difference(part, "and more", f"{count - limits.DIFF_ITEMS:,} more are not listed.")
