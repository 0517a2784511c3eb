"""Which files are weights or archives: by name where a name tells, and otherwise by their first bytes."""

import heapq
import re

from modelintake.core import filenames, kinds, limits
from modelintake.core.findings import finding
from modelintake.core.kinds import Kind
from modelintake.delivery.listing import Fault, File, Folder, Listing

_SMALLEST_WEIGHTS = 64
_TELLING = re.compile(r"\.(?:gguf|safetensors|zip|tar|tgz|tzst|txz|tbz2)", re.IGNORECASE)
# One byte or two is too little to call an unnamed file a model by.
_SURE = kinds.WEIGHTS | {Kind.TORCH_ZIP, Kind.KERAS, Kind.GGML, Kind.LLAMAFILE, Kind.TFLITE, Kind.PICKLE}


def identify(listing: Listing) -> None:
    """Set `kind` on each such file, and make its `name` say what it is."""
    unnamed = []
    for folder in listing.top.walk():
        for file in folder.files.values():
            unusual = filenames.says_nothing(file.name)  # most names on a stick are not
            if unusual and is_modelscope_record(file):
                continue
            if _TELLING.search(file.name) or (unusual and filenames.is_refused_weights_name(file.name)):
                _by_name(listing, folder, file)
            elif unusual or file.origin == listing.tree.focus:
                unnamed.append((folder, file))
    unnamed = [(folder, file) for folder, file in unnamed if file.links or file.origin not in listing.targets]
    largest = heapq.nlargest(limits.SHAPE_PEEKS, unnamed, key=lambda item: item[1].size)
    largest = [(folder, file) for folder, file in largest if file.size >= _SMALLEST_WEIGHTS]
    heads = listing.peek_each([file for _, file in largest], kinds.HEAD_BYTES)
    for (folder, file), head in zip(largest, heads, strict=True):
        name = filenames.finished(file.name)
        kind = kinds.sniff(head, file.size)
        if name and filenames.is_refused_weights_name(name) and kind not in kinds.WEIGHTS:
            _by_name(listing, folder, file)
        elif kind in _SURE:
            _settle(folder, file, kind, name or file.name, unfinished=bool(name))


def sniff(listing: Listing, file: File) -> Kind:
    return kinds.sniff(listing.peek(file, kinds.HEAD_BYTES), file.size)


def is_modelscope_record(file: File) -> bool:
    return file.name in filenames.MODELSCOPE_RECORDS


def _by_name(listing: Listing, folder: Folder, file: File) -> None:
    if filenames.is_evidence(file.name) or filenames.is_index_name(filenames.clean(file.name)):
        return
    finished = filenames.finished(file.name)
    name = filenames.clean(finished or file.name)
    kind = filenames.weights_name(name)
    if kind is None:
        seen = sniff(listing, file)
        if seen in kinds.WEIGHTS or (seen in kinds.REFUSED_WEIGHTS and not filenames.ARCHIVE.fullmatch(name)):
            kind = seen
        elif filenames.ARCHIVE.fullmatch(name):
            stands_in = seen in (Kind.LFS_POINTER, Kind.HTML)
            usable = seen in kinds.ARCHIVES | kinds.REFUSED_WEIGHTS and not stands_in
            kind = (Kind.ZIP if seen in kinds.ARCHIVES else seen) if usable else None
        elif filenames.WRAPPED.fullmatch(name):
            kind = seen if seen in kinds.ARCHIVES - {Kind.ZIP} else Kind.UNKNOWN
        elif filenames.is_refused_weights_name(name):
            is_metas = "params.json" in folder.files and filenames.GENERIC.fullmatch(filenames.stem(name))
            in_model = "config.json" in folder.files or filenames.MODEL_WORD.search(name) or is_metas
            if in_model or seen is Kind.LFS_POINTER or filenames.ending(name) not in filenames.AMBIGUOUS:
                kind = Kind.PICKLE if filenames.is_pickle_name(name) else Kind.UNKNOWN
        elif seen is Kind.HTML and (kind := filenames.weights_name(name.rpartition(".")[0])):
            name = name.rpartition(".")[0]  # a browser adds `.html` to a page that it saves
    if kind:
        _settle(folder, file, kind, name, unfinished=bool(finished))


def _settle(folder: Folder, file: File, kind: Kind, name: str, *, unfinished: bool) -> None:
    if unfinished and (whole := folder.files.get(name)):
        if whole.size or whole.fault is Fault.LEADS_OUT:
            return  # left by an earlier try
        whole.kind, whole.taken = None, True  # Firefox holds the name with an empty file
        folder.litter += whole.parts
    elif file.taken:
        return
    if unfinished or f"{file.name}.aria2" in folder.files:
        message = f"The download or copy of this file stopped after {file.size:,} bytes."
        file.findings += (finding("incomplete", message, file=file.name),)
    if kind in kinds.WEIGHTS and not filenames.weights_name(name):
        ending = ".gguf" if kind is Kind.GGUF else ".safetensors"
        name = re.sub(rf"(?i)(?:\{ending}.*|\.bin|\.dat|\.txt)$", "", name) + ending
    file.kind, file.name = kind, name


def is_archive(file: File) -> bool:
    """Every archive that we unpack has this one kind, whatever it is packed with."""
    return file.kind is Kind.ZIP


def is_refused(file: File) -> bool:
    return file.kind is not None and file.kind not in kinds.WEIGHTS and not is_archive(file)
