"""Safetensors shards and their index: rules I1 to I7."""

import posixpath
import re
from collections import defaultdict
from typing import Any, NamedTuple

from modelintake.core import filenames, limits, text
from modelintake.formats.contents import Contents
from modelintake.formats.report import quote


class Tensors(NamedTuple):
    """What is kept of a safetensors header, as a model can have hundreds."""

    names: frozenset[str]
    size: int


Files = dict[str, Tensors | None]  # None for a file that could not be read

_SHARD = re.compile(r"(.*)-([0-9]{5,6})-of-([0-9]{5,6})(.*\.safetensors)", re.DOTALL)
_PLAIN = re.compile(r"model[^.]*\.safetensors")
_BUFFER = re.compile(r"inv_freq|position_ids|masked_bias|_extra_state|(?:cos|sin)_cached|attn\.bias\Z")
_PARAMETER = re.compile(r"(?:_proj|norm|embed\w*|dense|fc\d|wte|query|key|value|lm_head)\.weight\Z")
_ONE_REVISION = "Download the index and all its shards again, from one revision."


def check(contents: Contents, files: Files, documents: dict[str, Any]) -> None:
    indexed: set[str] = set()
    indexes = [path for path in contents.uses if filenames.is_index_name(path)]
    for path in indexes:
        if path in documents:
            indexed |= _check_index(contents, path, documents, files)
    with_index = {posixpath.dirname(path) for path in indexes}
    sets = defaultdict(list)
    for path in files:
        folder, name = posixpath.split(path)
        if path not in indexed and folder in with_index and indexed and _PLAIN.fullmatch(name):
            message = "The index leaves this file out, but some loaders read it all the same (I7)."
            contents.report(path).add("irregular", message)
        if shard := _SHARD.fullmatch(path):
            sets[shard[1], len(shard[2]), shard[3], shard[4]].append(path)
    for (stem, digits, count, ending), paths in sets.items():
        # Where an index names them it has the last word: publishers count from 0 or 1, and skip empty shards.
        if not indexed.isdisjoint(paths):
            continue
        if int(count) > limits.MODEL_FILES:
            contents.report(paths[0]).add("over-limit", f"It is one of over {limits.MODEL_FILES:,} shards.")
            continue
        first = 0 if f"{stem}-{0:0{digits}d}-of-{count}{ending}" in files else 1
        expected = (f"{stem}-{n:0{digits}d}-of-{count}{ending}" for n in range(first, first + int(count)))
        if missing := [path for path in expected if path not in contents.delivered]:
            message = (
                f"{len(missing):,} of the {int(count):,} shards did not come: {text.some(missing)} (I7)."
            )
            contents.report(missing[0]).add("incomplete", message)
        elif posixpath.dirname(stem) not in with_index and posixpath.basename(stem) == "model":
            message = "The shards have no index, and Transformers cannot load them without it."
            fix = f"Bring the model's whole folder, or make an index. {_new_index(paths[0])}"
            contents.report(f"{stem}.safetensors.index.json").add("missing-companion", message, fix)


