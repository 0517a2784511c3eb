"""Writing checked files out as a signed package."""

import errno
import hashlib
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, partial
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
    TRUST_POLICY_FILE,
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

Plan = dict[str, list[tuple[str, int]]]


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
    replacing: Collection[str] = (),
) -> Package:
    """Gives the manifest that was signed. Of the files in `replacing`, those that are right are kept."""
    split = piece_size(out, split)
    largest = max(file.size for file in files.values())
    try:
        plan = _plan(files, split)
        with target.writing(out, replacing) as writer:
            digests = _adopt(files, plan, writer)
            sizes = (size for pieces in plan.values() for name, size in pieces if name not in digests)
            target.require_room(out, sizes, target.NO_ROOM)
            _copy(files, plan, writer, digests, partial(progress, "Writing", package.name))
            return _sign(files, plan, writer, digests, package, key)
    except OSError as error:
        if error.errno == errno.EFBIG and min(split or largest, largest) > target.FAT32_LARGEST:
            return seal(files, package, key, out, target.FAT32_PIECE, progress, replacing)
        code = "no-space" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "source-lost"
        fix = "Check the stick and its free room, then pack again. For FAT32, use --split."
        raise Failure(code, f"{out} could not be written: {error.strerror}", fix=fix) from error


def _plan(files: Mapping[str, CheckedFile], split: int | None) -> Plan:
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


def _adopt(files: Mapping[str, CheckedFile], plan: Plan, writer: target.Writer) -> dict[str, str]:
    """The SHA-256 of each file of the package that need not be written, by name."""
    digests = {}
    for path, pieces in plan.items():
        start = 0
        for name, size in pieces:
            sha256 = cache(partial(_sha256, files[path], start, size))
            if writer.adopt(name, size, sha256):
                digests[name] = sha256()
            start += size
    writer.clear_leftovers()
    return digests


def _sha256(file: CheckedFile, start: int, size: int) -> str:
    if size == file.size:
        return file.sha256
    state = hashlib.sha256()
    with file.blob.open("rb") as stream:
        stream.seek(start)
        for chunk in _chunks(stream, size):
            state.update(chunk)
    return state.hexdigest()


def _chunks(stream: BinaryIO, size: int) -> Iterator[bytes]:
    while size and (chunk := stream.read(min(size, limits.MIB))):
        size -= len(chunk)
        pulse.beat()
        yield chunk


def _copy(
    files: Mapping[str, CheckedFile],
    plan: Plan,
    writer: target.Writer,
    digests: dict[str, str],
    report: Callable[[int, int], None],
) -> None:
    """Write what `digests` lacks, and add it there."""
    wanted = {path: pieces for path, pieces in plan.items() if any(name not in digests for name, _ in pieces)}
    total, done = sum(files[path].size for path in wanted), 0

    def hashed(chunks: Iterator[bytes], hashes: list["hashlib._Hash"]) -> Iterator[bytes]:
        nonlocal done
        for chunk in chunks:
            for state in hashes:
                state.update(chunk)
            done += len(chunk)
            report(done, total)
            yield chunk

    for path, pieces in wanted.items():
        whole = hashlib.sha256()
        with files[path].blob.open("rb") as stream:
            for name, size in pieces:
                piece = hashlib.sha256() if name != path else whole
                chunks = hashed(_chunks(stream, size), [whole] if piece is whole else [whole, piece])
                if name in digests:
                    deque(chunks, maxlen=0)  # for the whole file's hash
                else:
                    writer.write(name, chunks)
                    digests[name] = piece.hexdigest()
        if whole.hexdigest() != files[path].sha256:
            raise Failure("source-changed", "the private copy changed after it was checked", file=path)


def _sign(
    files: Mapping[str, CheckedFile],
    plan: Plan,
    writer: target.Writer,
    digests: dict[str, str],
    package: Package,
    key: SigningKey,
) -> Package:
    splits = tuple(
        SplitFile(path, files[path].size, files[path].sha256, tuple(name for name, _ in pieces))
        for path, pieces in plan.items()
        if len(pieces) > 1
    )
    package = replace(package, split=splits)
    manifest = write_package(package)
    writer.write(PACKAGE_FILE, [manifest])
    signed = digests | {PACKAGE_FILE: hashlib.sha256(manifest).hexdigest()}
    statement = oms.write_statement(package.name, signed, (SIGNATURE_FILE,))
    writer.write(SIGNATURE_FILE, [bundle.sign(key, oms.PAYLOAD_TYPE, statement)])
    return package


def seal_update(
    update: updates.Update,
    key: SigningKey,
    out: Path,
    after: updates.UpdateFiles | None,
    policy: str | None = None,
) -> None:
    """`after` is the update before this one, and `policy` the text of one to go with it."""
    document = msgspec.json.format(msgspec.json.encode(update)) + (updates.POLICY_ENDING if policy else b"\n")
    files = {
        TRUST_UPDATE_FILE: document,
        TRUST_SIGNATURE_FILE: bundle.sign(key, updates.PAYLOAD_TYPE, document),
    }
    if policy:
        carried = updates.UpdatePolicy(hashlib.sha256(document).hexdigest(), policy)
        files[TRUST_POLICY_FILE] = bundle.sign(key, updates.POLICY_TYPE, msgspec.json.encode(carried))
    if after:
        if (serial := updates.read_update(after.document).serial) >= update.serial:
            raise UsageError(f"The update before has serial {serial}, so --serial must be higher.")
        link = updates.UpdateLink(hashlib.sha256(document).hexdigest(), after.sha256, serial)
        files[TRUST_LINK_FILE] = bundle.sign(key, updates.LINK_TYPE, msgspec.json.encode(link))
    with target.writing(out) as writer:
        for name, data in files.items():
            writer.write(name, [data])
