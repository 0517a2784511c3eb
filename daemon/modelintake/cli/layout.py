"""Fitting lines and tables into a width. Pure, and on text that is already escaped.

Lines break only at spaces, and never inside `backticks`, so a path, a digest or a command stays whole. One
that is wider than the screen gets a line of its own, which the terminal folds and copies as one.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

_GAP = 2  # between columns
# The daemon's status line, which systemd shows too, has its commands without backticks.
_COMMANDS = [r"`[^`]*`", r"(?:sudo modelintake|modelintake --root (?:'[^']*'|\S+)) [a-z]+(?: \d+| PATH)?"]


def columns(words: str) -> int:
    """How many cells of a terminal this text takes."""
    if words.isascii():
        return len(words)
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in words
    )


def wrap(
    words: str, width: int, start: str = "", hang: int = 0, whole: Iterable[str] = (), *, ours: bool = True
) -> list[str]:
    """Continue the line `start` with `words`, and indent further lines by `hang`.

    Nothing in `whole` is split, though it has spaces. Unless the words are `ours`, backticks mean nothing.
    """
    if columns(start + words) <= width:
        return [(start + words).rstrip()]
    kept = sorted((one for one in whole if " " in one and one in words), key=len, reverse=True)
    piece = "|".join([*map(re.escape, kept), *_COMMANDS * ours, r"\(intake \d+\)", r"\S"])
    lines = [start]
    for gap, word in re.findall(rf"( *)((?:{piece})+)", words):
        size = columns(word)
        if columns(lines[-1]) + len(gap) + size <= width:
            lines[-1] += gap + word
        else:
            lines.append(" " * min(hang, width - size) + word)
    return [line.rstrip() for line in lines if line.strip()] or [""]


def fold(words: str, width: int) -> Iterator[str]:
    """Like `wrap`, for text that must never pass the edge: a word that is too long is cut."""
    line = ""
    for char in words:
        if columns(line + char) > width:
            head, space, tail = (line + char).rpartition(" ")
            done, line = (head, tail) if space and head.strip() else (line, char)
            yield done
        else:
            line += char
    yield line


def natural(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(columns, column)) for column in zip(*rows, strict=True)]


def span(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)


def narrowed(rows: Sequence[Sequence[str]], width: int) -> list[int]:
    """Column widths within `width`. The widest give way, and keep no room that none of their cells fits."""
    widths = natural(rows)
    while span(widths) > width and max(widths) > 1:
        widths[widths.index(max(widths))] -= 1
    sizes = [{0, *map(columns, column)} for column in zip(*rows, strict=True)]
    widths = [max(size for size in own if size <= most) for own, most in zip(sizes, widths, strict=True)]
    for place in sorted(range(len(widths)), key=lambda place: max(sizes[place])):
        spare = width - span(widths)
        widths[place] = max((size for size in sizes[place] if size <= widths[place] + spare), default=0)
    return widths


def padded(rows: Sequence[Sequence[str]], indent: str) -> list[str]:
    """One line for each row, however wide."""
    filled = []
    for column in zip(*rows, strict=True):
        sizes = {cell: columns(cell) for cell in set(column)}
        room = max(sizes.values()) + _GAP
        filled.append([cell + " " * (room - sizes[cell]) for cell in column])
    return [(indent + "".join(cells)).rstrip() for cells in zip(*filled, strict=True)]


def row(
    cells: Sequence[str], widths: Sequence[int], indent: int, width: int, whole: Iterable[str] = ()
) -> list[str]:
    """A cell that is wider than its column has the line to itself, and the rest go below, as in `df`."""
    lines, place = [""], indent
    for cell, room in zip(cells, widths, strict=True):
        if cell.strip():
            if lines[-1] and columns(lines[-1]) + _GAP > place:
                lines.append("")
            start = lines.pop()
            lines += wrap(cell, width, start + " " * (place - columns(start)), place, whole)
        place += room + _GAP
    return lines
