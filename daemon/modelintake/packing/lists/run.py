"""Bringing a stick in step with a list: plan, pack each entry that needs it, and read everything back."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from modelintake import __version__, judge
from modelintake.core import text
from modelintake.core.errors import Declined, Failure, Refusal, UsageError
from modelintake.core.evidence import Level, Trust
from modelintake.core.findings import Verdict
from modelintake.core.model import Role
from modelintake.core.results import Progress, Result
from modelintake.delivery.find import find
from modelintake.packing import convert, hub, seal, target
from modelintake.packing.against import against
from modelintake.packing.hub_calls import Remark
from modelintake.packing.lists import needs
from modelintake.packing.lists.entries import ListEntry, place
from modelintake.packing.lists.lock import LockedPackage, LockFile, content_of
from modelintake.packing.lists.stick import ListStick, StickFolder
from modelintake.packing.pack import Checked, Order, Origin, check
from modelintake.policy.facts import fingerprint
from modelintake.policy.schema import Policy
from modelintake.source.tree import FolderTree

EntryState = Literal["waiting", "packed", "updated", "unchanged", "held", "refused", "failed"]


@dataclass
class EntryJob:
    """One entry on its way to the stick, and then what came of it."""

    entry: ListEntry
    state: EntryState = "waiting"
    results: list[Result] = field(default_factory=list)
    error: str | None = None  # where no finding says it
    package: LockedPackage | None = None  # set for as long as it is on the stick
    size: int = 0  # of the package; an estimate until it is written
    needed: int = 0  # the part of that which the stick lacks
    remote: hub.Remote | None = None
    passed: str = ""  # a hash of all that its verdict depends on


@dataclass
class ListRun:
    """`order` has what the entries share, and its `out` is the stick. With `update`, no lock binds."""

    list_path: Path
    order: Order
    policy: Policy
    trust: Trust
    update: bool
    progress: Progress
    remark: Remark

    def __post_init__(self) -> None:
        self.lock, self.stick = LockFile(self.list_path), ListStick(self.order.out, self.order.key)
        self._split = seal.piece_size(self.stick.path, self.order.split)
        self._owners: dict[str, ListEntry] = {}  # by package name, in lower case

    def run(self, entries: Sequence[ListEntry], announce: Remark) -> list[EntryJob]:
        """`announce` is told how much room is needed, before anything is fetched or written."""
        jobs = [EntryJob(entry) for entry in entries]
        self._owners = {entry.name.lower(): entry for entry in entries if entry.name}
        with self.stick.claimed():
            for job in jobs:
                with _alone(job):
                    self._plan(job)
            self.stick.require_present()
            announce(_room(jobs, self.stick.path))
            for job in (job for job in jobs if job.state == "waiting"):
                with _alone(job):
                    self._pack(job)
            for job in jobs:
                with _alone(job):
                    self._read_back(job)
            if all(job.package for job in jobs):
                self.lock.keep_only(entries)
        return jobs

    def _plan(self, job: EntryJob, *, rewrite: bool = False) -> None:
        """An entry whose package is on the stick, and was judged by the same rules, needs no more work."""
        entry, order, look = job.entry, self.order, ""
        if not entry.from_hub:
            job.size, look = _survey(place(entry.source, self.list_path), entry, self.lock.path.name)
        rules = self.policy, self.trust, order.exact_policy, order.signer, __version__
        job.passed = fingerprint((look, rules))
        locked = self.lock.of(entry)
        folder = self.stick.folder(locked.name) if locked else None
        is_there = bool(locked and folder and folder.holds(locked.content, locked.serial, self._split))
        if locked and is_there and locked.passed == job.passed and not (self.update or rewrite):
            self._claim(locked.name, entry)
            job.results = _remembered(locked)
            self._finish(job, locked, "unchanged")
            return
        if entry.from_hub:
            commit = self.lock.commit_of(entry) if not self.update else None
            job.remote = hub.resolve(
                entry.source, entry.include, remark=self.remark, convert=entry.convert, commit=commit
            )
            job.size = sum(job.remote.sizes)
            there = self._earlier(job).at_hand
            job.needed = sum(file.size or 0 for file in job.remote.files.values() if file.digest not in there)
        else:
            may_change = self.update and not (locked and locked.passed == job.passed)
            job.needed = 0 if is_there and not may_change else job.size

    def _earlier(self, job: EntryJob) -> StickFolder:
        assert job.remote
        return self.stick.folder(job.entry.name or job.remote.name)

    def _claim(self, name: str, entry: ListEntry) -> None:
        if (owner := self._owners.setdefault(name.lower(), entry)) != entry:
            raise UsageError(f"{owner.source} is called {name} too. Give this entry a `name` of its own.")

    def _pack(self, job: EntryJob, *, rewrite: bool = False) -> None:
        self.stick.require_present()
        if job.remote is None:
            self._pack_from(Origin(place(job.entry.source, self.list_path)), job, rewrite)
            return
        earlier = self._earlier(job)
        if not earlier.sizes:
            target.require_room(self.stick.path, job.remote.sizes, target.NO_ROOM)
        with hub.download(job.remote, self.progress, self.remark, earlier.at_hand) as (origin, delete):
            self._pack_from(origin, job, rewrite)
            if job.package:
                delete()

    def _pack_from(self, origin: Origin, job: EntryJob, rewrite: bool) -> None:
        entry = job.entry
        order = self.order._replace(name=entry.name, convert=entry.convert, strip_code=entry.strip_code)
        with check(origin, order, self.policy, self.trust, self.progress) as checked:
            job.results = checked.results
            if checked.package is None:
                verdicts = {result.verdict for result in checked.results}
                is_refused = Verdict.QUARANTINED in verdicts
                job.state = "failed" if Verdict.FAILED in verdicts else "refused" if is_refused else "held"
                return
            self._claim(checked.package.name, entry)
            binding = None if self.update else self.lock.of(entry)
            if binding and {one.digest for one in binding.models} != {one.digest for one in checked.results}:
                raise Declined(
                    f"{entry.source} is no longer the model that {self.lock.path.name} records, so it was "
                    "not packed. If you meant that change, run the command with --update."
                )
            if original := (binding and binding.against) or entry.against:
                original = (
                    original if original.startswith(hub.PREFIX) else str(place(original, self.list_path))
                )
                checked = against(
                    checked, original, anyway=entry.sign_anyway, progress=self.progress, remark=self.remark
                )
            self._write(checked, job, rewrite)

    def _write(self, checked: Checked, job: EntryJob, rewrite: bool) -> None:
        package = checked.package
        assert package
        files = {path: file.sha256 for path, file in sorted(checked.files.items())}
        content, folder = content_of(package, files), self.stick.folder(package.name)
        earlier = self.lock.named(package.name)
        serial = _serial(content, earlier, folder, self.order.serial)
        state: EntryState = "unchanged"
        if rewrite or not folder.holds(content, serial, self._split):
            folder.require_ours(package.name, {*files, *(earlier.files if earlier else ())})
            package, key = replace(package, serial=serial), self.order.key
            seal.seal(checked.files, package, key, folder.path, self._split, self.progress, folder.sizes)
            is_newer = any(one and one.serial != serial for one in (earlier, folder.package))
            state = "updated" if is_newer else "packed"
        originals = (one.original for one in package.against if one.original.startswith(hub.PREFIX))
        locked = LockedPackage(
            name=package.name,
            entry=job.entry,
            serial=serial,
            commit=job.remote.commit if job.remote else None,
            against=next(originals, None),
            models=tuple(map(needs.describe, checked.results, checked.facts)),
            files=tuple(files),
            content=content,
            passed=job.passed if all(one.verdict is Verdict.ACCEPTED for one in checked.results) else None,
        )
        self.lock.record(locked)
        self._finish(job, locked, state)

    def _finish(self, job: EntryJob, locked: LockedPackage, state: EntryState) -> None:
        job.package, job.state = locked, state
        job.size = sum(self.stick.folder(locked.name).sizes.values())
        job.results = [replace(result, serial=locked.serial, commit=locked.commit) for result in job.results]

    def _read_back(self, job: EntryJob) -> None:
        """A package of an earlier run that has rotted on the stick is written again."""
        if not (package := job.package):
            return
        try:
            self.stick.read_back(package.name, package.content, package.serial, self.progress)
        except Failure as failure:
            if job.state != "unchanged":
                raise
            self.stick.require_present()
            self.remark(
                f"{package.name} is damaged on the stick, in {failure.finding.file}. Writing it again."
            )
            job.package = None
            self._plan(job, rewrite=True)
            self._pack(job, rewrite=True)
            self._read_back(job)


@contextmanager
def _alone(job: EntryJob) -> Iterator[None]:
    """Whatever goes wrong with one entry is that entry's outcome."""
    try:
        yield
    except Exception as error:
        is_refused = isinstance(error, Refusal | Declined)
        job.state, job.package = "refused" if is_refused else "failed", None
        result = Result(name=job.entry.label, verdict=Verdict.QUARANTINED if is_refused else Verdict.FAILED)
        if isinstance(error, UsageError):
            job.error = str(error)
        elif isinstance(error, OSError):
            job.error = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
        else:
            cause = error.finding if isinstance(error, Refusal) else judge.failure_finding(error)
            result = replace(result, findings=(cause,))
        job.results = [result]


