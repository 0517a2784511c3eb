"""Which of a delivery's files make the model, where release a3dfdd8 took others. Pure.

A digest covers the files that a loader reads, so a rule that takes more or fewer of them gives the same
delivery another digest. Layouts and inspection mark each such file (`Candidate.mark`, `Contents.drop`), and
the judge asks here which edition to examine:

1. Today's, if its own digest is pinned, or a signed package holds an added file.
2. The one that the box has already, so that a model keeps its digest when it comes again.
3. The one without the added files, if a pin or a signature reaches only that far.
4. Otherwise today's.
"""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from modelintake.core import filenames
from modelintake.core.evidence import Level, Trust
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Edition, FormerModel, Role, Staged
from modelintake.policy import vouching
from modelintake.policy.facts import Facts
from modelintake.policy.schema import Policy

Examine = Callable[[Staged, Edition], Facts]
IsKept = Callable[[str], bool]  # whether the box has this digest, as an edition other than today's


def nothing_kept(_digest: str) -> bool:
    return False


def choose(current: Facts, trust: Trust, is_kept: IsKept, examine: Examine) -> list[Facts]:
    """The models to decide on: one, unless a3dfdd8 saw several in a repository and one of those counts."""
    staged = current.staged
    differs = staged.former or current.inspection.dropped or any(file.change for file in staged.files)
    if not differs or current.digest is None or _is_asked_for(current, trust):
        return [current]
    if any(map(is_kept, current.former_digests)):
        return _earlier(current, "former", examine, "the box has the model without it")
    if not staged.former and is_kept(narrowed(current).digest or ""):
        return _earlier(current, "narrowed", examine, "the box has the model without it")
    level = _level(current, trust)
    if (current.added or staged.former) and level is not Level.SIGNED and _may_be_vouched(current, trust):
        models = _earlier(current, "narrowed", examine, "the model's pin or signature does not cover it")
        if any(_level(m, trust).meets(Level.PINNED) and not level.meets(_level(m, trust)) for m in models):
            return models
    return [current]


def narrowed(facts: Facts) -> Facts:
    """The same facts with no added file in use. Good for a digest, and no substitute for an examination."""
    added = {file.path for file in facts.added}
    uses = {path: use for path, use in facts.inspection.uses.items() if path not in added}
    return replace(facts, inspection=replace(facts.inspection, uses=uses))


def _level(facts: Facts, trust: Trust) -> Level:
    return vouching.weigh(facts, Policy(version=1), trust).level


def _is_asked_for(facts: Facts, trust: Trust) -> bool:
    """a3dfdd8's `pack` wrote neither an added file nor a repository of several models."""
    packed = any(signature.package for signature, _ in vouching.valid_signatures(facts, trust))
    return facts.digest in trust.pins or (packed and bool(facts.added or facts.staged.former))


def _may_be_vouched(facts: Facts, trust: Trust) -> bool:
    """Spares a second examination where it could find nothing."""
    marks = {*facts.former_digests, narrowed(facts).digest, *(file.sha256 for file in facts.loaded)}
    signed = any(filenames.signature_of(file.origin) for file in facts.staged.files)
    return not marks.isdisjoint(trust.pins) or (
        bool(trust.keys) and bool(signed or facts.vouching.signatures)
    )


def _earlier(current: Facts, edition: Edition, examine: Examine, why: str) -> list[Facts]:
    whole = current.staged
    if edition == "former":  # the layout's reason for dropping a file is untrue of this edition
        kept = {file.path for file in whole.files if file.change == "dropped"}
        notes = (item for item in whole.findings if not (item.code == "set-aside" and item.file in kept))
        whole = replace(whole, findings=tuple(notes))
    models = [examine(part, edition) for part in [_part(whole, one) for one in whole.former] or [whole]]
    return [replace(model, findings=(*model.findings, *_notes(current, why))) for model in models]


def _notes(current: Facts, why: str) -> Iterator[Finding]:
    fix = (
        "If you want it, read it. Then bring the whole signed "
        "(`modelintake pack SOURCE OUT --key KEY`), or run "
        f"`modelintake trust pin {current.digest}` and bring it again."
    )
    for file in current.added:
        yield finding("set-aside", f"a loader would read this file, but {why}", file=file.path, fix=fix)
    if current.staged.former:
        message = f"it is a part of {current.name}, and is taken alone, as an earlier release took it"
        yield finding("irregular", message, fix=fix.replace("it, read it. Then", "the whole,", 1))


def _part(whole: Staged, model: FormerModel) -> Staged:
    files = [replace(f, path=model.paths[f.path]) for f in whole.files if f.path in model.paths]
    files += [f for f in whole.files if f.role is Role.EVIDENCE and f.path not in model.paths.values()]
    others = {file.path for file in whole.files} - model.paths.keys()
    findings = tuple(item for item in whole.findings if item.file not in others)
    return Staged(model.name, model.origin, tuple(files), findings, archive=whole.archive)
