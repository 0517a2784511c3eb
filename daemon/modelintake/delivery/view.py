"""What finding models may know of a delivery, as the parent tells it: names, sizes and first bytes.

Nothing here parses. It keeps the listing that it gave out, which is what the child's answer is held against.
"""

import errno
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

from modelintake.core import limits, oci
from modelintake.delivery.listing import Part, is_outside, is_unchanged
from modelintake.source.tree import Entry, Tree
from modelintake.system.child import Child, ChildError, Jail, seconds_for

_AT_ONCE = 200  # descriptors that one child is given


class TreeView:
    """A `View` of a tree. It opens only regular files that it has listed."""

    def __init__(self, tree: Tree, *, keep_all: bool) -> None:
        self.name, self.above, self.focus = tree.name, tree.above, tree.focus
        self.listed: dict[str, dict[str, Entry]] = {}  # by folder, then by name
        self._tree, self._keep_all = tree, keep_all
        self._count = 0
        self._names: Counter[int] = Counter()  # of each file that has several, by inode

    def entries(self, folder: str, then: str | None = None) -> list[Entry]:
        if folder not in self.listed:
            if self._count > 2 * limits.DELIVERY_FILES:  # a `Listing` stops long before
                raise OSError(errno.E2BIG, "there are too many files")
            entries = self._tree.entries(folder)
            self._count += len(entries)
            self._names.update(entry.inode for entry in entries if entry.kind == "file" and entry.links > 1)
            self.listed[folder] = {entry.name: entry for entry in entries}
        return list(self.listed[folder].values())

    def alive(self) -> bool:
        return self._tree.alive()

    def has(self, part: Part) -> bool:
        return self._entry(part.path) == part.entry

    def has_folder(self, path: str) -> bool:
        entry = self._entry(path)
        return entry is not None and entry.kind == "folder"

    def may_open(self, part: Part) -> bool:
        entry = part.entry
        is_file = self.has(part) and entry.kind == "file"
        return is_file and not is_outside(entry, self._names[entry.inode], keep_all=self._keep_all)

    def peek(self, part: Part, limit: int, start: int = 0) -> bytes:
        with suppress(OSError), open(self._open(part), "rb", buffering=0) as stream:
            if is_unchanged(stream.fileno(), part.entry):
                stream.seek(start)
                return stream.read(max(0, min(limit, part.entry.size - start))) or b""
        return b""

    def peek_each(self, parts: Sequence[Part], limit: int) -> Iterator[bytes]:
        return (self.peek(part, limit) for part in parts)

    def look_into(self, archives: Sequence[Part]) -> list[tuple[str, bool | None]]:
        if sys.platform == "win32":  # a child cannot be given a descriptor there
            return []
        archives = list(dict.fromkeys(archives))
        batches = (archives[start : start + _AT_ONCE] for start in range(0, len(archives), _AT_ONCE))
        return [answer for batch in batches for answer in self._look_into(batch)]

    def _look_into(self, archives: Sequence[Part]) -> list[tuple[str, bool | None]]:
        """In a child of its own, because decompressors are native code."""
        answers, descriptors = [], {}
        with ExitStack() as stack:
            for part in archives:
                with suppress(OSError):
                    descriptors[part] = self._open(part)
                    stack.callback(os.close, descriptors[part])
            child = Child("modelintake.delivery.members", Jail(), pass_fds=list(descriptors.values()))
            with child, suppress(ChildError):
                for (path, entry), descriptor in descriptors.items():
                    question = "fills_modelcar" if oci.BLOB.search(path) else "holds_model"
                    holds: bool | None = child.call(
                        question, descriptor, bool | None, seconds_for(entry.size)
                    )
                    answers.append((path, holds))
        return answers

    def _entry(self, path: str) -> Entry | None:
        folder, _, name = path.rpartition("/")
        return None if path.startswith("/") else self.listed.get(folder, {}).get(name)

    def _open(self, part: Part) -> int:
        if not self.may_open(part):
            raise OSError(errno.EINVAL, "not a file of the delivery")
        return self._tree.open(part.path)
