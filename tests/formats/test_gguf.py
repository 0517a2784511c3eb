"""Each rule of the GGUF format, broken once in a model that is otherwise good."""

import struct

import numpy as np
import pytest

from fixtures import broken, tiny
from fixtures.tiny import Raw, gguf_string
from tests.formats.looking import assert_clean, assert_only, look, problems
from tests.support import corpus

ONES = np.ones(8, "<f4")


def changed(metadata=None, tensors=None, version=3):
    return lambda path: tiny.gguf(path, metadata=metadata, tensors=tensors, version=version)


def patched(old, new, metadata=None, tensors=None):
    def make(path):
        data = tiny.gguf(path, metadata=metadata, tensors=tensors).read_bytes()
        assert old in data
        return tiny.write(path, data.replace(old, new, 1))

    return make


def at(offset, new):
    def make(path):
        data = bytearray(tiny.gguf(path).read_bytes())
        data[offset : offset + len(new) or None] = new
        return tiny.write(path, bytes(data))

    return make


def value(new):
    """The type and bytes of one value, in place of a u32."""
    return patched(gguf_string("x.y") + tiny.gguf_value(7), gguf_string("x.y") + new, {"x.y": 7})


def info(name, size, offset):
    return gguf_string(name) + struct.pack("<IqiQ", 1, size, 0, offset)


def moved(offset):
    def make(path):
        data = tiny.gguf_bytes(tiny.gguf_metadata(), {"a": ONES, "b": ONES, "c": ONES})
        return tiny.write(path, data.replace(info("b", 8, 32), info("b", 8, offset)))

    return make


TOKENS = tiny.gguf_metadata()["tokenizer.ggml.tokens"]
MALFORMED = {
    "version 0": changed(version=0),
    "version 1": changed(version=1),
    "version 4": changed(version=4),
    "a negative tensor count": at(8, struct.pack("<q", -1)),
    "a negative key count": at(16, struct.pack("<q", -1)),
    "an empty key": changed({"": 1}),
    "a key twice": patched(b"x.z", b"x.y", {"x.y": 1, "x.z": 1}),
    "NUL in a key": changed({"k\0x": 1}),
    "a key that is not UTF-8": changed({b"\xff": 1}),
    "NUL in a tensor name": changed(tensors={"a\0b": ONES}),
    "an unknown value type": value(struct.pack("<iI", 13, 0)),
    "an array of arrays": value(struct.pack("<iiQ", 9, 9, 0)),
    "a bool of 2": patched(b"x.y\x07\0\0\0\x01", b"x.y\x07\0\0\0\x02", {"x.y": True}),
    "an alignment of 48": changed({"general.alignment": 48}),
    "an alignment that is a u64": changed({"general.alignment": np.uint64(32)}),
    "a tensor name of 64 bytes": changed(tensors={"n" * 64: ONES}),
    "a tensor twice": patched(b"twin-b", b"twin-a", tensors={"twin-a": ONES, "twin-b": ONES}),
    "five dimensions": changed(tensors={"a": ONES.reshape(1, 1, 1, 1, 8)}),
    "a negative dimension": changed(tensors={"a": Raw(0, (-1,), b"")}),
    "a product that overflows": changed(tensors={"a": Raw(0, (2**40, 2**40), b"")}),
    "part of a block": changed(tensors={"a": Raw(8, (31,), bytes(34))}),
    "a removed type": changed(tensors={"a": Raw(4, (32,), bytes(20))}),
    "an overlap": moved(0),
    "a hole": moved(64),
    "an unaligned offset": moved(33),
    "trailing bytes": lambda path: tiny.write(path, tiny.gguf(path).read_bytes() + b"PK\x05\x06" * 20),
    "data in the padding": patched(b"ABCD" + bytes(4), b"ABCDEFGH", tensors={"a": Raw(24, (4,), b"ABCD")}),
    "no architecture": changed({"general.architecture": None}),
    "tokens that are numbers": changed({"tokenizer.ggml.tokens": [1, 2]}),
    "merges that are numbers": changed({"tokenizer.ggml.merges": [1, 2]}),
    "too few scores": changed({"tokenizer.ggml.scores": np.zeros(2, "<f4")}),
    "too few token types": changed({"tokenizer.ggml.token_type": np.ones(2, "<i4")}),
    "a token twice": changed({"tokenizer.ggml.tokens": [*TOKENS[:-1], "<s>"]}),
}
VALID = {
    "the plain case": changed(),
    "version 2": changed(version=2),
    "a dash in a key": changed({"command-r.block_count": 1}),
    "an empty array": changed({"x.y": []}),
    "a token that is not UTF-8": changed({"tokenizer.ggml.tokens": [*TOKENS[:-1], b"\xff"]}),
    "an alignment of 64": changed({"general.alignment": 64}),
    "an empty tensor": changed(tensors={"a": Raw(0, (0,), b"")}),
    "a tensor name of 63 bytes": changed(tensors={"n" * 63: ONES}),
    "a merged split": changed({"split.count": np.uint16(0), "split.no": np.uint16(0)}),
    "an unheard-of architecture": changed({"general.architecture": "nomic-bert-moe"}),
}


