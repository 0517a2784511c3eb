"""JSON as the loaders read it, refusing whatever two of them could read differently."""

import codecs
import gc
import json
import secrets
from collections.abc import Iterator
from itertools import chain
from typing import Any, NoReturn

import msgspec
from msgspec import Raw, Struct

from modelintake.core import limits
from modelintake.core.errors import Refusal
from modelintake.formats import bad_downloads
from modelintake.formats.layout import over_limit
from modelintake.formats.report import Report, quote

Object = dict[str, Any]

RESAVE = "Download the file again, or save it as UTF-8 without a byte-order mark."
_CONTAINERS = {dict, list}
_SMALL_TABLE_BYTES = 64 * limits.KIB


class NotJson(Refusal):
    def __init__(self, message: str, fix: str | None = None, code: str = "malformed") -> None:
        super().__init__(code, message, fix=fix)


def parse(data: bytes, report: Report, *, finite: bool = False) -> Any:
    """`finite` is for files that Rust reads, which has no NaN or Infinity."""
    bad_downloads.check_tail(data)
    if data.startswith(codecs.BOM_UTF8):
        raise NotJson("It starts with a byte-order mark, which the loaders cannot read.", RESAVE)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data[:2]:
        raise NotJson("It is UTF-16, which the loaders cannot read.", RESAVE)
    if sum(map(data.count, (b",", b"[", b"{"))) > limits.JSON_ITEMS:  # known before they fill the memory
        raise over_limit("items", limits.JSON_ITEMS)

    def unique(pairs: list[tuple[str, Any]]) -> Object:
        made = dict(pairs)
        if len(made) < len(pairs):
            _repeated(pairs, report)
        return made

    # A tokenizer makes a million objects and no garbage; looking for some would double the time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return json.loads(data.decode(), object_pairs_hook=unique, parse_constant=_no_nan if finite else None)
    except UnicodeDecodeError as error:
        raise NotJson(f"It is not UTF-8, at byte {error.start:,}.", RESAVE) from None
    except json.JSONDecodeError as error:
        if error.pos >= len(error.doc) or error.msg.startswith("Unterminated string"):
            raise NotJson("The JSON is cut short.", code="incomplete") from None
        raise NotJson(f"It is not valid JSON: {error}.") from None
    except ValueError:
        raise NotJson("It holds a number of thousands of digits.") from None
    except RecursionError:
        raise over_limit("levels of nesting", limits.JSON_DEPTH) from None
    finally:
        if collecting:
            gc.enable()


class _Tables(Struct):
    vocab: Raw = Raw(b"null")
    merges: Raw = Raw(b"null")


class _Tokenizer(Struct):
    model: _Tables


def parse_tokenizer(data: bytes, report: Report) -> Any:
    """`tokenizer.json`, with its vocabulary and merges emptied where they are plain tables.

    They are nearly all of its 30 MB, hold no settings, and as objects take ten times as much memory.
    """
    try:
        model = msgspec.json.decode(data, type=_Tokenizer).model
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return parse(data, report, finite=True)
    # Each table gives way to a mark that the file cannot have guessed, and the rest gets the strict parser.
    mark, rest, cut = secrets.token_hex(), data, []
    for key, table in (("merges", memoryview(model.merges)), ("vocab", memoryview(model.vocab))):
        if len(table) > _SMALL_TABLE_BYTES and _is_plain_table(table):
            start = rest.find(table)
            rest = rest[:start] + f'"{mark}{key}"'.encode() + rest[start + len(table) :]
            cut.append(key)
    try:
        document = parse(rest, report, finite=True)
        if all(document["model"].pop(key) == mark + key for key in cut):
            return document
    except (Refusal, LookupError, AttributeError, TypeError):
        pass  # the whole file gives the right position in the message
    return parse(data, report, finite=True)


def _is_plain_table(table: memoryview) -> bool:
    """A list, or tokens with their numbers and none of them twice. Its syntax has been checked."""
    try:
        if table[0] == ord("["):
            decoder = codecs.getincrementaldecoder("utf-8")()
            for start in range(0, len(table), limits.MIB):
                decoder.decode(table[start : start + limits.MIB])
            return True
        source = bytes(table)
        colons = source.count(b":")
        if colons > limits.JSON_ITEMS or b"\\u003a" in source.lower():
            return False
        tokens = msgspec.json.decode(source, type=dict[str, int])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False
    return colons == len(tokens) + "".join(tokens).count(":")  # each entry has one outside its token


def _no_nan(token: str) -> NoReturn:
    raise NotJson(f"It holds {token}, which the tokenizer's reader rejects.")


def _repeated(pairs: list[tuple[str, Any]], report: Report) -> None:
    seen: Object = {}
    for key, value in pairs:
        if key in seen:
            if repr(seen[key]) != repr(value):  # `==` takes 1 for true, and NaN for no NaN
                raise Refusal(
                    "malformed", f"It gives {quote(key)} two values, so readers can disagree on it."
                )
            twice = key
        seen[key] = value
    report.add("irregular", f"It has the key {quote(twice)} twice, with the same value.")


def objects(document: Any) -> Iterator[tuple[tuple[str, ...], Object]]:
    """Every object at any depth, outermost first, with the keys that lead to it.

    A caller may remove entries from the object that it was given; they are then not entered.
    """
    waiting: list[tuple[tuple[str, ...], int, Any]] = [((), 1, document)]
    while waiting:
        keys, depth, value = waiting.pop()
        if type(value) not in _CONTAINERS:
            continue
        if depth > limits.JSON_DEPTH:
            raise over_limit("levels of nesting", limits.JSON_DEPTH)
        # Vocabularies and merges are long and flat. These tests on types get past them without a loop.
        if isinstance(value, dict):
            yield keys, value
            if not _CONTAINERS.isdisjoint(map(type, value.values())):
                inner = [((*keys, k), depth + 1, v) for k, v in value.items() if type(v) in _CONTAINERS]
                waiting += reversed(inner)
        elif (types := set(map(type, value))) == {list}:
            waiting.append((keys, depth + 1, list(chain.from_iterable(value))))
        elif types & _CONTAINERS:
            waiting += [(keys, depth + 1, item) for item in reversed(value) if type(item) in _CONTAINERS]
