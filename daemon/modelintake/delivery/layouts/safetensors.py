"""A Transformers, sentence-transformers, diffusers or PEFT folder, and safetensors files on their own."""

import re
from collections import defaultdict

from modelintake.core import filenames, names
from modelintake.core.kinds import Kind
from modelintake.delivery import companions, data_files
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import File, Folder, Listing

_PIPELINES = ("model_index.json", "modular_model_index.json", "modules.json")
_NAME_OR_PATH = re.compile(rb'"_name_or_path":\s*"(?:[^"]*/)?([^"/]+)/?"')


def find(folder: Folder, listing: Listing) -> list[Candidate]:
    weights = [file for file in _weights(folder) if not file.taken]
    pipeline = any(name in folder.files and not folder.files[name].taken for name in _PIPELINES)
    if not weights and not (pipeline and any(_weights(inner) for inner in folder.walk())):
        return []
    if pipeline or companions.has_config(folder):
        return [_whole_folder(folder, listing, weights)]
    sets = defaultdict(list)
    for file in weights:
        sets[filenames.stem(re.sub(r"\.index(\.\w+)?\.json$", "", filenames.clean(file.name)))].append(file)
    generic = [file for stem, files in sets.items() if filenames.GENERIC.fullmatch(stem) for file in files]
    named = {stem: files for stem, files in sets.items() if not filenames.GENERIC.fullmatch(stem)}
    found = [_whole_folder(folder, listing, generic)] if generic else []
    return found + _loose(folder, listing, named, alone=len(sets) == 1)


def folder_name(folder: Folder, listing: Listing) -> str:
    """Files that lie loose in a drop folder have no folder to name them."""
    title = companions.title(folder)
    if not title and (config := folder.files.get("config.json")):
        recorded = _NAME_OR_PATH.search(listing.peek(config))
        title = recorded[1].decode(errors="replace") if recorded else ""
    return names.make(title or "model", folder.repo[0] if folder.repo else None)


def add_parts(candidate: Candidate, listing: Listing) -> None:
    """The model's own folder, and each sub-folder that is a part of it or holds its other formats."""
    folder = candidate.folder
    settings = (*_PIPELINES, "config.json", "tokenizer_config.json")
    peeked = {name: listing.peek(folder.files[name]) for name in settings if name in folder.files}
    declared = b"".join(peeked.get(name, b"") for name in _PIPELINES)
    companions.add_files(candidate, folder, listing, named_in=b"".join(peeked.values()))
    for child in folder.folders.values():
        quoted = f'"{filenames.unicode(child.name)}"'.encode()
        same_download = any(file.listed for inner in child.walk() for file in _weights(inner))
        if quoted in declared or filenames.PART.fullmatch(child.name) or same_download:
            for inner in child.walk():
                for file in companions.in_order(_weights(inner)):
                    candidate.add(file, inside=folder.relative(inner.path))
                companions.add_files(candidate, inner, listing, is_part=True)
        else:
            companions.add_annexes(candidate, child, listing)


def _weights(folder: Folder) -> list[File]:
    """An index counts, so that a model whose shards are all missing is still found."""
    return [
        file
        for file in folder.files.values()
        if file.kind is Kind.SAFETENSORS or (".index." in file.name and filenames.is_index_name(file.name))
    ]


def _whole_folder(folder: Folder, listing: Listing, weights: list[File]) -> Candidate:
    candidate = Candidate(folder_name(folder, listing), folder.path, folder)
    for file in companions.in_order(weights):
        candidate.add(file)
    add_parts(candidate, listing)
    data_files.add(candidate, listing)
    return candidate


def _loose(folder: Folder, listing: Listing, sets: dict[str, list[File]], *, alone: bool) -> list[Candidate]:
    """With no config, each file is a model: a diffusion checkpoint, a LoRA, a VAE."""
    others = companions.beside(folder, listing, one_model=alone) if sets else []
    found = []
    for stem, files in sets.items():
        variant = None if alone else names.make(stem)
        if folder.repo:
            name = names.make(folder.repo[1], folder.repo[0], variant)
        elif alone and folder.parent and companions.is_tidy(folder, listing):
            name = folder_name(folder, listing)
        else:
            name = names.make(stem)
        candidate = Candidate(name, files[0].origin, folder, variant, spent=list(folder.litter))
        for file in companions.in_order(files):
            candidate.add(file)
        for file in others:
            companions.add_other(candidate, file, listing)
        found.append(candidate)
    return found
