"""The GGUF reader: rules G1 to G14. Arrays are stepped over, not decoded, which is what makes it fast."""

import math
import re
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, NoReturn

from modelintake.core import limits
from modelintake.core.errors import Refusal
from modelintake.formats import dtypes
from modelintake.formats.layout import Reading, Tensor, TensorLayout, over_limit
from modelintake.formats.report import Report, quote

U16, U32, I32, BOOL, STRING, ARRAY = 2, 4, 5, 7, 8, 9
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "B", 10: "Q", 11: "q", 12: "d"}
_LENGTH = struct.Struct("<Q")
# These four are llama.cpp's own bounds.
_LONGEST = 2**30
_NAME_BYTES = 63
_DIMENSIONS = 4
_ALIGNMENT = 32
_EARLY_MXFP4 = 4
# Any file for llama.cpp has one of these. Image and video models have none, and are read with wider bounds.
_LLAMA_KEY = re.compile(r"tokenizer\.|split\.|clip\.|adapter\.|[^.]*\.(?:block_count|context_length)\Z")
_ZEROS = bytes(64 * limits.KIB)


class Array(NamedTuple):
    item_type: int
    length: int
    start: int


class Value(NamedTuple):
    type: int
    value: int | float | bytes | Array


class GgufHeader(NamedTuple):
    layout: TensorLayout
    metadata: dict[str, Value]
    data: bytearray  # the file's first bytes, which arrays point into
    length: int  # before the padding

    def text(self, key: str) -> str | None:
        found = self.metadata.get(key)
        return found.value.decode(errors="replace") if found and isinstance(found.value, bytes) else None

    def integer(self, key: str) -> int | None:
        found = self.metadata.get(key)
        return found.value if found and isinstance(found.value, int) else None

    def array(self, key: str) -> Array | None:
        found = self.metadata.get(key)
        return found.value if found and isinstance(found.value, Array) else None

    def strings(self, array: Array) -> Iterator[bytes]:
        data, position = bytes(self.data), array.start
        for _ in range(array.length):
            start = position + 8
            position = start + _LENGTH.unpack_from(data, position)[0]
            yield data[start:position]


def _malformed(message: str, fix: str | None = None) -> NoReturn:
    raise Refusal("malformed", message, fix=fix)


