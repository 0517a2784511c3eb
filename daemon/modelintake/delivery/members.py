"""Reading zip and tar files. This runs in a confined child, and writes files only under numbers."""

import errno
import lzma
import re
import stat
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from modelintake.core import filenames, kinds, limits, oci, text
from modelintake.core.errors import Failure, Refusal
from modelintake.core.tasks import ArchiveMember, MemberKind, UnpackRequest

if sys.version_info >= (3, 14):
    import tarfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, tarfile

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, ZstdError, OSError, ValueError)
_ENCRYPTED, _DEFLATE64 = 0x1, 9  # a flag and a method of zip
_UNPACK = "Unpack it, and bring the folder."
_ZIP_END_BYTES = 22
_BZIP2_END = 0x177245385090
_MODEL_WORDS = re.compile(rb"\.gguf|\.safetensors|config\.json|tokenizer|models--|blobs/sha256")


class _Item(NamedTuple):
    name: str
    kind: MemberKind
    size: int
    target: str
    open: Callable[[], IO[bytes] | None]


_UNREAD = _Item("", "unread", 0, "", lambda: None)


def holds_model(descriptor: int) -> bool | None:
    """Whether a member is named or shaped like weights. None if it is unreadable, with no sign of any."""
    with open(descriptor, "rb") as file:
        signs = bool(_MODEL_WORDS.search(file.read(limits.PEEK_BYTES)))
        with suppress(Refusal), _reading():
            for item in _items(file):
                signs |= bool(_MODEL_WORDS.search(item.name.encode()))
                if item.kind not in ("folder", "unread") and (_is_weights(item) or _is_model_blob(item)):
                    return True
            return False
    return signs or None


def fills_modelcar(descriptor: int) -> bool:
    """Whether an image's layer has weights under `models/`."""
    with open(descriptor, "rb") as file:
        return _has_modelcar_weights(file)


def _has_modelcar_weights(layer: IO[bytes]) -> bool:
    with suppress(Refusal), _reading(), tarfile.open(fileobj=layer, mode="r|*", encoding="utf-8") as archive:
        for info in islice(archive, limits.ARCHIVE_MEMBERS):
            item = _Item(info.name, "link", 0, "", lambda: None)  # so that its name alone counts
            if info.name.lstrip("./").startswith(f"{oci.MODELCAR_FOLDER}/") and _is_weights(item):
                return True
    return False


def _is_model_blob(item: _Item) -> bool:
    """Whether it is, in an OCI layout, a model's manifest or a modelcar's layer."""
    if item.kind != "file" or not oci.BLOB.search(item.name):
        return False
    head, whole = item.open(), item.open()
    assert head and whole
    return bool(re.search(oci.MODEL_TYPES.encode(), head.read(limits.PEEK_BYTES))) or _has_modelcar_weights(
        whole
    )


def unpack(request: UnpackRequest) -> list[ArchiveMember]:
    members, written = [], 0
    with open(request.archive, "rb") as file, _reading():
        for number, item in enumerate(_items(file)):
            path = _inside(item.name)
            if item.kind == "file":
                written += item.size
                if written > request.room:
                    raise Failure("no-space", "The disk has no room to unpack the archive.")
                _write(item, Path(request.out, str(number)))
            target = _inside(item.target) if item.kind == "twin" else item.target
            members.append(ArchiveMember(path, item.kind, target))
    return members


def _is_weights(item: _Item) -> bool:
    name = filenames.clean(filenames.base_name(item.name))
    if filenames.LITTER.fullmatch(name):
        return False
    if filenames.weights_name(name) or re.search(r"\.(?:gguf|safetensors)\b|^sha256[-:]", name):
        return True
    if filenames.is_refused_weights_name(name):
        return filenames.ending(name) not in filenames.AMBIGUOUS or bool(filenames.MODEL_WORD.search(name))
    stream = item.open() if item.kind == "file" and filenames.says_nothing(name) else None
    return stream is not None and kinds.sniff(stream.read(kinds.HEAD_BYTES), item.size) in kinds.WEIGHTS


def _items(file: IO[bytes]) -> Iterator[_Item]:
    """Each member, after the limits have been checked against what it declares."""
    most = max(limits.ARCHIVE_FREE_BYTES, limits.ARCHIVE_RATIO * file.seek(0, 2))
    file.seek(0)
    is_zip = file.read(2) == b"PK" and file.read(2) in (b"\x03\x04", b"\x05\x06")
    file.seek(0)
    total = 0
    for count, item in enumerate(_zip_items(file) if is_zip else _tar_items(file, most), 1):
        total += max(item.size, 0)
        if count > limits.ARCHIVE_MEMBERS:
            raise _too_many()
        if total > most:
            raise Refusal("over-limit", f"It unpacks to more than {limits.ARCHIVE_RATIO} times its size.")
        if len(item.name) > limits.PATH_BYTES or len(item.target) > limits.PATH_BYTES:
            raise Refusal("over-limit", "A path in it is too long.")
        yield item._replace(name=filenames.unicode(item.name), target=filenames.unicode(item.target))


def _too_many() -> Refusal:
    return Refusal("over-limit", f"It has more than {limits.ARCHIVE_MEMBERS:,} members.")


