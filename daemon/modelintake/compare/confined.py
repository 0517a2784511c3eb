"""The way in to describing and comparing models. It imports no parser: a confined child does the reading."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from modelintake.core import limits
from modelintake.core.comparison import CompareRequest, Comparison, Side
from modelintake.core.portrait import Portrait, PortraitRequest
from modelintake.system.child import Child, Jail, seconds_for

# Or the C library hands each array's memory back to the kernel, and takes it again for the next.
_KEEP_MEMORY = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(32 * limits.MIB))


def portray(side: Side, *, render: bool) -> Portrait:
    """What a model in the box is. Raises `Failure` if the child gives no answer."""
    with Child("modelintake.compare.portrait", Jail([Path(str(f.location)) for f in side.files])) as child:
        return child.call("portray", PortraitRequest(side, render), Portrait)


def compare(a: Side, b: Side, *, weights: bool = True) -> Comparison:
    """How `b` differs from `a`.

    Without `weights`, only the headers of the weight files are read, and the result's `weights` is None.
    A file that cannot be parsed is listed in `unchecked`. Raises `Failure` if the child gives no answer.
    """
    locations = [file.location for side in (a, b) for file in (*side.files, *(side.code or ()))]
    size = 0
    for location in locations:
        with suppress(OSError):  # the child says which file it cannot read
            size += os.stat(location).st_size
    jail = Jail([Path(place) for place in locations if isinstance(place, str)], env=_KEEP_MEMORY)
    descriptors = [place for place in locations if isinstance(place, int)]
    with Child("modelintake.compare.models", jail, pass_fds=descriptors) as child:
        found = child.call("compare_models", CompareRequest(a, b, weights), Comparison, seconds_for(size))
        if reason := child.unconfined:
            return replace(
                found, notes=(*found.notes, f"The files were parsed with no confinement: {reason}.")
            )
    return found
