"""`pack --convert`: a model whose weights are PyTorch checkpoints, made into one with safetensors.

This process only copies and hashes a pickle. A confined child reads it.
"""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace as changed
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from modelintake import judge
from modelintake.core import filenames, limits, text
from modelintake.core.codes import Effect
from modelintake.core.errors import Refusal
from modelintake.core.evidence import ConvertedFile, Trust, Vouching
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Inspection, Role, Source, Staged, StagedFile, Use
from modelintake.core.results import Progress
from modelintake.core.tasks import Conversion, ConvertRequest, VouchRequest
from modelintake.delivery.find import Candidate
from modelintake.packing.convertible import WeightSet, weight_sets
from modelintake.policy.facts import Facts
from modelintake.policy.schema import Policy
from modelintake.signatures.programs import verifiers
from modelintake.source.tree import Tree
from modelintake.staging.stage import stage
from modelintake.system.child import Child, ChildOutOfMemory, Jail, seconds_for
from modelintake.system.files import sha256_of

_ABOUT_OTHER_WEIGHTS = ("pickle", "unsupported-format")


class Converted(NamedTuple):
    model: judge.Examined
    files: tuple[ConvertedFile, ...] = ()


def sources(paths: Iterable[str]) -> set[str]:
    """Those of a model's files that a conversion reads."""
    listed = list(paths)
    if any(path.endswith(".gguf") for path in listed):
        return set()
    return {path for one in weight_sets(listed) for path in one.sources}


def worth_converting(candidates: Sequence[Candidate]) -> Sequence[Candidate]:
    """Without optimiser state and the like, which looks like a model of its own where no config claims it."""
    return [one for one in candidates if sources(one.members) or not one.is_refused] or candidates


def stage_checkpoints(
    tree: Tree,
    candidate: Candidate,
    source: Source,
    policy: Policy,
    trust: Trust,
    work: Path,
    progress: Progress,
) -> Iterator[judge.Examined]:
    """Private copies, with what their checksums and signatures say of the checkpoints in them."""
    wanted = sources(candidate.members)
    members = {
        path: member
        for path, member in candidate.members.items()
        if path in wanted or member.role is not Role.ASIDE or not filenames.is_refused_weights_name(path)
    }
    left = [_left_out(path) for path in candidate.members.keys() - members.keys()]
    findings = _without_refusals(candidate.findings, candidate.members) + sorted(
        left, key=lambda f: f.file or ""
    )
    copies = stage(
        tree,
        candidate if candidate.is_archive else changed(candidate, members=members, findings=findings),
        Path(tempfile.mkdtemp(dir=work)),
        keep_all=True,
        progress=progress,
        max_size=policy.max_model_size,
        min_free=0,
        durable=False,
    )
    for copy in copies:
        yield judge.Examined.at(_weighed(copy.staged, copy.folder, source, trust, work), copy.folder)


def _left_out(path: str) -> Finding:
    return finding("set-aside", "This is not needed for the model, and is left out unopened.", file=path)


def _without_refusals(findings: Iterable[Finding], paths: Iterable[str]) -> list[Finding]:
    """Weights in other formats are no fault here. A finding with no file is the count of more such."""
    others = {None, *filter(filenames.is_refused_weights_name, paths)}
    codes = (*_ABOUT_OTHER_WEIGHTS, "set-aside")
    return [item for item in findings if item.code not in codes or item.file not in others]


