"""Which signed files a delivery may lack.

A publisher signs a whole repository, and an admin brings one model out of it. But leaving out a file that
this model would have been installed with changes the model.
"""

import posixpath
import re
from collections.abc import Collection

from modelintake.core import filenames
from modelintake.core.evidence import PACKAGE_FILE
from modelintake.core.kinds import Kind
from modelintake.provenance.staged import StagedCopy, inside, place_of

_PIECE = re.compile(r"(.+\.\w+?)(?:\.part\d+(?:of\d+)?|-split-[a-z]+|\.\d{2,}|\.[a-z]{2})", re.IGNORECASE)
_SHARD = re.compile(r"-\d{5}-of-\d{5}")
_WEIGHT_SET = re.compile(r"(?P<stem>[^.]*)(?:\.(?P<before>\w+))?\.safetensors(?:\.index(?:\.(\w+))?\.json)?")
_LITTER = re.compile(
    r"(?:^|/)(?:\._|(?:\.git|\.github|\.cache|\.Trashes|\.Spotlight-V100|\.fseventsd|\$RECYCLE\.BIN|__MACOSX"
    r"|System Volume Information|lost\+found)/)|(?:^|/)\.gitattributes$",
    re.IGNORECASE,
)
_COMPOSITE = ("model_index.json", "modules.json")


def whole_name(place: str) -> str:
    """The file that this is a piece of, or else itself."""
    found = _PIECE.fullmatch(place)
    return found[1] if found and not would_install(place) and would_install(found[1]) else place


def would_install(path: str) -> bool:
    name = posixpath.basename(path)
    if _LITTER.search(path) or filenames.is_list_name(name) or filenames.sidecar_of(name):
        return False
    return (
        bool(filenames.weights_name(name))
        or filenames.is_companion_name(name)
        or filenames.is_document_name(name)
    )


def weight_set(place: str) -> tuple[str, str, str] | None:
    """The folder, the role and the variant of a safetensors file or index."""
    folder, name = posixpath.split(_SHARD.sub("", place.lower()))
    found = _WEIGHT_SET.fullmatch(name)
    if found is None:
        return None
    if found["stem"].startswith("consolidated"):
        return folder, "model", "consolidated"
    return folder, found["stem"], found["before"] or found[3] or ""


class Absences:
    def __init__(self, copy: StagedCopy, listed: Collection[str], folder: str, *, is_package: bool) -> None:
        self._home, self._folder, self._is_package = copy.home, folder, is_package
        weights = [place_of(file) for file in copy.weights]
        self._is_gguf = not copy.staged.weightless and not any(
            filenames.weights_name(file.path) is Kind.SAFETENSORS for file in copy.weights
        )
        self._joined = {place_of(file) for file in copy.installed if file.pieces}
        self._shard_sets = {_SHARD.sub("", place) for place in weights}
        self._has_projector = any("mmproj" in filenames.base_name(place) for place in weights)
        self._weight_sets = set(filter(None, map(weight_set, weights)))
        self._roles = {found[:2] for found in self._weight_sets}
        is_composite = any(posixpath.join(copy.home, name) in listed for name in _COMPOSITE)
        self._other_models = {
            posixpath.dirname(place)
            for place in (() if is_composite else listed)
            if filenames.weights_name(place) or filenames.is_refused_weights_name(place)
        } - {copy.home, *map(posixpath.dirname, weights)}

    def matters(self, place: str) -> bool:
        place = whole_name(place)
        if place in self._joined or place == posixpath.join(self._folder, PACKAGE_FILE):
            return True
        if self._is_package and inside(self._home, place) in filenames.OLLAMA_LAYERS:
            return True
        if not would_install(inside(self._folder, place) or place):
            return False
        if filenames.weights_name(place) is Kind.GGUF:
            return self._is_gguf and self._is_needed_gguf(place)
        if self._is_package and not self._is_gguf:
            return True  # `pack` writes nothing but what the box installs
        if self._is_gguf:
            return posixpath.dirname(place) == self._home and self._is_package
        return inside(self._home, place) is not None and not self._is_another_models(place)

    def _is_needed_gguf(self, place: str) -> bool:
        """Every other GGUF file is another quantisation."""
        if "mmproj" in filenames.base_name(place) and posixpath.dirname(place) == self._home:
            return not self._has_projector
        return _SHARD.sub("", place) in self._shard_sets

    def _is_another_models(self, place: str) -> bool:
        if (found := weight_set(place)) and found[:2] in self._roles:
            return found not in self._weight_sets
        folder = place
        while (folder := posixpath.dirname(folder)).strip("/") and folder != self._home:
            if folder in self._other_models:
                return True
        return False
