"""Turning outside text and plain numbers into something that is safe to show."""

import time
from collections.abc import Iterable


def printable(text: str) -> str:
    """Escape controls, direction marks and undecodable bytes, so that text stays one line of text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    if 0xDC80 <= ord(char) <= 0xDCFF:  # how Python carries a file name's byte that is not UTF-8
        return f"\\x{ord(char) - 0xDC00:02x}"
    return char.encode("unicode_escape").decode("ascii")


def shorten(text: str, length: int = 120) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def some(items: Iterable[str], most: int = 5) -> str:
    """The first few of a list that may be long: `a, b, c and 12 more`."""
    listed = list(items)
    shown = ", ".join(shorten(item) for item in listed[:most])
    return shown if len(listed) <= most else f"{shown} and {len(listed) - most:,} more"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.95:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def now() -> str:
    """The box's time, for people. No decision rests on it."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
