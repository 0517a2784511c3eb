"""Settings as flat tables of plain values, and the differences between two such tables."""

import json
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from modelintake.core import text
from modelintake.formats import gguf

_ARRAYS = {0: "u1", 1: "i1", 2: "<u2", 3: "<i2", 4: "<u4", 5: "<i4", 6: "<f4", 7: "?", 10: "<u8"}
_ARRAYS |= {11: "<i8", 12: "<f8"}
_F32 = 6


def gguf_value(header: gguf.GgufHeader, key: str) -> Any:
    """A metadata value as JSON would hold it, or None. Bytes that are not UTF-8 stay apart from any text."""
    if key not in header.metadata:
        return None
    kind, value = header.metadata[key]
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if not isinstance(value, gguf.Array):
        return bool(value) if kind == gguf.BOOL else float(str(np.float32(value))) if kind == _F32 else value
    if value.item_type == gguf.STRING:
        return [item.decode(errors="surrogateescape") for item in header.strings(value)]
    return np.frombuffer(header.data, _ARRAYS[value.item_type], value.length, value.start).tolist()


def flattened(document: Any, prefix: str = "") -> dict[str, Any]:
    """Each value in nested objects, under its dotted path. A list is one value, unless it holds objects."""
    if isinstance(document, list) and document and all(isinstance(item, dict) for item in document):
        document = dict(enumerate(document))
    if not isinstance(document, dict) or not (document or not prefix):
        return {prefix: document}
    flat: dict[str, Any] = {}
    for key, value in document.items():
        name = (
            json.dumps(key) if "." in str(key) or not str(key) else str(key)
        )  # so that no two paths are one
        flat |= flattened(value, f"{prefix}.{name}" if prefix else name)
    return flat


def is_same(a: Any, b: Any) -> bool:
    """1 is 1.0 and is not `true`, and a NaN is itself."""
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(is_same, a, b))
    return bool(a == b or (a != a and b != b)) and isinstance(a, bool) == isinstance(b, bool)


def is_same_in_f32(a: Any, b: Any) -> bool:
    if isinstance(a, float) or isinstance(b, float):
        try:
            return struct.pack("f", a) == struct.pack("f", b)
        except (struct.error, OverflowError):
            return False
    return is_same(a, b)


def shown(value: Any, length: int = 200) -> str:
    cut = value[:length] if isinstance(value, str | list) else value
    return text.shorten(json.dumps(cut, ensure_ascii=False), length)


def shared(a: Sequence[object], b: Sequence[object]) -> int:
    """The length of the start that two sequences have in common."""
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def change(a: Any, b: Any) -> str:
    """None stands for a setting that is absent."""
    if a is None or b is None:
        return f"Only {'B' if a is None else 'A'} sets it, to {shown(b if a is None else a)}."
    if type(a) is type(b) and isinstance(a, str | list) and shown(a) == shown(b):
        same = shared(a, b)
        return f"From place {same:,} on, it is {shown(a[same:])} in A, and {shown(b[same:])} in B."
    return f"It is {shown(a)} in A, and {shown(b)} in B."


def changes(a: Mapping[str, Any], b: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each key whose value differs, with a sentence that says how."""
    for key in {**a, **b}:
        if not is_same(a.get(key), b.get(key)):
            yield key, change(a.get(key), b.get(key))
        elif (key in a) != (key in b):  # `null` can switch a default off
            yield key, f"Only {'A' if key in a else 'B'} sets it, to null."
