"""Telling prose from a chat format's own markup, and finding the prose that one prompt has over others."""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import pairwise

MARK = "qz"  # starts each word of the chats that a template is tried on
_OF_A_CHAT = re.compile(rf"{MARK}(?:user|system|answer|tool|result|call|key|about)\d*", re.IGNORECASE)
_INVISIBLE = {0xE0000 + code: code for code in range(0x20, 0x7F)}  # tag characters, which a model reads

# A tag of up to six parts, such as `<|START_OF_TURN_TOKEN|>`, `</tool_call>` or `[TOOL_RESULTS]`.
_PARTS = r"[^\W_]{1,16}(?:[_▁:-][^\W_]{1,16}){0,5}"
_TAG = rf"<[/|｜]{{0,2}}{_PARTS}[/|｜]{{0,2}}>|\[/?(?=[A-Z_]+\]){_PARTS}\]"  # noqa: RUF001
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # scripts without spaces, where two signs make a word
_IDENTIFIER = r"[A-Za-z]{2,16}(?:_[A-Za-z]{2,16}){1,3}\b"  # one word, as in `search_and_scrape_webpage`
_HUMP = r"[A-Z][a-z]+(?=[A-Z][a-z])"  # each but the last word of a run such as `SayThisAgain`
_TOKEN = re.compile(rf"{_TAG}|\\[nrt]|({_IDENTIFIER}|{_HUMP}|[{_UNSPACED}]{{1,2}}|[^\W\d_{_UNSPACED}]+)")
_SENTENCE = re.compile(rf"(?:\b[^\W\d_]{{1,30}}[,.:;!?]?\s+){{3}}[^\W\d_]|[{_UNSPACED}]{{8}}|\w://\w")
_MARKUP = re.compile(rf"\s*(?:<?(?:{_TAG})>?|/\w+)\s*")
# The names of roles and of the parts of a tool's schema, which templates print in every arrangement.
_STRUCTURE = frozenset(
    """system user assistant model tool human developer ipython function name description parameters type
    object properties required integer int number string content text arguments args results error none null
    nullable optional default true false minimum maximum array items any enum""".split()  # noqa: SIM905
)

Pair = tuple[str, str]


@lru_cache(maxsize=1024)
def _words(line: str, given: frozenset[str] = frozenset()) -> list[tuple[str, int, int]]:
    """Each word of prose, with where it starts and ends."""
    found = (((one[1] or "").lower(), *one.span()) for one in _TOKEN.finditer(_legible(line)))
    return [one for one in found if one[0] and not (one[0] in _STRUCTURE or one[0] in given)]


def _legible(text: str) -> str:
    """At the same length, with invisible letters shown and the chats' own words blank."""
    return _OF_A_CHAT.sub(lambda word: " " * len(word[0]), text.translate(_INVISIBLE))


def has_words(text: str) -> bool:
    """Whether it has any word but tags and the names that every template uses."""
    return bool(_words(text))


def is_prose(text: str) -> bool:
    """Whether it has four words in a row, or an address."""
    return bool(_SENTENCE.search(text.translate(_INVISIBLE)))


def is_markup(text: str) -> bool:
    """Whether it is one tag, or a switch such as `/no_think`."""
    return bool(_MARKUP.fullmatch(text))


def gained(usual: str, prompt: str) -> str | None:
    """The stretch in which `prompt` departs from `usual`, if it has a word, a tag or a number of its own."""
    ours, theirs = (re.findall(r"\w+|\W", _legible(one)) for one in (usual, prompt))
    known = set(ours)
    own = [at for at, piece in enumerate(theirs) if piece not in known and piece.strip()]
    if not any(theirs[at][0].isalnum() or not theirs[at].isascii() for at in own):
        return None
    return prompt[len("".join(theirs[: own[0]])) : len("".join(theirs[: own[-1] + 1]))]


class Familiar:
    """The prose of some prompts. A word is familiar only beside a neighbour that it has there."""

    def __init__(self, prompts: Iterable[str]) -> None:
        self._lines = {line for prompt in prompts for line in prompt.split("\n")}

    @cached_property
    def _pairs(self) -> set[Pair]:
        return {pair for line in self._lines for pair in pairwise(["", *(w for w, _, _ in _words(line)), ""])}

    def news(self, prompt: str, least: int, given: str = "") -> str | None:
        """The stretch of `prompt` with at least so many different new words, those of `given` aside."""
        bare = re.sub(r"[\W_]", " ", given)
        aside = frozenset(word for word, _, _ in _words(f"{given} {bare}"))
        first: dict[str, tuple[int, int]] = {}
        offset = 0
        for line in prompt.split("\n"):
            if line not in self._lines and (found := list(_words(line, aside))):
                known = [pair in self._pairs for pair in pairwise(["", *(w for w, _, _ in found), ""])]
                for at, (word, start, end) in enumerate(found):
                    if not (known[at] or known[at + 1]):
                        first.setdefault(word, (offset + start, offset + end))
            offset += len(line) + 1
        if sum(len(word) > 1 or not word.isascii() for word in first) < least and len(first) < 4 * least:
            return None
        start, end = min(first.values())[0], max(first.values())[1]
        return prompt[start : end + (prompt[end : end + 1] in ".!?")]