class _Cursor:
    def __init__(self, buffer: bytearray, report: Report) -> None:
        self.buffer, self.report, self.position = buffer, report, 0

    def reach(self, end: int) -> Reading[None]:
        if end > limits.GGUF_HEADER_BYTES:
            raise over_limit("bytes of header", limits.GGUF_HEADER_BYTES)
        if end > len(self.buffer):
            yield end

    def take(self, size: int) -> Reading[bytes]:
        start, self.position = self.position, self.position + size
        yield from self.reach(self.position)
        return bytes(self.buffer[start : self.position])

    def numbers(self, layout: str) -> Reading[tuple[Any, ...]]:
        return struct.unpack(f"<{layout}", (yield from self.take(struct.calcsize(f"<{layout}"))))

    def string(self) -> Reading[bytes]:
        (length,) = yield from self.numbers("Q")
        return (yield from self.take(_possible(length)))

    def name(self, what: str) -> Reading[str]:
        data = yield from self.string()
        if len(data) > limits.GGUF_KEY_BYTES:
            _malformed(f"A {what} is {len(data):,} bytes long (G5).")
        if b"\0" in data:  # llama.cpp stops at it, and would see another name than we do
            self.report.add("malformed", f"The {what} {quote(data)} holds a NUL (G5).")
        try:
            return data.decode()
        except UnicodeDecodeError:
            _malformed(f"The {what} {quote(data)} is not UTF-8 (G5).")

    def skip_strings(self, count: int) -> Reading[None]:
        buffer, position, unpack = self.buffer, self.position, _LENGTH.unpack_from
        last, length = min(len(buffer), limits.GGUF_HEADER_BYTES) - 8, 0
        for _ in range(count):
            if position > last:
                _possible(length)
                yield from self.reach(position + 8)
                last = min(len(buffer), limits.GGUF_HEADER_BYTES) - 8
            (length,) = unpack(buffer, position)
            position += 8 + length
        _possible(length)
        yield from self.reach(position)
        self.position = position

    def value(self, key: str) -> Reading[Value]:
        (kind,) = yield from self.numbers("i")
        if kind == STRING:
            return Value(kind, (yield from self.string()))
        if kind != ARRAY:
            data = yield from self.scalars(key, kind, 1)
            return Value(kind, struct.unpack(f"<{_SCALARS[kind]}", data)[0])
        item_type, length = yield from self.numbers("iQ")
        array = Array(item_type, _possible(length), self.position)
        if length > limits.GGUF_ARRAY_ITEMS:
            raise over_limit(f"items in {quote(key)}", limits.GGUF_ARRAY_ITEMS)
        if item_type == STRING:
            yield from self.skip_strings(length)
        else:
            yield from self.scalars(key, item_type, length)
        return Value(kind, array)

    def scalars(self, key: str, kind: int, count: int) -> Reading[bytes]:
        if kind not in _SCALARS:
            what = "a nested array" if kind == ARRAY else f"of the unknown type {kind}"
            _malformed(f"The value of {quote(key)} is {what}, which llama.cpp cannot read (G6).")
        data = yield from self.take(count * struct.calcsize(_SCALARS[kind]))
        if kind == BOOL and data.strip(b"\0\1"):
            self.report.add("malformed", f"{quote(key)} holds a bool that is neither 0 nor 1 (G7).")
        return data


def _possible(length: int) -> int:
    if length > _LONGEST:
        _malformed(f"The header gives a string or an array a length of {length:,} (G3).")
    return length


def reader(buffer: bytearray, report: Report) -> Reading[GgufHeader]:
    """The layout is of use only if `report` got no refusal."""
    cursor = _Cursor(buffer, report)
    tensor_count, key_count = yield from _counts(cursor)
    metadata: dict[str, Value] = {}
    for _ in range(key_count):
        key = yield from cursor.name("key")
        if not key or key in metadata:
            report.add("malformed", f"The key {quote(key)} is empty or comes twice (G4).")
        metadata[key] = yield from cursor.value(key)
        report.stop_at_flood()
    alignment = _alignment(metadata.get("general.alignment"), report)

    most_dimensions, name_bytes = _DIMENSIONS, _NAME_BYTES
    if not any(map(_LLAMA_KEY.match, metadata)):
        most_dimensions, name_bytes = limits.GGUF_DIMENSIONS, limits.GGUF_NAME_BYTES

    tensors: dict[str, Tensor] = {}
    end: int | None = 0  # unknown after a faulty tensor
    for _ in range(tensor_count):
        name = yield from cursor.name("tensor name")
        (rank,) = yield from cursor.numbers("I")
        if rank > most_dimensions:
            _malformed(f"The tensor {quote(name)} has {rank:,} dimensions: not loadable by llama.cpp (G10).")
        *dimensions, type_id, start = yield from cursor.numbers(f"{rank}qiQ")
        try:
            if len(name.encode()) > name_bytes:
                long = f"The tensor {quote(name)} has a name of over {name_bytes} bytes"
                _malformed(f"{long}: not loadable by llama.cpp (G9).")
            tensor = _tensor(name, dimensions, type_id, start, metadata)
            if name in tensors:
                _malformed(f"The tensor {quote(name)} comes twice (G9).")
            if end is not None and start != _round_up(end, alignment):
                _malformed(f"The tensor {quote(name)} does not start where the one before it ends (G12).")
            tensors[name], end = tensor, start + tensor.size
        except Refusal as refusal:
            report.adopt(refusal.finding)
            end = None
        report.stop_at_flood()

    data_start = _round_up(cursor.position, alignment)
    last = data_start + (end or 0) if tensors else cursor.position
    layout = TensorLayout(list(tensors.values()), data_start, last, _round_up(last, alignment))
    return GgufHeader(layout, metadata, buffer, cursor.position)


