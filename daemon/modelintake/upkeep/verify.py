"""`verify`: re-hash everything that is kept, and check the ledger against itself."""

import os
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from modelintake.core import limits, text
from modelintake.core.errors import Failure, UsageError
from modelintake.core.model import Use, digest_of
from modelintake.core.results import HEAD, Model, Problem, Progress
from modelintake.store import ownership
from modelintake.store.blobs import BLOBS, MODELS
from modelintake.store.chain import first_break
from modelintake.store.ledger import Ledger
from modelintake.store.store import Store
from modelintake.system import control
from modelintake.system.files import sha256_of
from modelintake.system.privilege import account_to_become
from modelintake.system.root import Root
from modelintake.upkeep import health, overview

_DELIVER_AGAIN = "Check the disk, then deliver the model again: that repairs it."
_RESTORE = "Compare with the heads in the journal, find out who changed the ledger, and restore a backup."


class Verification(Struct, frozen=True):
    models: int = 0
    files: int = 0
    bytes: int = 0
    events: int = 0
    head: str = ""
    problems: tuple[Problem, ...] = ()
    heads_compared: int = 0
    unregistered: tuple[Problem, ...] = ()  # runtimes that lack a model, which is no fault of the box's


class _Hasher:
    """Reads each file once, however many names it has."""

    def __init__(self, total: int, progress: Progress) -> None:
        self.seen: dict[int, str] = {}
        self.done, self._total, self._progress = 0, total, progress

    def fault(self, path: Path, sha256: str | None) -> str | None:
        try:
            facts = path.lstat()
            if not stat.S_ISREG(facts.st_mode):
                return "is not a regular file"
            if facts.st_ino not in self.seen:
                self.seen[facts.st_ino] = sha256_of(path, self._advance, from_disk=True)
        except OSError as error:
            return f"cannot be read ({error.strerror})"
        return None if self.seen[facts.st_ino] == sha256 else "no longer matches its SHA-256"

    def _advance(self, count: int) -> None:
        self.done += count
        self._progress("Verifying", "the store", self.done, max(self._total, self.done))


def examine(store: Store, heads: list[str], progress: Progress) -> Verification:
    """Check the ledger and the files. The runtimes are then to be told, before `conclude`."""
    store.recover()
    problems = [*ledger_problems(store.ledger, heads)]
    report = _verify_files(store, progress)
    return replace(report, problems=(*problems, *report.problems), heads_compared=len(heads))


def conclude(store: Store, report: Verification) -> Verification:
    """Add what is amiss with the trust store and the runtimes, and record the check."""
    problems = [*report.problems, *health.problems(store.ledger)]
    try:
        with store.room_to_record():
            store.record("verify", detail={"models": report.models, "problems": len(problems)})
    except (OSError, Failure) as error:
        problems.append(_unrecorded("this check", error))
    last = store.ledger.chain.last()
    step = "The daemon is handing it over." if control.daemon_runs(store.root) else "Run this again."
    lacking = tuple(overview.unregistered(store.ledger, step))
    return replace(report, events=last.seq, head=last.head, problems=tuple(problems), unregistered=lacking)


def _verify_files(store: Store, progress: Progress) -> Verification:
    """Hash all that is kept, and mark each model damaged or sound. The ledger's own fields are left empty."""
    ledger = store.ledger
    kept, trees = ledger.kept_files(), ledger.trees()
    hasher = _Hasher(sum(file.size for file in kept), progress)
    problems = [problem for tree in trees for problem in _check_model(store, tree, hasher)]
    for area, sha256, _, number in kept:
        if area == BLOBS and ledger.is_in_a_tree(sha256):
            continue
        path = store.blobs.path(area, sha256)
        if hasher.fault(path, sha256):
            with store.commit_lock():  # it may only have been purged or replaced meanwhile
                if ledger.is_kept(area, sha256) and (fault := hasher.fault(path, sha256)):
                    fix = f"Check the disk, then deliver it again or run `modelintake purge {number}`."
                    problems.append(Problem(f"intake {number}", f"{path} {fault}", fix))
    with store.commit_lock():
        unknown = sorted({path.name for path in store.root.models.iterdir()} - set(ledger.trees()))
    if unknown:
        message = f"{store.root.models} holds {text.some(unknown)}, of which the ledger knows nothing"
        fix = (
            "Restore the ledger that belongs with these files. Or take them out of each runtime, and "
            "delete them."
        )
        problems.append(Problem("the store", text.printable(message), fix))
    return Verification(len(trees), len(hasher.seen), hasher.done, problems=tuple(problems))


