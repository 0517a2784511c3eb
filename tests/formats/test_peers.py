"""Whatever our readers accept, the reference packages open and read the same."""

import io

import gguf as peer_gguf
import numpy as np
import pytest
import safetensors as peer_safetensors
from hypothesis import given, settings
from hypothesis import strategies as st

from fixtures import tiny
from modelintake.core.errors import Refusal
from modelintake.formats import gguf, layout, safetensors
from modelintake.formats.report import Report

names = st.text(st.characters(categories=["L", "N", "P"]), min_size=1, max_size=8)
shapes = st.lists(st.integers(0, 3), min_size=1, max_size=3)
tensors = st.dictionaries(
    names,
    st.builds(
        lambda shape, kind: np.arange(np.prod(shape)).astype(kind).reshape(shape),
        shapes,
        st.sampled_from(["<f4", "<f2", "i1", "<i4", "<f8"]),
    ),
    min_size=1,
    max_size=3,
)
values = st.one_of(names, st.integers(0, 2**32 - 1), st.booleans(), st.lists(names, min_size=1, max_size=3))
edits = st.lists(st.tuples(st.integers(0, 300), st.sampled_from(b'\0\1\2\3\x08 "0123,[]{}\xff')), max_size=2)


def edited(data, changes):
    data = bytearray(data)
    for place, byte in changes:
        data[place % len(data)] = byte
    return bytes(data)


def accepted(module, data):
    """Our header and each tensor's bytes, or None."""
    report, file = Report("sample"), io.BytesIO(data)
    try:
        header = layout.read(module.reader, file, report)
        if report.refusals:
            return None
        layout.check_length(header.layout, file)
    except Refusal:
        return None
    body = data[header.layout.data_start :]
    return header, {
        t.name: (t.type.name, t.shape, body[t.start : t.start + t.size]) for t in header.layout.tensors
    }


@settings(max_examples=600)
@given(tensors, st.dictionaries(names, names, max_size=2), edits)
@pytest.mark.slow
def test_safetensors(content, metadata, changes):
    data = edited(tiny.safetensors_bytes(content, metadata), changes)
    ours = accepted(safetensors, data)
    assert ours or changes
    if ours:
        theirs = peer_safetensors.deserialize(data)
        assert ours[1] == {name: (t["dtype"], tuple(t["shape"]), bytes(t["data"])) for name, t in theirs}


@settings(max_examples=600)
@given(tensors, st.dictionaries(names, values, max_size=3), edits)
@pytest.mark.slow
def test_gguf(tmp_path, content, metadata, changes):
    data = edited(tiny.gguf_bytes(metadata, content), changes)
    ours = accepted(gguf, data)
    assert ours or changes
    if ours and not {"Q8_1", "Q2_0", "F8_E4M3"} & {tensor[0] for tensor in ours[1].values()}:
        theirs = peer_gguf.GGUFReader(tiny.write(tmp_path / "a.gguf", data))
        assert list(ours[0].metadata) == [key for key in theirs.fields if not key.startswith("GGUF.")]
        assert ours[1] == {
            t.name: (t.tensor_type.name, tuple(t.shape[::-1]), t.data.tobytes()) for t in theirs.tensors
        }
