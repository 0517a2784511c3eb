"""A second opinion on what the confined search found, from names and sizes alone.

A search that is taken over can still group, name and leave out the delivery's files, as whoever filled the
stick could. It cannot reach anything else, or have a file removed that the box has not kept.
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

_DOWNLOAD_RECORD = re.compile(
    r"(?:^|/)\.cache/huggingface/(?:download/|trees/|\.gitignore(?:\.lock)?$|CACHEDIR\.TAG$)"
)
_BLOB = re.compile(r"(?:^|/)blobs/(?:(?P<own>[0-9a-f]{40,64})|\w\w/[0-9a-f]{40,64})$")
_OLLAMA_BLOB = re.compile(r"sha256.[0-9a-f]{64}")
# The largest file that is a Hub cache's or an Ollama store's own, by the folder that it is in. Under
# `snapshots` and `blobs`, that is a link which was copied as text.
_STORE_RECORDS = dict.fromkeys(("refs", "trees", ".no_exist", "manifests"), limits.MANIFEST_BYTES)
_STORE_RECORDS |= dict.fromkeys(("snapshots", "blobs"), 2 * limits.KIB)


def check(found: object, view: TreeView) -> None:
    """Raises ChildError if it is not sound. Takes out what a candidate calls spent and plainly is not."""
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
    stores = {folder for folder, entries in view.listed.items() if any(map(_marks_a_store, entries))}
    parts_by_origin: dict[str, tuple[Part, ...]] = {}
    for candidate in candidates:
        _check_names(candidate)
        _require(all(map(view.may_open, candidate.parts)), "takes a file that must not be opened")
        # Originals are removed once a file of their origin is kept, so an origin must mean one file.
        for _, file, _ in candidate.members.values():
            known = parts_by_origin.setdefault(filenames.unicode(file.origin), file.parts)
            _require(bool(known) and known == file.parts, "gives two files one origin")
        if candidate.is_archive and not candidate.is_refused:
            archives = [m.file.origin for m in candidate.members.values() if m.role is Role.ASIDE]
            _require([*map(filenames.unicode, archives)] == [candidate.origin], "mistakes its archive")
        candidate.spent = [part for part in candidate.spent if _is_disposable(part, stores)]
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
    origins = [*candidate.origins, *(member.file.origin for member in candidate.members.values())]
    origins += [model.origin for model in models if model.origin != "."]
    is_sound = (
        all(path == member.path for path, member in candidate.members.items())
        and all({"", ".", ".."}.isdisjoint(path.split("/")) for path in (*paths, *origins))
        and not any("\0" in path for path in paths)
    )
    _require(is_sound, "has a path that leads out of the delivery")


def _marks_a_store(name: str) -> bool:
    return name in ("blobs", "snapshots") or (name.startswith("sha256") and bool(_OLLAMA_BLOB.match(name)))


def _is_disposable(part: Part, stores: set[str]) -> bool:
    """Whether it may go with no copy kept: it holds no data, or is a system's or a download's bookkeeping."""
    path, entry = part
    way = path.split("/")
    if entry.kind == "link" or not entry.size or _DOWNLOAD_RECORD.search(path):
        return True
    if any(filenames.LITTER.fullmatch(name) and name.lower() != "lost+found" for name in way):
        return True
    if _OLLAMA_BLOB.fullmatch(entry.name):
        return entry.size <= limits.PEEK_BYTES  # a model's config
    return any(
        entry.size <= _STORE_RECORDS.get(name, 0) and "/".join(way[:depth]) in stores
        for depth, name in enumerate(way[:-1])
    )


def _is_blob(part: Part, claim: str) -> bool:
    """A repository's own blob is named after its digest. One in the cache's shared store has another name."""
    match = _BLOB.search(part.path)
    return match is not None and match["own"] in (None, claim.partition(":")[2])
