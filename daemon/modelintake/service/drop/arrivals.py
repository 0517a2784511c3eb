"""What lies in a drop folder, how long each entry has been still, and which entries are one delivery."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import Enum, auto
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from modelintake.core import filenames, limits
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import Part
from modelintake.policy.schema import Drop
from modelintake.source.tree import FolderTree, Tree
from modelintake.system import pulse

_GLANCE_BYTES = 256
# What `cp -r SOMETHING/* drop/` makes of a Hub cache, an Ollama store or a download's records.
_STORE_PART = re.compile(r"\.cache|\.no_exist|blobs|manifests|refs|snapshots|trees")


class Phase(Enum):
    CHANGING = auto()
    RESTLESS = auto()  # still changing after `patience`, so nothing else waits for it
    SETTLED = auto()
    OVERDUE = auto()  # unchanged for `patience`, so it is judged as it is

    @property
    def is_still(self) -> bool:
        return self in (Phase.SETTLED, Phase.OVERDUE)


class Arrival(NamedTuple):
    """One name at the top of the folder. The times are monotonic, and are when we saw the change."""

    is_folder: bool
    stamp: int  # sums up everything in it
    began: float
    changed: float
    seen: float

    def phase(self, rules: Drop) -> Phase:
        if (still := self.seen - self.changed) < rules.settle:
            return Phase.RESTLESS if self.changed - self.began > rules.patience else Phase.CHANGING
        return Phase.OVERDUE if still >= rules.patience else Phase.SETTLED


class Arrivals:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, Arrival] = {}

    def tree(self, only: Collection[str] | None = None) -> FolderTree:
        """Nameless, so that no model is called after the drop folder."""
        return FolderTree(self.path, only=only, name="")

    def scan(self, now: float, rules: Drop) -> None:
        tree, before, self.entries = self.tree(), self.entries, {}
        for entry in tree.entries(""):
            is_folder = entry.kind == "folder"
            if is_folder and filenames.LITTER.fullmatch(entry.name):  # the share's own, and not ours to empty
                continue
            stamp = _stamp(walk(tree, Part(entry.name, entry)))
            old = before.get(entry.name)
            if old and old.stamp == stamp:
                self.entries[entry.name] = old._replace(seen=now)
            else:
                began = old.began if old and not old.phase(rules).is_still else now
                self.entries[entry.name] = Arrival(is_folder, stamp, began, now, now)

    def contents(self, names: Collection[str]) -> dict[str, list[Part]]:
        """What is in these entries now. One that has changed since the scan, or gone, is left out."""
        tree = self.tree(names)
        found = {entry.name: walk(tree, Part(entry.name, entry)) for entry in tree.entries("")}
        return {name: parts for name, parts in found.items() if _stamp(parts) == self.entries[name].stamp}

    def folders(self) -> list[str]:
        """The entries that are each a delivery."""
        return sorted(name for name, item in self.entries.items() if item.is_folder and not _is_part(name))

    def loose(self) -> list[str]:
        """The files with no folder around them, and the sub-folders that came with them."""
        return sorted(name for name, item in self.entries.items() if not item.is_folder or _is_part(name))

    def evidence(self) -> list[str]:
        return [n for n in self.loose() if not self.entries[n].is_folder and filenames.is_evidence(n)]


def is_for_all(name: str) -> bool:
    """A checksum list at the top, or its signature, may be meant for any entry."""
    return filenames.is_list_name(filenames.signature_of(name) or name)


def walk(tree: Tree, top: Part) -> list[Part]:
    """It and everything in it that can be listed."""
    if top.entry.kind != "folder":
        return [top]
    return list(islice(_walk(tree, top), limits.DELIVERY_FILES + 2))


def key(name: str) -> str:
    """Stands for an entry, and gives away no name."""
    return hashlib.blake2b(ascii(name).encode(), digest_size=12).hexdigest()


def ends_in_zeros(tree: Tree, candidate: Candidate) -> str | None:
    """Weights that have their full length and not yet their data, as a copy over SMB leaves them."""
    for path, file, _ in candidate.members.values():
        last = file.parts[-1]
        if file.kind and last.entry.size >= limits.ZERO_TAIL_BYTES:
            with suppress(OSError), open(tree.open(last.path), "rb", buffering=0) as stream:
                for size in (_GLANCE_BYTES, limits.ZERO_TAIL_BYTES):
                    if os.pread(stream.fileno(), size, last.entry.size - size).strip(b"\0"):
                        break
                else:
                    return path
    return None


def mark(part: Part) -> str:
    """Stands for one file in one state, and gives away no name."""
    return key(ascii(_state(part)))


def _walk(tree: Tree, part: Part) -> Iterator[Part]:
    yield part
    if part.entry.kind == "folder" and part.path.count("/") <= limits.FOLDER_DEPTH:
        pulse.beat()
        with suppress(OSError):  # `find` reports it, and it counts as a change once it can be read
            for entry in tree.entries(part.path):
                yield from _walk(tree, Part(f"{part.path}/{entry.name}", entry))


def _state(part: Part) -> tuple[object, ...]:
    entry = part.entry
    if entry.kind == "folder":  # its times change as we empty it
        return part.path, entry.inode
    return part.path, entry.inode, entry.size, entry.mtime_ns, entry.ctime_ns


def _stamp(parts: list[Part]) -> int:
    return hash(frozenset(map(_state, parts)))


def _is_part(name: str) -> bool:
    return any(
        kind.fullmatch(name)
        for kind in (_STORE_PART, filenames.PART, filenames.ANNEX, filenames.QUANTISATION)
    )
