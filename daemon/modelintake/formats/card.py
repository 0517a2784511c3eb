"""What a model card's front matter says, or why it cannot be read."""

import codecs
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from modelintake.core import kinds, limits, text
from modelintake.core.errors import Refusal
from modelintake.formats import bad_downloads

_KEYS = ("license", "license_name", "prior")
_NULLS = ("", "~", "null", "Null", "NULL")
_OPENING = re.compile(r"[\s\ufeff]*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
# Three dashes can also be a Markdown rule. What follows is meant as YAML if it has one of these.
_FIRST_ENTRY = re.compile(r"""(?:[ \t]*(?:#.*)?\n)*+[ \t{]*["']?[\w\\-]+["']?[ \t]*:(?:\s|$)""")
_ENTRY = re.compile(
    r"""^[ \t]*["']?(?:license|license_name|prior)["']?[ \t]*:.*(?:\n(?:[ \t#-].*)?$)*""", re.MULTILINE
)
_WIDE_TEXT = (
    ("UTF-32", re.compile(rb"\xff\xfe\0\0|\0\0\xfe\xff")),
    ("UTF-16", re.compile(rb"\xff\xfe|\xfe\xff|(?:[^\0]\0){2}|(?:\0[^\0]){2}")),
)


class Card(NamedTuple):
    licenses: tuple[str, ...] = ()
    priors: tuple[str, ...] = ()  # models that diffusers loads with this one
    problem: str | None = None  # a clause that says why the card cannot be read


class _UnreadableCard(Exception):
    """Its text is the `problem`."""


def read(data: bytes) -> Card:
    """Read a whole card. One with no front matter, or with no licence in it, has no problem.

    Front matter that is broken still gives the entries that are sound when they are read alone.
    """
    said: list[tuple[str, str]] = []
    block, problem = "", None
    try:
        _check_text(data)
        block, first_line = _front_matter(data)
        said = _entries(block, first_line)
    except _UnreadableCard as error:
        problem = text.printable(str(error))
        for entry in _ENTRY.findall(block)[: limits.CARD_ENTRIES]:
            with suppress(_UnreadableCard):
                said += _entries(entry[: limits.CARD_ENTRY_CHARS], 1)
    licenses = tuple(value for wanted in _KEYS[:2] for key, value in said if key == wanted)
    return Card(licenses, tuple(value for key, value in said if key == "prior"), problem)


def _check_text(data: bytes) -> None:
    def line(position: int) -> int:
        return data.count(b"\n", 0, position) + 1

    head = data[: kinds.HEAD_BYTES]
    try:
        bad_downloads.check_download(head, len(data))
    except Refusal:
        raise _UnreadableCard("it is what a failed download leaves in place of a file") from None
    if bad_downloads.WEB_PAGE.match(head):
        raise _UnreadableCard("it is a web page, saved in place of the file")
    for encoding, start in _WIDE_TEXT:
        if start.match(head):
            raise _UnreadableCard(f"it is {encoding}, not UTF-8")
    try:
        data.decode()
    except UnicodeDecodeError as error:
        where = f"the byte 0x{data[error.start]:02x} at line {line(error.start):,}"
        raise _UnreadableCard(f"it is not UTF-8 ({where})") from None
    if b"\0" in data:
        raise _UnreadableCard(f"it is not text (a NUL at line {line(data.index(0)):,})")


def _front_matter(data: bytes) -> tuple[str, int]:
    """The YAML, which is empty if there is none, and the card's line on which it starts."""
    is_cut = len(data) > limits.CARD_HEADER_BYTES
    too_long = f"its front matter does not end in the first {limits.CARD_HEADER_BYTES:,} bytes"
    start = re.sub(r"\r\n?", "\n", codecs.decode(data[: limits.CARD_HEADER_BYTES], errors="ignore"))
    if not (opening := _OPENING.match(start)):
        if is_cut and re.fullmatch(r"[\s\ufeff-]*", start):
            raise _UnreadableCard(too_long)
        return "", 1
    rest = start[opening.end() :]
    if (closing := _CLOSING.search(rest)) and not (is_cut and closing.end() == len(rest)):
        return rest[: closing.start()], opening[0].count("\n") + 1
    if is_cut:
        raise _UnreadableCard(too_long)
    if _is_meant_as_yaml(rest):
        raise _UnreadableCard("its front matter has no closing `---` line")
    return "", 1


def _is_meant_as_yaml(block: str) -> bool:
    return bool(_FIRST_ENTRY.match(block) or _ENTRY.search(block))


def _entries(block: str, first_line: int) -> list[tuple[str, str]]:
    """Each value of each wanted key. The YAML is only composed, so no tag or alias is acted on."""
    if not block:
        return []
    from ruamel.yaml import YAML
    from ruamel.yaml.error import ReusedAnchorWarning

    try:
        with warnings.catch_warnings(action="error", category=ReusedAnchorWarning):  # as the Hub's client
            root = YAML(typ="base", pure=True).compose(block)
    except Exception as error:  # on bad input the parser also raises KeyError, AssertionError and others
        if not _is_meant_as_yaml(block) and "licen" not in block.lower():
            return []
        cause = _cause(error, block, first_line)
        raise _UnreadableCard(f"its front matter is not valid YAML ({cause})") from None
    if root is None or root.id != "mapping":
        if root is not None and re.search(r"license(?:_name)?\s*[:=]", block):
            raise _UnreadableCard("its front matter is not a set of `key: value` lines")
        return []
    said = []
    for key, node in _pairs(root):
        for item in node.value if node.id == "sequence" else [node]:
            if item.id != "scalar" or not str(item.tag).endswith(
                (":str", ":null", ":int", ":float", ":bool")
            ):
                line = first_line + item.start_mark.line
                raise _UnreadableCard(f"its `{key}` is neither a name nor a list of names (line {line:,})")
            said.append((key, item.value if item.style or item.value not in _NULLS else ""))
            if len(said) > limits.CARD_LICENSES:
                raise _UnreadableCard(f"it names more than {limits.CARD_LICENSES} licences")
    return [(key, value) for key, value in said if value]


def _pairs(root: Any) -> Iterator[tuple[str, Any]]:
    """The wanted entries of a mapping and of those that `<<` merges into it. A repeated key counts twice."""
    waiting, seen = [root], set()
    while waiting:
        if id(node := waiting.pop()) in seen:
            continue
        seen.add(id(node))
        if node.id == "sequence":
            waiting += node.value
        for key, value in node.value if node.id == "mapping" else ():
            if key.value == "<<" or str(key.tag).endswith(":merge"):
                waiting.append(value)
            elif key.id == "scalar" and key.value.lower() in _KEYS:
                yield key.value.lower(), value


def _cause(error: Exception, block: str, first_line: int) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if mark := getattr(error, "problem_mark", None):
        position, what = mark.index, text.shorten(str(getattr(error, "problem", None)), 80)
    elif (position := getattr(error, "position", None)) is not None:
        what = "a control character"
    else:
        return "a bad escape, anchor or directive"
    line = first_line + block.count("\n", 0, position)
    return f"{'a tab' if block.startswith(chr(9), position) else what} at line {line:,}"
