"""What lies in a drop folder: each entry's files, its state, and which entries are one delivery."""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from modelintake.core import filenames, limits
from modelintake.delivery.listing import Part
from modelintake.policy.schema import Drop
from modelintake.service.drop import kinship, machine
from modelintake.service.drop.machine import Arrival
from modelintake.source.tree import FolderTree, Tree
from modelintake.system import owners, pulse


class Arrivals:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, Arrival] = {}
        self.folders: list[str] = []  # the entries that are each a delivery
        self.loose: list[str] = []  # the files with no folder around them, and the sub-folders of those
        self.evidence: list[str] = []  # the loose checksums and signatures

    def tree(self, only: Collection[str] | None = None) -> FolderTree:
        """Nameless, so that no model is called after the drop folder."""
        return FolderTree(self.path, only=only, name="")

    def scan(self, now: float, rules: Drop) -> None:
        tree, entries = self.tree(), {}
        folders, loose, evidence = [], [], []
        for entry in sorted(tree.entries("")):
            name, is_folder = entry.name, entry.kind == "folder"
            if is_folder and filenames.LITTER.fullmatch(name):  # the share's own, and not ours to empty
                continue
            parts = _walk_all(tree, Part(name, entry))
            is_written = partial(has_writer, tree, parts)
            entries[name] = machine.observe(self.entries.get(name), _stamp(parts), now, rules, is_written)
            if is_folder and not kinship.is_model_part(name):
                folders.append(name)
                continue
            loose.append(name)
            if not is_folder and filenames.is_evidence(name):
                evidence.append(name)
        self.entries, self.folders, self.loose, self.evidence = entries, folders, loose, evidence

    def contents(self, stamps: dict[str, int]) -> dict[str, list[Part]]:
        """What is in these entries now. One that no longer has its stamp, or has gone, is left out."""
        tree = self.tree(stamps)
        found = {entry.name: _walk_all(tree, Part(entry.name, entry)) for entry in tree.entries("")}
        return {name: parts for name, parts in found.items() if _stamp(parts) == stamps[name]}

    def is_shut_in(self, part: Part) -> bool:
        """Whether it lies in a folder that we may not write to."""
        folder = (self.path / part.path).parent
        return os.path.isdir(folder) and not os.access(folder, os.W_OK)

    def reopened(self, name: str) -> None:
        """A writer was met in an entry that had settled."""
        if name in self.entries:
            self.entries[name] = self.entries[name]._replace(writer=True)


def has_writer(tree: Tree, parts: Iterable[Part]) -> bool:
    for part in parts:
        if part.entry.kind != "file":
            continue
        pulse.beat()
        try:
            with open(tree.open(part.path), "rb", buffering=0) as file:
                if owners.is_being_written(file.fileno()):
                    return True
        except BlockingIOError:  # a file server holds a write lease for its client
            return True
        except OSError:  # what cannot be opened is neither copied nor removed
            continue
    return False


def key(name: str) -> str:
    """Stands for an entry, and gives away no name."""
    return hashlib.blake2b(ascii(name).encode(), digest_size=12).hexdigest()


def mark(part: Part) -> str:
    """Stands for one file in one state, and gives away no name."""
    return key(ascii(_state(part)))


def top(path: str) -> str:
    """The entry that a path lies in."""
    return path.partition("/")[0]


def _walk_all(tree: Tree, entry: Part) -> list[Part]:
    """It and everything in it that can be listed."""
    if entry.entry.kind != "folder":
        return [entry]
    return list(islice(_walk(tree, entry), limits.DELIVERY_FILES + 2))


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