def _survey(path: Path, entry: ListEntry, lock: str) -> tuple[int, str]:
    """About how large a local model's package is, and a hash of its files' names, sizes and times."""
    if not path.exists():
        hint = " A model on the Hub is written hf:org/name." * (entry.source.count("/") == 1)
        raise UsageError(f"There is no {path}. A path is taken from the list's own folder.{hint}")
    found, sizes = find(FolderTree(path), keep_all=False, for_signing=True), {}
    for candidate in found.candidates:
        pickles = convert.sources(candidate.members) if entry.convert else ()
        for member in candidate.members.values():
            if member.role is Role.CONTENT or member.path in pickles or candidate.is_archive:
                sizes[member.file.origin] = member.file.size
    parts = (part for candidate in found.candidates for part in candidate.parts if part.entry.name != lock)
    looks = [(part.path, part.entry.size, part.entry.mtime_ns) for part in parts]
    return sum(sizes.values()), fingerprint(ascii(looks))


def _serial(content: str, locked: LockedPackage | None, folder: StickFolder, wanted: int) -> int:
    """The newest serial so far if it was given to this content, and otherwise one above it."""
    given = [(locked.serial, locked.content == content)] if locked else []
    if folder.package and folder.is_by_key:
        given.append((folder.package.serial, folder.serial_of(content) is not None))
    newest, is_same = max(given, default=(-1, False))
    return newest if is_same else max(wanted, newest + 1)


def _remembered(locked: LockedPackage) -> list[Result]:
    return [
        Result(
            name=model.name,
            format=model.format,
            kind=model.kind,
            digest=model.digest,
            verdict=Verdict.ACCEPTED,
            evidence=Level.SIGNED,
        )
        for model in locked.models
    ]


def _room(jobs: Sequence[EntryJob], stick: Path) -> str:
    needed = sum(job.needed for job in jobs if job.state == "waiting")
    free = shutil.disk_usage(stick).free
    said = f"The list needs about {text.size(needed)} of room on {stick}, and {text.size(free)} is free."
    return said if needed <= free else f"{said} Those models that fit are packed."
