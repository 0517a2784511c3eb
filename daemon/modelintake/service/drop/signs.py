"""What shows, before a model is read, that a copy which cannot be seen is under way."""

import os
from collections.abc import Collection
from contextlib import suppress

from modelintake.core import filenames, limits
from modelintake.delivery.candidate import Candidate
from modelintake.service.drop import kinship
from modelintake.source.tree import Tree

_GLANCE_BYTES = 256


def unfinished(tree: Tree, candidate: Candidate, temporary: Collection[str]) -> str | None:
    """Why it looks half copied. `temporary` are the paths that `temporary_files` gave."""
    for path in temporary:
        folder, _, name = path.rpartition("/")
        is_beside = folder == candidate.folder.path and (folder or kinship.kin([name], candidate.origins))
        is_below = candidate.folder.path and path.startswith(f"{candidate.folder.path}/")
        if path in candidate.origins:
            return "a file has the temporary name of a copy that is under way"
        if (is_beside or is_below) and kinship.is_model_file(final := kinship.final_name(name)):
            return f"{filenames.unicode(final)}: it still has a temporary name"
    for path, file, _ in candidate.members.values():
        with suppress(OSError):
            if file.kind and _lacks_data(tree, file.parts[-1].path, file.parts[-1].entry.size):
                return f"{path}: it has its length and not all of its data, as a copy that is under way does"
    return None


def temporary_files(paths: Collection[str]) -> list[str]:
    """Those that a copy or a download has yet to rename. One whose file has come is an earlier try's."""
    found = []
    for path in paths:
        folder, _, name = path.rpartition("/")
        if filenames.join(folder, kinship.final_name(name)) not in paths:
            found.append(path)
    return found


def _lacks_data(tree: Tree, path: str, size: int) -> bool:
    """A copy over SMB sets the length first. That leaves a hole, or zeros where there can be no holes."""
    with open(tree.open(path), "rb", buffering=0) as stream:
        if size and os.lseek(stream.fileno(), 0, os.SEEK_HOLE) < size:
            return True
        if size < limits.ZERO_TAIL_BYTES:
            return False
        tails = (os.pread(stream.fileno(), n, size - n) for n in (_GLANCE_BYTES, limits.ZERO_TAIL_BYTES))
        return not any(tail.strip(b"\0") for tail in tails)
