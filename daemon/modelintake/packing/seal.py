"""Writing checked files out as a signed package."""

import errno
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
from msgspec.structs import replace

from modelintake.core import limits, text
from modelintake.core.errors import Failure, UsageError
from modelintake.core.evidence import (
    PACKAGE_FILE,
    SIGNATURE_FILE,
    TRUST_LINK_FILE,
    TRUST_SIGNATURE_FILE,
    TRUST_UPDATE_FILE,
    Package,
    SplitFile,
)
from modelintake.core.results import Progress
from modelintake.packing import target
from modelintake.provenance.package import write_package
from modelintake.signatures import bundle, oms
from modelintake.signatures.bundle import SigningKey
from modelintake.system import pulse
from modelintake.trust import updates

_MOST_PIECES = 999  # of one file, since a piece's number has three digits


class CheckedFile(NamedTuple):
    """A file in private staging that has passed the box's checks."""

    blob: Path
    size: int
    sha256: str


def piece_size(out: Path, split: int | None) -> int | None:
    """The largest file to write, if there is a limit."""
    return min(split or target.FAT32_PIECE, target.FAT32_PIECE) if target.is_fat32(out) else split


def seal(
    files: Mapping[str, CheckedFile],
    package: Package,
    key: SigningKey,
    out: Path,
    split: int | None,
    progress: Progress,
) -> Package:
    """Gives the manifest that was signed."""
    split = piece_size(out, split)
    largest = max(file.size for file in files.values())
    try:
        return _write(files, package, key, out, split, progress)
    except OSError as error:
        if error.errno == errno.EFBIG and min(split or largest, largest) > target.FAT32_LARGEST:
            return seal(files, package, key, out, target.FAT32_PIECE, progress)
        code = "no-space" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "internal-error"
        fix = "Check the stick and its free room, then pack again. For FAT32, use --split."
        raise Failure(code, f"{out} could not be written: {error.strerror}", fix=fix) from error


def _plan(files: Mapping[str, CheckedFile], split: int | None) -> dict[str, list[tuple[str, int]]]:
    """For each file, the names and sizes that it will have in the package."""
    plan = {path: [(path, file.size)] for path, file in sorted(files.items())}
    for path, file in files.items():
        if split and file.size > split:
            starts = range(0, file.size, split)
            if len(starts) > _MOST_PIECES:
                least = text.size(file.size / _MOST_PIECES * 1.1)
                raise UsageError(
                    f"That would cut {path} into over {_MOST_PIECES} pieces. Split at {least} or more."
                )
            plan[path] = [(f"{path}.{n:03}", min(split, file.size - at)) for n, at in enumerate(starts, 1)]
    if sum(map(len, plan.values())) > limits.MODEL_FILES:
        raise UsageError(f"That would make over {limits.MODEL_FILES:,} files. Split into larger pieces.")
    return plan


def _write(
    files: Mapping[str, CheckedFile],
    package: Package,
    key: SigningKey,
    out: Path,
    split: int | None,
    progress: Progress,
) -> Package:
    plan = _plan(files, split)
    target.require_room(out, (size for pieces in plan.values() for _, size in pieces), target.NO_ROOM)
    total, done = sum(file.size for file in files.values()), 0
    digests = {}

    def chunks(stream: BinaryIO, size: int, hashes: list["hashlib._Hash"]) -> Iterator[bytes]:
        nonlocal done
        while size and (chunk := stream.read(min(size, limits.MIB))):
            for state in hashes:
                state.update(chunk)
            size, done = size - len(chunk), done + len(chunk)
            pulse.beat()
            progress("Writing", package.name, done, total)
            yield chunk

    with target.writing(out) as writer:
        for path, pieces in plan.items():
            whole = hashlib.sha256()
            with files[path].blob.open("rb") as stream:
                for name, size in pieces:
                    piece = hashlib.sha256() if name != path else whole
                    writer.write(name, chunks(stream, size, [whole] if piece is whole else [whole, piece]))
                    digests[name] = piece.hexdigest()
            if whole.hexdigest() != files[path].sha256:
                raise Failure("source-changed", "the private copy changed after it was checked", file=path)
        splits = tuple(
            SplitFile(path, files[path].size, files[path].sha256, tuple(name for name, _ in pieces))
            for path, pieces in plan.items()
            if len(pieces) > 1
        )
        package = replace(package, split=splits)
        manifest = write_package(package)
        writer.write(PACKAGE_FILE, [manifest])
        digests[PACKAGE_FILE] = hashlib.sha256(manifest).hexdigest()
        statement = oms.write_statement(package.name, digests, (SIGNATURE_FILE,))
        writer.write(SIGNATURE_FILE, [bundle.sign(key, oms.PAYLOAD_TYPE, statement)])
    return package


def seal_update(
    update: updates.Update, key: SigningKey, out: Path, after: updates.UpdateFiles | None
) -> None:
    """`after` is the update before this one."""
    document = msgspec.json.format(msgspec.json.encode(update)) + b"\n"
    files = {
        TRUST_UPDATE_FILE: document,
        TRUST_SIGNATURE_FILE: bundle.sign(key, updates.PAYLOAD_TYPE, document),
    }
    if after:
        if (serial := updates.read_update(after.document).serial) >= update.serial:
            raise UsageError(f"The update before has serial {serial}, so --serial must be higher.")
        link = updates.UpdateLink(hashlib.sha256(document).hexdigest(), after.sha256, serial)
        files[TRUST_LINK_FILE] = bundle.sign(key, updates.LINK_TYPE, msgspec.json.encode(link))
    with target.writing(out) as writer:
        for name, data in files.items():
            writer.write(name, [data])
