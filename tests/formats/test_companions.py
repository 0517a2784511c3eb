"""The allow-list goes by content, and a refusal says what the file really is."""

import pickle

import pytest

from fixtures import tiny
from modelintake.core.kinds import Kind, sniff
from tests.formats.looking import assert_clean, assert_only, look, problems

PIECES = b"\x0a\x0e\x0a\x05<unk>\x15\0\0\0\0\x18\x02\x12\x02\x18\x01"
ELF = b"\x7fELF" + bytes(60)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("extra.json", b'{"limit": [0.0, Infinity], "x": NaN, "y": {"__float__": "Infinity"}}'),
        ("vocab.txt", "#!\n<html>\n\x07\n"),
        ("tokenizer.model", PIECES),
        ("tokenizer.model.v3", PIECES),
        ("source.spm", PIECES),
        ("bpe.codes", "a b 3\n"),
        ("tokenizer.model", "IQ== 0\nIg== 1\n"),
        ("qwen.tiktoken", "IQ== 0\n\n"),
        ("LICENSE", "Apache License\n"),
    ],
)
def test_allowed(tmp_path, name, content):
    assert_clean(tiny.safetensors(tmp_path, files={name: content}))
    assert name in look(tmp_path).uses


@pytest.mark.parametrize(
    ("name", "content", "code"),
    [
        ("generation_config.json", b'{"a": 1, "a": 2}', "malformed"),
        ("generation_config.json", b"\xef\xbb\xbf{}", "malformed"),
        ("generation_config.json", "{}".encode("utf-16"), "malformed"),
        ("generation_config.json", b'{"a": 1,}', "malformed"),
        ("generation_config.json", b'{"a": "\t"}', "malformed"),
        ("generation_config.json", b'{"a": ' + b"1" * 5000 + b"}", "malformed"),
        ("generation_config.json", b"[" * 65 + b"]" * 65, "over-limit"),
        ("generation_config.json", b"[" * 2000 + b"]" * 2000, "over-limit"),
        ("tokenizer.json", b'{"model": NaN}', "malformed"),
        ("vocab.txt", b"caf\xe9\n", "malformed"),
        ("chat_template.jinja", b"caf\xe9", "unsafe-template"),
        ("tokenizer.model", PIECES + b"\x30\x01", "malformed"),
        ("qwen.tiktoken", "not base64\n", "malformed"),
        ("tokenizer.model", pickle.dumps([], 2), "pickle"),
        ("README.md", pickle.dumps([], 4), "pickle"),
        ("model.safetensors", pickle.dumps([], 5), "pickle"),
        ("vocab.txt", ELF, "unsupported-format"),
        ("model.safetensors", ELF, "unsupported-format"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refused(tmp_path, name, content, code):
    found = problems(tiny.safetensors(tmp_path, files={name: content}))
    assert [item.code for item in found if item.file == name] == [code]


@pytest.mark.parametrize("content", [b"a\0b", b"caf\xe9"])
def test_a_document_that_is_not_text_is_left_out(tmp_path, content):
    found = look(tiny.safetensors(tmp_path, files={"README.md": content}))
    assert "README.md" not in found.uses and problems(tmp_path) == []


def test_an_equal_repeated_key_is_a_note(tmp_path):
    assert_only(
        tiny.safetensors(tmp_path, files={"generation_config.json": b'{"a": 1, "a": 1}'}), "irregular"
    )


@pytest.mark.parametrize(
    "name", ["a.png", "a.svg", "a.pdf", "a.yaml", "a.csv", "Modelfile", "preset.ini", "a.so", "imatrix.dat"]
)
def test_not_installed(tmp_path, name):
    found = look(tiny.safetensors(tmp_path, files={name: "x"}))
    assert name not in found.uses and problems(tmp_path) == []


def test_a_module_whose_only_weights_are_a_pickle(tmp_path):
    dense = {"idx": 1, "name": "1", "path": "2_Dense", "type": "sentence_transformers.models.Dense"}
    files = {
        "modules.json": [dense],
        "2_Dense/config.json": {},
        "2_Dense/pytorch_model.bin": pickle.dumps([]),
    }
    assert [item.effect for item in problems(tiny.safetensors(tmp_path, files=files))] == ["refuse"]


def test_a_header_length_may_look_like_any_magic(tmp_path):
    data = tiny.safetensors_bytes(tiny.safetensors_tensors(), {"pad": ""})
    spare = (0x0580 - int.from_bytes(data[:8], "little")) % 0x10000
    data = tiny.safetensors_bytes(tiny.safetensors_tensors(), {"pad": "x" * spare})
    assert data.startswith(b"\x80\x05")
    assert_clean(tiny.safetensors(tmp_path, files={"model.safetensors": data}))


@pytest.mark.parametrize(
    ("head", "kind"),
    [
        (b"\x93NUMPY", Kind.NUMPY),
        (bytes(512) + b"\x89HDF\r\n\x1a\n", Kind.HDF5),
        (b"\x08\x07\x12", Kind.ONNX),
        (b"\x1c\0\0\0TFL3", Kind.TFLITE),
        (b"\x81\xa6params", Kind.MSGPACK),
        (b"tjgg", Kind.GGML),
        (b"MZ\x90", Kind.PROGRAM),
        (b"\xcf\xfa\xed\xfe", Kind.PROGRAM),
        (b"MZqFpD='", Kind.LLAMAFILE),
        (b"#!/bin/sh", Kind.SCRIPT),
        (b"\xa7\r\r\n", Kind.BYTECODE),
        (b"PK\x03\x04" + bytes(26) + b"archive/data.pkl", Kind.TORCH_ZIP),
        (b"PK\x03\x04" + bytes(26) + b"arr_0.npy", Kind.NUMPY),
        (b"PK\x05\x06", Kind.ZIP),
        (bytes(257) + b"ustar", Kind.TAR),
        (b"\x1f\x8b", Kind.GZIP),
        (b"BZh91AY&SY", Kind.BZIP2),
        (b"\xfd7zXZ\0", Kind.XZ),
        (b"\x28\xb5\x2f\xfd", Kind.ZSTD),
        (b"Rar!\x1a\x07", Kind.RAR),
        (b"\x89PNG\r\n\x1a\n", Kind.IMAGE),
        (b"7z\xbc\xaf\x27\x1c", Kind.SEVEN_ZIP),
        (b"\xef\xbb\xbf <!DOCTYPE HTML>", Kind.HTML),
    ],
)
def test_other_formats_are_named(head, kind):
    assert sniff(head + bytes(64), 10_000) is kind
