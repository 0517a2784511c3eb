"""The settings through which Transformers, vLLM and mlx-lm reach code, the network or other files."""

import re

from modelintake.core import filenames
from modelintake.core.names import is_name
from modelintake.formats.contents import escapes
from modelintake.formats.remote_code.setting import Route, Rule, Setting, strings
from modelintake.formats.report import quote

ANY = r".*"
CONFIG = r"config\.json|.*config\..+\.json"  # `configuration_files` can swap in `config.4.0.json`
_LOADED_CONFIG = r"(?:open_clip_)?config\.json"
_PART_ELSEWHERE = (
    r"(?:\w+_)?(?:vision|audio|speech|text)_(?:tower|encoder|model)(?:_id|_name)?"
    r"|hf_(?:model|tokenizer)_name|tokenizer_(?:name|id|repo)|name_or_path"
)
_NEEDS_OTHER_FORMATS = {
    "qwen2_5_omni": "is Qwen2.5-Omni, whose loader always unpickles `spk_dict.pt`",
    "bark": "is Bark, whose loader fetches and reads NumPy voice files",
}


def _is_given(value: object) -> bool:
    return isinstance(value, str | list | dict) and bool(value)


def _names_code(setting: Setting) -> Route | None:
    if not _is_given(setting.value):
        return None
    names = list(strings(setting.value))
    if elsewhere := [name.partition("--")[0] for name in names if "--" in name]:
        return Route("remote-code", f"asks the loader to fetch and run code from {quote(elsewhere[0])}", True)
    return Route("remote-code", f"asks the loader to run the model's own code ({quote(names[:3])})", True)


def _grants_trust(setting: Setting) -> Route | None:
    return Route("remote-code", "tells the loader to trust outside code", True) if setting.value else None


def _kernel(setting: Setting) -> Route | None:
    names = list(strings(setting.value))
    if any("/" in name for name in names):
        return Route("remote-code", f"asks the loader to fetch and import the kernel {setting.shown}", True)
    if setting.key == "attn_implementation" and any("flash_attention" in name for name in names):
        return Route("external-dependency", "makes Transformers look for a kernel if flash-attn is absent")
    return None


def _generation_mode(setting: Setting) -> Route | None:
    if not setting.value or (setting.key == "num_beam_groups" and setting.value == 1):
        return None
    return Route("external-dependency", "picks a way of generating whose code is no longer in Transformers")


def _weights_file(setting: Setting) -> Route | None:
    value = setting.value
    if value is None or (
        setting.is_safe(value) and value.endswith((".safetensors", ".safetensors.index.json"))
    ):
        return None
    return Route("unsafe-path", f"names {setting.shown}, which is not among the safetensors files", True)


def _other_configs(setting: Setting) -> Route | None:
    names = strings(setting.value)
    if all("/" not in name and re.fullmatch(CONFIG, name) and setting.is_safe(name) for name in names):
        return None
    return Route("unsafe-path", f"names {setting.shown}, not configs that lie beside this one", True)


def _own_files(setting: Setting) -> Route | None:
    if outside := [name for name in strings(setting.value) if name and not setting.is_safe(name)]:
        return Route("unsafe-path", f"names {quote(outside[0])}, which is not a file of this model", True)
    return None


def _backbone(setting: Setting) -> Route | None:
    if not isinstance(setting.value, str) or not re.search("[/:]", setting.value):
        return None
    # timm is given the name whatever `backbone_config` says, and takes a colon for a place to load from.
    is_for_timm = ":" in setting.value or setting.owner.get("use_timm_backbone")
    if setting.owner.get("backbone_config") and not is_for_timm:
        return None
    return Route("remote-code", f"makes the loader fetch {setting.shown}")


def _timm_name(setting: Setting) -> Route | None:
    if isinstance(setting.value, str) and ":" in setting.value:
        return Route("remote-code", f"makes timm load {setting.shown}")
    return None


def _timm_arguments(setting: Setting) -> Route | None:
    if "model_args" in setting.parents[-1:] and setting.value:
        return Route("remote-code", "makes timm load other weights", True)
    return None


def _second_model(setting: Setting) -> Route | None:
    if not _is_given(setting.value) or setting.is_safe(setting.value):
        return None
    if any(map(escapes, strings(setting.value))):
        return Route("unsafe-path", f"loads a second model from {setting.shown}")
    return Route("external-dependency", f"names a second model, {setting.shown}")


def _second_repository(setting: Setting) -> Route | None:
    """Libraries beyond Transformers keep a part of the model in another repository, under many keys."""
    value = setting.value
    if setting.key == "name_or_path" and setting.parents[-1:] != ("verifier",):
        return None
    if not isinstance(value, str) or "/" not in value or not is_name(value) or setting.is_safe(value):
        return None
    return Route("external-dependency", f"names {setting.shown}, which a loader may fetch when it starts")


def _retrieval_index(setting: Setting) -> Route | None:
    """RAG's retriever reads a config as its own, whatever the `model_type` in it."""
    is_config = not setting.parents and re.fullmatch(CONFIG, filenames.base_name(setting.file))
    if (is_config or setting.owner.get("model_type") == "rag") and setting.value is not None:
        return Route("remote-code", f"names {setting.shown}, an index that the loader unpickles", True)
    return None


def _model_file(setting: Setting) -> Route | None:
    return None if setting.value is None else Route("remote-code", f"makes mlx-lm run {setting.shown}", True)


def _module_name(setting: Setting) -> Route | None:
    value, is_model_type = setting.value, setting.key == "model_type"
    if not isinstance(value, str):
        return None
    if is_model_type and not setting.parents and value in _NEEDS_OTHER_FORMATS:
        return Route("remote-code", f"says that this {_NEEDS_OTHER_FORMATS[value]}")
    if re.fullmatch(r"[\w.-]*" if is_model_type else r"[\w-]+", value, re.ASCII):
        return None
    return Route(
        "remote-code", f"goes into an import, and {setting.shown} is no plain name", not is_model_type
    )


def _plugin(setting: Setting) -> Route | None:
    if _is_given(setting.value):
        return Route("external-dependency", f"makes vLLM activate the plug-in {setting.shown}")
    return None


# The file's name, the key, and the rule.
RULES: tuple[tuple[str, str, Rule], ...] = (
    (ANY, "auto_map|custom_pipelines", _names_code),
    (ANY, "trust_remote_code|allow_all_kernels", _grants_trust),
    (ANY, "_?(?:attn|experts)_implementation(?:_internal)?", _kernel),
    (ANY, "transformers_weights", _weights_file),
    (ANY, "configuration_files", _other_configs),
    (ANY, "fast_tokenizer_files", _own_files),
    (ANY, "audio_tokenizer_name_or_path", _second_model),
    (ANY, "index_path|passages_path", _retrieval_index),
    (ANY, "chat_template_type|tool_parser_type", _module_name),
    (r"generation_config\.json", "penalty_alpha|dola_layers|num_beam_groups", _generation_mode),
    (r"generation_config\.json", "constraints|force_words_ids", _generation_mode),
    (CONFIG, "backbone", _backbone),
    (CONFIG, "architecture", _timm_name),
    (CONFIG, r"checkpoint_path|pretrained\w*", _timm_arguments),
    (CONFIG, "model_file", _model_file),
    (CONFIG, "model_type", _module_name),
    (CONFIG, "io_processor_plugin", _plugin),
    (_LOADED_CONFIG, _PART_ELSEWHERE, _second_repository),
    (r"gli\w+_config\.json", "model_name|labels_encoder|labels_decoder", _second_repository),
)
