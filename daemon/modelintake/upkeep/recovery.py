"""`recover`: giving an intake's files back as they came.

The service user plans and reads, because root follows no path in the state. The caller checks the folder,
hashes and writes, because the service user cannot reach an admin's folders.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from modelintake.core import limits, text
from modelintake.core.errors import Declined, PolicyError, UsageError
from modelintake.core.model import Piece, StagedFile
from modelintake.core.results import Progress
from modelintake.policy.load import load_policy
from modelintake.store.blobs import BLOBS
from modelintake.store.store import Store
from modelintake.system import pulse
from modelintake.system.new_files import NewFiles, new_files
from modelintake.system.root import Root
from modelintake.upkeep import lookup, policies

_WATCHED, _READ = "the daemon watches", "a runtime reads"


class Kept(Struct, frozen=True):
    """One stored file, and the files that it came as: itself, or the pieces that it was joined from."""

    area: str
    sha256: str
    pieces: tuple[Piece, ...]

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)


class Plan(Struct, frozen=True):
    id: int
    name: str
    kept: tuple[Kept, ...]
    not_kept: tuple[str, ...]
    notes: tuple[str, ...]
    in_use: dict[str, str]  # the folders that must not be written to, each with who uses it

    @property
    def paths(self) -> list[str]:
        return [piece.origin for file in self.kept for piece in file.pieces]


class Recovered(Struct, frozen=True):
    path: str
    size: int
    sha256: str


class Recovery(Struct, frozen=True):
    id: int
    name: str
    folder: str
    files: tuple[Recovered, ...]
    damaged: tuple[str, ...]  # the box's copy no longer has its hash, so it was not written
    not_kept: tuple[str, ...]
    notes: tuple[str, ...]


def plan(store: Store, which: str) -> Plan:
    """What the box has of this intake. Raises Declined if that is nothing."""
    ledger = store.ledger
    with ledger.consistent():
        record = lookup.find(ledger, which)
        staged, own = ledger.staged(record.id), ledger.kept(record.id)
        kept, not_kept, taken = [], [], dict[str, str]()
        for file in staged.with_records if staged else ():
            sha256 = file.sha256 or ""
            # A held copy is let go once the same model is installed by another intake.
            if not (area := own.get(sha256) or (BLOBS if ledger.is_kept(BLOBS, sha256) else None)):
                not_kept.append(file.origin)
            elif pieces := _as_it_came(file, taken):
                kept.append(Kept(area, sha256, pieces))
    if not (staged and kept):
        raise Declined(f"The box has no file of intake {record.id}. `modelintake show {record.id}` says why.")
    notes = []
    if staged.archive:
        notes.append(f"It came in {staged.archive.origin}. Its files are in a folder of that name.")
    if ledger.facts(record.id).original:
        notes.append("This is the model that --strip-code made. The one that came is an intake of its own.")
    return Plan(record.id, record.result.name, tuple(kept), tuple(not_kept), tuple(notes), _in_use(store))


def _as_it_came(file: StagedFile, taken: dict[str, str]) -> tuple[Piece, ...]:
    """Evidence that came later may have the name of an earlier file, and then gets a number."""
    pieces = file.pieces or (Piece(file.origin, file.size),)
    if all(taken.get(piece.origin) == file.sha256 for piece in pieces):
        return ()
    if any(piece.origin in taken for piece in pieces):
        pieces = tuple(Piece(f"{piece.origin}~{len(taken)}", piece.size) for piece in pieces)
    taken.update((piece.origin, file.sha256 or "") for piece in pieces)
    return pieces


def _in_use(store: Store) -> dict[str, str]:
    """By the policy file, and by the policy that was last acted on, which a daemon may still have."""
    last = policies.recorded(store)
    drops = list(last.get("drop", {}).get("folders", ()))
    read = [runtime.get("dir") for runtime in last.get("runtimes", ())]
    read += [row.target for row in store.ledger.registrations()]
    with suppress(PolicyError, OSError):
        policy = load_policy(store.root.policy)
        drops += policy.drop.folders
        read += [runtime.dir for runtime in policy.runtimes]
    return dict.fromkeys(filter(None, read), _READ) | dict.fromkeys(drops, _WATCHED)


def destination(root: Root, plan: Plan, folder: Path) -> Path:
    """The folder with no link in its path. Raises UsageError unless every file can be written there."""
    place = Path(os.path.realpath(folder))
    in_use = {str(root.drop): _WATCHED, str(root.runtimes): _READ, str(root.models): _READ}
    in_use |= dict.fromkeys(map(str, (root.state, root.trust)), "the box keeps for itself")
    users = {_identity(Path(path)): who for path, who in (plan.in_use | in_use).items() if path[:1] == "/"}
    for parent in sorted({p for path in plan.paths for p in (place / path).parents}, reverse=True):
        is_ollamas = all(os.path.isdir(parent / name) for name in ("blobs", "manifests"))
        if who := users.get(_identity(parent), _READ if is_ollamas else None):
            raise UsageError(f"{parent} is a folder that {who}, so nothing was written. Name another.")
        if os.path.islink(parent) or (os.path.lexists(parent) and not os.path.isdir(parent)):
            raise UsageError(f"{parent} is not a folder, so nothing was written. Name a new folder.")
    if there := [path for path in plan.paths if os.path.lexists(place / path)]:
        raise UsageError(
            f"{place} has {text.some(there)} already, so nothing was written. Name a new folder."
        )
    # A stranger chose these names, and in a home folder `.profile` or `.ssh` would be obeyed.
    if (hidden := [path for path in plan.paths if path[0] == "."]) and place.is_dir() and os.listdir(place):
        raise UsageError(
            f"Intake {plan.id} has hidden files ({text.some(hidden)}), which go only into an empty folder. "
            "Name a new one."
        )
    return place


def _identity(folder: Path) -> object:
    """The same for each path that leads to a folder, through a bind mount too."""
    with suppress(OSError):
        status = folder.stat()
        return status.st_dev, status.st_ino
    return os.path.realpath(folder)


def read(store: Store, plan: Plan, place: Path) -> Iterator[bytes]:
    """Record the event, then give each file's bytes, with an empty piece after each file."""
    detail = {"name": plan.name, "folder": text.printable(str(place)), "files": len(plan.paths)}
    with store.room_to_record():
        store.record("recover", intake=plan.id, detail=detail)
    for file in plan.kept:
        with suppress(OSError), store.blobs.path(file.area, file.sha256).open("rb") as stored:
            for piece in file.pieces:  # so that no chunk spans two
                left = piece.size
                while left and (chunk := stored.read(min(left, limits.MIB))):
                    left -= len(chunk)
                    yield chunk
        yield b""