def _weighed(staged: Staged, folder: Path, source: Source, trust: Trust, work: Path) -> Facts:
    """The checkpoints stand in as the weights, so that a damaged download is found before it is converted."""
    wanted = sources(file.path for file in staged.files if file.blob)
    if not wanted:
        return Facts(source, staged, Inspection(), Vouching())
    files = tuple(replace(file, role=Role.CONTENT) if file.path in wanted else file for file in staged.files)
    findings = _without_refusals(staged.findings, (f.path for f in staged.files))
    findings = [item for item in findings if item.code != "set-aside" or item.file not in wanted]
    findings += [item for item in staged.findings if item == _left_out(item.file or "")]
    staged = replace(staged, files=files, findings=tuple(findings))
    uses = {file.path: _use(file.path) for file in files if file.role is Role.CONTENT and file.blob}
    with (
        judge.workspace(work) as scratch,
        Child("modelintake.provenance.vouch", Jail([folder], [scratch], verifiers())) as child,
    ):
        request = VouchRequest(str(folder), staged, uses, trust, str(scratch))
        vouching = child.call("vouch", request, Vouching, seconds_for(sum(file.size for file in files)))
    return Facts(source, staged, Inspection(uses=uses), vouching)


def _use(path: str) -> Use:
    if filenames.weights_name(path) or filenames.is_pickle_name(path):
        return Use.WEIGHTS
    return Use.DOCUMENT if filenames.is_document_name(path) else Use.COMPANION


def convert(original: judge.Examined, trust: Trust, work: Path, progress: Progress) -> Converted:
    """The new model, examined as any other. If there is none, the original with the reason."""
    facts, folder = original.facts, original.copy.folder
    by_path = {file.path: file for file in facts.staged.files}
    wanted = sources(path for path, file in by_path.items() if file.blob)
    if not wanted:
        return Converted(judge.examine_again(original, trust, work))
    if any(item.effect is Effect.REFUSE for item in (*facts.staged.findings, *facts.vouching.findings)):
        return Converted(_refused(original))
    progress("Converting", facts.staged.name, 0, 0)
    files = [
        replace(file, claimed=None)
        for path, file in by_path.items()
        if path not in wanted and file.role is not Role.EVIDENCE
    ]
    records: list[ConvertedFile] = []
    notes = list(facts.staged.findings)
    for one in weight_sets([path for path, file in by_path.items() if file.blob]):
        out = Path(tempfile.mkdtemp(dir=work))
        try:
            made = _read(one, by_path, folder, out)
        except Refusal as refusal:
            return Converted(_refused(original, refusal.finding))
        notes += made.notes
        for number, (path, origin) in enumerate(made.made):
            blob = (out / str(number)).rename(folder / f"converted-{len(records)}")
            files = [file for file in files if file.path != path]  # such as a stale index
            files.append(
                StagedFile(path, path, Role.CONTENT, blob.stat().st_size, sha256_of(blob), blob.name)
            )
            records.append(ConvertedFile(path, origin, str(by_path[origin].sha256)))
    for path in wanted:
        if by_path[path].blob not in {file.blob for file in files}:
            (folder / str(by_path[path].blob)).unlink(missing_ok=True)
    staged = replace(facts.staged, files=tuple(files), findings=tuple(notes), former=())
    derived = judge.Examined.at(replace(facts, staged=staged, original=facts), folder)
    return Converted(judge.examine_again(derived, trust, work), tuple(records))


def _refused(original: judge.Examined, *findings: Finding) -> judge.Examined:
    return original._replace(facts=replace(original.facts, inspection=Inspection(), findings=findings))


def _read(one: WeightSet, files: dict[str, StagedFile], folder: Path, out: Path) -> Conversion:
    places = {path: str(folder / str(files[path].blob)) for path in one.sources}
    request = ConvertRequest(
        {path: places[path] for path in one.pickles},
        (one.index_file, places[one.index_file]) if one.index_file else None,
        one.stem,
        one.variant,
        str(out),
    )
    seconds = seconds_for(sum(files[path].size for path in one.sources) * limits.CHECKPOINT_GROWTH)
    with Child("modelintake.packing.checkpoint.rewrite", Jail([folder], [out])) as child:
        try:
            return child.call("convert", request, Conversion, seconds)
        except ChildOutOfMemory:
            message = f"Reading its pickle takes more than {text.size(limits.PARSER_MEMORY_BYTES)} of memory."
            raise Refusal("over-limit", message, file=one.pickles[0]) from None
