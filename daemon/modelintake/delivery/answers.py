"""A second opinion on what the confined search found, from names and sizes alone.

A search that is taken over can still group, name and leave out the delivery's files, as whoever filled the
stick could. It cannot reach anything else. What it calls spent is looked at again in `bookkeeping.py`.
"""

import dataclasses
import re
from collections.abc import Iterator

from msgspec import Struct, structs

from modelintake.core import filenames, limits, names, revisions
from modelintake.core.codes import CODES
from modelintake.core.findings import Finding
from modelintake.core.model import FormerModel, Role
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import Part
from modelintake.delivery.view import TreeView
from modelintake.system.child import ChildError

_BLOB = re.compile(r"(?:^|/)blobs/(?:(?P<own>[0-9a-f]{40,64})|\w\w/[0-9a-f]{40,64})$")


def check(found: object, view: TreeView) -> None:
    """Raises ChildError if it is not sound. Takes out any twin that is not named as a Hub cache's blob."""
    candidates = []
    for item in _within(found):
        if isinstance(item, Part):
            _require(view.has(item), "names a file that was not listed")
        elif isinstance(item, Finding):
            words = f"{item.file}{item.message}{item.fix}"
            _require(item.code in CODES and words.isprintable(), "has a finding that is not valid")
        elif isinstance(item, Candidate):
            candidates.append(item)
    _require(len(candidates) <= limits.DELIVERY_MODELS, "has too many models")
    parts_by_origin: dict[str, tuple[Part, ...]] = {}
    for candidate in candidates:
        _check_names(candidate)
        _require(all(map(view.may_open, candidate.parts)), "takes a file that must not be opened")
        # Originals are removed once a file of their origin is kept, so an origin must mean one file.
        for _, file, _ in candidate.members.values():
            known = parts_by_origin.setdefault(filenames.unicode(file.origin), file.parts)
            _require(bool(known) and known == file.parts, "gives two files one origin")
        if candidate.layering and not candidate.is_refused:
            _require(candidate.layering.paths.keys() <= candidate.members.keys(), "mistakes its layers")
        elif candidate.is_archive and not candidate.is_refused:
            archives = [m.file.origin for m in candidate.members.values() if m.role is Role.ASIDE]
            _require([*map(filenames.unicode, archives)] == [candidate.origin], "mistakes its archive")
        for folder in candidate.folder.upwards():
            folder.twins = {claim: part for claim, part in folder.twins.items() if _is_blob(part, claim)}


def _within(value: object) -> Iterator[object]:
    """Every record in the value, at any depth."""
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if item is None or isinstance(item, str | int):
            continue
        yield item
        if isinstance(item, dict):
            waiting += item.values()
        elif isinstance(item, list | tuple | set | frozenset) and not isinstance(item, Part):
            waiting += item
        elif isinstance(item, Struct):
            waiting += structs.astuple(item)
        elif dataclasses.is_dataclass(item):
            waiting += (getattr(item, field.name) for field in dataclasses.fields(item))


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ChildError(f"a confined child's answer {fault}")


def _check_names(candidate: Candidate) -> None:
    """These become paths in the store, in the runtimes and in `recover`."""
    models: tuple[Candidate | FormerModel, ...] = (candidate, *candidate.former)
    _require(all(names.is_name(model.name) for model in models), "has a model's name that is not valid")
    usable = revisions.usable(*revisions.split(candidate.revisions))
    _require(usable == candidate.revisions, "has a revision that is not valid")
    paths = [*candidate.members, *(path for model in candidate.former for path in model.paths.values())]
    paths += filter(None, candidate.layering.paths.values() if candidate.layering else ())
    origins = [*candidate.origins, *(member.file.origin for member in candidate.members.values())]
    origins += [model.origin for model in models if model.origin != "."]
    is_sound = (
        all(path == member.path for path, member in candidate.members.items())
        and all({"", ".", ".."}.isdisjoint(path.split("/")) for path in (*paths, *origins))
        and not any("\0" in path for path in paths)
    )
    _require(is_sound, "has a path that leads out of the delivery")


def _is_blob(part: Part, claim: str) -> bool:
    """A repository's own blob is named after its digest. One in the cache's shared store has another name."""
    match = _BLOB.search(part.path)
    return match is not None and match["own"] in (None, claim.partition(":")[2])
