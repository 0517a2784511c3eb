"""A comparison for people: the answer first, then each part, then what it cannot see."""

from collections.abc import Sequence
from typing import get_args

from modelintake.cli.screen import keep_whole, say, width
from modelintake.core import text
from modelintake.core.comparison import Aspect, Comparison, Difference

_LISTED = 20  # of one part


def print_comparison(found: Comparison) -> None:
    parts = [part for part in get_args(Aspect) if any(item.part == part for item in found.differences)]
    if parts:
        say(f"They differ: {', '.join(parts)}.", fg="red", bold=True)
    elif found.unchecked:
        say("Cannot tell. No difference was found, but not all was compared.", fg="yellow", bold=True)
    else:
        say("No difference was found.", fg="green", bold=True)
    say(f"  A: {found.a}")
    say(f"  B: {found.b}")
    say()
    say(f"Weights: {found.weights}. {found.summary}")
    for part in parts:
        if part != "weights":
            say(part.capitalize())
        print_differences([item for item in found.differences if item.part == part])
    if found.unchecked:
        say("Not compared")
        print_differences(found.unchecked)
    for title, lines in (("Notes", found.notes), ("What this cannot see", found.cannot_see)):
        if lines:
            say(title)
        for line in lines:
            say(f"  {line}")


def print_differences(items: Sequence[Difference], most: int = _LISTED) -> None:
    """On a terminal, the places that differ in the same way share a line."""
    groups: dict[object, list[Difference]] = {}
    for item in items:
        groups.setdefault(item.message if width() and not item.added else id(item), []).append(item)
    shown = list(groups.values())[:most]
    for group in shown:
        first = group[0]
        keep_whole(*(item.where for item in group if item.part == "files"))
        where = text.some(item.where for item in group) if group[1:] else first.where
        say(f"  {where}: {first.message}", ours=False)
        if any(text.printable(piece) not in first.message for piece in first.added):
            say("    `modelintake diff A B --json` gives all of the text.")
    if more := len(items) - sum(map(len, shown)):
        say(f"  and {more:,} more, which `modelintake diff A B --json` lists")
