"""The models that those of a list cannot work without."""

import re
from collections.abc import Iterator, Mapping

from modelintake.core.model import Inspection
from modelintake.core.results import Model, Result
from modelintake.packing import hub
from modelintake.packing.lists.entries import ListEntry
from modelintake.packing.lists.lock import LockedModel, LockedPackage
from modelintake.policy.facts import Facts
from modelintake.trial.parts import base_of

_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_QUOTED_REPO = re.compile(rf"'({_REPO.pattern})'", re.ASCII)


def describe(result: Result, facts: Facts) -> LockedModel:
    found = facts.inspection
    notes = (item.message for item in found.findings if item.code == "external-dependency")
    repos = sorted({repo for note in notes for repo in _QUOTED_REPO.findall(note)})
    return LockedModel(result.name, result.digest or "", found.format, found.kind, found.base, tuple(repos))


def lacking(listed: Mapping[ListEntry, LockedPackage | None]) -> Iterator[str]:
    """A sentence for each. An entry that was not packed counts as listed."""
    models = [model for package in listed.values() if package for model in package.models]
    known = {hub.parse(entry.source)[0] for entry in listed if entry.from_hub}
    known |= {entry.name for entry, package in listed.items() if entry.name and not package}
    for model in models:
        if model.kind == "adapter" and not _has_base(model, models, known):
            base = model.base or "a base model that it does not name"
            yield f"{model.name} is an adapter for {base}, which the list lacks. {_advice(model.base)}"
        for repo in model.parts_from:
            if repo.lower() not in {name.lower() for name in (*known, *(one.name for one in models))}:
                yield f"{model.name} loads a part from {repo}, which the list lacks. {_advice(repo)}"


def _has_base(adapter: LockedModel, models: list[LockedModel], known: set[str]) -> bool:
    """As the box finds an adapter's base."""
    named = known | {one.name for one in models if (one.kind, one.format) == ("model", adapter.format)}
    others = [Model(name, "", "", (), Inspection(adapter.format)) for name in named]
    inspection = Inspection(adapter.format, "adapter", base=adapter.base)
    return base_of(Model(adapter.name, "", "", (), inspection), others) is not None


def _advice(name: str | None) -> str:
    entry = f"`- source: hf:{name}`" if name and _REPO.fullmatch(name) else "it"
    return f"Add {entry}, unless the box has it."
