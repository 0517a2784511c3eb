"""What has to be read out of a GGUF model before Ollama gets it. Imported only in a confined child."""

import hashlib
import struct
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from modelintake.core import limits
from modelintake.core.errors import Refusal
from modelintake.formats import dtypes, gguf, layout
from modelintake.formats.report import Report

_TYPE_IDS = {kind.name: number for number, kind in dtypes.GGUF.items()}
_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIifBQqd", strict=True))


class Merge(Struct, frozen=True):
    shards: list[str]
    hashes: list[str]
    out: str


def merge(request: Merge) -> str:
    """Write the shards as one file, and return its SHA-256."""
    digest = hashlib.sha256()
    with open(request.out, "xb") as out:
        for chunk in _merged(request):
            digest.update(chunk)
            out.write(chunk)
    return digest.hexdigest()


def _header(path: str) -> gguf.GgufHeader:
    with open(path, "rb") as file:
        return layout.read(gguf.reader, file, Report())


def _merged(request: Merge) -> Iterator[bytes]:
    for path, expected in zip(request.shards, request.hashes, strict=True):
        with open(path, "rb") as file:  # Ollama can check only the hash that we work out below
            if hashlib.file_digest(file, "sha256").hexdigest() != expected:
                raise Refusal("damaged", f"{Path(path).name} no longer has its hash.")
    first = _header(request.shards[0])
    layouts = [_header(path).layout for path in request.shards]
    alignment = first.integer("general.alignment") or 32
    keys = [
        _string(key.encode()) + _value(first, key) for key in first.metadata if not key.startswith("split.")
    ]
    entries, offset = [], 0
    for tensor in (tensor for shard in layouts for tensor in shard.tensors):
        rank, type_id = len(tensor.shape), _TYPE_IDS[tensor.type.name]
        entry = struct.pack(f"<I{rank}qiQ", rank, *tensor.shape[::-1], type_id, offset)
        entries.append(_string(tensor.name.encode()) + entry)
        offset += tensor.size + -tensor.size % alignment
    head = b"".join([b"GGUF", struct.pack("<Iqq", 3, len(entries), len(keys)), *keys, *entries])
    yield head + bytes(-len(head) % alignment)
    for path, shard in zip(request.shards, layouts, strict=True):
        with open(path, "rb") as file:
            for tensor in shard.tensors:
                file.seek(shard.data_start + tensor.start)
                for done in range(0, tensor.size, limits.MIB):
                    yield file.read(min(limits.MIB, tensor.size - done))
                yield bytes(-tensor.size % alignment)


def _string(data: bytes) -> bytes:
    return struct.pack("<Q", len(data)) + data


def _value(header: gguf.GgufHeader, key: str) -> bytes:
    kind, value = header.metadata[key]
    if isinstance(value, bytes):
        return struct.pack("<i", kind) + _string(value)
    if not isinstance(value, gguf.Array):
        return struct.pack(f"<i{_SCALARS[kind]}", kind, value)
    if value.item_type == gguf.STRING:
        length = sum(8 + len(item) for item in header.strings(value))
    else:
        length = value.length * struct.calcsize(f"<{_SCALARS[value.item_type]}")
    items = header.data[value.start : value.start + length]
    return struct.pack("<iiQ", kind, value.item_type, value.length) + items
