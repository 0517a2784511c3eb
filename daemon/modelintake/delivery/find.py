"""Group a delivery's files into candidates. Files that belong to no model are only counted."""

import gc
import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from modelintake.core import filenames, limits, names, private_names
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Role
from modelintake.core.text import plural
from modelintake.delivery import (
    companions,
    confined,
    evidence,
    identify,
    losses,
    modelfiles,
    repositories,
    revisions,
)
from modelintake.delivery.archives import with_models, without_halves
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.layouts import (
    Layout,
    archive,
    gguf,
    hub_cache,
    kaggle,
    local_dir,
    modelscope,
    oci_layout,
    ollama,
    pieces,
    refused,
    remains,
    safetensors,
    trust_update,
    weightless,
)
from modelintake.delivery.layouts.weightless import Pins
from modelintake.delivery.listing import Listing, View
from modelintake.source.tree import Tree

__all__ = ["Candidate", "Found", "Pins", "find"]

# The first kind go by names alone and leave plain folders, in which the second go by what each file is.
_WRAPPINGS: tuple[Layout, ...] = (
    trust_update.find,
    oci_layout.find,
    local_dir.find,
    hub_cache.find,
    modelscope.find,
    kaggle.find,
    ollama.find,
)
_MODELS: tuple[Layout, ...] = (gguf.find, refused.find, remains.find, archive.find)


class Found(NamedTuple):
    candidates: tuple[Candidate, ...]
    unrelated: int
    notices: tuple[Finding, ...]
    fingerprint: str  # of the names, sizes and times of the candidates' files
    awaits_weights: bool = False  # there are a model's small files, and no model


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A large listing is many objects and no garbage. Looking for some would take a third of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_collector_paused()
def find(
    tree: Tree,
    *,
    keep_all: bool,
    archives: bool = True,
    pins: Pins = tuple,
    for_signing: bool = False,
    artifact: str | None = None,
) -> Found:
    """`keep_all` is for drop folders, whose files will be removed. No archive is opened inside another.

    A plain folder with no weights is taken only if it is among the `pins`, or if it is `for_signing`.
    `artifact` names the OCI artifact that the tree was unpacked from.
    The search runs in a confined child. Raises Failure if that gives no sound answer.
    """
    return confined.run(
        search,
        Found,
        tree,
        keep_all=keep_all,
        archives=archives,
        pins=tuple(pins()),
        for_signing=for_signing,
        artifact=artifact,
    )


def search(
    view: View,
    *,
    keep_all: bool,
    archives: bool,
    pins: Collection[str] = (),
    for_signing: bool = False,
    artifact: str | None = None,
) -> Found:
    """The child's part of `find`."""
    listing = Listing(view, keep_all=keep_all)
    if artifact:
        oci_layout.adopt(listing.top, artifact)
    found = _group(listing, lambda: pins, archives=archives, for_signing=for_signing)
    for candidate in found.candidates:
        candidate.folder = candidate.folder.bare()
    return found


def _group(listing: Listing, pins: Pins, *, archives: bool, for_signing: bool) -> Found:
    tree, keep_all = listing.tree, listing.keep_all
    files = list(listing.top.below())
    candidates = _search(listing, *_WRAPPINGS)
    for folder in listing.top.walk():
        evidence.mark_listed(folder, listing)
    _search(listing, pieces.find)
    identify.identify(listing)
    models = repositories.joined(_search(listing, safetensors.find), listing) + _search(listing, *_MODELS)
    modelfiles.attach(models, listing)
    candidates += models
    if not (for_signing and _in_focus(candidates, tree.focus)):  # a package holds one model
        candidates += weightless.find(listing, pins, for_signing=for_signing)
    candidates = _in_focus(candidates, tree.focus)
    oci_layout.name_models(candidates)
    if not archives:
        candidates = [candidate for candidate in candidates if candidate.layering or not candidate.is_archive]
    if any(candidate.is_archive for candidate in candidates):
        candidates = without_halves(with_models(tree, candidates, keep_all=keep_all))
    awaits_weights = keep_all and not candidates and any(map(companions.is_inert, files))
    if not candidates and keep_all and archives:
        candidates = _strays(listing)
    notices = listing.notices
    if len(candidates) > limits.DELIVERY_MODELS:
        message = f"The delivery has more than {limits.DELIVERY_MODELS:,} models, so none was taken."
        return Found((), len(files), (*notices, finding("over-limit", message)), _fingerprint([]))
    gatherer = evidence.Gatherer(listing)
    for candidate in candidates:
        _check_count(candidate)
        losses.review(candidate, files, listing)
        candidate.revisions = revisions.of(candidate, listing)
        if not candidate.private:  # a checksum list could give its name away
            gatherer.attach(candidate)
    unrelated = sum(not file.taken for file in files)
    if not candidates and not notices:
        notices.append(_no_model(listing))
    candidates.sort(key=lambda candidate: candidate.origin)
    return Found(tuple(candidates), unrelated, tuple(notices), _fingerprint(candidates), awaits_weights)


def _search(listing: Listing, *layouts: Layout) -> list[Candidate]:
    return [found for layout in layouts for folder in listing.top.walk() for found in layout(folder, listing)]


def _in_focus(candidates: list[Candidate], focus: str | None) -> list[Candidate]:
    if focus is None:
        return candidates
    return [c for c in candidates if any(f"{path}/".startswith(f"{focus}/") for path in c.paths)]


def _strays(listing: Listing) -> list[Candidate]:
    """A file that is dropped on its own gets a verdict, whatever it is. A heap of them is left alone."""
    top = listing.top
    files = [f for f in top.files.values() if not (f.fault or evidence.is_evidence(listing, top, f))]
    found = []
    for file in files if len(files) <= limits.STRAY_FILES else ():
        candidate = Candidate(names.make(filenames.stem(file.name)), file.origin, listing.top)
        path = candidate.add(file, Role.ASIDE)
        if private_names.is_private(file.name, identify.sniff(listing, file)):
            candidate.make_private()
            path = candidate.name
        what = (
            "an archive with no model in it" if identify.is_archive(file) else identify.sniff(listing, file)
        )
        candidate.findings.append(finding("unsupported-format", f"This is {what}, not a model.", file=path))
        found.append(candidate)
    return found


def _check_count(candidate: Candidate) -> None:
    count = len(candidate.parts)
    if count > limits.MODEL_FILES:
        message = f"The model has {count:,} files, and at most {limits.MODEL_FILES:,} are taken."
        candidate.findings = [finding("over-limit", message)]
        candidate.members.clear()
        candidate.origins.clear()
        candidate.spent.clear()


def _no_model(listing: Listing) -> Finding:
    if listing.one_file:
        return finding("no-model", "This file is not a model, and no archive that holds one.")
    message = f"No model was found among {plural(listing.files, 'file')}."
    if any(filenames.ending(file.name) in ("7z", "rar") for file in listing.top.below()):
        fix = "7z and rar archives are not opened. Unpack them, or use .zip, .tar, .tar.gz or .tar.zst."
        return finding("no-model", message, fix=fix)
    if any("config.json" in folder.files for folder in listing.top.walk()):
        message += " There is a config.json, but no weights beside it."
    return finding("no-model", message, fix=listing.weightless_fix)


def _fingerprint(candidates: list[Candidate]) -> str:
    facts = [
        (c.origin, sorted(c.origins), [(p.path, p.entry.size, p.entry.mtime_ns) for p in c.parts])
        for c in candidates
    ]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
