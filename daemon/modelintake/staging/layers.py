"""Stage an OCI artifact that has tar layers: check each layer's digest, unpack them, and read one folder."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from modelintake.core import oci
from modelintake.core.errors import Refusal
from modelintake.core.model import Role, StagedFile
from modelintake.core.tasks import ArchiveMember
from modelintake.delivery.candidate import Candidate, Layering
from modelintake.delivery.find import find
from modelintake.delivery.layouts.oci_index import COPY_AGAIN
from modelintake.source.tree import Tree
from modelintake.staging.copy import Copy, CopyOptions, copy_candidate
from modelintake.staging.unpacked import Unpacked, unpack

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"


def stage_layers(
    tree: Tree, candidate: Candidate, folder: Path, options: CopyOptions, ready: dict[str, Path] | None = None
) -> Iterator[Copy]:
    """`ready` is as for `copy_candidate`."""
    layering = candidate.layering
    assert layering
    outer = copy_candidate(tree, candidate, folder / "layers", options._replace(keep_all=True), ready)
    layers = {file.path: file for file in outer.staged.files if file.path in layering.paths}
    if not all(file.blob for file in layers.values()):  # past the policy's size, with no room to hold it
        yield outer
        return
    try:
        options.progress("Unpacking", candidate.name, 0, 0)
        inner = _merged(layering, layers, outer.folder, folder, options)
        found = find(inner, keep_all=options.keep_all, archives=False, artifact=candidate.name)
        models = [model for model in found.candidates if not model.is_archive]
        if limit := next((item for item in found.notices if item.code == "over-limit"), None):
            raise Refusal(limit.code, limit.message)
        if not models:
            where = f" under /{oci.MODELCAR_FOLDER}" * layering.is_image
            raise Refusal("unsupported-format", f"This OCI artifact has no model{where}.")
    except Refusal as refusal:
        yield outer._replace(staged=replace(outer.staged, findings=(*outer.staged.findings, refusal.finding)))
        return
    for file in layers.values():
        (outer.folder / str(file.blob)).unlink(missing_ok=True)
    for number, model in enumerate(models):
        copy = copy_candidate(inner, model, folder / str(number), options, inner.files)
        files = tuple(_placed(file, candidate.origin) for file in copy.staged.files)
        origin = posixpath.normpath(f"{candidate.origin}/{copy.staged.origin}")
        yield copy._replace(staged=replace(copy.staged, origin=origin, files=files, records=()))


def _placed(file: StagedFile, origin: str) -> StagedFile:
    """Its layer matched its digest, which stands as a checksum for the file."""
    return replace(
        file,
        origin=f"{origin}/{file.origin}",
        pieces=tuple(replace(piece, origin=f"{origin}/{piece.origin}") for piece in file.pieces),
        claimed=file.claimed or (f"sha256:{file.sha256}" if file.role is Role.CONTENT else None),
    )


def _merged(
    layering: Layering, layers: dict[str, StagedFile], copied: Path, folder: Path, options: CopyOptions
) -> Unpacked:
    """Later layers lie over earlier ones."""
    kept: list[tuple[ArchiveMember, Path]] = []
    for place, (label, path) in enumerate(layering.paths.items()):
        layer, out = layers[label], folder / f"layer-{place}"
        if layer.claimed != f"sha256:{layer.sha256}":
            message = f"This layer does not match its digest, {layer.claimed}."
            raise Refusal("checksum-mismatch", message, file=label, fix=COPY_AGAIN)
        if path:
            kept.append((ArchiveMember(path, "file", ""), copied / str(layer.blob)))
            continue
        members = unpack(copied / str(layer.blob), out, options)
        new = [(member, out / str(number)) for number, member in enumerate(members) if member.path]
        kept = _overlaid(kept, new) if layering.is_image else kept + new
    if layering.is_image:
        kept = list(_in_models(kept))
    (merged := folder / "merged").mkdir(mode=0o700)
    for number, (member, source) in enumerate(kept):
        if member.kind == "file":
            os.link(source, merged / str(number), follow_symlinks=False)
    return Unpacked("", merged, [member for member, _ in kept])


def _overlaid(
    lower: list[tuple[ArchiveMember, Path]], upper: list[tuple[ArchiveMember, Path]]
) -> list[tuple[ArchiveMember, Path]]:
    """An image's layer deletes a name below it with a whiteout."""
    deleted, emptied, added = set(), set(), []
    for member, source in upper:
        parent, name = posixpath.split(member.path)
        if name == _OPAQUE:
            emptied.add(parent)
        elif name.startswith(_WHITEOUT):
            deleted.add(posixpath.join(parent, name.removeprefix(_WHITEOUT)))
        else:
            added.append((member, source))

    def stays(path: str) -> bool:
        above = {path[:at] for at, char in enumerate(path) if char == "/"}
        return path not in deleted and above.isdisjoint(deleted) and above.isdisjoint(emptied)

    return [pair for pair in lower if stays(pair[0].path)] + added


def _in_models(members: list[tuple[ArchiveMember, Path]]) -> Iterator[tuple[ArchiveMember, Path]]:
    """The rest of an image is programs, and is never looked at."""
    top = f"{oci.MODELCAR_FOLDER}/"
    for member, source in members:
        if member.path.startswith(top):
            target = member.target
            if member.kind == "twin":  # one that leads out of the folder then matches no member
                target = target.removeprefix(top) if target.startswith(top) else f"/{target}"
            yield ArchiveMember(member.path.removeprefix(top), member.kind, target), source
