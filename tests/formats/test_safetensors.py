"""Each rule of the safetensors format, broken once in a model that is otherwise good."""

import json
import struct

import numpy as np
import pytest

from fixtures import tiny
from tests.formats.looking import assert_clean, assert_only, problems

ONE = '{"dtype":"U8","shape":[4],"data_offsets":[0,4]}'


def lone(tmp_path, header, data=b"abcd", length=None):
    head = header if isinstance(header, bytes) else header.encode()
    return tiny.write(tmp_path / "lora.safetensors", struct.pack("<Q", length or len(head)) + head + data)


def entry(dtype='"U8"', shape="[4]", offsets="[0,4]", more=""):
    return f'{{"a":{{"dtype":{dtype},"shape":{shape},"data_offsets":{offsets}{more}}}}}'


def two(first, second):
    def tensor(begin, end):
        return {"dtype": "U8", "shape": [end - begin], "data_offsets": [begin, end]}

    return json.dumps({"a": tensor(*first), "b": tensor(*second)})


def beside_empty(shape):
    return f'{{"a":{ONE},"b":{{"dtype":"U8","shape":{shape},"data_offsets":[4,4]}}}}'


MALFORMED = {
    "not UTF-8": b'{"\xff":' + ONE.encode() + b"}",
    "a byte-order mark": b"\xef\xbb\xbf" + entry().encode(),
    "half a surrogate": '{"\\ud800":' + ONE + "}",
    "a leading space": " " + entry(),
    "NUL after the header": entry() + "\0",
    "a name twice": f'{{"a":{ONE},"\\u0061":{ONE}}}',
    "a field twice": entry(more=',"dtype":"U8"'),
    "a metadata key twice": f'{{"__metadata__":{{"k":"v","k":"v"}},"a":{ONE}}}',
    "a number in the metadata": f'{{"__metadata__":{{"k":1}},"a":{ONE}}}',
    "a null in the metadata": f'{{"__metadata__":{{"k":null}},"a":{ONE}}}',
    "another field": entry(more=',"x":1'),
    "a missing field": '{"a":{"dtype":"U8","shape":[4]}}',
    "an entry as a list": '{"a":["U8",[4],[0,4]]}',
    "a dtype as an object": entry('{"U8":null}'),
    "true as a size": entry(shape="[true,4]"),
    "minus zero": entry(offsets="[-0,4]"),
    "a float as a size": entry(shape="[4.0]"),
    "three offsets": entry(offsets="[0,4,4]"),
    "a product that overflows": beside_empty([2**62, 8, 0]),
    "a huge size beside a zero": beside_empty([0, 2**63]),
    "half a byte": entry('"F4"', "[7]"),
    "a shape that is not its bytes": entry(shape="[3]"),
    "a hole": two((0, 1), (2, 4)),
    "an overlap": two((0, 3), (2, 4)),
    "an alias": two((0, 4), (0, 4)),
    "a late start": entry(shape="[3]", offsets="[1,4]"),
    "trailing bytes": entry(shape="[3]", offsets="[0,3]"),
    "NaN": entry(shape="[NaN]"),
    "deep nesting": entry(shape="[[[[4]]]]"),
    "an empty name": f'{{"":{ONE}}}',
    "a control character in a name": f'{{"a\\u0000":{ONE}}}',
}
VALID = {
    "the plain case": entry(),
    "a scalar": entry('"I32"', "[]"),
    "null metadata": f'{{"__metadata__":null,"a":{ONE}}}',
    "padding": entry() + "   ",
    "another order": two((2, 4), (0, 2)),
    "an empty tensor": two((0, 4), (4, 4)),
    "bools above one": entry('"BOOL"'),
    "four-bit floats": entry('"F4"', "[8]"),
}


@pytest.mark.parametrize("case", MALFORMED)
def test_malformed(tmp_path, case):
    assert_only(lone(tmp_path, MALFORMED[case]), "malformed", file="lora.safetensors")


