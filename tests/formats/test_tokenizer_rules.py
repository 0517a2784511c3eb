"""A tokenizer or a processor opens only this model's files, whatever the setting is called."""

import json

import pytest

from fixtures import tiny
from modelintake.core.tasks import StripRequest
from modelintake.formats.remote_code.strip import strip_code
from tests.formats.looking import assert_clean, assert_only, staged

CONFIG, MAP, PROCESSOR = "tokenizer_config.json", "special_tokens_map.json", "preprocessor_config.json"
OWN = {"source.spm": b"\x0a\x07\x0a\x05<unk>", "merges.txt": "#version: 0.2\na b\n", "vocab.json": {"a": 0}}
OPENED = ["source_spm", "target_spm", "vocab", "merges", "sentencepiece_model_ckpt", "vocab_file"]


def model(folder, name, settings):
    return tiny.safetensors(folder, files={**OWN, name: settings})


@pytest.mark.parametrize("name", [CONFIG, MAP, "tokenizer_2/tokenizer_config.json"])
@pytest.mark.parametrize("key", OPENED)
@pytest.mark.parametrize("value", ["/srv/x", "../x", "srv/x", "x", {"content": "/srv/x"}], ids=str)
def test_a_file_that_is_not_the_models(tmp_path, name, key, value):
    assert_only(model(tmp_path, name, {key: value}), "unsafe-path", f"`{key}`", name)


@pytest.mark.parametrize(
    "settings",
    [
        {"source_spm": "merges.txt"},
        {"merges": "source.spm"},
        {"vocab": "model.safetensors"},
        {"vocab_file": "config.json"},
        {"vocab_file": "."},
        {"pretrained_vocab_file": "merges.txt"},
        {"sp_model_kwargs": {"model_file": "vocab.json"}},
        {"init_inputs": ["model.safetensors"]},
    ],
    ids=str,
)
def test_another_kind_of_file(tmp_path, settings):
    assert_only(model(tmp_path, CONFIG, settings), "unsafe-path", "another kind of file")


@pytest.mark.parametrize("name", [CONFIG, MAP, PROCESSOR, "processor_config.json"])
@pytest.mark.parametrize("value", ["/srv/x", "a/../../x", "~/x", "C:\\x", [["../x"]], {"a": "/x"}], ids=str)
def test_an_unknown_setting_may_not_lead_out(tmp_path, name, value):
    assert_only(model(tmp_path, name, {"unheard_of": value}), "unsafe-path", "outside this model")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (MAP, {"tokenizer_file": "/srv/tokenizer.json"}),
        (CONFIG, {"init_inputs": ["x"]}),
        (PROCESSOR, {"class_info_file": "/srv/x.json"}),
        (PROCESSOR, {"repo_path": "..", "class_info_file": "x.json"}),
    ],
    ids=str,
)
def test_other_ways_out(tmp_path, name, settings):
    assert_only(model(tmp_path, name, settings), "unsafe-path")


def test_class_names_from_the_hub_are_a_note(tmp_path):
    settings = {"repo_path": "org/demo", "class_info_file": "panoptic.json"}
    assert_only(model(tmp_path, PROCESSOR, settings), "external-dependency", "org/demo")


@pytest.mark.parametrize(
    "settings",
    [
        {"source_spm": "source.spm", "merges": "./merges.txt", "vocab": "vocab.json", "target_spm": None},
        {"vocab": {"/usr": 0, "merges": 1}, "merges": ["/u sr", ["../", "a"]], "init_inputs": []},
        {"eos_token": "/end", "additional_special_tokens": ["../", {"content": "/think"}]},
        {"added_tokens_decoder": {"7": {"content": "/nothink"}}, "extra_special_tokens": {"a": "/a"}},
        {"name_or_path": "/home/someone/model", "cache_dir": "../cache", "chat_template": "/no_think"},
        {"source_lang": "en", "unheard_of": "org/name", "link": "https://example.invalid/a", "mark": "/"},
    ],
    ids=str,
)
def test_ordinary(tmp_path, settings):
    assert_clean(model(tmp_path, CONFIG, settings))


def test_strip_code_drops_the_setting(tmp_path):
    folder = model(tmp_path / "model", CONFIG, {"merges": "/srv/x", "errors": "replace"})
    stripped = strip_code(StripRequest(*staged(folder), str(tmp_path)))
    assert json.loads((tmp_path / stripped.changed[CONFIG]).read_text()) == {"errors": "replace"}