def write(plan: Plan, place: Path, chunks: Iterator[bytes], progress: Progress) -> Recovery:
    """Write what `read` gives. A file gets its name only once its hash has been checked."""
    done, total = 0, sum(file.size for file in plan.kept)

    def one_file() -> Iterator[bytes]:
        nonlocal done
        while chunk := next(chunks):
            done += len(chunk)
            progress("Recovering", plan.name, done, total)
            pulse.beat()
            yield chunk

    written: list[Recovered] = []
    damaged: list[str] = []
    with new_files(place) as out:
        for file in plan.kept:
            if whole := _write_one(out, file, one_file()):
                written += whole
            else:
                damaged += (piece.origin for piece in file.pieces)
    folder = text.printable(str(place))
    return Recovery(plan.id, plan.name, folder, tuple(written), tuple(damaged), plan.not_kept, plan.notes)


def _write_one(out: NewFiles, file: Kept, chunks: Iterator[bytes]) -> list[Recovered]:
    """Nothing, if the bytes do not have the file's hash."""
    whole, written = hashlib.sha256(), []
    for piece in file.pieces:
        own, left = hashlib.sha256() if len(file.pieces) > 1 else whole, piece.size
        with out.draft(piece.origin) as draft:
            while left > 0 and (chunk := next(chunks, b"")):
                left -= draft.write(chunk)
                for digest in {whole, own}:
                    digest.update(chunk)
        written.append(Recovered(piece.origin, piece.size, own.hexdigest()))
    if not any(chunks) and whole.hexdigest() == file.sha256:
        return written
    for piece in file.pieces:
        out.drop(piece.origin)
    return []
