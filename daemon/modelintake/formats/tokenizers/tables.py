"""A tokenizer's vocabulary and merges, read a batch at a time so that the largest fit in little memory."""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import count
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from modelintake.formats.jsonfile import batches

# Byte-level BPE spells each byte as a visible character.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {chr(256 + at): byte for at, byte in enumerate(_HIDDEN)}
_MARKUP = re.compile(r"\s*[<\[].*[>\]]\s*", re.DOTALL)


class Tables(NamedTuple):
    """Each call reads its table from the start."""

    vocabulary: Callable[[], Iterator[dict[str, int]]]
    made: Callable[[], Iterator[list[str]]]  # the token that each merge makes, in the order of the merges
    is_list: bool = False  # a token's id is its place, so no id comes twice

    def tokens(self, ids: Collection[int]) -> dict[int, str]:
        wanted, found = set(ids), dict[int, str]()
        for batch in self.vocabulary() if wanted else ():
            if not wanted.isdisjoint(batch.values()):
                found |= {number: token for token, number in batch.items() if number in wanted}
            if len(found) == len(wanted):
                break
        return found


def readable(token: str) -> str:
    """A token as the text that it stands for."""
    try:
        return bytes(_BYTE_OF[char] for char in token).decode()
    except (KeyError, UnicodeDecodeError):
        return token.replace("▁", " ")


def is_wording(token: str) -> bool:
    """Whether a token is a piece of ordinary text, and not white space, punctuation or a tag."""
    return any(map(str.isalnum, readable(token))) and not _MARKUP.fullmatch(token)


class _Model(Struct):
    vocab: Raw = Raw(b"null")
    merges: Raw = Raw(b"null")
    continuing_subword_prefix: str | None = None


class _File(Struct):
    model: _Model


def of_json(data: bytes) -> Tables:
    """Of a `tokenizer.json`. This and the readers raise msgspec.DecodeError where it has another shape."""
    model = msgspec.json.decode(data, type=_File).model
    vocab, merges, prefix = memoryview(model.vocab), memoryview(model.merges), model.continuing_subword_prefix

    def vocabulary() -> Iterator[dict[str, int]]:
        if vocab[0] != ord("["):
            yield from batches(vocab, rb"\d\s*,", dict[str, int])
            return
        numbers = count()  # Unigram lists its tokens with their scores
        for batch in batches(vocab, rb"\]\s*,", list[tuple[str, float]]):
            yield {token: next(numbers) for token, _ in batch}

    def made() -> Iterator[list[str]]:
        if re.match(rb'\[\s*"', merges):
            for lines in batches(merges, rb'"\s*,', list[str]):
                yield [
                    line.replace(f" {prefix or ''}", "", 1)
                    for line in lines
                    if not line.startswith("#version")
                ]
        else:
            for pairs in batches(merges, rb"\]\s*,", list[tuple[str, str]]):
                yield [a + b.removeprefix(prefix) for a, b in pairs] if prefix else list(map("".join, pairs))

    return Tables(vocabulary, made, vocab[0] == ord("["))