def _zip_items(file: IO[bytes]) -> Iterator[_Item]:
    if not zipfile.is_zipfile(file):  # its index is at the very end
        raise EOFError
    with zipfile.ZipFile(file) as archive:
        if len(archive.infolist()) > limits.ARCHIVE_MEMBERS:
            raise _too_many()
        for info in archive.infolist():
            name, mode = info.filename.replace("\\", "/"), stat.S_IFMT(info.external_attr >> 16)
            if not info.flag_bits & 0x800:  # macOS and Info-ZIP write UTF-8 without saying so
                name = name.encode("cp437", errors="replace").decode(errors="surrogateescape")
            opener = partial(_open_member, archive, info)
            if name.endswith("/"):
                yield _Item(name, "folder", 0, "", opener)
            elif mode == stat.S_IFLNK:
                target = opener().read(limits.PATH_BYTES + 1).decode(errors="surrogateescape")
                yield _Item(name, "link", 0, target, opener)
            else:
                kind: MemberKind = "file" if mode in (0, stat.S_IFREG) else "special"
                yield _Item(name, kind, info.file_size, "", opener)
        # Of two that are joined, zipfile reads the last.
        file.seek(-_ZIP_END_BYTES - len(archive.comment), 2)
        start = min((info.header_offset for info in archive.infolist()), default=0)
        if start or file.read(4) != b"PK\x05\x06":
            yield _UNREAD


def _open_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    if info.flag_bits & _ENCRYPTED:
        raise Refusal("unsupported-format", "It is encrypted.", fix=_UNPACK)
    if info.compress_type == _DEFLATE64:
        message = "It uses Deflate64, as Windows Explorer does above 2 GB, and that is not read here."
        raise Refusal("unsupported-format", message, fix=_UNPACK)
    return archive.open(info)


def _tar_items(file: IO[bytes], most: int) -> Iterator[_Item]:
    with tarfile.open(fileobj=file, encoding="utf-8") as archive:
        for info in archive:
            tests: dict[MemberKind, bool] = {"file": info.isreg(), "folder": info.isdir()}
            tests |= {"link": info.issym(), "twin": info.islnk()}
            kind: MemberKind = next((kind for kind, holds in tests.items() if holds), "special")
            yield _Item(info.name, kind, info.size, info.linkname, partial(archive.extractfile, info))
        # tarfile takes a cut or a damaged header for the end, and a compressor checks its sum only there.
        stream = archive.fileobj
        assert stream
        stream.seek(archive.offset)
        end = stream.read(limits.MIB)
        if len(end) < tarfile.BLOCKSIZE:
            raise EOFError
        if end[: tarfile.BLOCKSIZE].strip(b"\0"):
            raise tarfile.ReadError("a member's header is damaged")
        # Zeros may pad an archive. Anything else is what `cat a.tar b.tar` leaves, and `tar x` passes over.
        while end and not end.strip(b"\0") and stream.tell() <= most:
            end = stream.read(limits.MIB)
        if end or not _ends_as_it_began(file):
            yield _UNREAD


def _ends_as_it_began(file: IO[bytes]) -> bool:
    """The readers of xz and bzip2 pass over whatever follows their streams in silence."""
    file.seek(0)
    head = file.read(10)
    file.seek(max(0, file.seek(0, 2) - limits.PEEK_BYTES))
    tail = file.read()
    if head.startswith(b"\xfd7zXZ"):
        return tail.rstrip(b"\0").endswith(b"YZ")
    if re.match(rb"BZh\d1AY&SY", head):  # its end mark and a 32-bit sum are padded to a whole byte
        bits = int.from_bytes(tail[-11:])
        return any((bits >> 32 + padding) % 2**48 == _BZIP2_END for padding in range(8))
    return True


def _inside(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts or "\0" in name or re.match(r"[A-Za-z]:/", name):
        fix = "Make the archive again from inside the model's folder, so that its paths are relative."
        raise Refusal("unsafe-path", f"Its member {text.shorten(name)} leads out of the archive.", fix=fix)
    if len(parts) > limits.FOLDER_DEPTH:
        raise Refusal("over-limit", f"Its folders are nested more than {limits.FOLDER_DEPTH} deep.")
    return "/".join(parts)


def _write(item: _Item, path: Path) -> None:
    source = item.open()
    assert source
    with source, _writing(), path.open("xb", buffering=0) as target:
        while True:
            with _reading():
                chunk = memoryview(source.read(limits.MIB))
            if not chunk:
                return
            while chunk:
                chunk = chunk[target.write(chunk) :]


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        code = "no-space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "internal-error"
        raise Failure(code, f"The archive could not be unpacked to the disk: {error.strerror}.") from error


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (NotImplementedError, RuntimeError) as error:
        message = "It is packed by a method that is not read here."
        raise Refusal("unsupported-format", message, fix=_UNPACK) from error
    except (EOFError, OverflowError, *_DAMAGE) as error:
        if isinstance(error, OSError) and error.errno == errno.EIO:
            raise Failure("source-lost", "An archive could not be read: input/output error.") from error
        if isinstance(error, EOFError) or "unexpected end" in str(error):
            raise Refusal("incomplete", "The archive is cut short.") from error
        reason = text.shorten(str(error).partition("\n")[0])
        raise Refusal("malformed", f"The archive is damaged: {reason}") from error
