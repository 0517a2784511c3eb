"""A comparison for people: the answer first, then each part, then what it cannot see."""

import textwrap
from collections.abc import Sequence
from typing import get_args

import click

from modelintake.cli.display import say
from modelintake.core import text
from modelintake.core.comparison import Aspect, Comparison, Difference

_LISTED = 20  # of one part


def paragraph(words: str, indent: str = "", hang: str = "  ") -> None:
    lines = textwrap.wrap(
        text.printable(words),
        80,
        initial_indent=indent,
        subsequent_indent=indent + hang,
        break_long_words=False,
        break_on_hyphens=False,
    )
    for line in lines:
        say(line)


def print_comparison(found: Comparison) -> None:
    parts = [part for part in get_args(Aspect) if any(item.part == part for item in found.differences)]
    if parts:
        click.secho(f"They differ: {', '.join(parts)}.", fg="red", bold=True)
    elif found.unchecked:
        click.secho("Cannot tell. No difference was found, but not all was compared.", fg="yellow", bold=True)
    else:
        click.secho("No difference was found.", fg="green", bold=True)
    say(f"  A: {found.a}")
    say(f"  B: {found.b}")
    say()
    paragraph(f"Weights: {found.weights}. {found.summary}")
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
            paragraph(line, "  ")


def print_differences(items: Sequence[Difference], most: int = _LISTED) -> None:
    for item in items[:most]:
        paragraph(f"{item.where}: {item.message}", "  ")
        if any(text.printable(piece) not in item.message for piece in item.added):
            say("    `modelintake diff --json` gives all of the text.")
    if len(items) > most:
        say(f"  and {len(items) - most:,} more, which `modelintake diff --json` lists")
