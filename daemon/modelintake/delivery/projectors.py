"""Which of the projectors in a folder go with which GGUF model, by name. Inspection compares the widths."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from modelintake.core import filenames
from modelintake.core.findings import finding
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import File, Listing

_SAYS_NOTHING = frozenset(
    """mmproj model ggml gguf instruct chat base text vision visual image audio encoder projector proj clip
    siglip vit for""".split()  # noqa: SIM905
)
_SEES = re.compile(r"vl|vision|llava|omni|gemma[34]|pixtral|mistralsmall|minicpmv|moondream|ocr")
_U32 = rb"\x04\0\0\0(.{4})"
_MODEL_WIDTH = re.compile(rb"\0[a-z0-9_-]+\.embedding_length" + _U32, re.DOTALL)
_PROJECTOR_WIDTH = re.compile(rb"clip\.(?:vision|audio)\.projection_dim" + _U32, re.DOTALL)
_RENAME = "If it is this model's, call it mmproj-MODEL.gguf, after the model's file, and bring both again."


class _Head(NamedTuple):
    family: str
    words: set[str]  # those of its name that could tell it from another model
    width: bytes | None


class ProjectorMatcher:
    def __init__(
        self, models: Sequence[File], projectors: Sequence[Sequence[File]], listing: Listing
    ) -> None:
        """`models` has each model's first file, and `projectors` the files of each projector."""
        self._models = {file: _head(file, _MODEL_WIDTH, listing) for file in models if projectors}
        self._projectors = [(files, _head(files[0], _PROJECTOR_WIDTH, listing)) for files in projectors]

    def attach(self, candidate: Candidate, model: File) -> None:
        """Add the model's projectors, and a note for each other one that could be taken for its own."""
        families = {head.family for head in self._models.values()}
        for files, projector in self._projectors:
            own = self._models[model]
            if projector.family in families - {own.family, ""}:
                continue
            why = self._objection(own, projector)
            for file in files:
                path = candidate.add(file)
                if why and path:
                    candidate.mark(path, "dropped")
                    candidate.findings.append(finding("set-aside", why, file=path, fix=_RENAME))

    def _objection(self, model: _Head, projector: _Head) -> str | None:
        if projector.family == model.family:
            return None
        named = {head.family for head in self._models.values() if _is_named_after(projector, head)}
        if model.family in named:
            return None
        if named or (projector.words and model.words and not _share_a_word(projector, model)):
            return "This projector is named after another model, so it is left out."
        if any(_is_named_after(other, model) for _, other in self._projectors):
            return "Another projector is named after this model, so this one is left out."
        if not _may_fit(projector, model):
            return None  # inspection has the last word on widths
        rivals = {head.family for head in self._models.values() if _may_fit(projector, head)}
        if {model.family} in (rivals, set(filter(_SEES.search, rivals))):
            return None
        return "Several models lie beside this projector, and nothing shows that it is this one's."


def _head(file: File, width: re.Pattern[bytes], listing: Listing) -> _Head:
    name = filenames.QUANTISATION.sub("", filenames.stem(file.name)).lower()
    data = listing.peek(file)
    found = None if b"clip.has_text_encoder" in data else width.search(data)
    words = set(re.findall("[a-z]{3,}", name)) - _SAYS_NOTHING
    return _Head(filenames.family(file.name), words, found[1] if found else None)


def _is_named_after(projector: _Head, model: _Head) -> bool:
    """llama.cpp's flat cache puts the repository's name before both, so one name may lie inside the other."""
    within = projector.family in model.family or model.family in projector.family
    return bool(projector.words and model.words) and within and _may_fit(projector, model)


def _share_a_word(projector: _Head, model: _Head) -> bool:
    return any(word in model.family for word in projector.words) or not projector.words.isdisjoint(
        model.words
    )


def _may_fit(projector: _Head, model: _Head) -> bool:
    return None in (projector.width, model.width) or projector.width == model.width
