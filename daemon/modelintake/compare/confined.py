"""The way in to comparing two models. It imports no parser: all reading happens in a confined child."""

import os
from pathlib import Path

from modelintake.core.comparison import CompareRequest, Comparison, Side
from modelintake.system.child import Child, Jail, seconds_for


def compare(a: Side, b: Side, *, weights: bool = True) -> Comparison:
    """How `b` differs from `a`.

    Without `weights`, only the headers of the weight files are read, and the result's `weights` is None.
    A file that cannot be parsed is listed in `unchecked`. Raises `Failure` if the child gives no answer.
    """
    files = [Path(file.location) for file in (*a.files, *b.files)]
    seconds = seconds_for(sum(os.path.getsize(file) for file in files if file.exists()))
    with Child("modelintake.compare.models", Jail(files)) as child:
        return child.call("compare_models", CompareRequest(a, b, weights), Comparison, seconds)
