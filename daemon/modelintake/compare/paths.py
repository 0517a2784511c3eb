"""The model at a path, as one side of a comparison. Its files are read where they lie, if they can be."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from modelintake.core import filenames, limits, text
from modelintake.core.codes import Effect
from modelintake.core.comparison import Side, SideFile
from modelintake.core.errors import UsageError
from modelintake.core.findings import Finding
from modelintake.core.model import Role
from modelintake.core.results import Progress
from modelintake.delivery.find import Candidate, find
from modelintake.source.tree import Tree

_OPEN_AT_ONCE = 400  # files; two such models fit the usual limit on descriptors
_UNREADABLE = frozenset({"incomplete", "not-downloaded", "unsafe-path", "over-limit"})


@contextmanager
def side_at(tree: Tree, label: str, scratch: Callable[[], Path], progress: Progress) -> Iterator[Side]:
    """Archives and files in pieces are first copied to the folder that `scratch` gives.

    Raises UsageError unless there is just one model, with all its files.
    """
    found = find(tree, keep_all=False)
    if not found.candidates:
        raise UsageError("\n".join(f"{label}: {item.message} {item.fix}" for item in found.notices))
    if len(found.candidates) > 1:
        raise _several(label, [candidate.origin for candidate in found.candidates])
    (candidate,) = found.candidates
    _require_whole(label, candidate.findings)
    members = candidate.members.values()
    in_place = len(members) <= _OPEN_AT_ONCE and all(len(member.file.parts) == 1 for member in members)
    if candidate.is_archive or not in_place or sys.platform == "win32":
        yield _copied(tree, candidate, label, Path(tempfile.mkdtemp(dir=scratch())), progress)
        return
    with ExitStack() as stack:
        files = []
        for path, file, role in members:
            descriptor = tree.open(file.parts[0].path) if _is_read(path, role) else None
            if descriptor is not None:
                stack.callback(os.close, descriptor)
            files.append((path, role, None if descriptor is None else SideFile(path, descriptor)))
        yield _side(label, files)


def _several(label: str, origins: list[str]) -> UsageError:
    return UsageError(f"{label} holds {len(origins)} models: {text.some(origins)}. Give the path of one.")


def _require_whole(label: str, findings: list[Finding] | tuple[Finding, ...]) -> None:
    for item in findings:
        if item.effect is not Effect.NOTE and item.code in _UNREADABLE:
            raise UsageError(f"{': '.join(filter(None, (label, item.file, item.message)))} {item.fix}")


def _is_installable(path: str, role: Role) -> bool:
    return role is Role.CONTENT and (
        bool(filenames.weights_name(path))
        or path in filenames.OLLAMA_LAYERS
        or filenames.is_companion_name(path)
        or filenames.is_document_name(path)
    )


def _is_read(path: str, role: Role) -> bool:
    return filenames.is_code_name(path) or _is_installable(path, role)


def _side(label: str, files: list[tuple[str, Role, SideFile | None]]) -> Side:
    read = [file for path, role, file in files if file and _is_read(path, role)]
    names = {file.path for file in read}
    return Side(
        text.printable(label),
        tuple(file for file in read if not filenames.is_code_name(file.path)),
        tuple(file for file in read if filenames.is_code_name(file.path)),
        tuple(path for path, role, _ in files if role is not Role.EVIDENCE and path not in names),
    )


def _copied(tree: Tree, candidate: Candidate, label: str, folder: Path, progress: Progress) -> Side:
    from modelintake.staging.stage import stage

    options = {"keep_all": False, "durable": False}
    copies = list(
        stage(
            tree,
            candidate,
            folder,
            progress=progress,
            max_size=2**20 * limits.GIB,
            min_free=0,
            claims=None,
            **options,
        )
    )
    if len(copies) != 1:
        raise _several(label, [copy.staged.origin for copy in copies])
    staged, place = copies[0].staged, copies[0].folder
    _require_whole(label, staged.findings)
    return _side(
        label,
        [
            (f.path, f.role, SideFile(f.path, str(place / f.blob), f.sha256) if f.blob else None)
            for f in staged.files
        ],
    )
