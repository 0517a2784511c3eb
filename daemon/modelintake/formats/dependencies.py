"""What a model's program fetches when it starts, beyond what one setting of a config names."""

import re
from typing import Any

from msgspec.structs import replace

from modelintake.core import filenames, names
from modelintake.core.model import Inspection
from modelintake.formats.contents import Contents, escapes
from modelintake.formats.report import quote

_HARMONY_VOCABULARY = "o200k_base.tiktoken"
_CHECKPOINT_TENSOR = re.compile(r"model\.diffusion_model\.|first_stage_model\.|(?:double|joint)_blocks\.")
_IN_HUB_CACHE = re.compile(r"(?:^|[/\\])models--(?:([\w.-]+?)--)?([\w.-]+)[/\\]snapshots\b")


def is_single_file_checkpoint(tensors: frozenset[str]) -> bool:
    """A diffusion model in the form that ComfyUI reads, which has no config."""
    return any(_CHECKPOINT_TENSOR.match(name) and "lora" not in name for name in tensors)


def check(contents: Contents, documents: dict[str, Any], tensors: frozenset[str]) -> None:
    """`tensors` are the names of those at the top of the model."""
    config = documents.get("config.json")
    if isinstance(config, dict) and config.get("model_type") == "gpt_oss":
        message = f"vLLM fetches {_HARMONY_VOCABULARY} when it starts this model."
        fix = "Set TIKTOKEN_ENCODINGS_BASE to the model's folder for the server."
        if _HARMONY_VOCABULARY in contents.uses:
            message += " It is among the model's files."
        else:
            message += " It is not among the model's files."
            fix = f"Download it into the model's folder, and bring the model again. {fix}"
        contents.report("config.json").add("external-dependency", message, fix)
    if filenames.CONFIGS.isdisjoint(contents.uses) and is_single_file_checkpoint(tensors):
        message = "diffusers fetches this checkpoint's configs and tokenizers from the Hub. ComfyUI does not."
        fix = (
            "For diffusers, also bring its base model's repository without the weights, and give that name "
            "to `from_single_file` as `config`."
        )
        contents.report(None).add("external-dependency", message, fix)


def with_base(contents: Contents, adapter: Inspection) -> Inspection:
    """Say what an adapter is for. A path into the trainer's Hub cache gives the base model's Hub name."""
    given = adapter.base or ""
    cached = _IN_HUB_CACHE.search(given)
    base = names.make(cached[2], cached[1]) if cached else adapter.base
    shown = quote(base) if base else "a base model that it does not name"
    contents.report(None).add("adapter", f"This is an adapter for {shown}.")
    if contents.format == "safetensors":
        contents.need(base)
        if cached or escapes(given) or given.count("/") > 1 or given.startswith("./"):
            message = f"PEFT will not find the base model's path, {quote(given)}, on this box."
            fix = "Load the base model by its name, and give it to `PeftModel.from_pretrained`."
            contents.report("adapter_config.json").add("external-dependency", message, fix)
    return replace(adapter, base=base)
