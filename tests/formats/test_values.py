"""NaN and Inf in every float type and block scale."""

import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fixtures import tiny
from fixtures.tiny import Raw
from modelintake.formats.values import ValueScanner, scan
from tests.formats.looking import assert_clean, assert_only

# The bytes of one, of a NaN and of an infinity.
FLOATS = {
    "F64": [struct.pack("<d", x) for x in (1, np.nan, -np.inf)],
    "F32": [struct.pack("<f", x) for x in (1, np.nan, np.inf)],
    "C64": [struct.pack("<ff", 1, x) for x in (1, np.nan, np.inf)],
    "F16": [b"\x00\x3c", b"\x01\x7c", b"\x00\xfc"],
    "BF16": [b"\x80\x3f", b"\x81\xff", b"\x80\x7f"],
    "F8_E5M2": [b"\x7b", b"\x7d", b"\xfc"],
    "F8_E4M3": [b"\x7e", b"\xff", None],
    "F8_E4M3FNUZ": [b"\x7f", b"\x80", None],
    "F8_E5M2FNUZ": [b"\xff", b"\x80", None],
    "F8_E8M0": [b"\xfe", b"\xff", None],
}
GGUF_FLOATS = {0: "F32", 1: "F16", 28: "F64", 30: "BF16", 43: "F8_E4M3"}
# By type: elements and bytes in a block, and where its F16 scales are.
BLOCKS = {
    2: (32, 18, [0]), 3: (32, 20, [0, 2]), 6: (32, 22, [0]), 7: (32, 24, [0, 2]), 8: (32, 34, [0]),
    9: (32, 36, [0, 2]), 10: (256, 84, [80, 82]), 11: (256, 110, [108]), 12: (256, 144, [0, 2]),
    13: (256, 176, [0, 2]), 14: (256, 210, [208]), 16: (256, 66, [0]), 17: (256, 74, [0]), 18: (256, 98, [0]),
    19: (256, 50, [0]), 20: (32, 18, [0]), 21: (256, 110, [0]), 22: (256, 82, [0]), 23: (256, 136, [0]),
    34: (256, 54, [52]), 35: (256, 66, [64]), 41: (128, 18, [0]), 42: (64, 18, [0]),
}  # fmt: skip
SCALES = [(kind, n, size, places, 2, b"\x00\x7c") for kind, (n, size, places) in BLOCKS.items()]
SCALES += [
    (15, 256, 292, [0], 4, struct.pack("<f", np.nan)),
    (29, 256, 56, [48], 8, struct.pack("<4H", 0, 0, 0xC000, 0x7000)),
    (39, 32, 17, [0], 1, b"\xff"),
    (40, 64, 36, [0, 1, 2, 3], 1, b"\x7f"),
]


def holding(tmp_path, dtype, word):
    one = FLOATS[GGUF_FLOATS.get(dtype, dtype)][0]
    tensors = {"odd.one": Raw(dtype, (8,), one * 7 + word)}
    if dtype in FLOATS:
        return tiny.safetensors(tmp_path, tensors=tensors)
    return tiny.gguf(tmp_path / "a.gguf", tensors=tensors)


@pytest.mark.parametrize("dtype", [*FLOATS, *GGUF_FLOATS])
def test_nan_holds_and_infinity_is_a_note(tmp_path, dtype):
    one, nan, infinity = FLOATS[GGUF_FLOATS.get(dtype, dtype)]
    assert_clean(holding(tmp_path, dtype, one))
    assert_only(holding(tmp_path, dtype, nan), "bad-values", "odd.one")
    if infinity:
        assert_only(holding(tmp_path, dtype, infinity), "unusual-values", "odd.one")


@pytest.mark.parametrize(("kind", "elements", "size", "places", "width", "bad"), SCALES)
def test_only_the_scales_of_a_block_count(tmp_path, kind, elements, size, places, width, bad):
    def with_block(last):
        tensors = {"q": Raw(kind, (2 * elements,), bytes(block + last))}
        return tiny.gguf(tmp_path / "a.gguf", tensors=tensors)

    block = bytearray(b"\xff" * size)
    for place in places:
        block[place : place + width] = b"\x11" * width
    assert_clean(with_block(block))
    for place in places:
        assert_only(with_block(block[:place] + bad + block[place + width :]), "bad-values")


def test_integers_and_packed_weights_are_not_floats(tmp_path):
    nan = np.full(4, np.nan, "<f4")
    tensors = {"i": nan.view("<i4"), "w": nan, "w.quant_state.bitsandbytes__nf4": np.ones(4, "u1")}
    assert_clean(tiny.safetensors(tmp_path, tensors=tensors))


def test_zeros(tmp_path):
    assert_only(tiny.safetensors(tmp_path, tensors={"z": np.zeros((8, 8), "<f4")}), "unusual-values")
    assert_only(tiny.safetensors(tmp_path, tensors={"z": np.zeros((512, 512), "<f4")}), "bad-values", "zeros")


@given(st.integers(0, 999), st.integers(1, 5000), st.booleans())
def test_how_a_file_is_cut_into_chunks_makes_no_difference(place, step, as_gguf):
    values = np.ones(1000, "<f4")
    values[place] = np.nan
    tensors = {"pad": np.ones(3, "i1"), "v": values}
    data = (
        tiny.gguf_bytes({"general.architecture": "x"}, tensors)
        if as_gguf
        else tiny.safetensors_bytes(tensors)
    )
    scanner = ValueScanner()
    for start in range(0, len(data), step):
        scanner.feed(memoryview(data)[start : start + step])
    assert scanner.finish() == scan(io.BytesIO(data)) != ()
