"""Finds each tensor's counterpart in the other model, and accounts for those that have none."""

import posixpath
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from modelintake.compare.opened import Observations, OpenFile, OpenModel
from modelintake.compare.weights import families, grids, matrix
from modelintake.compare.weights.matrix import Matrix
from modelintake.compare.weights.scan import Pair
from modelintake.core import filenames, text
from modelintake.core.errors import Refusal

Named = dict[str, Matrix]

# Where a model has no output matrix of its own, its loader uses the embedding.
_TIED = {"output.weight": "token_embd.weight", "lm_head.weight": "model.embed_tokens.weight"}
EMBEDDINGS = frozenset({*_TIED, *_TIED.values()})


class Pairing(NamedTuple):
    pairs: list[Pair]
    original: str = "A"  # the side whose values the other's are held against
    unlike: str | None = None  # why the two cannot be one model


def pair_up(a: OpenModel, b: OpenModel, account: Observations) -> Pairing:
    """Raises Refusal, with the reason, where nothing can be compared."""
    for model in (a, b):
        if model.format is None:
            raise _cannot(f"{model.label} has neither safetensors nor GGUF weights.")
    sets = {model.label: _sets(model) for model in (a, b)}
    if _is_adapter(sets["A"]) != _is_adapter(sets["B"]):
        raise _cannot("One is an adapter and the other a whole model.")
    schemes = [_own_scheme(model) for model in (a, b)]
    if schemes[0] != schemes[1]:
        named = " and ".join(filter(None, schemes))
        raise _cannot(f"There is no rule for safetensors that are quantised ({text.shorten(named)}).")
    if a.format != b.format:
        return _across(*((a, b) if b.format == "gguf" else (b, a)), sets, account)
    ours, theirs = (_flat(sets[label], sets[other]) for label, other in ("AB", "BA"))
    if unlike := _unlike(ours, theirs):
        return Pairing([], unlike=unlike)
    if _bits(theirs) > _bits(ours) * 1.01:
        return Pairing(_match(theirs, ours, "BA", account), "B")
    return Pairing(_match(ours, theirs, "AB", account))


def _cannot(reason: str) -> Refusal:
    return Refusal("unsupported-format", reason)


def _own_scheme(model: OpenModel) -> str | None:
    given = model.config.get("quantization_config") or model.config.get("quantization")
    if model.format != "safetensors" or not isinstance(given, dict):
        return None
    return f"{given.get('quant_method', 'a method with no name')}, {given.get('bits', 'any')} bits"


def _tensors(files: Iterable[OpenFile]) -> Named:
    found: Named = {}
    for file in files:
        for tensor in (layout := file.header.layout).tensors:
            if tensor.name in found:
                raise Refusal("malformed", f"The tensor {tensor.name} is in two shards.", file=file.path)
            found[tensor.name] = matrix.stored(file, layout.data_start, tensor)
    return found


def _sets(model: OpenModel) -> dict[str, Named]:
    """The tensors of each group of files that a loader reads as one."""
    if model.format == "gguf":
        sets = {key: _tensors(files) for key, files in model.gguf_sets.items()}
        for key, tensors in sets.items():
            stated = (header := model.gguf(key)) and header.integer("split.tensors.count")
            if stated and stated != len(tensors):
                raise _cannot(
                    f"{model.label} has {len(tensors):,} of its {stated:,} tensors: a shard is missing."
                )
        return sets
    listed = {
        posixpath.join(posixpath.dirname(index), str(shard)): index.partition(".safetensors.index")[0]
        + index.partition(".safetensors.index")[2].removesuffix(".json")
        for index in filter(filenames.is_index_name, model.files)
        for shard in model.object(index).get("weight_map", {}).values()
    }
    if missing := sorted(listed.keys() - model.files.keys()):
        raise _cannot(f"{model.label} lacks a shard that its index lists: {text.some(missing)}.")
    groups: dict[str, list[OpenFile]] = {}
    for file in model.weights:
        groups.setdefault(listed.get(file.path) or filenames.stem(file.path), []).append(file)
    return {key: _tensors(files) for key, files in groups.items()}


def _is_adapter(sets: dict[str, Named]) -> bool:
    return all(any(".lora_" in name for name in tensors) for tensors in sets.values())


def _flat(sets: dict[str, Named], others: dict[str, Named]) -> Named:
    """All tensors under names that are the same on both sides, whatever a lone file is called."""
    folders, other_folders = (Counter(map(posixpath.dirname, keys)) for keys in (sets, others))
    flat: Named = {}
    for key, tensors in sets.items():
        folder = posixpath.dirname(key)
        alone = folders[folder] == other_folders[folder] == 1 or posixpath.basename(key) == "model"
        prefix = folder if alone else key
        flat |= {f"{prefix}: {name}" if prefix else name: tensor for name, tensor in tensors.items()}
    return flat


