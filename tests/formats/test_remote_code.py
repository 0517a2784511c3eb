"""Each known route from a data file to code, a fetch or another file."""

import json

import pytest

from fixtures import broken, tiny
from tests.formats.looking import everything, look, problems
from tests.support import corpus

MAP = {"AutoModel": "other/repo--modeling.Model"}
CONFIG, TOKENIZER, ADAPTER = "config.json", "tokenizer_config.json", "adapter_config.json"
SBERT, PIPELINE, DENSE = "sentence_bert_config.json", "model_index.json", "2_Dense/config.json"


def module(**changes):
    return [
        {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer", **changes}
    ]


CODE = [
    (CONFIG, {"auto_map": MAP}),
    (CONFIG, {"text_config": {"auto_map": MAP}}),
    (TOKENIZER, {"auto_map": ["tokenization.Slow", None]}),
    ("preprocessor_config.json", {"auto_map": MAP}),
    ("deep/er/config.4.0.json", {"auto_map": MAP}),
    (CONFIG, {"custom_pipelines": {"task": {"impl": "pipe.Pipe"}}}),
    (CONFIG, {"trust_remote_code": True}),
    (CONFIG, {"allow_all_kernels": 1}),
    (CONFIG, {"attn_implementation": "org/kernel"}),
    (CONFIG, {"_attn_implementation_internal": {"text": "org/kernel@main:run"}}),
    (CONFIG, {"vision_config": {"experts_implementation": "org/kernel"}}),
    (CONFIG, {"backbone": "org/repo"}),
    (CONFIG, {"model_type": "timm_wrapper", "architecture": "hf-hub:org/repo"}),
    (
        CONFIG,
        {"model_type": "timm_wrapper", "architecture": "resnet18", "model_args": {"checkpoint_path": "x"}},
    ),
    (CONFIG, {"model_type": "rag", "index_path": "index"}),
    (CONFIG, {"retriever": {"model_type": "rag", "passages_path": "passages"}}),
    (CONFIG, {"index_name": "legacy", "index_path": "index"}),
    (CONFIG, {"model_type": "timm_backbone", "backbone": "hf-hub:org/repo", "backbone_config": {"a": 1}}),
    (CONFIG, {"model_type": "timm_wrapper", "model_args": {"pretrained_cfg_overlay": {"file": "x"}}}),
    (CONFIG, {"model_type": "qwen2_5_omni"}),
    (CONFIG, {"model_type": "bark"}),
    (CONFIG, {"model_file": "model.py"}),
    (CONFIG, {"model_type": "../x"}),
    (TOKENIZER, {"tool_parser_type": "a.b"}),
    (TOKENIZER, {"chat_template_type": "a/b"}),
    (CONFIG, {"encoder": {"_target_": "builtins.len"}}),
    (CONFIG, {"layers": [{"class_name": "Lambda", "module": "keras.layers"}]}),
    ("modules.json", module(type="custom_st.Transformer")),
    ("modules.json", module(type="sentence_transformers.util._private.Thing")),
    ("router_config.json", {"types": {"query_0": "custom_st.Transformer"}}),
    (CONFIG, {"types": {"query_0": "custom_st.Transformer"}}),
    ("router_config.json", {"types": {"query_0": "custom_st"}, "structure": {}}),
    ("wordembedding_config.json", {"tokenizer_class": "custom_st.Tokenizer"}),
    (DENSE, {"activation_function": "torch.hub.load"}),
    (CONFIG, {"sentence_transformers": {"activation_fn": "torch.hub.load"}}),
    (CONFIG, {"sbert_ce_default_activation_function": "builtins.len"}),
    (SBERT, {"model_args": {"weights_only": False}}),
    (SBERT, {"model_kwargs": {"gguf_file": "x"}}),
    (PIPELINE, {"unet": ["my_unet", "UNet"]}),
    (PIPELINE, {"unet": ["diffusers", "OnnxRuntimeModel"]}),
    (PIPELINE, {"_class_name": ["pipeline", "Mine"]}),
    ("modular_model_index.json", {"vae": ["my_vae", "Vae", {"repo": "org/repo"}]}),
    (ADAPTER, {"auto_mapping": {"parent_library": "transformers_modules.x", "base_model_class": "X"}}),
    (ADAPTER, {"megatron_core": "json"}),
    (ADAPTER, {"base_model_name_or_path": "https://example.invalid/base"}),
]
PATHS = [
    (CONFIG, {"transformers_weights": "adapter_model.bin"}),
    (CONFIG, {"transformers_weights": "../model.safetensors"}),
    (CONFIG, {"configuration_files": ["../config.4.0.json"]}),
    (CONFIG, {"configuration_files": ["config.absent.json"]}),
    (TOKENIZER, {"fast_tokenizer_files": ["../out/tokenizer.4.0.json"]}),
    (TOKENIZER, {"vocab_file": "/etc/hostname"}),
    (TOKENIZER, {"init_inputs": ["../vocab.txt"]}),
    ("processor_config.json", {"audio_tokenizer_name_or_path": "/srv/other"}),
    ("modules.json", module(path="../other")),
    (SBERT, {"tokenizer_name_or_path": "../other"}),
    ("router_config.json", {"types": {"../other": "sentence_transformers.models.Dense"}}),
    (SBERT, {"processor_name": "../other"}),
    (PIPELINE, {"../unet": ["diffusers", "UNet2DModel"]}),
]
NOTES = [
    ("generation_config.json", {"num_beam_groups": 2}),
    ("generation_config.json", {"penalty_alpha": 0.6}),
    ("generation_config.json", {"dola_layers": "high"}),
    ("generation_config.json", {"constraints": [{"token_ids": [1]}]}),
    ("generation_config.json", {"force_words_ids": [[1]]}),
    (CONFIG, {"attn_implementation": "flash_attention_2"}),
    (CONFIG, {"io_processor_plugin": "x"}),
    (TOKENIZER, {"tokenizer_file": "/home/someone/tokenizer.json"}),
    (TOKENIZER, {"mecab_kwargs": {"mecab_option": "-d /opt/dictionary"}}),
    (TOKENIZER, {"sudachi_kwargs": {"sudachi_config_path": "/opt/sudachi.json"}}),
    (ADAPTER, {"base_model_name_or_path": "org/base"}),
    ("processor_config.json", {"audio_tokenizer_name_or_path": "org/codec"}),
    ("modular_model_index.json", {"vae": ["diffusers", "AutoencoderKL", {"repo": "org/repo"}]}),
    ("README.md", "---\nprior: org/prior\n---\n"),
]
ORDINARY = [
    (CONFIG, {"custom_pipelines": {}, "trust_remote_code": False, "_name_or_path": "/tmp/x"}),
    (CONFIG, {"attn_implementation": "paged|sdpa", "_attn_implementation": "eager"}),
    (CONFIG, {"model_type": "unheard_of", "types": {"a": "person"}, "data": {"index_path": "x"}}),
    (CONFIG, {"model_type": "rag", "index_path": None, "passages_path": None}),
    ("router_config.json", {"types": {"query_0": "sentence_transformers.models.Dense"}, "structure": {}}),
    (CONFIG, {"backbone": "resnet50", "activation_function": "gelu_new"}),
    (CONFIG, {"backbone": "org/repo", "backbone_config": {"model_type": "resnet"}}),
    (CONFIG, {"transformers_weights": "model.safetensors", "label2id": {"auto_map": 0, "_target_": 1}}),
    (CONFIG, {"architecture": "resnet18", "pretrained_cfg": {"url": "https://example.invalid/a.pth"}}),
    (TOKENIZER, {"special_tokens_map_file": "/home/someone/map.json", "model_max_length": 10**30}),
    ("vocab.json", {"auto_map": 1, "trust_remote_code": 2, "backbone": 3}),
    ("modules.json", module(path="2_Normalize", type="sentence_transformers.models.Normalize")),
    (CONFIG, {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}),
    (PIPELINE, {"safety_checker": [None, None]}),
    (ADAPTER, {"megatron_core": "megatron.core", "auto_mapping": None}),
    ("README.md", "```python\nimport os\n```\n<script></script>\n"),
]


def model_with(folder, name, content):
    path = tiny.safetensors(folder) / name
    tiny.write(path, {**json.loads(path.read_text()), **content} if path.exists() else content)
    return folder


def found_in(folder, name):
    return {item.code for item in problems(folder) if item.file == name}


@pytest.mark.parametrize(("name", "content"), CODE, ids=str)
def test_a_route_to_code(tmp_path, name, content):
    assert "remote-code" in found_in(model_with(tmp_path, name, content), name)


@pytest.mark.parametrize(("name", "content"), PATHS, ids=str)
def test_a_route_to_another_file(tmp_path, name, content):
    assert "unsafe-path" in found_in(model_with(tmp_path, name, content), name)


@pytest.mark.parametrize(("name", "content"), NOTES, ids=str)
def test_a_note(tmp_path, name, content):
    assert {item.effect for item in everything(look(model_with(tmp_path, name, content)))} == {"note"}


@pytest.mark.parametrize(("name", "content"), ORDINARY, ids=str)
def test_an_ordinary_setting(tmp_path, name, content):
    assert problems(model_with(tmp_path, name, content)) == []


def test_custom_generate_needs_no_setting(tmp_path):
    broken.script(tiny.safetensors(tmp_path) / "custom_generate" / "generate.py")
    assert [item.code for item in problems(tmp_path)] == ["remote-code"]


def test_json_inside_the_weights(tmp_path):
    hidden = json.dumps({"auto_map": MAP})
    assert found_in(tiny.safetensors(tmp_path / "s", metadata={"config": hidden}), "model.safetensors")
    called = tiny.safetensors(tmp_path / "t", metadata={"_target_": "builtins.len"})
    assert found_in(called, "model.safetensors") == {"remote-code"}
    assert found_in(tiny.gguf(tmp_path / "a.gguf", metadata={"tokenizer.huggingface.json": hidden}), "a.gguf")


@pytest.mark.parametrize(
    ("kind", "count", "expected"), [("plain", 58, set()), ("auto_map", 21, {"remote-code"})]
)
def test_real_configs(tmp_path, kind, count, expected):
    configs = list(corpus("configs", kind).iterdir())
    assert len(configs) == count
    for config in configs:
        folder = tiny.safetensors(tmp_path, files={CONFIG: config.read_bytes()})
        assert {item.code for item in problems(folder)} == expected, config.name


def test_a_pipeline_module_may_be_a_parts_library(tmp_path):
    model_with(tmp_path, PIPELINE, {"tokenizer": ["kolors", "ChatGLMTokenizer"]})
    assert found_in(tmp_path, PIPELINE) == set()
