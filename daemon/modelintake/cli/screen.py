"""All that is printed for people goes through here, and is escaped here.

On a terminal it is fitted to the width, coloured unless `NO_COLOR` is set, and each command that it suggests
starts as it must for this box. In a pipe it is plain, with one line for each thing said.
"""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from modelintake.cli import layout
from modelintake.core import text
from modelintake.system.root import Root

_USUAL_WIDTH = 80  # for a serial line, which tells none
_NARROWEST = 20
_FOR_THE_BOX = re.compile(r"`(?:sudo )?modelintake (?!--root|pack|keygen|trust pack|explain)")

_program: str | None = None
_paths: list[str] = []


def speak_of(root: Root | None, *, from_environment: bool = False) -> None:
    """Have suggested commands reach this root, as the running one did. None is a box elsewhere."""
    global _program
    if root is None:
        _program = None
        return
    logged_in_as_root = root.is_system and hasattr(os, "geteuid") and os.geteuid() == 0
    is_bare = from_environment or (logged_in_as_root and "SUDO_USER" not in os.environ)
    _program = text.printable("modelintake" if is_bare else root.command)
    keep_whole(str(root.config), *filter(os.path.lexists, sys.argv[1:]))


def keep_whole(*paths: str) -> None:
    """From now on these are never split, though they have spaces."""
    _paths.extend(text.printable(path) for path in paths if " " in path)


def width(*, err: bool = False) -> int | None:
    """None in a pipe."""
    try:
        size = os.get_terminal_size((sys.stderr if err else sys.stdout).fileno()).columns
    except (OSError, ValueError, AttributeError):
        return None
    return max(size or _USUAL_WIDTH, _NARROWEST)


def say(line: str = "", *, err: bool = False, hang: int = 2, ours: bool = True, **style: Any) -> None:
    """Lines after the first are indented by `hang` more than it is.

    A line that repeats a model's own text is not `ours`, and nothing in it is taken for a command.
    """
    line = text.printable(line)
    if (room := width(err=err)) is None:
        click.echo(line, err=err)
        return
    words = line.lstrip(" ")
    indent = len(line) - len(words)
    words = _as_typed(words) if ours else words
    for part in layout.wrap(words, room, " " * indent, indent + hang, _paths, ours=ours):
        click.echo(_styled(part, **style), err=err)


def title(words: str) -> None:
    say(words, bold=True)


def labelled(label: str, line: str, **style: Any) -> None:
    """Say a line after a label in its own colour."""
    room, line = width(), text.printable(line)
    lines = layout.wrap(_as_typed(line), room, label, len(label), _paths) if room else [label + line]
    click.echo("\n".join(lines).replace(label.rstrip(), _styled(label.rstrip(), **style), 1))


def quote(line: str, bar: str = "") -> None:
    """Say a model's own text. Every line on the screen starts with `bar`, so none can pass for ours."""
    room, line = width(), text.printable(line)
    for part in layout.fold(line, room - len(bar)) if room else [line]:
        click.echo(bar + part)


def print_table(
    rows: Iterable[Sequence[object]],
    header: Sequence[str] = (),
    indent: str = "",
    *,
    optional: Sequence[str] = (),
    below: Sequence[Sequence[str]] = (),
) -> None:
    """The `optional` columns are left out, in that order, for as long as a terminal is too narrow.

    `below` has, for each row, the lines that go under it on a terminal.
    """
    room = width()
    cells = [[text.printable("-" if cell in (None, "") else str(cell)) for cell in row] for row in rows]
    lines = [list(header), *cells] if header else cells
    if not lines:
        return
    if not room:
        click.echo("\n".join(layout.padded(lines, indent)))
        return
    lines = [[_as_typed(cell) for cell in line] for line in lines]
    for name in optional:
        if layout.span(layout.natural(lines)) > room - len(indent):
            place = lines[0].index(name)
            lines = [line[:place] + line[place + 1 :] for line in lines]
    widths = layout.narrowed(lines, room - len(indent))
    for number, line in enumerate(lines):
        fitted = "\n".join(layout.row(line, widths, len(indent), room, _paths))
        click.echo(_styled(fitted, bold=True) if header and number == 0 else fitted)
        for more in below[number - bool(header)] if below and number >= bool(header) else ():
            say(f"{indent}  {more}")


def print_facts(facts: dict[str, object], indent: str = "  ") -> None:
    """A label and its value on each line. Those with no value are left out."""
    print_table(((f"{label}:", value) for label, value in facts.items() if value), indent=indent)


def _as_typed(words: str) -> str:
    return _FOR_THE_BOX.sub(lambda _: f"`{_program} ", words) if _program else words


def _styled(words: str, **style: Any) -> str:
    """Click takes the style off again in a pipe."""
    is_plain = not style or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return words if is_plain else click.style(words, **style)
