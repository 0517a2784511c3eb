"""An intake neither fills the page cache nor takes out of it a file that may be serving."""

import os

import numpy as np
import pytest

from fixtures import tiny
from tests.bench.measure import cached_bytes, forget


def resident(path):
    return cached_bytes(path) / path.stat().st_size


@pytest.mark.parametrize(("read_before", "after"), [("nothing", 0), ("one page", 0), ("all", 1)])
def test_only_a_source_that_was_there_stays(box, stick, read_before, after):
    model = tiny.gguf(stick / "a.gguf", tensors={"bulk": np.ones(2**25, "<f4")})
    forget(model)
    if resident(model) > 0.5:
        pytest.skip("this file system lives in memory")
    with model.open("rb", buffering=0) as file:
        if read_before == "one page":
            os.pread(file.fileno(), 1, model.stat().st_size // 2)
        elif read_before == "all":
            file.read()
    box.run("import", stick, expect=0)
    assert resident(model) == pytest.approx(after, abs=0.2)
