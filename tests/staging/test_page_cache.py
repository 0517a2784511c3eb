"""An intake neither fills the page cache nor takes out of it a file that may be serving."""

import os

import numpy as np
import pytest

from fixtures import tiny
from modelintake.staging import reading
from modelintake.system import libc
from tests.bench.measure import cached_bytes, forget


def resident(path):
    return cached_bytes(path) / path.stat().st_size


@pytest.fixture
def model(stick):
    """A file that is on the disk alone."""
    path = tiny.gguf(stick / "a.gguf", tensors={"bulk": np.ones(2**25, "<f4")})
    forget(path)
    if resident(path) > 0.5:
        pytest.skip("this file system lives in memory")
    return path


@pytest.mark.parametrize(("read_before", "after"), [("nothing", 0), ("one page", 0), ("all", 1)])
def test_only_a_source_that_was_there_stays(box, stick, model, read_before, after):
    with model.open("rb", buffering=0) as file:
        if read_before == "one page":
            os.pread(file.fileno(), 1, model.stat().st_size // 2)
        elif read_before == "all":
            file.read()
    box.run("import", stick, expect=0)
    assert resident(model) == pytest.approx(after, abs=0.2)


def test_a_probe_that_finds_its_own_read_done_is_no_sign(model, monkeypatch):
    """A busy machine does this to every probe now and then."""
    monkeypatch.setattr(libc, "read_if_cached", lambda descriptor, at: len(os.pread(descriptor, 1, at)))
    with model.open("rb", buffering=0) as file:
        assert not reading._is_cached(file.fileno(), model.stat().st_size)
