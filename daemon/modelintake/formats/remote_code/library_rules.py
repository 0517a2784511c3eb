"""The same for sentence-transformers, diffusers, PEFT, hydra and Keras."""

import re

from modelintake.formats.contents import escapes
from modelintake.formats.remote_code.diffusers_modules import PIPELINES
from modelintake.formats.remote_code.setting import Route, Rule, Setting, strings
from modelintake.formats.remote_code.transformers_rules import ANY

_MODULES = r"modules\.json"
_ROUTER = r"(?:router_)?config\.json"
_SENTENCE_CONFIG = r"sentence_.*config\.json|config_sentence_transformers\.json"
_PIPELINE = r"(?:modular_)?model_index\.json"

_NAME = r"[A-Za-z][A-Za-z0-9_]*"
_CLASS = r"[A-Z][A-Za-z0-9_]*"
_SENTENCE_CLASS = re.compile(
    rf"sentence_transformers(?:\.{_NAME})*?\.(?:models|modules)(?:\.{_NAME})*\.{_CLASS}"
    r"|pylate\.models\.Dense(?:\.Dense)?"  # ColBERT's projection, which sentence-transformers maps to its own
)
_ACTIVATION = re.compile(rf"[^.]*|torch\.nn\.(?:modules\.(?:activation|linear)\.)?{_CLASS}")
_PARENT_LIBRARY = re.compile(rf"(?:transformers\.models|diffusers)(?:\.{_NAME})*")
_LOADING_ARGUMENTS = re.compile(r"\w+_(?:args|kwargs)")


def _imports(setting: Setting, allowed: re.Pattern[str], *, removable: bool = False) -> Route | None:
    if all(map(allowed.fullmatch, strings(setting.value))):
        return None
    return Route("remote-code", f"asks the loader to import {setting.shown}", removable)


def _module_class(setting: Setting) -> Route | None:
    return _imports(setting, _SENTENCE_CLASS)


def _router_classes(setting: Setting) -> Route | None:
    """The loader imports these before it reads `structure`, so they count without it too."""
    is_map = isinstance(setting.value, dict)
    names_classes = is_map and not setting.parents and any("." in name for name in strings(setting.value))
    if "structure" not in setting.owner and not names_classes:
        return None
    if is_map and any(map(escapes, setting.value)):  # each key is a folder
        return Route("unsafe-path", f"puts a module outside the model: {setting.shown}")
    return _module_class(setting)


def _word_tokenizer(setting: Setting) -> Route | None:
    """Transformers' own `tokenizer_class` is a bare name, which is looked up and not imported."""
    is_dotted = isinstance(setting.value, str) and "." in setting.value
    return _module_class(setting) if is_dotted else None


def _module_folder(setting: Setting) -> Route | None:
    if any(map(escapes, strings(setting.value))):
        return Route("unsafe-path", f"puts a module outside the model, at {setting.shown}")
    return None


def _activation(setting: Setting) -> Route | None:
    return _imports(setting, _ACTIVATION) if isinstance(setting.value, str) else None


def _redirect(setting: Setting) -> Route | None:
    if not setting.value or setting.is_safe(setting.value):
        return None
    return Route("unsafe-path", f"loads {setting.shown}, which is not a part of this model", True)


def _loading_argument(setting: Setting) -> Route | None:
    if any(map(_LOADING_ARGUMENTS.fullmatch, setting.parents)):
        return Route("remote-code", "changes which weights or kernels the loader takes", True)
    return None


def _component(setting: Setting) -> Route | None:
    value = setting.value
    if setting.parents or not isinstance(value, list):
        return None
    if setting.key == "_class_name":
        return Route("remote-code", f"asks the loader to run the model's own pipeline, {setting.shown}")
    library, name, details = [*value, None, None, None][:3]
    hint = details.get("type_hint") if isinstance(details, dict) else None
    for pair in ([library, name], hint):
        if isinstance(pair, list) and any(isinstance(item, str) for item in pair[:2]):
            if not re.fullmatch(r"[\w-]+", setting.key, re.ASCII):
                return Route("unsafe-path", "is a part whose name is not a plain folder name")
            if not _is_built_in(pair):
                return Route("remote-code", f"asks the loader to import {setting.shown}")
    return None


def _is_built_in(pair: list[object]) -> bool:
    match pair:
        case [str(library), str(name)] if library in PIPELINES or library in ("diffusers", "transformers"):
            return bool(re.fullmatch(_NAME, name)) and not re.match("Onnx|ORT|FlashPack", name)
    return False


def _component_source(setting: Setting) -> Route | None:
    if not isinstance(setting.value, str) or not setting.value:
        return None
    if escapes(setting.value):
        return Route("unsafe-path", f"loads a part from {setting.shown}")
    is_source = setting.key != "subfolder"
    return Route("external-dependency", f"loads a part from {setting.shown}") if is_source else None


def _auto_mapping(setting: Setting) -> Route | None:
    library = setting.value.get("parent_library") if isinstance(setting.value, dict) else None
    if all(map(_PARENT_LIBRARY.fullmatch, strings(library))):
        return None
    return Route("remote-code", f"asks PEFT to import {setting.shown}", True)


def _megatron(setting: Setting) -> Route | None:
    return _imports(setting, re.compile(r"megatron\.core"), removable=True)


def _base_model(setting: Setting) -> Route | None:
    if any("://" in name for name in strings(setting.value)):
        return Route("remote-code", f"makes the loader fetch {setting.shown}", True)
    return None


def _hydra_target(setting: Setting) -> Route | None:
    if isinstance(setting.value, str | list | dict):
        return Route("remote-code", f"asks hydra to call {setting.shown}")
    return None


def _keras_layer(setting: Setting) -> Route | None:
    if setting.value in ("Lambda", "__lambda__", "TorchModuleWrapper"):
        return Route("remote-code", f"is a Keras {setting.value}, which carries code")
    return None


RULES: tuple[tuple[str, str, Rule], ...] = (
    (_MODULES, "type", _module_class),
    (_MODULES, "path", _module_folder),
    (_ROUTER, "types", _router_classes),
    (r"(?:wordembedding_)?config\.json", "tokenizer_class", _word_tokenizer),
    (ANY, "activation_function|activation_fn|sbert_ce_default_activation_function", _activation),
    (_SENTENCE_CONFIG, "tokenizer_name_or_path|processor_name", _redirect),
    (_SENTENCE_CONFIG, "weights_only|use_safetensors|gguf_file|use_kernels|kernel_config", _loading_argument),
    (_PIPELINE, "repo|pretrained_model_name_or_path|subfolder", _component_source),
    (_PIPELINE, "(?s:.*)", _component),
    (ANY, "auto_mapping", _auto_mapping),
    (ANY, "megatron_core", _megatron),
    (r"adapter_config\.json", "base_model_name_or_path", _base_model),
    (ANY, "_target_", _hydra_target),
    (ANY, "class_name", _keras_layer),
)
