"""The safetensors reader: rules S1 to S15. It is stricter than the reference one."""

import json
import re
from typing import Any, NamedTuple, NoReturn

from modelintake.core import limits
from modelintake.core.errors import Refusal
from modelintake.formats import dtypes
from modelintake.formats.layout import Reading, Tensor, TensorLayout, over_limit
from modelintake.formats.report import Report, quote

_FIELDS = {"dtype", "shape", "data_offsets"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_U64_DIGITS = 20


class SafetensorsHeader(NamedTuple):
    layout: TensorLayout
    metadata: dict[str, str]


def reader(buffer: bytearray, report: Report) -> Reading[SafetensorsHeader]:
    """The layout is of use only if `report` got no refusal."""
    yield 8
    length = int.from_bytes(buffer[:8], "little")
    if not 2 <= length <= limits.SAFETENSORS_HEADER_BYTES:
        _malformed(f"This is no safetensors file: it gives its header a length of {length:,} bytes (S1).")
    yield 8 + length
    entries = _parse(buffer[8 : 8 + length], report)
    metadata: dict[str, str] = {}
    with report.catching():
        metadata = _metadata(entries.pop("__metadata__", None))
    if len(entries) > limits.TENSORS:
        raise over_limit("tensors", limits.TENSORS)
    tensors = []
    for name, entry in entries.items():
        try:
            tensors.append(_tensor(name, entry))
        except Refusal as refusal:
            report.adopt(refusal.finding)
            report.stop_at_flood()
    tensors.sort(key=lambda tensor: (tensor.start, tensor.size))
    end = 8 + length + (_contiguous(tensors) if len(tensors) == len(entries) else 0)
    return SafetensorsHeader(TensorLayout(tensors, 8 + length, end, end), metadata)


def _malformed(message: str) -> NoReturn:
    raise Refusal("malformed", message)


def _parse(data: bytearray, report: Report) -> dict[str, Any]:
    if not data.startswith(b"{"):
        _malformed("The header does not start with `{` (S3).")
    if data.count(b'"data_offsets"') > limits.TENSORS:  # known long before the JSON could be parsed
        raise over_limit("tensors", limits.TENSORS)
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_int=_integer, parse_constant=_constant)
    try:
        source = data.decode()
        parsed: tuple[dict[str, Any], int] = decoder.raw_decode(source)
    except UnicodeDecodeError:
        _malformed("The header is not UTF-8 (S2).")
    except ValueError as error:
        _malformed(f"The header is not JSON: {error}.")
    except RecursionError:
        _malformed("The header is nested too deeply (S14).")
    entries, end = parsed
    padding = source[end:].strip(" ")
    if padding.strip(" \t\r\n"):
        _malformed("The header holds more than spaces after its closing brace (S4).")
    if padding:
        report.add("irregular", "The header is padded with tabs or line ends, not spaces (S4).")
    return entries


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    made = {}
    for key, value in pairs:
        if key in made:
            _malformed(f"The header has the key {quote(key)} twice, so readers can disagree on it (S5).")
        made[key] = value
    return made


def _integer(digits: str) -> int:
    if digits.startswith("-") or len(digits) > _U64_DIGITS:
        _malformed(f"The header holds {quote(digits)}, which is no size or offset (S9).")
    return int(digits)


def _constant(token: str) -> NoReturn:
    _malformed(f"The header holds {token}, which is not JSON (S14).")


def _metadata(value: object) -> dict[str, str]:
    if value is None:
        return {}
    if not isinstance(value, dict) or not all(isinstance(item, str) for item in value.values()):
        _malformed("`__metadata__` is not an object of strings (S6).")
    if any(map(_SURROGATE.search, (*value, *value.values()))):
        _malformed("`__metadata__` holds half a surrogate pair (S2).")
    return value


def _whole_numbers(value: object) -> bool:
    return isinstance(value, list) and all(type(item) is int for item in value)  # True is an int too


def _tensor(name: str, entry: object) -> Tensor:
    def wrong(problem: str) -> NoReturn:
        _malformed(f"The tensor {quote(name)} {problem}.")

    if not name or _CONTROL.search(name):
        wrong("has an empty name or a control character in it (S15)")
    if _SURROGATE.search(name):
        wrong("has half a surrogate pair in its name (S2)")
    if not isinstance(entry, dict) or entry.keys() != _FIELDS:
        wrong("is not an object of just `dtype`, `shape` and `data_offsets` (S7)")
    dtype, shape, offsets = entry["dtype"], entry["shape"], entry["data_offsets"]
    if not isinstance(dtype, str):
        wrong("has a dtype that is not a string (S7)")
    if not (kind := dtypes.SAFETENSORS.get(dtype)):
        raise Refusal(
            "malformed",
            f"The tensor {quote(name)} has the unsupported dtype {quote(dtype)} (S8).",
            fix="Use a build of the model in another dtype, or a newer modelintake.",
        )
    if not _whole_numbers(shape) or not _whole_numbers(offsets) or len(offsets) != 2:
        wrong("needs a shape of whole numbers and exactly two offsets (S9)")
    bits, elements = kind.size * 8 // kind.elements, 1
    for dimension in shape:
        elements *= dimension
        if dimension >= 2**63 or elements >= 2**64:
            wrong("has a shape that overflows (S10)")
    if elements * bits >= 2**64:
        wrong("has a shape that overflows (S10)")
    start, end = offsets
    if elements * bits != (end - start) * 8:
        wrong(f"has {end - start:,} bytes for {elements:,} values of {dtype} (S11)")
    return Tensor(name, kind, tuple(shape), start, end - start)


def _contiguous(tensors: list[Tensor]) -> int:
    """Where the data ends."""
    end = 0
    for tensor in tensors:
        if tensor.start != end:
            how = "overlaps the one before it" if tensor.start < end else "has unused bytes before it"
            _malformed(f"The tensor {quote(tensor.name)} {how} (S12).")
        end += tensor.size
    return end