@pytest.mark.parametrize("case", MALFORMED)
def test_malformed(tmp_path, case):
    assert {item.code for item in problems(MALFORMED[case](tmp_path / "a.gguf"))} == {"malformed"}


@pytest.mark.parametrize("case", VALID)
def test_valid(tmp_path, case):
    assert_clean(VALID[case](tmp_path / "a.gguf"))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (at(0, b"GGUX"), ""),
        (at(4, b"\0\0\0\3"), "big-endian"),
        (changed(tensors={"a": Raw(44, (1,), b"a")}), "type"),
        (at(8, struct.pack("<q", 2**40)), ""),
        (at(16, struct.pack("<q", 2**40)), ""),
        (value(struct.pack("<iQ", 8, 2**40)), ""),
        (value(struct.pack("<iiQ", 9, 4, 2**40)), ""),
        (changed({"k" * 65_536: 1}), ""),
    ],
)
def test_refused_with_its_own_reason(tmp_path, make, words):
    (found,) = problems(make(tmp_path / "a.gguf"))
    assert found.effect == "refuse" and words in found.message


@pytest.mark.parametrize("metadata", [{"general.alignment": 4}, {"tokenizer.ggml.eos_token_id": 9999}])
def test_only_a_note(tmp_path, metadata):
    assert_only(tiny.gguf(tmp_path / "a.gguf", metadata=metadata), "irregular")


def test_cut_short(tmp_path):
    assert_only(broken.cut_short(tiny.gguf(tmp_path / "a.gguf")), "incomplete", "1,000")
    assert_only(tiny.write(tmp_path / "a.gguf", (tmp_path / "a.gguf").read_bytes()[:900]), "incomplete")


def test_shards(tmp_path):
    first, second, third = tiny.gguf_shards(tmp_path)
    assert_clean(tmp_path)
    good = second.read_bytes()
    second.unlink()
    assert {item.code for item in problems(tmp_path)} == {"incomplete"}
    second.write_bytes(third.read_bytes())
    assert {item.code for item in problems(tmp_path)} == {"malformed"}
    second.write_bytes(good.replace(b"blk.0.attn_norm.weight", b"blk.0.attn_normXweight"))
    assert_clean(tmp_path)
    second.write_bytes(good.replace(b"blk.0.attn_v.weight", b"blk.0.attn_k.weight"))
    assert {item.code for item in problems(tmp_path)} == {"malformed"}
    second.write_bytes(good)
    count = b"split.tensors.count\x05\0\0\0"
    for shard in (first, second, third):
        shard.write_bytes(shard.read_bytes().replace(count + b"\x0c", count + b"\x0d"))
    assert [item.effect for item in problems(tmp_path)] == ["refuse"]


def test_kinds_of_file(tmp_path):
    assert look(tiny.gguf_projector(tmp_path / "p.gguf")).kind == "projector"
    assert look(tiny.gguf_adapter(tmp_path / "l.gguf")).kind == "adapter"
    vector = tiny.gguf_bytes({"general.architecture": "controlvector"}, {"direction.1": ONES})
    assert look(tiny.write(tmp_path / "v.gguf", vector)).kind == "adapter"
    odd = (tmp_path / "l.gguf").read_bytes().replace(b"lora_b", b"lora_c")
    assert [item.code for item in problems(tiny.write(tmp_path / "l.gguf", odd))] == ["malformed"]
    matrix = tiny.gguf_bytes({"general.type": "imatrix"}, {"a.in_sum2": ONES})
    assert look(tiny.write(tmp_path / "i.gguf", matrix)).uses == {}


@pytest.mark.parametrize(
    "metadata",
    [
        {"general.architecture": "x", "general.type": "mmproj"},
        {"general.architecture": "clip"},
        {"general.architecture": "x", "clip.has_audio_encoder": True},
    ],
)
def test_each_sign_of_a_projector(tmp_path, metadata):
    assert look(tiny.write(tmp_path / "a.gguf", tiny.gguf_bytes(metadata, {"a": ONES}))).kind == "projector"


def test_real_vocabularies_are_valid_and_no_model():
    files = list(corpus("gguf").glob("*.gguf"))
    assert len(files) == 3
    for path in files:
        assert_only(path, "unsupported-format", "vocabulary")
