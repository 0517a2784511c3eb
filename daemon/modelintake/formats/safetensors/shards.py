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
_ONE_REVISION = "Download the index and all its shards again, from one revision."


def check(contents: Contents, files: Files, documents: dict[str, Any]) -> None:
    indexed: set[str] = set()
    indexes = [path for path in contents.uses if filenames.is_index_name(path)]
    for path in indexes:
        if path in documents:
            indexed |= _check_index(contents, path, documents[path], files)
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
            contents.report(f"{stem}.safetensors.index.json").add("missing-companion", message)


def _check_index(contents: Contents, path: str, index: Any, files: Files) -> set[str]:
    """Gives the paths that the index names."""
    report = contents.report(path)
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
    if missing := sorted(shards.keys() - contents.delivered):
        message = (
            f"{len(missing):,} of the {len(shards):,} shards in {path} did not come: {text.some(missing)}."
        )
        others = files and len(missing) == len(shards)
        fix = "Bring those shards too. If the other weights here are all that you want, delete that index."
        contents.report(missing[0]).add("incomplete", message, fix if others else None)
    read = {shard: found for shard in shards if (found := files.get(shard))}
    _compare(contents, shards, read)
    stated = metadata.get("total_size") if isinstance(metadata, dict) else None
    total = sum(found.size for found in read.values())
    if len(read) == len(mapped) and stated not in (None, total):
        report.add("irregular", f"Its `total_size` is {quote(stated)}, and the tensors take {total} (I6).")
    return set(shards)


def _compare(contents: Contents, shards: dict[str, set[str]], read: dict[str, Tensors]) -> None:
    seen: set[str] = set()
    for shard, found in read.items():
        report = contents.report(shard)
        if lacking := sorted(shards[shard] - found.names):
            report.add(
                "incomplete", f"It lacks {text.some(lacking)}, which the index puts here (I4).", _ONE_REVISION
            )
        if twice := sorted(seen & found.names):
            report.add("malformed", f"Another shard has {text.some(twice)} too (I5).", _ONE_REVISION)
        elif extra := sorted(found.names - shards[shard]):
            report.add("irregular", f"The index leaves out {text.some(extra)} (I5).")
        seen |= found.names
