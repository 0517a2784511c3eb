"""The two forms of `torch.save`: a zip, and the legacy run of five pickles followed by the storages."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from modelintake.core import kinds, limits, text
from modelintake.core.errors import Refusal
from modelintake.core.kinds import Kind
from modelintake.packing.checkpoint.opcodes import Storage, StridedTensor, cut_short, damaged, load

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_WRAPPERS = ("state_dict", "model_state_dict", "model", "module")  # where training code puts the weights


class Checkpoint(NamedTuple):
    tensors: dict[str, StridedTensor]
    places: dict[str, tuple[BinaryIO, int]]  # for each storage's key, a file and where in it its bytes start
    left_out: list[str]  # the entries that are not weights


def read_checkpoint(file: BinaryIO, scratch: BinaryIO) -> Checkpoint:
    """Storages that were compressed are unpacked into `scratch`. Raises Refusal."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(kinds.HEAD_BYTES)
    storages: dict[str, Storage] = {}
    if head.startswith(b"PK\x03\x04"):
        with _reading_zip():
            saved, places = _zipped(file, size, storages, scratch)
    else:
        _refuse_stand_in(kinds.sniff(head, size))
        saved, places = _legacy(file, size, storages)
    tensors, left_out = _weights(saved)
    return Checkpoint(tensors, places, left_out)


def _refuse_stand_in(kind: Kind) -> None:
    if kind in (Kind.LFS_POINTER, Kind.HTML, Kind.EMPTY):
        raise Refusal("not-downloaded", f"This is {kind}, and not the weights.")
    # An old pickle has no mark, and may look like several things.
    if kind not in (Kind.PICKLE, Kind.TEXT, Kind.UNKNOWN, Kind.ONNX, Kind.MSGPACK):
        raise Refusal("unsupported-format", f"This is {kind}, and not a PyTorch checkpoint.")


def _too_long() -> Refusal:
    return Refusal("over-limit", f"Its pickle is longer than {text.size(limits.CHECKPOINT_PICKLE_BYTES)}.")


def _legacy(
    file: BinaryIO, size: int, storages: dict[str, Storage]
) -> tuple[object, dict[str, tuple[BinaryIO, int]]]:
    file.seek(0)
    head = io.BytesIO(file.read(min(size, limits.CHECKPOINT_PICKLE_BYTES)))
    try:
        if load(head, storages) != _LEGACY_MAGIC:
            raise Refusal("unsupported-format", "This is a pickle that `torch.save` did not write.")
        _version, _machine, saved, keys = [load(head, storages) for _ in range(4)]
    except EOFError:
        raise (_too_long() if size > limits.CHECKPOINT_PICKLE_BYTES else cut_short()) from None
    if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
        raise damaged("it has no list of its storages")
    if sorted(keys) != sorted(storages):
        raise damaged("its list of storages is not those that its tensors use")
    places, at = {}, head.tell()
    for key in keys:
        storage = storages[key]
        if at + 8 + storage.size > size:
            raise cut_short()
        file.seek(at)
        if int.from_bytes(file.read(8), "little") * storage.kind.size != storage.size:
            raise damaged("a storage is not of the size that its tensors state")
        places[key] = file, at + 8
        at += 8 + storage.size
    return saved, places


@contextmanager
def _reading_zip() -> Iterator[None]:
    try:
        yield
    except EOFError as error:
        raise cut_short() from error
    except (zipfile.BadZipFile, zlib.error, struct.error, RuntimeError, ValueError, OverflowError) as error:
        raise damaged(text.shorten(str(error)).rstrip(".")) from error


def _zipped(
    file: BinaryIO, size: int, storages: dict[str, Storage], scratch: BinaryIO
) -> tuple[object, dict[str, tuple[BinaryIO, int]]]:
    if not zipfile.is_zipfile(file):  # its index is at the very end
        raise EOFError
    with zipfile.ZipFile(file) as archive:
        members = _members(archive, size)
        if "data.pkl" not in members:
            raise Refusal("unsupported-format", "This is a zip that `torch.save` did not write.")
        if members["data.pkl"].file_size > limits.CHECKPOINT_PICKLE_BYTES:
            raise _too_long()
        saved = load(io.BytesIO(b"".join(_chunks(archive, members["data.pkl"]))), storages)
        if (order := members.get("byteorder")) and next(_chunks(archive, order), b"") != b"little":
            message = "It was saved on a big-endian machine."
            raise Refusal("unsupported-format", message, fix="Ask its maker for safetensors.")
        places = {}
        for key, storage in storages.items():
            member = members.get(f"data/{key}")
            if member is None or member.file_size < storage.size:
                raise damaged(f"the storage {text.shorten(key)} is missing or too short")
            is_packed, start = member.compress_type != zipfile.ZIP_STORED, scratch.tell()
            length = 0
            for chunk in _chunks(archive, member):  # to the end, where its CRC is checked
                length += scratch.write(chunk) if is_packed else len(chunk)
            if length < storage.size:
                raise EOFError
            places[key] = (scratch, start) if is_packed else (file, _data_start(file, member))
    return saved, places


