"""Which of a model's pickles are its weights, going by their names alone. No other pickle is ever opened."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from modelintake.core import filenames
from modelintake.core.kinds import Kind

PIPELINES = frozenset({"model_index.json", "modular_model_index.json", "modules.json"})

# The stems that loaders look for, most wanted first, each with the stem of its safetensors.
_STEMS = {
    "pytorch_model": "model",
    "diffusion_pytorch_model": "diffusion_pytorch_model",
    "adapter_model": "adapter_model",
    "open_clip_pytorch_model": "open_clip_model",
    "model": "model",
}
_ENDING = r"\.(?:bin|pt|pth|ckpt)"
_STEM = f"(?P<stem>{'|'.join(_STEMS)})"
_WEIGHTS = re.compile(rf"{_STEM}(?P<before>\.\w+)?(?P<shard>[-_]\d+-of-\d+)?(?P<after>\.\w+)?{_ENDING}")
_INDEX = re.compile(rf"{_STEM}(?P<before>\.\w+)?{_ENDING}\.index(?P<after>\.\w+)?\.json")
_TRAINING = re.compile(
    r"training_args|optim|scheduler|rng_state|random_states|scaler|trainer_state|openvino|^ggml"
)


class WeightSet(NamedTuple):
    """The pickles that become one safetensors file, or one set of shards. Paths are inside the model."""

    stem: str  # of what is made, with its folder
    pickles: tuple[str, ...]  # where there is an index, only those that it names are opened
    index_file: str | None = None
    variant: str = ""  # such as `.fp16`

    @property
    def sources(self) -> tuple[str, ...]:
        return (*self.pickles, self.index_file) if self.index_file else self.pickles


def is_part(folder: str, paths: Collection[str]) -> bool:
    """Whether a sub-folder holds a part of the model, and not a snapshot of training or another format."""
    top = folder.partition("/")[0]
    if filenames.ANNEX.fullmatch(top) or top.startswith("checkpoint"):
        return False
    return bool(filenames.PART.fullmatch(top)) or any(name in paths for name in PIPELINES)


def weight_sets(paths: Collection[str]) -> list[WeightSet]:
    """One set for the model's own folder and for each of its parts, unless that has safetensors already."""
    folders = defaultdict(list)
    for path in sorted(paths):
        folders[posixpath.dirname(path)].append(path)
    ours = [files for folder, files in folders.items() if not folder or is_part(folder, paths)]
    lacking = [files for files in ours if Kind.SAFETENSORS not in map(filenames.weights_name, files)]
    found = list(filter(None, map(_usual, lacking)))
    if found or len(lacking) < len(ours):
        return found
    return [WeightSet(posixpath.splitext(path)[0], (path,)) for path in _checkpoints(folders[""])]


def _checkpoints(files: list[str]) -> list[str]:
    names = {path: filenames.base_name(path) for path in files}
    return [
        path for path, name in names.items() if re.search(f"{_ENDING}$", name) and not _TRAINING.search(name)
    ]


def _usual(files: list[str]) -> WeightSet | None:
    """As Transformers chooses: no variant before a variant, and one file before an index."""
    options: list[tuple[tuple[str, int, int], WeightSet]] = []
    shards = defaultdict(list)

    def offer(found: re.Match[str], rank: int, pickles: list[str], index: str | None = None) -> None:
        variant = found["before"] or found["after"] or ""
        stem = posixpath.join(posixpath.dirname(files[0]), _STEMS[found["stem"]])
        order = variant, list(_STEMS).index(found["stem"]), rank
        options.append((order, WeightSet(stem, tuple(pickles), index, variant)))

    named = {path: _WEIGHTS.fullmatch(filenames.base_name(path)) for path in files}
    for path, found in named.items():
        if found and found["shard"]:
            shards[found["stem"], found["before"] or found["after"]].append(path)
        elif found:
            offer(found, 0, [path])
    for path in files:
        if found := _INDEX.fullmatch(filenames.base_name(path)):
            usual = shards.get((found["stem"], found["before"] or found["after"]))
            offer(found, 1, usual or [name for name in _checkpoints(files) if not named[name]], path)
    for group in shards.values():
        if found := named[group[0]]:
            offer(found, 2, group)
    return min(options, key=lambda option: option[0])[1] if options else None
