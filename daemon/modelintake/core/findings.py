"""A finding says what is wrong, in which file, and what to do next. The worst one sets the verdict."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from modelintake.core import limits
from modelintake.core.codes import CODES, NOTHING, Effect, Trait
from modelintake.core.text import printable, shorten


class Verdict(StrEnum):
    ACCEPTED = "accepted"
    HELD = "held"
    QUARANTINED = "quarantined"
    FAILED = "failed"


class Finding(Struct, frozen=True):
    """`code` is one of `CODES`, unless a later release stored the finding."""

    code: str
    effect: Effect
    file: str | None
    message: str
    fix: str

    def has(self, trait: Trait) -> bool:
        return self.code in CODES and trait in CODES[self.code].traits


def finding(
    code: str, message: str, *, file: str | None = None, fix: str | None = None, effect: Effect | None = None
) -> Finding:
    """Make a finding. Its text may quote a delivery, so it is escaped and bounded here."""
    known = CODES[code]
    return Finding(
        code,
        effect or known.effect,
        None if file is None else _clean(file),
        _clean(message),
        _clean(fix or known.fix),
    )


def _clean(text: str) -> str:
    return printable(shorten(text, limits.MESSAGE_CHARS))


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    effects = {item.effect for item in findings}
    if Effect.FAIL in effects:
        return Verdict.FAILED
    if Effect.REFUSE in effects:
        return Verdict.QUARANTINED
    return Verdict.HELD if Effect.HOLD in effects else Verdict.ACCEPTED


def tidy(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Worst first, no repeats, and a count in place of a flood of one code."""
    order = list(Effect)
    seen: Counter[tuple[str, Effect]] = Counter()
    kept = []
    for item in dict.fromkeys(findings):
        seen[item.code, item.effect] += 1
        if seen[item.code, item.effect] <= limits.FINDINGS_PER_CODE:
            kept.append(item)
    for (code, effect), count in seen.items():
        if count > limits.FINDINGS_PER_CODE:
            more = f"and {count - limits.FINDINGS_PER_CODE:,} more"
            kept.append(Finding(code, effect, None, more, CODES[code].fix if code in CODES else NOTHING))
    return tuple(sorted(kept, key=lambda item: -order.index(item.effect)))
