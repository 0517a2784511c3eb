"""Copy a candidate into private staging. From here on only that copy is judged."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from modelintake.core import filenames, kinds, limits, text
from modelintake.core.errors import Failure
from modelintake.core.findings import finding, tidy
from modelintake.core.model import Change, Piece, Role, Staged, StagedFile, ValueScan
from modelintake.core.results import Progress
from modelintake.delivery.bookkeeping import is_download_record
from modelintake.delivery.candidate import Candidate, Member
from modelintake.delivery.listing import File
from modelintake.source.tree import Tree
from modelintake.staging.copying import Copied, CopyJob, copy_all, writing
from modelintake.system.files import sync_folder

if TYPE_CHECKING:  # it needs Linux, and `check` does not
    from modelintake.system.claims import Claims


class Copy(NamedTuple):
    staged: Staged
    scans: tuple[ValueScan, ...]
    folder: Path
    # For a model out of an archive: the origins of all the archive's files that must be kept, by this model
    # or another, before the archive itself may be removed.
    archive_holds: frozenset[str] | None = None


class CopyOptions(NamedTuple):
    keep_all: bool
    progress: Progress
    max_size: int
    min_free: int
    durable: bool
    claims: "Claims | None" = None  # on the disk that is copied to, where other intakes share it


def copy_candidate(
    tree: Tree, candidate: Candidate, folder: Path, options: CopyOptions, ready: dict[str, Path] | None = None
) -> Copy:
    """`ready` has, by path in the tree, the files that are in staging already and need only be linked."""
    members = sorted(candidate.members.values(), key=lambda member: member.path)
    findings = list(candidate.findings)
    jobs: dict[tuple[str, ...], CopyJob] = {}
    records = _download_records(tree, candidate) if options.keep_all else []
    for member in (*members, *records):
        if member.role is not Role.ASIDE or options.keep_all or member.file.size <= limits.ASIDE_COPY_BYTES:
            key = _key(member)
            scan = member.role is Role.CONTENT and member.file.kind in kinds.WEIGHTS
            in_place = len(key) == 1 and key[0] in (ready or ())
            jobs.setdefault(key, CopyJob(member.file.parts, folder / str(len(jobs)), scan, in_place))
    total = sum(job.size for job in jobs.values())
    with writing(), ExitStack() as stack:
        folder.mkdir(mode=0o700, parents=True)
        needed = sum(job.size for job in jobs.values() if not job.in_place)
        if needed > options.max_size and needed > room(folder, options):
            message = (
                f"At {text.size(needed)} the model is past the policy's {text.size(options.max_size)}, "
                "and there is no room to hold it for approval."
            )
            findings.append(finding("over-limit", message))
            jobs.clear()
        lower_claim = stack.enter_context(claim_room(folder, needed, options)) if jobs else _no_claim
        for key, job in jobs.items():
            if ready and job.in_place:
                job.target.hardlink_to(ready[key[0]])

        def report(done: int) -> None:
            lower_claim(total - done)
            options.progress("Copying", candidate.name, done, total)

        report(0)
        copied = copy_all(tree, list(jobs.values()), durable=options.durable, report=report)
        if options.durable:
            sync_folder(folder)
    targets = {key: job.target for key, job in jobs.items()}
    files = tuple(
        _record(member, target, copied[target] if target else None, candidate.changes.get(member.path))
        for member in members
        if (target := targets.get(_key(member))) or member.role is Role.ASIDE
    )
    scans = tuple(ValueScan(item.sha256, item.scan) for item in copied.values() if item.scan is not None)
    former = tuple(candidate.former)
    staged = Staged(
        candidate.name,
        candidate.origin,
        files,
        tidy(findings),
        candidate.variant,
        revisions=candidate.revisions,
        former=former,
        weightless=candidate.weightless,
        private=candidate.private,
        records=tuple(
            _record(member, target, copied[target], None)
            for member in records
            if (target := targets.get(_key(member)))
        ),
    )
    return Copy(staged, scans, folder)


def _download_records(tree: Tree, candidate: Candidate) -> list[Member]:
    """Also those that are members as evidence, because evidence that goes unused is not kept."""
    return [
        Member(filenames.unicode(part.path), File(part.entry.name, part.path, (part,)), Role.EVIDENCE)
        for part in dict.fromkeys(candidate.spent)
        if is_download_record(tree, part)
    ]


def room(folder: Path, options: CopyOptions) -> int:
    """What is free, less the policy's reserve and what other intakes have yet to write."""
    claimed = options.claims.total() if options.claims else 0
    return shutil.disk_usage(folder).free - options.min_free - claimed


def claim_room(
    folder: Path, needed: int, options: CopyOptions
) -> AbstractContextManager[Callable[[int], None]]:
    """As `Claims.claim`. Raises Failure if there is too little room."""

    def fitting(claimed: int) -> int:
        free = shutil.disk_usage(folder).free
        if needed > free - options.min_free - claimed:
            others = f" Intakes that are under way need another {text.size(claimed)}." if claimed else ""
            raise Failure(
                "no-space",
                f"The model needs {text.size(needed)}. The disk has {text.size(free)} free, "
                f"and the policy keeps {text.size(options.min_free)} of it in reserve.{others}",
            )
        return needed

    if options.claims:
        return options.claims.claim(fitting)
    fitting(0)
    return nullcontext(_no_claim)


def _no_claim(_: int) -> None:
    pass


def _key(member: Member) -> tuple[str, ...]:
    """Two names for one file, as links give, are read once."""
    return tuple(part.path for part in member.file.parts)


def _record(member: Member, target: Path | None, copied: Copied | None, change: Change | None) -> StagedFile:
    file = member.file
    sha256 = copied.sha256 if copied else None
    pieces = tuple(Piece(filenames.unicode(part.path), part.entry.size) for part in file.parts)
    joined = len(pieces) > 1 or (not file.links and not file.claims and file.parts[0].path != file.origin)
    return StagedFile(
        member.path,
        filenames.unicode(file.origin),
        member.role,
        file.size,
        sha256,
        target.name if target else None,
        pieces if joined else (),
        _claimed(file.claims, sha256),
        change=change,
    )


def _claimed(claims: tuple[str, ...], sha256: str | None) -> str | None:
    """Of several blobs of one size, a file is the one that it matches. If it matches none, it is damaged."""
    if f"sha256:{sha256}" in claims:
        return f"sha256:{sha256}"
    sure = len(claims) == 1 or (claims and all(claim.startswith("sha256:") for claim in claims))
    return claims[0] if sure else None
