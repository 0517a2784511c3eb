"""Pickles that are valid text. The samples call `len` or name no real module, and are never loaded."""

import io
import pickle
from collections import OrderedDict

import gguf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fixtures import tiny
from modelintake.core import limits
from modelintake.formats.pickles import is_pickle
from tests.formats.looking import assert_clean, assert_only
from tests.support import corpus

CALL = b"cbuiltins\nlen\n(Vx\ntR."
NAMES = ["merges.txt", "vocab.txt", "dict.vocab", "bpe.codes", "prophetnet.tokenizer", "chat_template.jinja"]
NAMES += ["README.md", "LICENSE", "tokenizer.model", "a.tiktoken", "train_results.json", "ollama/system"]


@pytest.mark.parametrize("name", NAMES)
def test_under_any_name(tmp_path, name):
    assert_only(tiny.safetensors(tmp_path, files={name: CALL}), "pickle", file=name)


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps([], 0),
        pickle.dumps("a", 0) + b"\n",
        pickle.dumps(OrderedDict(a=1), 0),
        pickle.dumps(OrderedDict(a=1), 1),
        CALL[:-1],
        CALL + b"\na b\nc d\n",
        CALL.replace(b"\n", b"\r\n"),
        b"cbuiltins\nlen\n.\na b\n",
        b"cbuiltins\nlen\nVx\nR",
        b"(Vx\nino_such\nthing\n",
        b"(cno_such\nthing\nVx\no",
        b"cno_such\nthing\n)R",
        b"I0x1\n0S'\xc3\xa9'\n0" + CALL,
        b"V" + b"a" * 100_000 + b"\n0" + CALL,
        b"N0" * 10_000 + CALL,
        b"N." + CALL,
        b"Vbuiltins\nVlen\nU\x01\xc2\x93)R",
    ],
    ids=lambda content: str(content[:30]),
)
def test_any_spelling(tmp_path, content):
    assert_only(tiny.safetensors(tmp_path, files={"merges.txt": content}), "pickle")


@given(st.recursive(st.text() | st.integers(), st.lists, max_leaves=5), st.sampled_from([0, 1]))
def test_whatever_python_writes(value, protocol):
    assert is_pickle(io.BytesIO(pickle.dumps([value], protocol)))


@pytest.mark.parametrize(
    "content",
    [
        "#version: 0.2\nc o\n",
        "c o\nt h\nR e\n.",
        "cat\ndog\n",
        "can\nthe\n.\n,\n",
        "cat\ndog\ncar\nbus\nbike\ntrain\n",
        "cat\ndog\ncow\npig\nRed\n",
        "cast\ncrew\nbird\n",
        "(\n)\n.\n",
        ".\n",
        "MIT.\n",
        "(c) Someone\nAll rights reserved.\n",
        "a" * (limits.PICKLE_OPCODES + 1),
    ],
    ids=lambda content: repr(content[:30]),
)
def test_text_that_begins_like_a_pickle(tmp_path, content):
    assert_clean(tiny.safetensors(tmp_path, files={"vocab.txt": content}))


def test_padding_does_not_outlast_the_check(tmp_path):
    padded = b"N0" * limits.PICKLE_OPCODES + CALL
    assert_only(tiny.safetensors(tmp_path, files={"merges.txt": padded}), "over-limit", "pickle")


def test_a_real_vocabulary_from_any_line_on():
    path = min(corpus("gguf").glob("*.gguf"), key=lambda file: file.stat().st_size)
    field = gguf.GGUFReader(path).fields["tokenizer.ggml.tokens"]
    lines = [bytes(field.parts[place]) + b"\n" for place in field.data]
    assert len(lines) > 10_000
    assert [n for n in range(len(lines)) if is_pickle(io.BytesIO(b"".join(lines[n : n + 100])))] == []
