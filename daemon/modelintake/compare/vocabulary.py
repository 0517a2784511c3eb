"""A tokenizer's tables by id, from each kind of file that holds them."""

import posixpath
import struct
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Raw, Struct

from modelintake.compare import values
from modelintake.compare.opened import OpenFile
from modelintake.core import filenames, limits
from modelintake.formats import companions, gguf

PREFIX = "tokenizer.ggml."
GGUF_TABLES = frozenset(PREFIX + name for name in ("tokens", "merges", "scores", "token_type"))
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)  # in SentencePiece and in GGUF


@dataclass
class Vocabulary:
    """A table is None where this kind of file has none."""

    tokens: dict[int, str] | None = None
    merges: list[str] | None = None  # each as GGUF spells it
    scores: dict[int, float] | None = None
    kinds: dict[int, int] | None = None
    rest: dict[str, Any] = field(default_factory=dict)  # what else the file says, and is not JSON


class _JsonTables(Struct):
    vocab: Raw = Raw(b"{}")
    merges: list[str | tuple[str, str]] | None = None


class _TokenizerFile(Struct):
    model: _JsonTables


def holds_tables(path: str) -> bool:
    name = filenames.base_name(path)
    return (
        name in ("vocab.json", "vocab.txt", "merges.txt")
        or filenames.is_fast_tokenizer_name(path)
        or filenames.is_sentencepiece_name(path)
    )


def read(file: OpenFile) -> Vocabulary | None:
    """Of a file that `holds_tables`. None if it turns out to be of another kind."""
    name, data = posixpath.basename(file.path).lower(), file.read(limits.JSON_BYTES)
    try:
        if name == "vocab.json":
            return Vocabulary(_by_id(msgspec.json.decode(data, type=dict[str, int])))
        if name.endswith(".json"):
            return _fast(data)
        if name.endswith(".txt"):
            lines = data.decode().replace("\r\n", "\n").removesuffix("\n").split("\n")
            if name == "vocab.txt":
                return Vocabulary(dict(enumerate(lines)))
            return Vocabulary(merges=lines[lines[0].startswith("#version") :])
        return _sentencepiece(data)
    except (ValueError, IndexError, struct.error):
        return None


def _by_id(vocabulary: dict[str, int]) -> dict[int, str]:
    tokens = {number: token for token, number in vocabulary.items()}
    if len(tokens) < len(vocabulary):  # a second token on one id must not hide behind the first
        for token, number in vocabulary.items():
            tokens[number] += "" if tokens[number] == token else f" or {token}"
    return tokens


def _fast(data: bytes) -> Vocabulary:
    tables = msgspec.json.decode(data, type=_TokenizerFile).model
    merges: list[Any] | None = tables.merges
    for rank, merge in enumerate(merges or ()):  # in place, since there may be half a million
        if merges and not isinstance(merge, str):
            merges[rank] = " ".join(part.replace(" ", "\u0120") for part in merge)
    vocabulary = msgspec.json.decode(tables.vocab, type=dict[str, int] | list[tuple[str, float]])
    if isinstance(vocabulary, dict):
        return Vocabulary(_by_id(vocabulary), merges)
    tokens = {number: token for number, (token, _) in enumerate(vocabulary)}
    return Vocabulary(tokens, merges, {number: score for number, (_, score) in enumerate(vocabulary)})


def _sentencepiece(data: bytes) -> Vocabulary:
    tokens, scores, kinds = dict[int, str](), dict[int, float](), dict[int, int]()
    rest: dict[str, str] = {}
    names = {2: "trainer_spec", 3: "normalizer_spec", 5: "denormalizer_spec"}
    for number, _, start, end in companions.protobuf_fields(data, 0, len(data)):
        if number != 1:
            name = names.get(number, f"field {number}")
            rest[name] = rest.get(name, "") + data[start:end].hex()
            continue
        piece = {
            key: data[first:last] for key, _, first, last in companions.protobuf_fields(data, start, end)
        }
        scores[len(tokens)] = struct.unpack("<f", piece.get(2, bytes(4)))[0]
        kinds[len(tokens)] = piece.get(3, bytes([NORMAL]))[0]
        tokens[len(tokens)] = piece.get(1, b"").decode(errors="surrogateescape")
    return Vocabulary(tokens, None, scores, kinds, rest)


def of_gguf(header: gguf.GgufHeader) -> Vocabulary:
    def by_id(name: str) -> dict[int, Any] | None:
        listed = values.gguf_value(header, PREFIX + name)
        return None if listed is None else dict(enumerate(listed))

    merges = values.gguf_value(header, f"{PREFIX}merges")
    return Vocabulary(by_id("tokens"), merges, by_id("scores"), by_id("token_type"))
