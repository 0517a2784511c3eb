"""JSON as the loaders read it, refusing whatever two of them could read differently."""

import codecs
import gc
import json
import re
import secrets
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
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
_BATCH_BYTES = 256 * limits.KIB
_ESCAPED_COLON = re.compile(rb"\\u003[aA]")
_BUCKET_ENDS = [number * 2**59 for number in range(-15, 17)]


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
    tables = {"merges": memoryview(model.merges), "vocab": memoryview(model.vocab)}
    cuts = sorted(
        (data.find(table), key)
        for key, table in tables.items()
        if len(table) > _SMALL_TABLE_BYTES and _is_plain_table(table)
    )
    mark, pieces, done = secrets.token_hex(), [], 0
    for start, key in cuts:
        if start >= done:
            pieces += [data[done:start], f'"{mark}{key}"'.encode()]
            done = start + len(tables[key])
    try:
        document = parse(b"".join([*pieces, data[done:]]), report, finite=True)
        if all(document["model"].pop(key) == mark + key for _, key in cuts):
            return document
    except (Refusal, LookupError, AttributeError, TypeError):
        pass  # the whole file gives the right position in the message
    return parse(data, report, finite=True)


def _is_plain_table(table: memoryview) -> bool:
    """A list, or tokens with their numbers and none of them twice. Its syntax has been checked."""
    decoder, colons = codecs.getincrementaldecoder("utf-8")(), 0
    try:
        for start in range(0, len(table), limits.MIB):
            colons += decoder.decode(table[start : start + limits.MIB]).count(":")
        if table[0] == ord("["):
            return True
        if colons > limits.JSON_ITEMS or _ESCAPED_COLON.search(table):
            return False
        hashes = _Hashes()
        for tokens in batches(table, rb"\d\s*,", dict[str, int]):
            colons -= len(tokens) + "".join(tokens).count(":")  # each entry has one outside its token
            hashes.add(tokens)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False
    return colons == 0 and hashes.are_distinct()


class _Hashes:
    """Eight bytes for each token, where a set of them would take a hundred."""

    def __init__(self) -> None:
        self._buckets = [array("q") for _ in _BUCKET_ENDS]

    def add(self, tokens: Iterable[str]) -> None:
        hashes, start = sorted(map(hash, tokens)), 0
        for bucket, end in zip(self._buckets, _BUCKET_ENDS, strict=True):
            stop = bisect_left(hashes, end)
            bucket.fromlist(hashes[start:stop])
            start = stop

    def are_distinct(self) -> bool:
        return all(len(set(bucket)) == len(bucket) for bucket in self._buckets)


def batches(table: memoryview, item_end: bytes, kind: Any) -> Iterator[Any]:
    """A JSON list or object in pieces. A cut that falls inside a string does not parse, and is moved on."""
    if table[0] not in b"[{":
        return
    start, reach, ends = 1, _BATCH_BYTES, re.compile(item_end)
    while start < len(table):
        stop = cut.end() if (cut := ends.search(table, start + reach)) else len(table)
        try:
            batch = msgspec.json.decode(b"".join((table[:1], table[start : stop - 1], table[-1:])), type=kind)
        except msgspec.DecodeError:
            if not cut:
                raise
            reach = (stop - start) * 9 // 8
            continue
        yield batch
        start, reach = stop, _BATCH_BYTES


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
