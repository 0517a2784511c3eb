"""Loading a Transformers folder strictly: native classes, safetensors only, and no tensor left random.

Imported only in the sandbox.
"""

import json
import re
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from modelintake.core import text
from modelintake.core.errors import Refusal
from modelintake.trial.steps import Files

OFFLINE = {"trust_remote_code": False, "local_files_only": True}

# Sound checkpoints leave these out: they are unused at inference, or are worked out again.
_OPTIONAL = re.compile(r"(^|\.)(pooler\.|masked_spec_embed$|mask_token$|num_batches_tracked$|position_ids$)")
_USUAL_NAME = re.compile(r"model(?:\.([\w-]+?))?(?:-\d+-of-\d+)?(?:\.(\w+))?\.safetensors")


def unknown(what: str) -> Refusal:
    return Refusal("not-tried", f"Transformers {transformers.__version__} {what}.")


def read_config(files: Files) -> Any:
    path = Path(files.folder, "config.json")
    if not path.exists():
        raise unknown("loads only a folder with a config.json at its top")
    settings = json.loads(path.read_bytes())
    kind = settings.get("model_type")
    if kind == "timm_wrapper" or "pretrained_cfg" in settings:
        kind = "timm_wrapper"
        try:
            import timm  # noqa: F401
        except Exception as error:  # a torchvision that does not match torch raises RuntimeError
            raise unknown(f"needs timm and torchvision for this model ({error})") from error
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        raise unknown(
            f"does not know the model type {kind!r}" if kind else "needs a `model_type` in the config"
        )
    if settings.get("quantization_config") or settings.get("quantization") or _is_quantised_apart(files):
        raise unknown("would need another library or a GPU for this quantised model")
    return transformers.AutoConfig.from_pretrained(files.folder, **OFFLINE)


def _is_quantised_apart(files: Files) -> bool:
    """ModelOpt before 0.30, and ModelSlim, say so in a file of their own and not in the config."""
    return any(
        any(Path(files.folder).glob(name)) for name in ("hf_quant_config.json", "quant_model_desc*.json")
    )


def load_model(files: Files, config: Any, *, structure_only: bool) -> Any:
    named = (config.architectures or [None])[0]
    kind = getattr(transformers, named, None) if named else None
    native = isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)
    kind = kind if native else _nearest_class(config, named or "")
    assert kind is not None
    options = {"config": config, "output_loading_info": True, "ignore_mismatched_sizes": True}
    variant, paths = _weight_set(files)
    if structure_only:
        # Empty tensors go through the loader's own renaming, which a comparison of names would get wrong.
        model, report = kind.from_pretrained(None, state_dict=_shapes(paths), device_map="meta", **options)
    else:
        options |= {"use_safetensors": True, "variant": variant, "dtype": "auto", **OFFLINE}
        model, report = kind.from_pretrained(files.folder, **options)
    missing = sorted(name for name in report["missing_keys"] if not _OPTIONAL.search(name))
    misfits = [
        f"{name} is {list(got)}, not {list(due)}" for name, got, due in sorted(report["mismatched_keys"])
    ]
    if (missing or misfits) and named and not native:
        raise unknown(f"has no class {named}, and the weights do not fit {kind.__name__}")
    refuse_gaps(missing, misfits)
    return model.eval()


def apply_adapter(model: Any, files: Files) -> Any:
    import peft

    if not Path(files.folder, "adapter_model.safetensors").exists():
        raise unknown("applies only an adapter_model.safetensors")
    config = peft.PeftConfig.from_pretrained(files.folder, local_files_only=True)
    config.inference_mode = True
    adapted = peft.get_peft_model(model, config)
    report = adapted.load_adapter(files.folder, "default", torch_device="cpu", local_files_only=True)
    refuse_gaps(report.missing_keys, [])
    return adapted.eval()


def refuse_gaps(missing: list[str], misfits: list[str]) -> None:
    problems = []
    if missing:
        lacks = f"{text.plural(len(missing), 'tensor')}, which a runtime would fill with random numbers"
        problems.append(f"The weights lack {lacks}: {text.some(missing)}.")
    if misfits:
        problems.append(f"Shapes do not fit the config: {text.some(misfits)}.")
    if problems:
        raise Refusal("trial-failed", " ".join(problems))


def _nearest_class(config: Any, named: str) -> Any:
    """For a config that names no class, or one that has been renamed since (`T5WithLMHeadModel`)."""
    mappings = [modeling_auto.MODEL_MAPPING]
    if config.model_type == "timm_wrapper" and config.num_labels:
        mappings[:0] = [modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING]
    if re.search("CausalLM|LMHead|ConditionalGeneration", named):
        mappings[:0] = [
            modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
            modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING,
        ]
    for mapping in mappings:
        if type(config) in mapping and isinstance(kind := mapping[type(config)], type):
            return kind
    raise unknown(f"has no class for {named or config.model_type}")


def _weight_set(files: Files) -> tuple[str | None, list[Path]]:
    """The set that Transformers picks by default, or else a variant such as `fp16`."""
    index = Path(files.folder, "model.safetensors.index.json")
    if index.exists() and "model.safetensors" not in files.weights:
        shards = set(json.loads(index.read_bytes())["weight_map"].values())
        return None, [Path(files.folder, shard) for shard in shards]
    sets: dict[str, list[Path]] = {}
    for name in files.weights:
        if usual := _USUAL_NAME.fullmatch(name):
            sets.setdefault(usual[1] or usual[2] or "", []).append(Path(files.folder, name))
    if not sets:
        raise unknown("loads only weights that are named model.safetensors or listed in its index")
    return min(sets) or None, sets[min(sets)]


def _shapes(paths: Iterable[Path]) -> dict[str, Any]:
    """From the headers alone: the safetensors library would map each file whole, writable."""
    tensors: dict[str, Any] = {}
    for path in paths:
        with path.open("rb") as file:
            header = json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))
        header.pop("__metadata__", None)
        tensors |= {name: torch.empty(entry["shape"], device="meta") for name, entry in header.items()}
    return tensors
