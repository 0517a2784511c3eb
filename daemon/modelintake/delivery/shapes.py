"""Which files are weights or archives: by name where a name tells, and otherwise by their first bytes."""

import heapq
import re

from modelintake.core import limits
from modelintake.core.findings import finding
from modelintake.delivery import naming
from modelintake.delivery.listing import Fault, File, Folder, Listing
from modelintake.formats import kinds
from modelintake.formats.kinds import Kind

_SMALLEST_WEIGHTS = 64
_TELLING = re.compile(r"\.(?:gguf|safetensors|zip|tar|tgz|tzst|txz|tbz2)", re.IGNORECASE)
# One byte or two is too little to call an unnamed file a model by.
_SURE = kinds.WEIGHTS | {Kind.TORCH_ZIP, Kind.KERAS, Kind.GGML, Kind.LLAMAFILE, Kind.TFLITE, Kind.PICKLE}


def identify(listing: Listing) -> None:
    """Set `kind` on each such file, and make its `name` say what it is."""
    unnamed = []
    for folder in listing.top.walk():
        for file in folder.files.values():
            unusual = naming.says_nothing(file.name)  # most names on a stick are not
            if unusual and is_modelscope_record(file):
                continue
            if _TELLING.search(file.name) or (unusual and kinds.is_refused_weights_name(file.name)):
                _by_name(listing, folder, file)
            elif unusual or file.origin == listing.tree.focus:
                unnamed.append((folder, file))
    unnamed = [
        (folder, file)
        for folder, file in unnamed
        if file.size >= _SMALLEST_WEIGHTS and (file.links or file.origin not in listing.targets)
    ]
    for folder, file in heapq.nlargest(limits.SHAPE_PEEKS, unnamed, key=lambda item: item[1].size):
        name = naming.finished(file.name)
        kind = sniff(listing, file)
        if name and kinds.is_refused_weights_name(name) and kind not in kinds.WEIGHTS:
            _by_name(listing, folder, file)
        elif kind in _SURE:
            _settle(folder, file, kind, name or file.name, unfinished=bool(name))


def sniff(listing: Listing, file: File) -> Kind:
    return kinds.sniff(listing.peek(file, kinds.HEAD_BYTES), file.size)


def is_modelscope_record(file: File) -> bool:
    return file.name in kinds.MODELSCOPE_RECORDS


def _by_name(listing: Listing, folder: Folder, file: File) -> None:
    if naming.is_evidence(file.name) or kinds.is_index_name(naming.clean(file.name)):
        return
    finished = naming.finished(file.name)
    name = naming.clean(finished or file.name)
    kind = kinds.weights_name(name)
    if kind is None:
        seen = sniff(listing, file)
        if seen in kinds.WEIGHTS or (seen in kinds.REFUSED_WEIGHTS and not naming.ARCHIVE.fullmatch(name)):
            kind = seen
        elif naming.ARCHIVE.fullmatch(name):
            stands_in = seen in (Kind.LFS_POINTER, Kind.HTML)
            usable = seen in kinds.ARCHIVES | kinds.REFUSED_WEIGHTS and not stands_in
            kind = (Kind.ZIP if seen in kinds.ARCHIVES else seen) if usable else None
        elif naming.WRAPPED.fullmatch(name):
            kind = seen if seen in kinds.ARCHIVES - {Kind.ZIP} else Kind.UNKNOWN
        elif kinds.is_refused_weights_name(name):
            in_model = "config.json" in folder.files or naming.MODEL_WORD.search(name)
            if in_model or seen is Kind.LFS_POINTER or naming.ending(name) not in naming.AMBIGUOUS:
                kind = Kind.PICKLE if kinds.is_pickle_name(name) else Kind.UNKNOWN
        elif seen is Kind.HTML and (kind := kinds.weights_name(name.rpartition(".")[0])):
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
    if kind in kinds.WEIGHTS and not kinds.weights_name(name):
        ending = ".gguf" if kind is Kind.GGUF else ".safetensors"
        name = re.sub(rf"(?i)(?:\{ending}.*|\.bin|\.dat|\.txt)$", "", name) + ending
    file.kind, file.name = kind, name


def is_archive(file: File) -> bool:
    """Every archive that we unpack has this one kind, whatever it is packed with."""
    return file.kind is Kind.ZIP


def is_refused(file: File) -> bool:
    return file.kind is not None and file.kind not in kinds.WEIGHTS and not is_archive(file)
