"""JSON as the loaders read it, refusing whatever two of them could read differently."""

import codecs
import gc
import json
from collections.abc import Iterator
from itertools import chain
from typing import Any, NoReturn

from modelintake.core import limits
from modelintake.core.errors import Refusal
from modelintake.formats.layout import over_limit
from modelintake.formats.report import Report, quote

Object = dict[str, Any]

_RESAVE = "Download the file again, or save it as UTF-8 without a byte-order mark."
_CONTAINERS = {dict, list}


class NotJson(Refusal):
    def __init__(self, message: str, fix: str | None = None, code: str = "malformed") -> None:
        super().__init__(code, message, fix=fix)


def parse(data: bytes, report: Report, *, finite: bool = False) -> Any:
    """`finite` is for files that Rust reads, which has no NaN or Infinity."""
    if data.startswith(codecs.BOM_UTF8):
        raise NotJson("It starts with a byte-order mark, which the loaders cannot read.", _RESAVE)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data[:2]:
        raise NotJson("It is UTF-16, which the loaders cannot read.", _RESAVE)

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
        raise NotJson(f"It is not UTF-8, at byte {error.start:,}.", _RESAVE) from None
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


def _no_nan(token: str) -> NoReturn:
    raise NotJson(f"It holds {token}, which the tokenizer's reader rejects.")


def _repeated(pairs: list[tuple[str, Any]], report: Report) -> None:
    seen: Object = {}
    for key, value in pairs:
        if key in seen:
            if repr(seen[key]) != repr(value):  # `==` takes 1 for true, and NaN for no NaN
                raise Refusal("malformed", f"It gives {quote(key)} two values, so readers can disagree on it.")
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