def _members(archive: zipfile.ZipFile, size: int) -> dict[str, zipfile.ZipInfo]:
    """By name inside the archive's one folder."""
    listed = archive.infolist()
    if len(listed) > limits.ARCHIVE_MEMBERS:
        raise Refusal("over-limit", f"It has more than {limits.ARCHIVE_MEMBERS:,} members.")
    if sum(member.file_size for member in listed) > most_bytes(size):
        raise too_much_growth()
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in listed):
        raise damaged("it is compressed in a way that torch does not read")
    if not all(0 <= member.header_offset < size for member in listed):
        raise damaged("a member lies outside the file")
    files = [member for member in listed if not member.filename.endswith("/")]
    members = {member.filename.partition("/")[2]: member for member in files}
    if len(members) < len(files):
        raise damaged("two of its members have one name")
    return members


def _chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    # torch can be told to compute no CRC, and zipfile checks none that is absent.
    if getattr(member, "CRC", None) == 0:
        del member.CRC
    with archive.open(member) as stream:
        while chunk := stream.read(limits.MIB):
            yield chunk


def _data_start(file: BinaryIO, member: zipfile.ZipInfo) -> int:
    file.seek(member.header_offset)
    _, name, extra = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    return int(member.header_offset + _LOCAL_HEADER.size + name + extra)


def most_bytes(size: int) -> int:
    """What a checkpoint of this size may become."""
    return size * limits.CHECKPOINT_GROWTH + limits.CHECKPOINT_FREE_BYTES


def too_much_growth() -> Refusal:
    return Refusal("over-limit", f"It would grow to more than {limits.CHECKPOINT_GROWTH} times its size.")


def _weights(saved: object) -> tuple[dict[str, StridedTensor], list[str]]:
    """The tensors by name, and what else there was. Nested dictionaries and lists give dotted names."""
    if not isinstance(saved, dict):
        raise Refusal("unsupported-format", "The checkpoint holds no dictionary of named tensors.")
    tensors: dict[str, StridedTensor] = {}
    left_out: list[str] = []
    wrapper = next((key for key in _WRAPPERS if _may_hold_weights(saved.get(key))), None)
    if wrapper:
        left_out += [_label(key) for key in saved if key != wrapper]
    waiting, seen = [("", saved[wrapper] if wrapper else saved)], 0
    while waiting:  # a pickle can put a dictionary inside itself, so the limits end this
        prefix, entries = waiting.pop()
        if (seen := seen + len(entries)) > limits.CHECKPOINT_ENTRIES:
            raise Refusal("over-limit", f"It has more than {limits.CHECKPOINT_ENTRIES:,} entries.")
        for key, value in entries.items() if isinstance(entries, dict) else enumerate(entries):
            if len(name := prefix + _label(key)) > limits.CHECKPOINT_NAME_CHARS:
                raise Refusal(
                    "over-limit", f"A name in it is longer than {limits.CHECKPOINT_NAME_CHARS} characters."
                )
            if _is_branch(value):
                waiting.append((f"{name}.", value))
            elif not isinstance(value, StridedTensor):
                left_out.append(name)
            elif name in tensors or name == "__metadata__" or not name.isprintable():
                raise damaged(f"it has {text.shorten(name)} twice, or that is no name for a tensor")
            else:
                tensors[name] = value
    if not tensors:
        raise Refusal("unsupported-format", "The checkpoint holds no named tensors.")
    return tensors, left_out


def _is_branch(value: object) -> bool:
    """A list of tensors, or a dictionary that is not an optimiser's state."""
    if isinstance(value, dict):
        return not ("state" in value and "param_groups" in value)
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], StridedTensor)


def _may_hold_weights(value: object) -> bool:
    """`model` is also a usual key for a model's settings."""
    return isinstance(value, dict) and any(isinstance(item, StridedTensor | dict) for item in value.values())


def _label(key: object) -> str:
    if isinstance(key, str | bytes):
        key = key[: limits.CHECKPOINT_NAME_CHARS + 1]
    elif isinstance(key, int) and key.bit_length() > 64:
        raise damaged("a dictionary in it has a huge number for a key")
    return str(key)
