"""An intake neither fills the page cache nor takes out of it a file that may be serving."""

import os
import subprocess

import numpy as np
import pytest

from fixtures import tiny
from tests.support import program


def resident(path):
    command = [program("fincore"), "--bytes", "--noheadings", "--output=RES", path]
    return int(subprocess.check_output(command)) / path.stat().st_size


@pytest.mark.parametrize(("read_before", "after"), [("nothing", 0), ("one page", 0), ("all", 1)])
def test_only_a_source_that_was_there_stays(box, stick, read_before, after):
    model = tiny.gguf(stick / "a.gguf", tensors={"bulk": np.ones(2**25, "<f4")})
    with model.open("rb", buffering=0) as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if resident(model) > 0.5:
            pytest.skip("this file system lives in memory")
        if read_before == "one page":
            os.pread(file.fileno(), 1, model.stat().st_size // 2)
        elif read_before == "all":
            file.read()
    box.run("import", stick, expect=0)
    assert resident(model) == pytest.approx(after, abs=0.2)
