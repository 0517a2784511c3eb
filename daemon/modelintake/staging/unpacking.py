"""Stage the models in an archive: copy it, unpack the copy in a confined child, and read that as a folder."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from modelintake.core import filenames, limits
from modelintake.core.errors import Refusal
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Archive, Piece, Role, StagedFile
from modelintake.delivery.bookkeeping import is_bookkeeping
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.find import find
from modelintake.source.tree import Tree
from modelintake.staging.copy import Copy, CopyOptions, copy_candidate
from modelintake.staging.layers import stage_layers
from modelintake.staging.unpacked import Unpacked, unpack


def stage_archive(tree: Tree, candidate: Candidate, folder: Path, options: CopyOptions) -> Iterator[Copy]:
    outer = copy_candidate(tree, candidate, folder / "archive", options._replace(keep_all=True))
    archive = next(file for file in outer.staged.files if file.role is Role.ASIDE)
    if not archive.blob:  # past the policy's size, with no room to hold it
        yield outer
        return
    try:
        options.progress("Unpacking", candidate.name, 0, 0)
        out = folder / "unpacked"
        inner = Unpacked(candidate.name, out, unpack(outer.folder / archive.blob, out, options))
        found = find(inner, keep_all=options.keep_all, archives=False)
        if limit := next((item for item in found.notices if item.code == "over-limit"), None):
            raise Refusal(limit.code, limit.message)
        if not found.candidates:
            raise Refusal("unsupported-format", "This is an archive with no model in it.")
    except Refusal as refusal:
        yield _refused(outer, archive, refusal.finding, options)
        return
    (outer.folder / archive.blob).unlink()
    holds = frozenset(f"{archive.origin}/{path}" for path in _contents(inner, found.candidates))
    if inner.has_unread or inner.has_shadowed:
        holds |= {archive.origin}  # which is not kept, so it stays where it was dropped
    for number, model in enumerate(found.candidates):
        if inner.has_unread:
            message = "This file holds more than one archive, or other data too. Only one archive was read."
            fix = "Bring each archive on its own. `tar --ignore-zeros -xf` unpacks joined tar files."
            model.findings.append(finding("set-aside", message, file=archive.path, fix=fix))
        if model.layering and not model.is_refused:
            copies = stage_layers(inner, model, folder / str(number), options, inner.files)
        else:
            copies = iter([copy_candidate(inner, model, folder / str(number), options, inner.files)])
        for copy in copies:
            yield _placed(copy, outer, archive)._replace(archive_holds=holds)


def _refused(outer: Copy, archive: StagedFile, why: Finding, options: CopyOptions) -> Copy:
    """The verdict is on the archive itself."""
    files = outer.staged.files
    if not options.keep_all and archive.size > limits.ASIDE_COPY_BYTES:
        files = tuple(replace(file, blob=None, sha256=None) if file is archive else file for file in files)
    findings = (*outer.staged.findings, finding(why.code, why.message, file=archive.path, fix=why.fix))
    return outer._replace(staged=replace(outer.staged, files=files, findings=findings))


def _contents(inner: Unpacked, models: Sequence[Candidate]) -> set[str]:
    """All that would be lost with the archive: its models' files, and any that belong to none."""
    spent = {part.path for model in models for part in model.spent if is_bookkeeping(inner, part)}
    spent |= {twin.path for m in models for folder in m.folder.upwards() for twin in folder.twins.values()}
    members = [member.file for model in models for member in model.members.values()]
    others = inner.files.keys() - spent - {part.path for file in members for part in file.parts}
    litter = {path for path in others if any(map(filenames.LITTER.fullmatch, path.split("/")))}
    others -= {path for path in litter if is_bookkeeping(inner, inner.part(path))}
    return others | ({file.origin for file in members} - spent)


def _placed(copy: Copy, outer: Copy, archive: StagedFile) -> Copy:
    """The model as if the archive were a folder, with the evidence that lay around that."""

    def below(origin: str) -> str:
        return posixpath.normpath(f"{archive.origin}/{origin}")

    files = {
        file.path: replace(
            file,
            origin=below(file.origin),
            pieces=tuple(Piece(below(piece.origin), piece.size) for piece in file.pieces),
        )
        for file in copy.staged.files
    }
    for file in outer.staged.files:
        if file.role is Role.EVIDENCE and file.blob:
            path, blob = f"../{file.path}", f"beside-{file.blob}"
            if not (copy.folder / blob).exists():
                os.link(outer.folder / file.blob, copy.folder / blob)
            files[path] = replace(file, path=path, blob=blob)
    staged = replace(
        copy.staged,
        origin=below(copy.staged.origin),
        files=tuple(files.values()),
        records=tuple(replace(file, origin=below(file.origin)) for file in copy.staged.records),
        archive=Archive(archive.origin, str(archive.sha256)),
    )
    return copy._replace(staged=staged)