def _counts(cursor: _Cursor) -> Reading[tuple[int, int]]:
    if (yield from cursor.take(4)) != b"GGUF":
        _malformed("This is no GGUF file: it does not start with `GGUF` (G1).")
    version, tensor_count, key_count = yield from cursor.numbers("Iqq")
    if version and not version & 0xFFFF:
        _malformed("The file is big-endian, so this machine cannot load it (G1).", "Use the usual build.")
    if version not in (2, 3):
        _malformed(f"It is GGUF version {version}; llama.cpp reads 2 and 3 (G1).", "Use a current build.")
    if tensor_count < 0 or key_count < 0:
        _malformed("The count of tensors or of keys is negative (G2).")
    if tensor_count > limits.TENSORS:
        raise over_limit("tensors", limits.TENSORS)
    if key_count > limits.GGUF_KEYS:
        raise over_limit("metadata keys", limits.GGUF_KEYS)
    return tensor_count, key_count


def _alignment(given: Value | None, report: Report) -> int:
    if given is None:
        return _ALIGNMENT
    if given.type != U32 or not isinstance(given.value, int) or given.value.bit_count() != 1:
        _malformed("`general.alignment` is not a u32 that is a power of two (G8).")
    if given.value < 8:
        report.add("irregular", f"`general.alignment` is only {given.value} (G8).")
    return given.value


def _round_up(position: int, alignment: int) -> int:
    return position + -position % alignment


def _tensor(name: str, dimensions: list[int], type_id: int, start: int, metadata: dict[str, Value]) -> Tensor:
    def wrong(problem: str, fix: str | None = None) -> NoReturn:
        _malformed(f"The tensor {quote(name)} {problem}.", fix)

    if min(dimensions, default=0) < 0 or math.prod(filter(None, dimensions)) >= 2**63:
        wrong("has a negative dimension, or a shape that overflows (G10)")
    if type_id == _EARLY_MXFP4 and metadata.get("general.architecture") == Value(STRING, b"gptoss"):
        fix = "Update Ollama on the workstation and pull the model again: its library has a newer file."
        wrong(f"has type {type_id}, which Ollama used for MXFP4 until October 2025 (G11)", fix)
    if type_id in dtypes.GGUF_REMOVED:
        wrong(f"has type {type_id}, which llama.cpp has removed (G11)", "Re-quantise the model.")
    if not (kind := dtypes.GGUF.get(type_id)):
        wrong(
            f"has the unsupported type {type_id} (G11)", "Use another quantisation, or a newer modelintake."
        )
    if (dimensions or [1])[0] % kind.elements:
        wrong(f"has rows that are not whole blocks of {kind.name} (G11)")
    size = math.prod(dimensions) // kind.elements * kind.size
    if start + size >= 2**64:
        wrong("has a size that overflows (G11)")
    return Tensor(name, kind, tuple(reversed(dimensions)), start, size)


def check_padding(header: GgufHeader, file: BinaryIO) -> None:
    """G14: nothing is hidden between the tensors."""
    layout = header.layout
    starts = [layout.data_start + tensor.start for tensor in layout.tensors]
    ends = [start + tensor.size for start, tensor in zip(starts, layout.tensors, strict=True)]
    for gap_start, gap_end in zip([header.length, *ends], [*starts, layout.padded_end], strict=True):
        for position in range(gap_start, gap_end, len(_ZEROS)):
            file.seek(position)
            if not _ZEROS.startswith(file.read(min(len(_ZEROS), gap_end - position))):
                _malformed(f"The padding at byte {position:,} is not zero (G14).")