def _check_index(contents: Contents, path: str, documents: dict[str, Any], files: Files) -> set[str]:
    """Gives the paths that the index names."""
    report, index = contents.report(path), documents[path]
    weight_map = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(weight_map, dict) or set(map(type, weight_map.values())) != {str}:
        report.add("malformed", "It needs a `weight_map` from tensor names to file names (I1).")
        return set()
    if not isinstance(metadata := index.get("metadata"), dict):
        report.add("irregular", "It has no `metadata` object, which Transformers expects (I1).")
    mapped = defaultdict(set)
    for tensor, name in weight_map.items():
        mapped[name].add(tensor)
    if len(mapped) > limits.MODEL_FILES:
        report.add("over-limit", f"It names more than {limits.MODEL_FILES:,} shards.")
        return set()
    shards = {}
    for name, tensors in mapped.items():
        if name in (".", "..") or re.search(r"[/\\\0]", name):
            report.add("unsafe-path", f"It names {quote(name)}, which is not a file beside it (I2).")
        elif not name.endswith(".safetensors"):
            message = f"It names {quote(name)}. A loader unpickles any shard not named `.safetensors` (I3)."
            report.add("unsafe-path", message, _ONE_REVISION)
        else:
            shards[posixpath.join(posixpath.dirname(path), name)] = tensors
    missing = sorted(shards.keys() - contents.delivered)
    if missing and len(missing) == len(shards) and (here := _whole_set(path, files)):
        message = (
            f"This index describes another build: it names {text.some(missing, 2)}, and a whole set of "
            f"{len(here):,} other shards is here."
        )
        report.add("incomplete", message, f"Make the index anew. {_new_index(here[0])}")
        return set(here)
    if missing:
        message = (
            f"{len(missing):,} of the {len(shards):,} shards in {path} did not come: {text.some(missing)}."
        )
        others = files and len(missing) == len(shards)
        fix = "Bring those shards too. If the other weights here are all that you want, delete that index."
        contents.report(missing[0]).add("incomplete", message, fix if others else None)
    read = {shard: found for shard in shards if (found := files.get(shard))}
    stated = metadata.get("total_size") if isinstance(metadata, dict) else None
    total = sum(found.size for found in read.values())
    config = documents.get("config.json")
    is_tied = not (isinstance(config, dict) and config.get("tie_word_embeddings") is False)
    _compare(
        contents, shards, read, is_tied=is_tied, is_full=stated <= total if type(stated) is int else None
    )
    if len(read) == len(mapped) and stated not in (None, total):
        report.add("irregular", f"Its `total_size` is {quote(stated)}, and the tensors take {total} (I6).")
    return set(shards)


def _whole_set(index: str, files: Files) -> list[str]:
    """All the numbered shards that an index of this name would be for, or none if any is missing."""
    stem = index.partition(".safetensors.index")[0]
    sets = defaultdict(list)
    for path in sorted(files):
        if (shard := _SHARD.fullmatch(path)) and (shard[1], shard[4]) == (stem, ".safetensors"):
            sets[int(shard[3])].append(path)
    return next((paths for count, paths in sets.items() if len(paths) == count), [])


def _new_index(shard: str) -> str:
    """A command that writes the index for this shard's set. A name from a delivery goes in only if plain."""
    named = re.fullmatch(r"(\w+)-\d+-of-(\d+)\.safetensors", posixpath.basename(shard), re.ASCII)
    stem, count = named.groups() if named else ("model", "*")
    return (
        "On the workstation, in the shards' folder, run `python3 -c \"import glob,json; "
        "json.dump({'metadata':{},'weight_map':{k:p "
        f"for p in glob.glob('{stem}-*-of-{count}.safetensors') for f in [open(p,'rb')] "
        "for k in json.loads(f.read(int.from_bytes(f.read(8),'little'))) if k!='__metadata__'}},"
        f"open('{stem}.safetensors.index.json','w'))\"`. Then make the checksums anew, and bring it again."
    )


def _is_spare(name: str, *, is_tied: bool, is_full: bool | None) -> bool:
    """Whether a tensor that only the index has is no loss. `is_full`: the shards have the stated size."""
    if _BUFFER.search(name) or (is_tied and name.endswith("lm_head.weight")):
        return True
    return not _PARAMETER.search(name) if is_full is None else is_full


def _compare(
    contents: Contents,
    shards: dict[str, set[str]],
    read: dict[str, Tensors],
    *,
    is_tied: bool,
    is_full: bool | None,
) -> None:
    anywhere = frozenset().union(*(found.names for found in read.values()))
    seen: set[str] = set()
    for shard, found in read.items():
        report = contents.report(shard)
        if lacking := sorted(shards[shard] - found.names):
            message = f"It lacks {text.some(lacking)}, which the index puts here (I4)."
            if all(n not in anywhere and _is_spare(n, is_tied=is_tied, is_full=is_full) for n in lacking):
                report.add("irregular", f"{message} That looks like a spare entry, which loaders pass over.")
            else:
                report.add("incomplete", message, _ONE_REVISION)
        if twice := sorted(seen & found.names):
            report.add("malformed", f"Another shard has {text.some(twice)} too (I5).", _ONE_REVISION)
        elif extra := sorted(found.names - shards[shard]):
            report.add("irregular", f"The index leaves out {text.some(extra)} (I5).")
        seen |= found.names
