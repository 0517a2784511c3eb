"""`review`: all that an approver should see of one model. It changes nothing, and starts no loader."""

import os
import re
from collections.abc import Iterator

from modelintake.compare.confined import compare, portray
from modelintake.core import names, text
from modelintake.core.comparison import Comparison, Side
from modelintake.core.errors import Failure, UsageError
from modelintake.core.evidence import Level
from modelintake.core.findings import Verdict
from modelintake.core.model import Use
from modelintake.core.portrait import MemoryNeed, Portrait, Review
from modelintake.core.results import Model, Progress, Result
from modelintake.policy import vouching
from modelintake.policy.facts import Facts
from modelintake.store import misfits
from modelintake.store.store import Store
from modelintake.trial import memory
from modelintake.upkeep import policies
from modelintake.upkeep.lookup import find, predecessor
from modelintake.upkeep.sides import kept_side

_COUNTED_TOKENS = 4096  # the context that Ollama gives a model unless it is told otherwise
_MOST_ORIGINALS = 2
_CONVERSION = re.compile(r"(?:[-_. ](?:gguf|i1|imat(?:rix)?|ud|t?i?q\d\w*|b?fp?(?:16|32)|mxfp4\w*))+$")
_BEHAVIOUR = "What the weights have learned. No check here finds a backdoor that was trained in."
_SHORT_TEXT = "What a template does in chats unlike those tried. `--full` prints each template."


def review(store: Store, which: str, progress: Progress, *, weights: bool) -> Review:
    ledger, trust = store.ledger, misfits.known_trust(store.ledger)
    record, policy = find(ledger, which), policies.for_advice(store.root)
    result = misfits.advised(ledger, record, policy, trust)
    try:
        side = kept_side(store, str(record.id))
    except UsageError:
        nothing = "Everything: the box keeps no model from this intake."
        return Review(result=result, model=Portrait(), not_checked=(nothing,))
    facts, gaps = ledger.facts(record.id), list[str]()

    def compared(name: str) -> Iterator[Comparison]:
        progress("Comparing", name, 0, 0)
        try:
            yield compare(kept_side(store, name), side, weights=weights)
        except (Failure, UsageError) as error:
            gaps.append(f"How it differs from {name}: {error}")

    model = _portrait(side, facts, gaps)
    old = predecessor(ledger, record)
    replaces = next(compared(str(old.id)), None) if old else None
    others = [one for one in ledger.installed() if one.digest != result.digest]
    named = _originals(facts, model, others)
    numbers = (binding.current for binding in map(ledger.binding, named) if binding)
    originals = [found for n in numbers if not old or n != old.id for found in compared(str(n))]
    if not named and facts.inspection.kind != "adapter":
        claim = f"It names {text.some(model.made_from)}, which is not installed." if model.made_from else ""
        gaps.append(
            f"Whether it is a faithful copy of an original. {claim or 'It names none that is installed.'} "
            f"With the original at hand, run `modelintake diff ORIGINAL {record.id}`."
        )
    if not weights and (replaces or originals):
        gaps.append("The weights were not compared, as you asked.")
    evidence = vouching.recorded(facts, result)
    paths = [file.path for file in facts.files(*Use)]
    covered = [p for p in paths if evidence.level is not Level.NONE and vouching.covers(facts, evidence, p)]
    first = ledger.chain.first_about(record.id)
    blind = (line for found in originals if weights for line in found.cannot_see)
    return Review(
        result=result,
        model=model,
        memory=_memory(model),
        brought_by=first.actor if facts.source.kind == "import" else None,
        brought_at=first.time,
        covered=tuple(covered),
        uncovered=tuple(path for path in paths if path not in covered),
        replaces=replaces,
        originals=tuple(originals),
        not_checked=tuple(dict.fromkeys((*model.unchecked, *gaps, *blind, *_limits(result, model)))),
    )


def _portrait(side: Side, facts: Facts, gaps: list[str]) -> Portrait:
    try:
        return portray(side, render=not any(template.refusals for template in facts.inspection.templates))
    except Failure as error:
        gaps.append(f"What the model is, and what its templates add: {error}")
        return Portrait()


def _limits(result: Result, model: Portrait) -> Iterator[str]:
    if result.evidence in (Level.NONE, Level.CHECKSUM):
        yield "Who made it. Its card, its licence and its names are its own claims."
    if not result.trial or result.trial.outcome == "not-tried":
        can_try = result.verdict is not Verdict.QUARANTINED
        yield "Whether it runs." + f" `modelintake try {result.id}` runs it in the sandbox." * can_try
    if model.wordings:
        yield _SHORT_TEXT
    yield _BEHAVIOUR


def _memory(model: Portrait) -> MemoryNeed | None:
    if not model.weight_bytes:
        return None
    tokens = min(model.context or _COUNTED_TOKENS, _COUNTED_TOKENS) if model.cache_bytes_per_token else 0
    needed = model.weight_bytes * 11 // 10 + tokens * (model.cache_bytes_per_token or 0)
    return MemoryNeed(
        needed, tokens, memory.budget(), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    )


def _originals(facts: Facts, model: Portrait, installed: list[Model]) -> list[str]:
    """The names of the installed models that this one claims to be made from, the likeliest first.

    A signer may state the original's digest. A GGUF also claims the model that it is named after.
    """
    if facts.inspection.kind == "adapter":
        return []
    packages = (signature.package for signature in facts.vouching.signatures if signature.package)
    stated = {one.digest for package in packages for one in package.against if one.model == facts.digest}
    claims = {_stem(name.rstrip("/").rpartition("/")[2]) for name in model.made_from}
    own = _stem(names.split(facts.name)[1]) if facts.inspection.format == "gguf" else None

    def rank(other: Model) -> tuple[bool, bool, int] | None:
        stem = _stem(names.split(other.name)[1])
        if other.inspection.kind != "model" or not (other.digest in stated or stem in (*claims, own)):
            return None
        return other.digest not in stated, stem != own, -sum(file.size for file in other.files)

    ranked = sorted((place, one.alias_of or one.name) for one in installed if (place := rank(one)))
    best = {place[:2]: name for place, name in reversed(ranked)}  # the least rounded of each kind of claim
    return list(dict.fromkeys(best[kind] for kind in sorted(best)))[:_MOST_ORIGINALS]


def _stem(name: str) -> str:
    """A model's name without its quantisation, its case and its punctuation."""
    return re.sub(r"[^a-z0-9]", "", _CONVERSION.sub("", name.lower()))
