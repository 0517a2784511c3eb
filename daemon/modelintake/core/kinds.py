"""What a file is, by its first bytes. Cheap to import."""

import re
from enum import StrEnum

from modelintake.core import limits


class Kind(StrEnum):
    """Each value completes the sentence "This is ..."."""

    SAFETENSORS = "a safetensors file"
    GGUF = "a GGUF file"
    PICKLE = "a pickle"
    TORCH_ZIP = "a PyTorch checkpoint, which is a pickle in a zip"
    KERAS = "a Keras model"
    NUMPY = "a NumPy array file"
    HDF5 = "an HDF5 (Keras) file"
    ONNX = "an ONNX model"
    CTRANSLATE2 = "a CTranslate2 model"
    TFLITE = "a TensorFlow Lite model"
    MSGPACK = "a Flax msgpack file"
    GGML = "a file in the old GGML format"
    LLAMAFILE = "a llamafile, which is a program"
    PROGRAM = "a program"
    SCRIPT = "a script"
    BYTECODE = "compiled Python"
    ZIP = "a zip archive"
    TAR = "a tar archive"
    GZIP = "a gzip file"
    BZIP2 = "a bzip2 file"
    XZ = "an xz file"
    ZSTD = "a zstd file"
    SEVEN_ZIP = "a 7z archive"
    RAR = "a rar archive"
    IMAGE = "an image"
    LFS_POINTER = "a git-LFS pointer"
    HTML = "a web page"
    EMPTY = "an empty file"
    TEXT = "text"
    UNKNOWN = "data of no known format"


WEIGHTS = frozenset({Kind.SAFETENSORS, Kind.GGUF})
PICKLES = frozenset({Kind.PICKLE, Kind.TORCH_ZIP})
PROGRAMS = frozenset({Kind.LLAMAFILE, Kind.PROGRAM, Kind.SCRIPT, Kind.BYTECODE})
REFUSED_WEIGHTS = PICKLES | {
    Kind.KERAS,
    Kind.NUMPY,
    Kind.HDF5,
    Kind.ONNX,
    Kind.CTRANSLATE2,
    Kind.TFLITE,
    Kind.MSGPACK,
    Kind.GGML,
    Kind.LLAMAFILE,
}
ARCHIVES = frozenset(
    {Kind.ZIP, Kind.TAR, Kind.GZIP, Kind.BZIP2, Kind.XZ, Kind.ZSTD, Kind.SEVEN_ZIP, Kind.RAR}
)

HEAD_BYTES = 4096  # as much of a file as `sniff` looks at

_LFS_POINTER_BYTES = 1024
_MAGICS = [
    (kind, re.compile(pattern, re.DOTALL))
    for kind, pattern in (
        (Kind.PICKLE, rb"\x80[\x02-\x05]"),
        (Kind.TORCH_ZIP, rb"PK\x03\x04.{26}(?:[^/\x00]{0,255}/)?(?:data|constants)\.pkl"),
        (Kind.NUMPY, rb"\x93NUMPY|PK\x03\x04.{26}[^/\x00]{1,255}\.npy"),
        (Kind.KERAS, rb"PK\x03\x04.{26}metadata\.json.*keras_version"),
        (Kind.ZIP, rb"PK\x03\x04|PK\x05\x06"),
        (Kind.HDF5, rb"(?:|.{512}|.{1024}|.{2048})\x89HDF\r\n\x1a\n"),
        (Kind.TAR, rb".{257}ustar(?:\x00|  \x00)"),
        (Kind.PROGRAM, rb"\x7fELF|[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba\xbe"),
        (Kind.LLAMAFILE, rb"MZqFpD='|jartsr='"),
        (Kind.GZIP, rb"\x1f\x8b"),
        (Kind.BZIP2, rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)"),
        (Kind.XZ, rb"\xfd7zXZ\x00"),
        (Kind.ZSTD, rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
        (Kind.SEVEN_ZIP, rb"7z\xbc\xaf\x27\x1c"),
        (Kind.RAR, rb"Rar!\x1a\x07"),
        (Kind.IMAGE, rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP"),
        (Kind.SCRIPT, rb"#! ?/"),
        (Kind.HTML, rb"(?:\xef\xbb\xbf)?\s*(?i:<!doctype html|<html)"),
    )
]
# Plain text can begin like these, so they count only in a file that is not text.
_WEAK_MAGICS = [
    (kind, re.compile(pattern, re.DOTALL))
    for kind, pattern in (
        (Kind.GGML, rb"lmgg|fmgg|tjgg|algg|nsgg|qsgg"),
        (Kind.CTRANSLATE2, rb"[\x02-\x0f]\x00\x00\x00.\x00[A-Z]\w+Spec\x00"),
        (Kind.TFLITE, rb".{4}TFL3"),
        (Kind.PROGRAM, rb"MZ"),
        (Kind.BYTECODE, rb"..\r\n[\x00-\x03]\x00\x00\x00"),
        (Kind.ONNX, rb"\x08[\x01-\x10][\x12\x3a]"),
        (Kind.MSGPACK, rb"(?:[\x81-\x8f]|\xde..)[\xa2-\xbf][A-Za-z_]{2}"),
    )
]
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


def sniff(head: bytes, size: int) -> Kind:
    """Tell a file of `size` bytes from its first ones. Weights that are damaged or cut short still count."""
    head = head[:HEAD_BYTES]
    if size == 0:
        return Kind.EMPTY
    # The accepted formats come first: a safetensors file starts with a length, which can look like any magic.
    if head.startswith(b"GGUF") and b"\0" in head[4:8]:
        return Kind.GGUF
    if 2 <= int.from_bytes(head[:8], "little") <= limits.SAFETENSORS_HEADER_BYTES and head[8:9] == b"{":
        return Kind.SAFETENSORS
    if lfs_size(head, size) is not None:
        return Kind.LFS_POINTER
    text = head.startswith(_UTF16_MARKS) or not _BINARY.search(head)
    for kind, magic in _MAGICS if text else _MAGICS + _WEAK_MAGICS:
        if magic.match(head):
            return kind
    return Kind.TEXT if text else Kind.UNKNOWN


def lfs_size(head: bytes, size: int) -> int | None:
    """The size of the real file, if this one is a git-LFS pointer to it."""
    if size < _LFS_POINTER_BYTES and head.startswith(b"version https://git-lfs") and b"\noid sha256:" in head:
        found = re.search(rb"\nsize (\d{1,19})\s", head + b"\n")
        return int(found[1]) if found else None
    return None
