"""Which of the files around some weights belong to them. A stick holds private files too."""

import re
from collections.abc import Collection, Iterable

from modelintake.core import filenames, kinds
from modelintake.delivery import evidence, identify
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import Fault, File, Folder, Listing


def title(folder: Folder) -> str:
    """What a folder calls the model in it. `checkpoint-500` or `main` needs its parent to mean anything."""
    generic = re.fullmatch(r"checkpoint-\d+|original|final|main", folder.name, re.IGNORECASE)
    if generic and not folder.repo and folder.parent and folder.parent.name:
        return f"{title(folder.parent)}-{folder.name}"
    return folder.repo[1] if folder.repo else folder.name


def has_config(folder: Folder) -> bool:
    if not filenames.CONFIGS.isdisjoint(folder.files):
        return True
    near = (name for name in folder.files if "json" in name.lower() and "config" in name.lower())
    return any(filenames.clean(name).lower().removesuffix(".txt") in filenames.CONFIGS for name in near)


def in_order(files: Iterable[File]) -> list[File]:
    """Where two names clean up to one, the file that already has it must come first."""
    return sorted(files, key=lambda file: filenames.clean(file.name) != file.origin.rpartition("/")[2])


def is_inert(file: File) -> bool:
    """A card, a licence, a config or a tokenizer, going by its name."""
    name = filenames.clean(file.name)
    return not file.kind and (filenames.is_companion(name) or filenames.is_document(name))


def is_unwanted(file: File) -> bool:
    """Code, or weights in a refused format with their index."""
    return (
        identify.is_refused(file)
        or identify.is_modelscope_record(file)
        or filenames.is_code_name(file.name)
        or filenames.is_refused_index_name(file.name)
    )


def is_unsafe(file: File) -> bool:
    return file.fault in (Fault.LEADS_OUT, Fault.SPECIAL)


def is_tidy(folder: Folder, listing: Listing, *, but: Collection[File] = ()) -> bool:
    """Nothing here looks private, so the folder can be taken for a model's own."""
    return not listing.one_file and all(
        file.kind
        or file.listed
        or file.fault
        or is_inert(file)
        or is_unwanted(file)
        or filenames.is_evidence(file.name)
        for file in set(folder.files.values()).difference(but)
    )


def add_other(candidate: Candidate, file: File, listing: Listing, *, inside: str = "") -> None:
    """A file of the model that is not its weights."""
    if is_unwanted(file) or identify.is_archive(file):
        candidate.set_aside(file, inside=inside)
    elif is_inert(file) or not evidence.holds_digest(listing, file):
        candidate.add(file, inside=inside)
    elif filenames.join(inside, file.name) in filenames.OLLAMA_LAYERS:  # these name blobs by their digests
        candidate.mark(candidate.add(file, inside=inside), "added")


def add_files(
    candidate: Candidate, folder: Folder, listing: Listing, *, named_in: bytes = b"", is_part: bool = False
) -> None:
    """All that belongs to a model in one of its own folders, but for safetensors, GGUF and evidence.

    Only the files with a model's names are taken, wherever the folder lies, because the top of a stick
    cannot be told from a folder given to `import`, and a model's digest must not depend on the way in.
    """
    inside = candidate.folder.relative(folder.path)
    candidate.spent += folder.litter
    for file in in_order(folder.files.values()):
        if file.kind in kinds.WEIGHTS or evidence.is_evidence(listing, folder, file):
            continue
        if identify.is_archive(file) and not file.listed:
            continue
        allowed = filenames.is_companion_name(file.name) and (
            is_part or f'{filenames.unicode(file.name)}"'.encode() in named_in
        )
        if allowed or is_unsafe(file):
            candidate.add(file, inside=inside)
        elif file.listed or is_inert(file) or is_unwanted(file):
            add_other(candidate, file, listing, inside=inside)


def add_annexes(candidate: Candidate, folder: Folder, listing: Listing, *, only_listed: bool = False) -> None:
    """Set aside the other formats and the code in a sub-folder, unless it holds a model of its own."""
    files = list(folder.below())
    if any(file.kind in kinds.WEIGHTS for file in files):
        return
    refused = any(map(identify.is_refused, files))
    in_own_folder = candidate.folder.parent is not None or listing.keep_all
    annex = not only_listed and bool(
        filenames.ANNEX.fullmatch(folder.name)
        or (in_own_folder and not has_config(folder) and all(is_tidy(f, listing) for f in folder.walk()))
    )
    for inner in folder.walk():
        inside = candidate.folder.relative(inner.path)
        for file in inner.files.values():
            if not (file.listed or (annex and (is_unwanted(file) or is_inert(file) or is_unsafe(file)))):
                continue
            if refused and not is_unwanted(file):
                candidate.set_aside(file, "It goes with weights that are not installed.", inside=inside)
            else:
                add_other(candidate, file, listing, inside=inside)


def beside(folder: Folder, listing: Listing, *, one_model: bool) -> list[File]:
    """The files that go with loose weights: those that are listed, or all in a folder of one model."""
    own = one_model and is_tidy(folder, listing)
    stems = {filenames.stem(file.name) for file in folder.files.values() if file.kind in kinds.WEIGHTS}

    def belongs(file: File) -> bool:
        if file.kind in kinds.WEIGHTS or (file.taken and not filenames.is_document(file.name)):
            return False
        if not (file.listed or own) or evidence.is_evidence(listing, folder, file):
            return False
        if file.kind and not file.listed:  # beside loose weights, other weights may be another model
            stem = filenames.stem(file.name)
            return identify.is_refused(file) and (stem in stems or bool(filenames.GENERIC.fullmatch(stem)))
        return file.listed or is_inert(file) or is_unwanted(file) or is_unsafe(file)

    return in_order(filter(belongs, folder.files.values()))
