"""From a model on the workstation to a signed package, by way of the box's own checks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from modelintake import judge
from modelintake.core import names, revisions, text
from modelintake.core.codes import Effect, Trait
from modelintake.core.digests import Checksum
from modelintake.core.errors import UsageError
from modelintake.core.evidence import Level, Package, Trust
from modelintake.core.findings import Finding, Verdict, finding, tidy
from modelintake.core.model import Source, Use
from modelintake.core.results import Progress, Result, no_progress
from modelintake.delivery.find import Candidate, find
from modelintake.packing import convert, target
from modelintake.packing.seal import CheckedFile, seal
from modelintake.policy import vouching
from modelintake.policy.decide import decide
from modelintake.policy.facts import Facts, History
from modelintake.policy.schema import Policy
from modelintake.provenance.staged import StagedCopy, pieces, whole
from modelintake.signatures.bundle import SigningKey
from modelintake.source.tree import FolderTree, Tree


class Origin(NamedTuple):
    """What to pack, and what is known about where it came from."""

    path: Path
    repo: str | None = None
    commit: str | None = None
    name: str | None = None
    published: Mapping[str, Checksum] | None = None  # the Hub's own hash of each file
    tags: tuple[str, ...] = ()


class Order(NamedTuple):
    out: Path
    key: SigningKey
    serial: int
    name: str | None = None
    split: int | None = None
    strip_code: bool = False
    convert: bool = False
    exact_policy: bool = False  # the policy is the box's own, so a model that it would hold is not packed
    signer: str | None = None  # the box's name for the key


class Packed(NamedTuple):
    results: list[Result]  # one for each quantisation, with the verdict that the box would give
    package: Package | None  # None if nothing was written


class Checked(NamedTuple):
    """A model that is ready to be sealed, unless it has no `package`."""

    results: list[Result]
    package: Package | None = None
    files: Mapping[str, CheckedFile] = {}
    facts: Sequence[Facts] = ()


def pack(
    origin: Origin,
    order: Order,
    policy: Policy,
    trust: Trust,
    progress: Progress = no_progress,
    vet: Callable[[Checked], Checked] = lambda checked: checked,
) -> Packed:
    """Check a model and, if it passes, write its package to `order.out`. `vet` has the last word."""
    with check(origin, order, policy, trust, progress) as checked:
        results, package, files, _ = vet(checked)
        return Packed(results, package and seal(files, package, order.key, order.out, order.split, progress))


@contextmanager
def check(
    origin: Origin, order: Order, policy: Policy, trust: Trust, progress: Progress
) -> Iterator[Checked]:
    """Judge a private copy of the model, which lasts as long as the context."""
    # The package will be signed, and will hold none of the files that are set aside.
    lenient = replace(policy, require=Level.NONE, other_files="set-aside", approvals=False, signers={})
    tree, source = FolderTree(origin.path), Source("import", origin.repo or str(origin.path))
    found = find(tree, keep_all=False, for_signing=True)
    if not found.candidates:
        raise UsageError("\n".join(f"{origin.path}: {item.message} {item.fix}" for item in found.notices))
    candidates = _one_model(convert.worth_converting(found.candidates) if order.convert else found.candidates)
    with judge.workspace() as work:
        fix = "The checks run on a private copy. Free some room, or set TMPDIR to a larger disk."
        target.require_room(work, (candidate.size for candidate in candidates), fix)
        prepared = [
            _prepared(model, origin, order, trust, work, progress)
            for candidate in candidates
            for model in _staged(tree, candidate, source, order, lenient, trust, work, progress)
        ]
        models = [one.model for one in prepared]
        name = order.name or origin.name or _own_name([model.facts for model in models], tree.name)
        results = [_foreseen(model.facts, name, len(models), lenient, trust) for model in models]
        results = [_as_signed_by(result, order, policy) for result in results]
        passing = (Verdict.ACCEPTED,) if order.exact_policy else (Verdict.ACCEPTED, Verdict.HELD)
        if any(result.verdict not in passing for result in results):
            yield Checked(results)
            return
        first = models[0].facts
        earlier = (first.original or first).vouching.package or origin
        shown = {model.facts.staged.revisions for model in models}
        given = revisions.usable(earlier.commit, earlier.tags)
        commit, tags = revisions.split(given or (shown.pop() if len(shown) == 1 else ()))
        package = Package(name=name, serial=order.serial, repo=earlier.repo, commit=commit, tags=tags)
        converted = tuple(file for one in prepared for file in one.files)
        package = replace(package, converted=converted)
        yield Checked(results, package, _files(models), [model.facts for model in models])


def _one_model(candidates: Sequence[Candidate]) -> Sequence[Candidate]:
    if len(candidates) > 1 and not all(
        c.variant and c.folder.path == candidates[0].folder.path for c in candidates
    ):
        raise _several([candidate.origin for candidate in candidates])
    return candidates


def _several(origins: list[str]) -> UsageError:
    return UsageError(
        f"A package holds one model, and here are {len(origins)}: {text.printable(text.some(origins))}. "
        "Give the folder or the file of one."
    )


def _staged(
    tree: Tree,
    candidate: Candidate,
    source: Source,
    order: Order,
    policy: Policy,
    trust: Trust,
    work: Path,
    progress: Progress,
) -> Iterator[judge.Examined]:
    if order.convert and (candidate.is_archive or convert.sources(candidate.members)):
        return convert.stage_checkpoints(tree, candidate, source, policy, trust, work, progress)
    return judge.examine_candidate(tree, candidate, source, policy, trust, work, progress=progress)


def _prepared(
    model: judge.Examined, origin: Origin, order: Order, trust: Trust, work: Path, progress: Progress
) -> convert.Converted:
    facts = model.facts
    if origin.published is not None:
        differences = _against_the_hub(model, origin.published)
        # With the evidence, which is what a stripped model keeps of its original.
        evidence = replace(facts.vouching, findings=(*facts.vouching.findings, *differences))
        model = model._replace(facts=replace(facts, vouching=evidence))
    is_examined = facts.inspection.format or facts.inspection.findings or facts.findings
    made = convert.Converted(model)
    if order.convert and not is_examined:
        made = convert.convert(model, trust, work, progress)
    if order.strip_code and any(item.code == "remote-code" for item in made.model.facts.inspection.findings):
        return made._replace(model=judge.strip_code(made.model, trust, work))
    return made


def _against_the_hub(model: judge.Examined, published: Mapping[str, Checksum]) -> Iterator[Finding]:
    facts = model.facts
    copy = StagedCopy(model.copy.folder, facts.staged, facts.inspection.uses, facts.inspection.findings)
    told = {item.file for item in facts.vouching.findings if item.effect is Effect.REFUSE}
    for file in copy.installed:
        for part in pieces(file) or [whole(file)]:
            if file.path not in told and not copy.matches(part, published[part.place]):
                yield from copy.mismatch(part, published[part.place], "the Hub's own hash")


def _own_name(models: list[Facts], folder: str) -> str:
    """The name that the box would give it. Quantisations share one, and the box adds each variant."""
    if not models:
        raise UsageError("The archive holds no model.")
    if len(models) == 1:
        return models[0].name
    if not all(facts.staged.variant for facts in models):
        raise _several([facts.staged.origin for facts in models])
    shared = {facts.name.partition(":")[0] for facts in models}
    return shared.pop() if len(shared) == 1 else names.make(folder)


def _foreseen(facts: Facts, name: str, count: int, policy: Policy, trust: Trust) -> Result:
    staged = facts.staged if count > 1 else replace(facts.staged, variant=None)
    result = decide(replace(facts, staged=staged, given_name=name), policy, trust, History()).result
    findings = tuple(item for item in result.findings if not item.has(Trait.OF_THIS_COPY))
    if result.verdict in (Verdict.QUARANTINED, Verdict.FAILED):
        fix = "To use the loader's built-in code instead, pack it with --strip-code."
        own = (replace(item, fix=fix) if item.code == "remote-code" else item for item in findings)
        return replace(result, findings=tuple(own))
    held = any(item.effect is Effect.HOLD for item in findings)
    fix = "Take another model, or have the box's policy changed."
    findings = tuple(replace(item, fix=fix) if item.code == "against-policy" else item for item in findings)
    return replace(
        result,
        verdict=Verdict.HELD if held else Verdict.ACCEPTED,
        evidence=Level.SIGNED,
        signer=None,
        serial=None,
        findings=findings,
        files=facts.listing(facts.inspection.uses),
    )


def _as_signed_by(result: Result, order: Order, policy: Policy) -> Result:
    """With what the policy's `signers` make of the name."""
    if result.verdict not in (Verdict.ACCEPTED, Verdict.HELD):
        return result
    name, signer, keepers = result.name, order.signer, vouching.keepers(result.name, policy)
    fix = "Give the model another name, or sign it with another key."
    if signer is None:
        if all(vouching.in_scope(name, one, policy) for one in policy.signers) and not keepers:
            return result
        message = (
            f"the policy limits who may sign {name}, and which signer this key is on the box is not known"
        )
        item = finding("irregular", message, fix="Name the signer with --signer, and this is checked too.")
    elif not vouching.in_scope(name, signer, policy):
        scope = text.some(policy.signer(signer).names) or "no name"
        item = finding("against-policy", f"{signer} may sign {scope}, and not {name}", fix=fix)
    elif keepers and signer.lower() not in map(str.lower, keepers):
        message = f"the policy keeps the name {name} for {text.some(keepers)} to sign"
        item = finding("against-policy", message, fix=fix)
    else:
        return result
    verdict = Verdict.HELD if item.effect is Effect.HOLD else result.verdict
    return replace(result, verdict=verdict, findings=tidy([*result.findings, item]))


def _files(models: list[judge.Examined]) -> dict[str, CheckedFile]:
    files: dict[str, CheckedFile] = {}
    for facts, copy in models:
        for file in facts.files(*Use):
            checked = CheckedFile(copy.folder / str(file.blob), file.size, str(file.sha256))
            if files.setdefault(file.path, checked).sha256 != checked.sha256:
                raise _several([model.facts.staged.origin for model in models])
    if len({path.casefold() for path in files}) < len(files):
        raise UsageError("Two files differ only in letter case, which a stick cannot tell apart. Remove one.")
    return files
