"""Which of a Hub repository's files to download, going by their names: those that the box would install."""

import posixpath
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from modelintake.core import filenames, names, text
from modelintake.core.errors import Refusal, UsageError
from modelintake.core.kinds import Kind
from modelintake.provenance.missing_files import weight_set, whole_name, would_install


class Choice(NamedTuple):
    paths: list[str]
    variant: str | None = None  # set where one quantisation was taken out of several


def choose(paths: Collection[str], include: Sequence[str]) -> Choice:
    """`include` chooses among the weights. What goes with them always comes."""
    offered = [path for path in paths if _format(path)]
    if not offered:
        raise _no_weights(paths)
    for pattern in include:
        if not any(_fits(path, pattern) for path in paths):
            raise UsageError(f"No file fits --include {pattern}. The weights are {_shown(offered)}.")
    weights = [path for path in offered if not include or any(_fits(path, item) for item in include)]
    if not weights:
        raise UsageError(f"--include chooses no weights. They are {_shown(offered)}.")
    if any(_format(path) is Kind.SAFETENSORS for path in weights):
        return Choice(
            _with_companions([path for path in weights if _format(path) is Kind.SAFETENSORS], paths)
        )
    # One shard is of no use, so naming any takes its whole set.
    sets = {_set_of(path) for path in weights if not _is_projector(path)}
    if len(sets) > 1 and not include:
        example = filenames.quantisation(min(sets)) or posixpath.basename(min(sets))
        raise UsageError(
            f"The repository has {len(sets)} GGUF models: {_shown(sorted(sets))}. Choose one, as in "
            f"--include '*{example}*', or take them all with --include '*'."
        )
    projectors = [path for path in weights if _is_projector(path)] or list(filter(_is_projector, offered))
    chosen = [path for path in offered if _format(path) is Kind.GGUF and _set_of(path) in sets] + projectors
    documents = [
        path for path in paths if "/" not in path and would_install(path) and filenames.is_document(path)
    ]
    others = {_set_of(path) for path in offered if not _is_projector(path)} - sets
    variant = _variant(min(sets), others) if len(sets) == 1 and others else None
    return Choice(sorted(chosen + documents), variant)


def _with_companions(weights: list[str], paths: Collection[str]) -> list[str]:
    """Without the folders of other weights, such as `onnx/`, and the indexes of weights that stay behind."""
    homes = {posixpath.dirname(path) for path in weights} | {""}
    foreign = {
        posixpath.dirname(path) for path in paths if _format(path) or filenames.is_refused_weights_name(path)
    } - homes
    foreign = {folder for folder in foreign if not any(home.startswith(f"{folder}/") for home in homes)}
    sharded = {weight_set(path) for path in weights if "-of-" in posixpath.basename(path)}
    companions = [
        path
        for path in paths
        if would_install(path)
        and not _format(path)
        and not any(path.startswith(f"{folder}/") for folder in foreign)
        and (not filenames.is_index_name(path) or weight_set(path) in sharded)
    ]
    return sorted(weights + companions)


def _format(path: str) -> Kind | None:
    name = whole_name(path)
    return filenames.weights_name(name) if would_install(name) and "imatrix." not in name.lower() else None


def _is_projector(path: str) -> bool:
    return _format(path) is Kind.GGUF and "mmproj" in filenames.base_name(path)


def _set_of(path: str) -> str:
    return filenames.stem(whole_name(path))


def _variant(chosen: str, others: set[str]) -> str:
    tag = filenames.quantisation(chosen)
    return names.make(
        tag if tag and tag not in map(filenames.quantisation, others) else posixpath.basename(chosen)
    )


def _fits(path: str, pattern: str) -> bool:
    """As `hf download` matches, but ignoring case, and a bare `Q4_K_M` names a quantisation."""
    wanted = pattern.lower() + "*" * pattern.endswith("/")
    return fnmatchcase(path.lower(), wanted) or (filenames.quantisation(path) or "").lower() == wanted


def _shown(paths: list[str]) -> str:
    return text.printable(text.some(paths, 30))


def _no_weights(paths: Collection[str]) -> Refusal:
    if pickles := [path for path in paths if filenames.is_pickle_name(path)]:
        return Refusal(
            "pickle", f"the repository has no safetensors or GGUF files, only {text.some(pickles)}"
        )
    return Refusal("unsupported-format", "the repository has no safetensors or GGUF files")
