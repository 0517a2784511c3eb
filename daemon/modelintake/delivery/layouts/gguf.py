"""GGUF files, loose or in a repo of quantisations: one model for each file or set of shards."""

import re
import struct
from collections import Counter, defaultdict
from typing import NamedTuple

from modelintake.core import filenames, kinds, names
from modelintake.core.variants import variants
from modelintake.delivery import companions
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import File, Folder, Listing
from modelintake.delivery.projectors import ProjectorMatcher

_IMATRIX_NAME = re.compile(r".*imatrix[^.]*(?:\.dat)?", re.IGNORECASE)


class _Set(NamedTuple):
    stem: str
    files: list[File]


def find(folder: Folder, listing: Listing) -> list[Candidate]:
    # Repos keep a quantisation that has shards in a sub-folder of its name.
    homes = [folder, *(f for name, f in folder.folders.items() if filenames.QUANTISATION.fullmatch(name))]
    models, projectors, matrices = _sort([file for home in homes for file in home.files.values()], listing)
    if not models:
        models, projectors = projectors, []
    if not models:
        return []
    families = {filenames.family(model.files[0].name) for model in models}
    others = companions.beside(folder, listing, one_model=len(families) == 1)
    matcher = ProjectorMatcher(
        [model.files[0] for model in models], [one.files for one in projectors], listing
    )
    found = []
    for model, variant in zip(models, variants([model.stem for model in models]), strict=True):
        name = _name(folder, model.stem, variant)
        candidate = Candidate(name, model.files[0].origin, folder, variant, spent=list(folder.litter))
        for file in model.files:
            candidate.add(file)
        matcher.attach(candidate, model.files[0])
        for file in matrices + [file for file in others if _IMATRIX_NAME.fullmatch(file.name)]:
            candidate.set_aside(file, "An importance matrix is used to quantise a model, not to run it.")
        for file in others:
            companions.add_other(candidate, file, listing)
        found.append(candidate)
    for child in folder.folders.values():
        if any(file.listed and not file.taken for file in child.below()):
            for candidate in found:
                companions.add_annexes(candidate, child, listing, only_listed=True)
    return found


def _sort(files: list[File], listing: Listing) -> tuple[list[_Set], list[_Set], list[File]]:
    """Into models, projectors and importance matrices."""
    sets = defaultdict(list)
    seen: Counter[tuple[str, str]] = Counter()
    for file in companions.in_order(f for f in files if f.kind is kinds.Kind.GGUF and not f.taken):
        name = filenames.clean(file.name)
        home, shard = file.origin.rpartition("/")[0], filenames.SHARD.fullmatch(name.rpartition(".")[0])
        seen[home, name] += 1  # `model (1).gguf` beside `model.gguf` may be another model
        sets[home, filenames.stem(name), shard[3] if shard else seen[home, name]].append(file)
    models, projectors, matrices = [], [], []
    for (_, stem, _), members in sets.items():
        members.sort(key=lambda file: filenames.clean(file.name))
        head = listing.peek(members[0], kinds.HEAD_BYTES)
        if _says(head, "general.type", "imatrix"):
            matrices += members
        elif "mmproj" in stem.lower() or _says(head, "general.architecture", "clip"):
            projectors.append(_Set(stem, members))
        else:
            models.append(_Set(stem, members))
    return models, projectors, matrices


def _says(head: bytes, key: str, value: str) -> bool:
    """Whether the header has this string setting near its start. Reading it properly is inspection's job."""
    return key.encode() + struct.pack("<IQ", 8, len(value)) + value.encode() in head


def _name(folder: Folder, stem: str, variant: str | None) -> str:
    if folder.repo:
        return names.make(folder.repo[1], folder.repo[0], variant)
    if filenames.GENERIC.fullmatch(stem) and folder.parent:  # `ggml-model-q4_0.gguf`
        return names.make(companions.title(folder), None, variant)
    return names.make(stem)