@pytest.mark.parametrize("case", VALID)
def test_valid(tmp_path, case):
    assert_clean(lone(tmp_path, VALID[case]))


def test_a_file_that_ends_early_is_incomplete(tmp_path):
    assert_only(lone(tmp_path, entry(), b"a"), "incomplete", "3 ")
    assert_only(lone(tmp_path, entry(), length=500), "incomplete")
    assert_only(tiny.write(tmp_path / "lora.safetensors", b"\x10\0\0"), "incomplete")


def test_a_header_length_out_of_bounds(tmp_path):
    assert problems(lone(tmp_path, entry(), length=1))[0].effect == "refuse"
    assert problems(lone(tmp_path, entry(), length=2**63))[0].effect == "refuse"


@pytest.mark.parametrize("dtype", ["u8", "C128"])
def test_an_unknown_dtype_is_unsupported_and_not_corrupt(tmp_path, dtype):
    (found,) = problems(lone(tmp_path, entry(f'"{dtype}"')))
    assert found.effect == "refuse" and "unsupported" in f"{found.code} {found.message}".lower()


def test_line_ends_after_the_header_are_a_note(tmp_path):
    assert_only(lone(tmp_path, entry() + "\r\n"), "irregular")


def test_no_tensors_is_no_model(tmp_path):
    assert_only(lone(tmp_path, "{}", b""), "unsupported-format")


def edit_index(folder, change):
    path = folder / "model.safetensors.index.json"
    index = json.loads(path.read_text())
    change(index)
    tiny.write(path, index)
    return folder


def pointing_at(name):
    return lambda index: index["weight_map"].update({"lm_head.weight": name})


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda index: index.update(weight_map={}), "malformed"),
        (lambda index: index.update(weight_map=["a"]), "malformed"),
        (pointing_at(1), "malformed"),
        (pointing_at("../model.safetensors"), "unsafe-path"),
        (pointing_at("a\\b.safetensors"), "unsafe-path"),
        (pointing_at("notes.txt"), "unsafe-path"),
        (pointing_at("m.SAFETENSORS"), "unsafe-path"),
        (pointing_at("absent.safetensors"), "incomplete"),
        (pointing_at("model-00001-of-00002.safetensors"), "incomplete"),
    ],
)
def test_a_bad_index(tmp_path, change, code):
    assert {item.code for item in problems(edit_index(tiny.safetensors(tmp_path, shards=2), change))} == {
        code
    }


@pytest.mark.parametrize(
    "change",
    [
        lambda index: index.pop("metadata"),
        lambda index: index["metadata"].update(total_size=1),
        lambda index: index["weight_map"].pop("lm_head.weight"),
    ],
)
def test_an_odd_index_is_a_note(tmp_path, change):
    assert_clean(tiny.safetensors(tmp_path, shards=2))
    assert_only(edit_index(tmp_path, change), "irregular")


def test_a_tensor_in_two_shards(tmp_path):
    second = tiny.safetensors(tmp_path, shards=2) / "model-00002-of-00002.safetensors"
    tiny.write(second, tiny.safetensors_bytes(tiny.safetensors_tensors()))
    assert {item.code for item in problems(tmp_path)} == {"malformed"}


def test_numbered_shards_need_each_other_with_no_index(tmp_path):
    tiny.safetensors(tmp_path, shards=3)
    for name in ("model.safetensors.index.json", "model-00002-of-00003.safetensors"):
        (tmp_path / name).unlink()
    assert any(f.code == "incomplete" and "00002-of" in f"{f.file} {f.message}" for f in problems(tmp_path))


def test_a_shard_that_the_index_omits_is_a_note(tmp_path):
    extra = tiny.safetensors_bytes({"x": np.ones(2, "<f4")})
    assert_only(tiny.safetensors(tmp_path, shards=2, files={"model-x.safetensors": extra}), "irregular")
