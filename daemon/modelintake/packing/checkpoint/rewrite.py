"""Writing a set of checkpoints out as safetensors. The same input always gives the same bytes."""

import errno
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import BinaryIO

import msgspec

from modelintake.core import limits, text
from modelintake.core.errors import Failure, Refusal
from modelintake.core.findings import finding
from modelintake.core.tasks import Conversion, ConvertRequest
from modelintake.packing.checkpoint.container import Checkpoint, most_bytes, read_checkpoint, too_much_growth
from modelintake.packing.checkpoint.opcodes import StridedTensor
from modelintake.packing.checkpoint.values import blocks

_ONE_REVISION = "Download the index and all its shards again, from one revision."


class _ShardIndex(msgspec.Struct):
    weight_map: dict[str, str]


def convert(request: ConvertRequest) -> Conversion:
    """Raises Refusal, which names the file at fault."""
    homes = _homes(request)
    shards = _shards(request, homes)
    is_sharded = len(shards) > 1
    made, notes, weight_map, total = [], [], dict[str, str](), 0
    for number, shard in enumerate(shards):
        count = f"-{number + 1:05}-of-{len(shards):05}" if is_sharded else ""
        path, source = f"{request.stem}{request.variant}{count}.safetensors", Path(request.pickles[shard])
        scratch, target = Path(request.out, "unpacked"), Path(request.out, str(number))
        with _about(shard), source.open("rb") as file, scratch.open("w+b") as spare, target.open("xb") as out:
            checkpoint = read_checkpoint(file, spare)
            tensors = _own(checkpoint.tensors, shard, homes, weight_map)
            total += write_safetensors(checkpoint._replace(tensors=tensors), out, source.stat().st_size)
        scratch.unlink()
        weight_map |= dict.fromkeys(tensors, posixpath.basename(path))
        made.append((path, shard))
        if checkpoint.left_out:
            message = f"These entries of the checkpoint are left out: {text.some(checkpoint.left_out)}."
            notes.append(finding("set-aside", message, file=shard))
    if is_sharded:
        index = {"metadata": {"total_size": total}, "weight_map": dict(sorted(weight_map.items()))}
        with _about(shards[0]):
            Path(request.out, str(len(made))).write_bytes(
                msgspec.json.format(msgspec.json.encode(index)) + b"\n"
            )
        path = f"{request.stem}.safetensors.index{request.variant}.json"
        made.append((path, request.index[0] if request.index else shards[0]))
    return Conversion(tuple(made), tuple(notes))


def write_safetensors(checkpoint: Checkpoint, out: BinaryIO, source_size: int) -> int:
    """Gives the bytes of the values. Wider types go first, so that each tensor is aligned."""
    tensors = sorted(checkpoint.tensors.items(), key=lambda item: (-item[1].kind.size, item[0]))
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in tensors:
        start, end = end, end + prod(tensor.shape) * tensor.kind.size
        header[name] = {"dtype": tensor.kind.name, "shape": tensor.shape, "data_offsets": (start, end)}
    if end > most_bytes(source_size):
        raise too_much_growth()
    encoded = msgspec.json.encode(header)
    encoded += b" " * (-len(encoded) % 8)
    out.write(len(encoded).to_bytes(8, "little") + encoded)
    for _, tensor in tensors:
        for block in blocks(tensor, *checkpoint.places[tensor.storage.key]):
            out.write(block)
    return end


@contextmanager
def _about(path: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        found = refusal.finding
        raise Refusal(found.code, found.message, file=found.file or path, fix=found.fix) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        fix = (
            "The conversion is written to a temporary folder. Free some room, or set TMPDIR to a larger disk."
        )
        raise Failure(
            "no-space", "The disk filled up while this was converted.", file=path, fix=fix
        ) from error


def _homes(request: ConvertRequest) -> dict[str, str]:
    """For each tensor, the path of the shard that the index puts it in."""
    if request.index is None:
        return {}
    path, place = request.index
    with _about(path), open(place, "rb") as file:
        if len(data := file.read(limits.MANIFEST_BYTES + 1)) > limits.MANIFEST_BYTES:
            raise Refusal("over-limit", f"The index is larger than {text.size(limits.MANIFEST_BYTES)}.")
        try:
            index = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=_ShardIndex)
        except (ValueError, RecursionError) as error:
            raise Refusal("malformed", f"The index cannot be read: {error}.", fix=_ONE_REVISION) from error
        if not index.weight_map:
            raise Refusal("malformed", "The index names no tensor.", fix=_ONE_REVISION)
    return {name: posixpath.join(posixpath.dirname(path), shard) for name, shard in index.weight_map.items()}


def _shards(request: ConvertRequest, homes: Mapping[str, str]) -> list[str]:
    """In the order of their numbers. A name in the index is only ever compared, never opened."""
    shards = set(homes.values() or request.pickles)
    if missing := sorted(shards - request.pickles.keys()):
        message = f"{len(missing):,} of the {len(shards):,} shards did not come: {text.some(missing)}."
        raise Refusal("incomplete", message, file=missing[0], fix=_ONE_REVISION)
    counts = {int(count) for shard in shards for count in re.findall(r"-of-(\d+)", posixpath.basename(shard))}
    if not homes and counts - {len(shards)}:
        message = f"There are {len(shards):,} of {max(counts):,} shards, and no index."
        raise Refusal("incomplete", message, file=min(shards), fix=_ONE_REVISION)
    return sorted(shards, key=lambda shard: (len(shard), shard))


def _own(
    tensors: dict[str, StridedTensor], shard: str, homes: Mapping[str, str], written: Mapping[str, str]
) -> dict[str, StridedTensor]:
    """A tensor that several shards hold is taken from the one that the index names."""
    if lacking := sorted(name for name, home in homes.items() if home == shard and name not in tensors):
        raise Refusal(
            "incomplete", f"It lacks {text.some(lacking)}, which the index puts here.", fix=_ONE_REVISION
        )
    own = {name: tensor for name, tensor in tensors.items() if homes.get(name, shard) == shard}
    if twice := sorted(own.keys() & written.keys()):
        raise Refusal("malformed", f"Another shard has {text.some(twice)} too.", fix=_ONE_REVISION)
    return own