def _check_model(store: Store, tree: str, hasher: _Hasher) -> list[Problem]:
    ledger = store.ledger
    if model := ledger.model(tree):
        list(_faults(store, model, hasher))  # the slow part, with no lock held
    with store.commit_lock():
        if (model := ledger.model(tree)) is None:
            return []
        faults = list(_faults(store, model, hasher))
        problems = [Problem(model.name, text.printable(fault), _DELIVER_AGAIN) for fault in faults]
        if bool(faults) != ledger.is_damaged(tree):
            try:
                with store.room_to_record(), store.change():
                    ownership.set_damaged(store, tree, bool(faults))
                    detail = {"name": model.name, "digest": model.digest, "faults": text.some(faults)}
                    store.note("damaged" if faults else "sound", detail=detail)
            except (OSError, Failure) as error:
                problems.append(
                    _unrecorded(f"that {model.name} is {'damaged' if faults else 'sound'}", error)
                )
    return problems


def _unrecorded(what: str, error: Exception) -> Problem:
    cause = error.strerror if isinstance(error, OSError) else error
    fix = "Check the disk and free some room on it, then run `modelintake verify` again."
    return Problem("the ledger", text.printable(f"it could not record {what}: {cause}"), fix)


def _faults(store: Store, model: Model, hasher: _Hasher) -> Iterator[str]:
    tree = store.blobs.path(MODELS, model.tree)
    for file in model.files:
        blob = store.blobs.path(BLOBS, str(file.sha256))
        if fault := hasher.fault(tree / file.path, file.sha256) or hasher.fault(blob, file.sha256):
            yield f"{file.path} {fault}"
    expected = {str(tree / name) for f in model.files for name in (f.path, *map(str, Path(f.path).parents))}
    for folder, folders, files in os.walk(tree):
        for path in (os.path.join(folder, name) for name in (*folders, *files)):
            if path not in expected:
                yield f"{os.path.relpath(path, tree)} was added, and is no part of the model"
    read = [
        (f.path, str(f.sha256)) for f in model.files if model.inspection.uses.get(f.path) is not Use.DOCUMENT
    ]
    if digest_of(read) != model.digest:
        yield "the ledger's list of its files does not give its digest"


def ledger_problems(ledger: Ledger, known_heads: list[str]) -> Iterator[Problem]:
    """`known_heads` are `SEQ:HASH` values from outside the ledger."""
    if integrity := ledger.integrity():
        yield Problem(
            "the ledger", text.printable(f"the database is damaged: {integrity}"), "Restore a backup."
        )
    if (broken := first_break(ledger.chain.links())) is not None:
        yield Problem(
            "the ledger", f"the chain breaks at event {broken}: it was changed or removed", _RESTORE
        )
        return
    for head in known_heads:
        seq, _, expected = head.partition(":")
        if (found := ledger.chain.hash_at(int(seq))) != expected:
            what = "rewritten" if found else "shortened"
            yield Problem("the ledger", f"it once had the head {head}, so it has been {what}", _RESTORE)
            break
    with ledger.consistent():  # so that no commit falls between reading a name and its events
        for record in ledger.current():
            decided = [event.result for event in ledger.chain.about(record.id) if event.result]
            if (
                decided[-1:] != [record.result]
                or ledger.digest_under(record.result.name) != record.result.digest
            ):
                yield Problem(record.result.name, "no event accounts for its being installed", _RESTORE)


def journal_heads(root: Root, since: str | None) -> list[str]:
    """The heads in the journal, under sudo. Only the service user's count: anybody can write to it."""
    if not (root.is_system and (account := account_to_become(root))):
        return []
    query = ["journalctl", "--quiet", "--output=cat", "--output-fields=MODELINTAKE_HEAD"]
    query += [f"--lines={limits.JOURNAL_HEADS}", *([f"--since={since}"] if since else [])]
    done = subprocess.run(
        [*query, f"_UID={account.uid}", "MODELINTAKE_KIND=ledger"], capture_output=True, text=True
    )
    if done.returncode:
        raise UsageError(f"The journal could not be read: {done.stderr.strip()}")
    return list(filter(HEAD.fullmatch, done.stdout.split()))
