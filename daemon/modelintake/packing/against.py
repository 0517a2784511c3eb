"""`pack --against`: compare a model with its original, and put the outcome into what is signed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from modelintake import judge
from modelintake.compare.confined import compare
from modelintake.core import limits, text, wording
from modelintake.core.comparison import Comparison, Side, SideFile
from modelintake.core.errors import Declined, UsageError
from modelintake.core.evidence import Statement, Trust
from modelintake.core.model import Source, Use
from modelintake.core.results import Progress
from modelintake.delivery.find import find
from modelintake.packing import hub
from modelintake.packing.hub_calls import Remark
from modelintake.packing.pack import Checked, Origin
from modelintake.policy.facts import Facts
from modelintake.policy.schema import Policy
from modelintake.provenance.staged import StagedCopy, pieces, whole
from modelintake.source.tree import FolderTree


class Original(NamedTuple):
    side: Side
    digest: str


def against(checked: Checked, original: str, *, anyway: bool, progress: Progress, remark: Remark) -> Checked:
    """`checked`, with a statement in its package on how each model compares with `original`.

    `original` is a path or `hf:org/name[@revision]`. `remark` is told each outcome. Raises Declined if a
    model differs from it or its weights cannot be compared, unless `anyway` is set.
    """
    if checked.package is None:
        return checked
    if original.startswith(hub.PREFIX):
        repo = hub.parse(original)[0]
        if repo.lower() in (facts.source.location.lower() for facts in checked.facts):
            raise UsageError(f"{repo} is being packed. Download the original from it, and give its path.")
    statements = []
    with _opened(original, progress, remark) as (side, digest):
        for facts in checked.facts:
            progress("Comparing", facts.name, 0, 0)
            found = compare(side, _side(facts, checked))
            statements.append(statement := _statement(facts, digest, found))
            if not anyway:
                _require_faithful(found)
            remark(f"{found.b} was {statement.words}.")
    return checked._replace(package=replace(checked.package, against=tuple(statements)))


def _side(facts: Facts, checked: Checked) -> Side:
    files = ((file.path, checked.files[file.path]) for file in facts.files(*Use))
    return Side(facts.name, tuple(SideFile(path, str(file.blob), file.sha256) for path, file in files))


def _statement(facts: Facts, digest: str, found: Comparison) -> Statement:
    return Statement(
        model=facts.digest or "",
        original=found.a,
        digest=digest,
        weights=found.weights or "cannot-tell",
        differs=tuple(dict.fromkeys(item.part for item in found.differences)),
        unchecked=tuple(dict.fromkeys(item.part for item in found.unchecked)),
    )


def _require_faithful(found: Comparison) -> None:
    """Documents and the licence may differ. The statement says so."""
    if listed := [item for item in found.differences if item.part != "files"]:
        problem = f"{found.b} is not a faithful copy of {found.a}"
    elif listed := [item for item in found.unchecked if item.part != "files"]:
        problem = f"Not all of {found.b} can be compared with {found.a}"
    else:
        return
    lines = [f"  {item.part}: {item.where}: {text.shorten(item.message, 300)}" for item in listed[:5]]
    lines += [f"  and {len(listed) - 5:,} more, which `modelintake diff A B` lists"] * (len(listed) > 5)
    advice = "To sign it with this outcome stated, add --sign-anyway."
    raise Declined(
        "\n".join([f"{problem}, so nothing was signed. Weights: {found.weights}.", *lines, advice])
    )


@contextmanager
def _opened(given: str, progress: Progress, remark: Remark) -> Iterator[Original]:
    if not given.startswith(hub.PREFIX):
        with _staged(Origin(Path(given)), progress) as original:
            yield original
        return
    remote = hub.resolve(given, (), remark=remark)
    with hub.download(remote, progress, remark) as (origin, delete), _staged(origin, progress) as original:
        yield original
        delete()


@contextmanager
def _staged(origin: Origin, progress: Progress) -> Iterator[Original]:
    """A private copy, so that the digest which is signed is that of the bytes which were compared."""
    tree, where = FolderTree(origin.path), origin.repo or text.printable(str(origin.path))
    candidates = find(tree, keep_all=False).candidates
    source, policy = Source("import", where), Policy(version=1, max_model_size=2**20 * limits.GIB)
    with judge.workspace() as work:
        models: list[judge.Examined] = []
        if len(candidates) == 1:
            models += judge.examine_candidate(
                tree, candidates[0], source, policy, Trust(), work, progress=progress
            )
        if len(models) != 1 or not (digest := models[0].facts.digest):
            raise UsageError(f"The original {where} must be one model, as safetensors or GGUF.")
        facts, folder = models[0].facts, models[0].copy.folder
        _require_intact(facts, folder, origin, where)
        name = f"{hub.PREFIX}{origin.repo}@{origin.commit}" if origin.repo else facts.name
        yield Original(Side.staged(name, folder, facts.staged, facts.inspection.uses), digest)


def _require_intact(facts: Facts, folder: Path, origin: Origin, where: str) -> None:
    """An original may have code, which is never run. It may not be damaged."""
    findings = [*facts.staged.findings, *facts.inspection.findings, *facts.vouching.findings]
    copy = StagedCopy(folder, facts.staged, facts.inspection.uses, facts.inspection.findings)
    for file in copy.installed if origin.published else ():
        for part in pieces(file) or [whole(file)]:
            if origin.published and not copy.matches(part, origin.published[part.place]):
                findings += copy.mismatch(part, origin.published[part.place], "the Hub's own hash")
    for item in findings:
        if item.code in ("checksum-mismatch", "incomplete", "not-downloaded", "malformed"):
            raise UsageError(f"The original {where} is damaged: {wording.problem(item)}")