def _bits(tensors: Named) -> float:
    size = sum(tensor.size for tensor in tensors.values())
    return 8 * sum(tensor.bytes_for(tensor.size) for tensor in tensors.values()) / max(size, 1)


def _shape(tensor: Matrix) -> tuple[int, ...]:
    """GGUF drops dimensions of one."""
    return tuple(size for size in tensor.shape if size != 1)


def _unlike(ours: Named, theirs: Named) -> str | None:
    """Why they are not one model. Raises Refusal if they may be, under other names."""
    fewer = min(len(ours), len(theirs))
    matched = sum(name in theirs and _shape(theirs[name]) == _shape(ours[name]) for name in ours)
    if 2 * matched >= fewer:
        return None
    shapes = [Counter(map(_shape, tensors.values())) for tensors in (ours, theirs)]
    if 2 * (shapes[0] & shapes[1]).total() > fewer:
        raise _cannot("Their tensors have like shapes under other names, and there is no mapping for those.")
    return f"Their tensors have other names or shapes: {matched:,} of {fewer:,} have a counterpart."


def _across(
    source: OpenModel, made: OpenModel, sets: dict[str, dict[str, Named]], account: Observations
) -> Pairing:
    """safetensors against GGUF. A conversion goes one way, so the safetensors are the original."""
    header, config = made.gguf(), source.config
    if (family := families.family_of(config)) is None or header is None:
        kind = text.shorten(str(config.get("model_type", "a model with no config.json")))
        raise _cannot(
            f"There is no mapping from safetensors to GGUF for {kind}. There is for {families.KNOWN}."
        )
    own = sets[source.label]
    main = "model" if "model" in own else min(own)
    converted = families.convert(family, config, own[main])
    tensors = dict(sets[made.label][""])
    if unlike := _unlike(converted.tensors, tensors):
        return Pairing([], source.label, unlike)
    if (stated := header.text("general.architecture")) != family.architecture:
        raise _cannot(
            f"The converter makes {family.architecture} of {config['model_type']}, and {made.label} is "
            f"{text.shorten(str(stated))}. There is no mapping for that."
        )
    for name in converted.unmapped:
        account.skips("weights", name, f"There is no mapping to GGUF for this tensor of {source.label}.")
    for name in [name for name in tensors if not families.is_language_tensor(name)]:
        account.skips(
            "weights", name, f"There is no mapping from safetensors to this tensor of {made.label}."
        )
        del tensors[name]
    for key in sets[made.label].keys() - {""}:
        account.skips("weights", made.gguf_sets[key][0].path, "There is no mapping for a GGUF of this kind.")
    # What only the original has cannot harm its copy. What only the model in question has is unchecked.
    left = [f"{key}.safetensors" for key in sorted(own.keys() - {main})]
    left += [f"{text.plural(len(converted.vision), 'tensor')} for images"] if converted.vision else []
    for what in left:
        if source.label == "A":
            account.notes.append(f"The language model in B is not made from these weights of A: {what}.")
        else:
            account.skips("weights", what, "A has nothing to compare these weights of B with.")
    for name in EMBEDDINGS & converted.tensors.keys() if family.gemma else ():
        whole, kept = converted.tensors[name], tensors.get(name) or tensors.get("token_embd.weight")
        vocabulary = header.array("tokenizer.ggml.tokens")
        if kept and vocabulary and vocabulary.length <= kept.rows < whole.rows:
            converted.tensors[name] = whole._replace(shape=(kept.rows, whole.columns))
    if converted.unmapped:  # one of them may be the source of a tensor that seems to have none
        for name in sorted(tensors.keys() - converted.tensors.keys()):
            account.skips("weights", name, f"No source was found for this tensor of {made.label}.")
            del tensors[name]
    return Pairing(_match(converted.tensors, tensors, source.label + made.label, account), source.label)


def _match(originals: Named, copies: Named, labels: str, account: Observations) -> list[Pair]:
    pairs = []
    for name in {**copies, **originals}:
        original, copy = (side.get(name) or side.get(_TIED.get(name, "")) for side in (originals, copies))
        if original is None or copy is None:
            account.differs("weights", name, f"Only {labels[original is None]} has this tensor.")
        elif _shape(original) != _shape(copy):
            shapes = dict(zip(labels, ("x".join(map(str, t.shape)) for t in (original, copy)), strict=True))
            account.differs("weights", name, f"Its shape is {shapes['A']} in A, and {shapes['B']} in B.")
        elif (original.type != copy.type or original.shift) and not (
            grids.is_decodable(original.type) and grids.is_decodable(copy.type)
        ):
            kind = copy.type if grids.is_decodable(original.type) else original.type
            account.skips("weights", name, f"There is no rule for the type {kind.name}.")
        else:
            pairs.append(Pair(name, original, copy))
    return pairs
