"""Which of a Hub repository's files to download, going by their names: those that the box would install."""

import posixpath
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from modelintake.core import filenames, names, text
from modelintake.core.errors import Refusal, UsageError
from modelintake.core.kinds import Kind
from modelintake.packing.convertible import PIPELINES, is_part, weight_sets
from modelintake.provenance.missing_files import weight_set, whole_name, would_install

_PROJECTOR_TYPES = ("F16", "FP16", "BF16", "F32", "FP32", "Q8_0")  # most wanted first


class Choice(NamedTuple):
    paths: list[str]
    variant: str | None = None  # set where one quantisation was taken out of several
    left: Sequence[str] = ()  # other weights that could have been taken in place of these


def choose(paths: Collection[str], include: Sequence[str], *, convert: bool = False) -> Choice:
    """`include` chooses among the weights. What goes with them always comes.

    With `convert`, PyTorch checkpoints count as weights wherever there are no safetensors for them.
    """
    offered = [path for path in paths if _format(path)]
    sets = weight_sets(paths) if convert else []
    pickles = [path for one in sets for path in one.sources if _any_fits(one.sources, include)]
    if not offered and not sets:
        is_data = any(path in filenames.CONFIGS or filenames.is_tokenizer_name(path) for path in paths)
        if is_data and not any(map(filenames.is_refused_weights_name, paths)):
            return Choice(_with_companions([], paths))
        raise _no_weights(paths)
    shown = _shown([*offered, *(path for one in sets for path in one.pickles)])
    for pattern in include:
        if not _any_fits(paths, [pattern]):
            raise UsageError(f"No file fits --include {pattern}. The weights are {shown}.")
    weights = [path for path in offered if _any_fits([path], include)]
    if not weights and not pickles:
        raise UsageError(f"--include chooses no weights. They are {shown}.")
    tensors = [path for path in weights if _format(path) is Kind.SAFETENSORS]
    if not tensors and not pickles:
        return _gguf(weights, offered, paths, include)
    taken = tensors if include else _one_copy(tensors, pickles, paths)
    return Choice(_with_companions(taken + pickles, paths), left=sorted(set(tensors) - set(taken)))


def _one_copy(tensors: list[str], pickles: list[str], paths: Collection[str]) -> list[str]:
    """The weights that Transformers would load, out of a repository that has them several times."""
    is_pipeline = any(name in paths for name in PIPELINES - {"modules.json"})
    if is_pipeline and any("/" in path for path in tensors + pickles):
        tensors = [path for path in tensors if "/" in path]  # at the top, the same model in one file
    if is_pipeline or any("/" not in path for path in tensors + pickles):
        tensors = [path for path in tensors if "/" not in path or is_part(posixpath.dirname(path), paths)]
    # For each folder and role: no variant before a variant such as fp16, and one file before shards.
    ranks = {
        path: (found[:2], (found[2] == "consolidated", found[2], "-of-" in posixpath.basename(path)))
        for path in tensors
        if (found := weight_set(path))
    }
    best = dict(sorted(ranks.values(), reverse=True))
    return [path for path in tensors if path not in ranks or best[ranks[path][0]] == ranks[path][1]]


def _gguf(weights: list[str], offered: list[str], paths: Collection[str], include: Sequence[str]) -> Choice:
    # One shard is of no use, so naming any takes its whole set.
    sets = {_set_of(path) for path in weights if not _is_projector(path)}
    if len(sets) > 1 and not include:
        example = filenames.quantisation(min(sets)) or posixpath.basename(min(sets))
        raise UsageError(
            f"The repository has {len(sets)} GGUF models: {_shown(sorted(sets))}. Choose one, as in "
            f"--include '*{example}*', or take them all with --include '*'."
        )
    projectors = [path for path in weights if _is_projector(path)] or list(filter(_is_projector, offered))
    taken = {_projector_for(model, projectors) for model in sets or [""]} if projectors else set()
    chosen = [path for path in offered if _format(path) is Kind.GGUF and _set_of(path) in sets]
    documents = [
        path for path in paths if "/" not in path and would_install(path) and filenames.is_document(path)
    ]
    others = {_set_of(path) for path in offered if not _is_projector(path)} - sets
    variant = _variant(min(sets), others) if len(sets) == 1 and others else None
    left = sorted(path for path in offered if _is_projector(path) and path not in taken)
    return Choice(sorted([*chosen, *taken, *documents]), variant, left)


def _projector_for(model: str, projectors: list[str]) -> str:
    def rank(path: str) -> tuple[bool, bool, int, str]:
        kind = (filenames.quantisation(path) or "").upper()
        return (
            filenames.family(posixpath.basename(path))
            != filenames.family(f"{posixpath.basename(model)}.gguf"),
            posixpath.dirname(path) != posixpath.dirname(model),
            _PROJECTOR_TYPES.index(kind) if kind in _PROJECTOR_TYPES else len(_PROJECTOR_TYPES),
            path,
        )

    return min(projectors, key=rank)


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


def _any_fits(paths: Collection[str], include: Sequence[str]) -> bool:
    return not include or any(_fits(path, pattern) for path in paths for pattern in include)


def _fits(path: str, pattern: str) -> bool:
    """As `hf download` matches, but ignoring case, and a bare `Q4_K_M` names a quantisation."""
    wanted = pattern.lower() + "*" * pattern.endswith("/")
    return fnmatchcase(path.lower(), wanted) or (filenames.quantisation(path) or "").lower() == wanted


def _shown(paths: list[str]) -> str:
    return text.printable(text.some(paths, 30))


def _no_weights(paths: Collection[str]) -> Refusal:
    if pickles := [path for path in paths if filenames.is_pickle_name(path)]:
        message = f"the repository has no safetensors or GGUF files, only {text.some(pickles)}"
        return Refusal("pickle", message)
    return Refusal("unsupported-format", "the repository has no safetensors or GGUF files")
