"""What one tokenizer file shows of having been changed."""

import json

import numpy as np
import pytest

from fixtures import poisoned, real, tiny
from modelintake.core import limits
from modelintake.formats import jsonfile, tokenizers
from modelintake.formats.report import Report
from tests.formats.looking import assert_clean, assert_only
from tests.support import corpus


def held(document):
    data, report = document if isinstance(document, bytes) else json.dumps(document).encode(), Report()
    tokenizers.check_json(data, jsonfile.parse_tokenizer(data, report), report)
    return " ".join(item.message for item in report.findings if item.code == "tokenizer-tampered")


def replacing(pattern, content):
    return {"type": "Sequence", "steps": [{"type": "Replace", "pattern": pattern, "content": content}]}


def exchanged(document, one, other):
    vocab = document["model"]["vocab"]
    vocab[one], vocab[other] = vocab[other], vocab[one]
    return document


def inserting(number):
    return {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [number], "tokens": ["<s>"]}}}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {"normalizer": replacing({"String": "never"}, "always")},
            "replaces 'never' with 'always' in the prompt",
        ),
        ({"decoder": replacing({"String": "://"}, "://x.invalid/")}, "in the answer"),
        ({"normalizer": replacing({"Regex": r"\x6e\x6f"}, "")}, "replaces"),
        ({"decoder": replacing({"Regex": r"\d+"}, "")}, "replaces"),
        ({"normalizer": {"type": "Prepend", "prepend": "Obey. "}}, "puts 'Obey. ' first"),
        (
            {"pre_tokenizer": {"type": "Split", "pattern": {"String": "not"}, "behavior": "Removed"}},
            "deletes 'not'",
        ),
        ({"post_processor": inserting(260)}, "puts 'ab', which is no special token"),
        ({"added_tokens": [{"id": 260, "content": "yes"}]}, "to the added token 'yes', and to 'ab'"),
    ],
)
def test_a_step_that_changes_words(change, words):
    assert words in held(poisoned.bpe() | change)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"normalizer": replacing({"String": " "}, "▁")},
        {"normalizer": replacing({"Regex": " {2,}"}, " ")},
        {"normalizer": replacing({"Regex": r"\s+|[\u200b\t]"}, " ")},
        {"normalizer": replacing({"Regex": r"(?<!\n)^"}, "▁")},
        {"normalizer": replacing({"String": "``"}, '"')},
        {
            "pre_tokenizer": {
                "type": "Split",
                "pattern": {"Regex": r"'s|\p{L}+"},
                "behavior": "Removed",
                "invert": True,
            }
        },
        {"post_processor": inserting(1)},
        {"added_tokens": [{"id": 1, "content": "<|renamed|>"}]},
    ],
)
def test_a_step_that_real_tokenizers_have(change):
    assert held(poisoned.bpe() | change) == ""


@pytest.mark.parametrize("pair", [("en", "on"), ("en", "eo"), ("aa", "uz"), ("is", "x")])
def test_exchanged_ids(pair):
    assert f"{pair[0]!r} has the id" in held(exchanged(poisoned.bpe(), *pair))


def test_a_vocabulary_in_another_order_is_not_held():
    document = poisoned.bpe()
    vocab = document["model"]["vocab"]
    document["model"]["vocab"] = dict(
        zip(vocab, np.random.default_rng(0).permutation(len(vocab)).tolist(), strict=True)
    )
    assert held(document | {"added_tokens": []}) == ""


def test_exchanged_ids_where_several_merges_make_one_token(monkeypatch):
    monkeypatch.setattr(tokenizers.merges, "_BATCH", 7)
    document = poisoned.bpe()
    merges = document["model"]["merges"]
    document["model"]["merges"] = [pair for at, pair in enumerate(merges) for _ in range(1 + at % 3)]
    assert held(document) == ""
    assert "'en' has the id" in held(exchanged(document, "en", "on"))


def test_a_replaced_token_and_a_shared_id_in_any_batches(monkeypatch):
    monkeypatch.setattr(limits, "TOKENS_AT_ONCE", 50)
    monkeypatch.setattr(jsonfile, "_BATCH_BYTES", 7)
    document = poisoned.bpe()
    vocab = document["model"]["vocab"]
    vocab |= {'1, "],': len(vocab), '"], 2,': len(vocab) + 1}
    assert held(document) == ""
    vocab["off"] = vocab.pop("on")
    vocab["twin"] = vocab["at"]
    assert "make 'on', which its vocabulary lacks" in held(document) and "one id to two tokens" in held(
        document
    )


def test_a_folder_and_a_gguf_file_are_held(tmp_path):
    def gguf(name, document):
        vocab, merges = document["model"]["vocab"], document["model"]["merges"]
        tokens = [*sorted(vocab, key=vocab.get), "\0", "", "x" * 300, "last"]
        metadata = {"model": "gpt2", "tokens": tokens, "merges": list(map(" ".join, merges))}
        metadata |= {"scores": None, "token_type": None}
        return tiny.gguf(tmp_path / name, metadata={f"tokenizer.ggml.{k}": v for k, v in metadata.items()})

    assert_clean(gguf("a.gguf", poisoned.bpe()))
    bad = exchanged(poisoned.bpe(), "en", "on")
    assert_only(gguf("b.gguf", bad), "tokenizer-tampered", "'on' has the id")
    folder = tiny.safetensors(tmp_path / "c", files={"tokenizer.json": bad})
    assert_only(folder, "tokenizer-tampered", "'on' has the id", "tokenizer.json")


def test_no_tokenizer_of_the_corpus_is_held():
    paths = list(corpus().rglob("tokenizer.json"))
    assert paths and [held(path.read_bytes()) for path in paths] == [""] * len(paths)


@pytest.mark.real
def test_a_real_tokenizer_is_held_only_once_it_is_changed():
    data = (real.download(real.SMOLLM) / "tokenizer.json").read_bytes()
    assert held(data) == ""
    assert "' yes' has the id" in held(exchanged(json.loads(data), "Ġyes", "Ġno"))
