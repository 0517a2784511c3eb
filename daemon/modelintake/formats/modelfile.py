"""The grammar of Ollama's Modelfile."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from modelintake.core.errors import Refusal

_GAP = re.compile(r"(?:\s+|#.*)*+")
_COMMAND = re.compile(
    r"(?:(from|adapter|draft|license|template|system|renderer|parser|requires)"
    r"|(parameter|message)[ \t]+(\w+))[ \t]+",
    re.IGNORECASE | re.ASCII,
)
# A quoted value runs to the first line that ends in its quotes.
_VALUES = {
    '"""': re.compile(r'"""(.*?)"""[ \t]*$', re.DOTALL | re.MULTILINE),
    '"': re.compile(r'"(.*?)"[ \t]*$', re.DOTALL | re.MULTILINE),
    "": re.compile(r"(.*)"),
}


class Line(NamedTuple):
    command: str  # in lower case
    key: str  # a parameter's name, or a message's role
    value: str


def parse(text: str) -> Iterator[Line]:
    """Raises Refusal at the first line that Ollama would not take."""
    text, at = re.sub(r"\r\n?", "\n", text), 0
    while (gap := _GAP.match(text, at)) and (at := gap.end()) < len(text):
        if not (command := _COMMAND.match(text, at)):
            raise _fault(text, at, "is not a Modelfile command with a value")
        quotes = next(quotes for quotes in _VALUES if text.startswith(quotes, command.end()))
        if not (value := _VALUES[quotes].match(text, command.end())):
            raise _fault(text, at, "opens quotes that are never closed")
        yield Line(
            (command[1] or command[2]).lower(), command[3] or "", value[1] if quotes else value[1].strip()
        )
        at = value.end()


def _fault(text: str, at: int, what: str) -> Refusal:
    line = text.count("\n", 0, at) + 1
    return Refusal("malformed", f"Line {line:,} {what}.")
