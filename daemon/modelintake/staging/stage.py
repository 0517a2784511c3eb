"""Stage a candidate: a plain one as it lies, and an archive as the models in it."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from modelintake.core.results import Progress
from modelintake.delivery.candidate import Candidate
from modelintake.source.tree import Tree
from modelintake.staging.copy import Copy, CopyOptions, copy_candidate

if TYPE_CHECKING:  # it needs Linux, and `check` does not
    from modelintake.system.claims import Claims


def stage(
    tree: Tree,
    candidate: Candidate,
    folder: Path,
    *,
    keep_all: bool,
    progress: Progress,
    max_size: int,
    min_free: int,
    durable: bool = True,
    claims: "Claims | None" = None,
) -> Iterator[Copy]:
    """One copy for each model, in a sub-folder of `folder`. An archive may give several, or none."""
    options = CopyOptions(keep_all, progress, max_size, min_free, durable, claims)
    if candidate.layering and not candidate.is_refused:
        from modelintake.staging.layers import stage_layers

        yield from stage_layers(tree, candidate, folder, options)
    elif candidate.is_archive and not candidate.is_refused:
        from modelintake.staging.unpacking import stage_archive

        yield from stage_archive(tree, candidate, folder, options)
    else:
        yield copy_candidate(tree, candidate, folder / "0", options)
