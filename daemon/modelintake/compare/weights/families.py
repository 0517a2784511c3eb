"""What llama.cpp's converter makes of a Transformers model's tensors, for the families that are known.

The steps are fixed by the family and never chosen by what fits, since a missing one is an edit.
"""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from modelintake.compare.weights import matrix
from modelintake.compare.weights.matrix import Matrix


class Family(NamedTuple):
    architecture: str  # GGUF's name for it
    interleaves: bool = False  # the rows of the query and key matrices
    gemma: bool = False  # norms are stored plus one, there are four to a layer, and padding rows may go


_LLAMA, _GEMMA3 = Family("llama", interleaves=True), Family("gemma3", gemma=True)
FAMILIES = {
    **dict.fromkeys(("llama", "mistral", "mixtral"), _LLAMA),
    "qwen2": Family("qwen2"),
    "qwen2_moe": Family("qwen2moe"),
    "qwen3": Family("qwen3"),
    "qwen3_moe": Family("qwen3moe"),
    "gemma2": Family("gemma2", gemma=True),
    "gemma3": _GEMMA3,
    "gemma3_text": _GEMMA3,
    "phi3": Family("phi3"),
    "phimoe": Family("phimoe"),
}
KNOWN = "Llama, Mistral, Qwen 2 and 3, Gemma 2 and 3, Phi-3 and their mixtures of experts"

_TOP = {"embed_tokens": "token_embd", "norm": "output_norm", "lm_head": "output"}
_LAYER = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.gate_up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "mlp.gate": "ffn_gate_inp",
    "mlp.router": "ffn_gate_inp",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    "mlp.shared_expert.gate_proj": "ffn_gate_shexp",
    "mlp.shared_expert.up_proj": "ffn_up_shexp",
    "mlp.shared_expert.down_proj": "ffn_down_shexp",
    "mlp.experts.down_proj": "ffn_down_exps",
}
_GEMMA_LAYER = {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}
_EXPERT = {"gate_proj": "gate", "w1": "gate", "up_proj": "up", "w3": "up", "down_proj": "down", "w2": "down"}
_NAME = re.compile(r"(?:(?:model|language_model)\.)*(?:layers\.(0|[1-9]\d{0,5})\.)?(.+?)(\.weight|\.bias)?")
_ONE_EXPERT = re.compile(r"mlp\.experts\.(0|[1-9]\d{0,5})\.(\w+)")
_VISION = re.compile(r"(?:model\.)?(?:vision_tower|multi_modal_projector)\.")
_GGUF_NAME = re.compile(r"(?:blk\.\d+\.)?(\w+)\.(?:weight|bias|scale|input_scale)")
_GGUF_STEMS = {*_TOP.values(), *_LAYER.values(), *_GEMMA_LAYER.values(), "ffn_gate_exps", "ffn_up_exps"}
_GGUF_STEMS |= {"rope_freqs", "rope_factors_long", "rope_factors_short"}
_WIDEST_HEAD = 2**16


class Mapped(NamedTuple):
    tensors: dict[str, Matrix]  # by their names in GGUF
    unmapped: list[str]
    vision: list[str]  # a GGUF model keeps these in a projector, if at all


def family_of(config: Mapping[str, Any]) -> Family | None:
    return FAMILIES.get(str(config.get("model_type")))


def is_language_tensor(gguf_name: str) -> bool:
    """Whether llama.cpp would compute with a tensor of this name in one of these families."""
    return bool((found := _GGUF_NAME.fullmatch(gguf_name)) and found[1] in _GGUF_STEMS)


