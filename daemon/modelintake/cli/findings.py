"""Findings for people: one for each cause, however many files share it. JSON has one for each file."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from modelintake.cli.screen import keep_whole, say
from modelintake.core import text
from modelintake.core.codes import NOTHING, Effect, Trait
from modelintake.core.findings import Finding

_FILES = 3  # that are named, of those that share a cause
_UNLISTED = re.compile(r"and ([\d,]+) more")  # how `tidy` counts the findings that it dropped
_OFFER = re.compile(r" `modelintake review \w+` shows what it is\.| To accept it as it is, [^`]*`[^`]*`\.")


class _Cause(NamedTuple):
    first: Finding
    files: list[str]


def print_findings(
    findings: Sequence[Finding],
    *,
    err: bool = False,
    full: bool = False,
    more: str | None = None,
    spelled: Collection[str] = (),
) -> None:
    """A next step that several causes in a row share is said once, after the last of them.

    `more` is what shows every note. Where it is given, the notes that need nothing take one line together,
    but for those whose code is in `spelled`. With `full`, every note is said and every file is named.
    """
    keep_whole(*(item.file for item in findings if item.file))
    causes = _causes(findings)
    quiet = [one for one in causes if _needs_nothing(one.first) and one.first.code not in spelled]
    if full or not more or len(quiet) < 2:
        quiet = []
    said = [one for one in causes if one not in quiet]
    for place, (item, files) in enumerate(said):
        note = " (note)" if item.effect is Effect.NOTE else ""
        where = f"{_named(files, len(files) if full else _FILES)}: " if files else ""
        then = "it was held as " * item.has(Trait.FORMER_HOLD)
        say(f"  {item.code}{note}: {where}{then}{item.message}", err=err, hang=4)
        if step := _next_step(item.fix, [one.first.fix for one in said[place + 1 :]]):
            say(f"    Next: {step}", err=err, hang=6)
    if quiet:
        by_code: dict[str, list[str]] = {}
        for item, files in quiet:
            by_code.setdefault(item.code, []).extend(files)
        notes = (f"{code} ({_named(files, _FILES)})" if files else code for code, files in by_code.items())
        say(f"  Notes: {', '.join(notes)}. See {more}.", err=err, hang=4)


def _next_step(fix: str, later: Sequence[str]) -> str:
    """Without what the next cause says too, and without an offer that any later one makes."""
    if fix in (NOTHING, *later[:1]):
        return ""
    return _OFFER.sub(lambda offer: "" if any(offer[0] in other for other in later) else offer[0], fix)


def _causes(findings: Sequence[Finding]) -> list[_Cause]:
    """A file that was counted and not listed is an empty name."""
    found: dict[object, _Cause] = {}
    for item in findings:
        alike = [one for one in found.values() if (one.first.code, one.first.effect) == _kind(item)]
        unlisted = None if item.file else _UNLISTED.fullmatch(item.message)
        if unlisted and len(alike) == 1 and alike[0].files:
            alike[0].files.extend([""] * int(unlisted[1].replace(",", "")))
            continue
        cause = found.setdefault((_kind(item), item.message, item.fix, bool(item.file)), _Cause(item, []))
        cause.files.extend([item.file] if item.file else [])
    return list(found.values())


def _kind(item: Finding) -> tuple[str, Effect]:
    return item.code, item.effect


def _needs_nothing(item: Finding) -> bool:
    """What became of a model, and what its approver overlooked, are never mere detail."""
    is_detail = not (item.has(Trait.STATE) or item.has(Trait.FORMER_HOLD))
    return item.effect is Effect.NOTE and item.fix == NOTHING and is_detail


def _named(files: Sequence[str], most: int) -> str:
    shown = [file for file in files if file][:most]
    rest = len(files) - len(shown)
    return ", ".join(shown) + f" and {text.plural(rest, 'more file')}" * bool(rest)