def head_size(config: Mapping[str, Any]) -> int:
    default = 256 if (family := family_of(config)) and family.gemma else None
    return int(config.get("head_dim") or default or config["hidden_size"] // config["num_attention_heads"])


def rope(config: Mapping[str, Any]) -> dict[str, Any]:
    """The rotary settings of the full-attention layers, wherever this release of Transformers put them."""
    given = config.get("rope_parameters") or config.get("rope_scaling") or {}
    given = given.get("full_attention", given)
    outer = ("rope_theta", "partial_rotary_factor", "original_max_position_embeddings")
    merged = {key: config.get(key) for key in outer} | {"rope_type": given.get("type")} | given
    return {key: value for key, value in merged.items() if value is not None}


def convert(family: Family, config: Mapping[str, Any], tensors: Mapping[str, Matrix]) -> Mapped:
    done = Mapped(dict(_computed(family, config)), [], [])
    experts: dict[str, dict[int, Matrix]] = {}

    def put(name: str, tensor: Matrix) -> None:
        if done.tensors.setdefault(name, tensor) is not tensor:
            done.unmapped.append(tensor.name)

    for name, tensor in tensors.items():
        found = _NAME.fullmatch(name.replace(".block_sparse_moe.", ".mlp."))
        layer, stem, ending = found.groups() if found else (None, name, None)
        names = _TOP if layer is None else _LAYER | _GEMMA_LAYER if family.gemma else _LAYER
        prefix, ending = f"blk.{layer}." if layer else "", ending or ".weight"
        expert = _ONE_EXPERT.fullmatch(stem) if layer else None
        if _VISION.match(name):
            done.vision.append(name)
        elif stem.endswith("rotary_emb.inv_freq"):  # neither loader reads it
            continue
        elif expert and expert[2] in _EXPERT:
            stack = experts.setdefault(f"{prefix}ffn_{_EXPERT[expert[2]]}_exps{ending}", {})
            if stack.setdefault(int(expert[1]), tensor) is not tensor:
                done.unmapped.append(name)
        elif stem == "mlp.experts.gate_up_proj" and len(tensor.shape) == 3 and tensor.shape[1] % 2 == 0:
            for which, half in enumerate(("gate", "up")):
                put(f"{prefix}ffn_{half}_exps{ending}", matrix.half_of_each(tensor, which))
        elif stem in names and (changed := _changed(family, config, names[stem], tensor)):
            put(prefix + names[stem] + ending, changed)
        else:
            done.unmapped.append(name)
    for name, stack in experts.items():
        parts = [stack[number] for number in range(len(stack)) if number in stack]
        if len(parts) == len(stack) and len({(part.type, part.shape) for part in parts}) == 1:
            put(name, matrix.stacked(parts))
        else:
            done.unmapped.extend(part.name for part in stack.values())
    return done


def _changed(family: Family, config: Mapping[str, Any], target: str, tensor: Matrix) -> Matrix | None:
    if family.gemma and target.endswith("norm"):
        return tensor._replace(shift=1)
    if family.interleaves and target in ("attn_q", "attn_k"):
        heads = (target == "attn_k" and config.get("num_key_value_heads")) or config["num_attention_heads"]
        fits = isinstance(heads, int) and heads > 0 and tensor.rows % (2 * heads) == 0
        return matrix.interleaved(tensor, heads) if fits else None
    return tensor


def _computed(family: Family, config: Mapping[str, Any]) -> Iterator[tuple[str, Matrix]]:
    """The tensors that the converter works out from the config."""
    given = rope(config)
    if family.interleaves and given.get("rope_type") == "llama3" and head_size(config) <= _WIDEST_HEAD:
        size, factor = head_size(config), given.get("factor", 8.0)
        low, high = given.get("low_freq_factor", 1.0), given.get("high_freq_factor", 4.0)
        lengths = 2 * math.pi * float(given.get("rope_theta", 10000.0)) ** (np.arange(0, size, 2) / size)
        turns = given.get("original_max_position_embeddings", 8192) / lengths
        smooth = np.clip((turns - low) / (high - low), 0, 1) if high != low else (turns > high) * 1.0
        yield "rope_freqs.weight", matrix.computed("rope_scaling", 1 / ((1 - smooth) / factor + smooth))
    for length in ("long", "short") if given.get("long_factor") else ():
        factors = np.array(given[f"{length}_factor"], np.float32).ravel()
        yield f"rope_factors_{length}.weight", matrix.computed(f"rope_scaling.{length}_factor", factors)
