"""The settings that shape a model and its answers: JSON files, GGUF metadata, and each against each."""

import math
import posixpath
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from modelintake.compare import steering, templates, tokenizers, values
from modelintake.compare.opened import Observations, OpenModel
from modelintake.compare.weights import families
from modelintake.core import filenames, text
from modelintake.core.comparison import Aspect
from modelintake.core.model import OLLAMA_PARAMETERS
from modelintake.formats import gguf

# What says who saved a file, and in which type. The weights speak for themselves.
_BOOKKEEPING = re.compile(
    r"(?!.*quant)(?:.*\.)?(?:transformers_version|_name_or_path|_from_model_config|(?:torch_)?dtype)"
)
_STORAGE = re.compile(
    r"split\..*|quantize\..*|general\.(?:file_type|quantization_version|alignment|license.*)"
)
_DESCRIPTION = re.compile(r"general\.(?!architecture$|type$|sampling\.).*")
_SAMPLING = {"temp": "temperature", "penalty_repeat": "repetition_penalty"}
_GEMMA3_DEFAULTS = {"max_position_embeddings": 131072, "num_attention_heads": 8, "num_key_value_heads": 4}
_GEMMA3_DEFAULTS |= {"vocab_size": 262208, "rope_theta": 1_000_000}


class _Expected(NamedTuple):
    """What the converter writes for one key, and what llama.cpp takes if the key is absent."""

    value: Any
    default: Any = None
    optional: bool = False  # llama.cpp does not need it, or has a default for each family


def compare_settings(a: OpenModel, b: OpenModel, account: Observations) -> None:
    for path in sorted({*a.files, *b.files}):
        in_both = path in a.files and path in b.files
        if not path.endswith(".json") or path in account.covered or filenames.is_tokenizer_name(path):
            continue
        if filenames.is_index_name(path):
            account.covered.add(path)
        elif (
            in_both
            or path == OLLAMA_PARAMETERS
            or (a.format == b.format and path == "generation_config.json")
        ):
            part: Aspect = (
                "tokenizer" if posixpath.basename(path) in tokenizers.SETTINGS_FILES else "settings"
            )
            with account.trying(part, path):
                if not in_both or a.files[path].sha256 != b.files[path].sha256:
                    for key, message in values.changes(_json(a, path), _json(b, path)):
                        account.differs(part, f"{path}: {key}" if key else path, message)
            account.covered.add(path)
    with account.trying("settings"):
        ours = set(steering.decoded(a))
        account.notes += [f"In B, {line}." for line in steering.decoded(b) if line not in ours]
    with account.trying("settings"):
        if a.format == b.format == "gguf":
            for key in sorted(a.gguf_sets.keys() & b.gguf_sets.keys()):
                _ggufs(a.gguf(key), b.gguf(key), f"{key}: " if key else "", account)
        elif {a.format, b.format} == {"gguf", "safetensors"}:
            _across(*((a, b) if b.format == "gguf" else (b, a)), account)


def _json(model: OpenModel, path: str) -> dict[str, Any]:
    document = model.files[path].json() if path in model.files else {}
    if isinstance(document, dict) and templates.is_compared_here(path):
        document.pop(templates.KEY, None)
    flat = values.flattened(document)
    if "config" not in posixpath.basename(path):  # its keys may be tokens or labels
        return flat
    return {key: value for key, value in flat.items() if not _BOOKKEEPING.fullmatch(key)}


def _metadata(header: gguf.GgufHeader | None) -> dict[str, Any]:
    assert header
    keys = (
        key for key in header.metadata if not key.startswith("tokenizer.") and not _STORAGE.fullmatch(key)
    )
    return {key: values.gguf_value(header, key) for key in keys}


def _ggufs(a: gguf.GgufHeader | None, b: gguf.GgufHeader | None, prefix: str, account: Observations) -> None:
    ours, theirs = _metadata(a), _metadata(b)
    for side, other in ((ours, theirs), (theirs, ours)):  # one converter states what another leaves implied
        for key, value in _implied(side).items():
            if key not in side and key in other:
                side[key] = other[key] if value is None else value
    described = []
    for key, message in values.changes(ours, theirs):
        if _DESCRIPTION.fullmatch(key):
            described.append(key)
        else:
            account.differs("settings", prefix + key, message)
    if described:
        account.notes.append(f"They describe themselves differently: {text.some(described)}.")


def _implied(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """What llama.cpp takes for keys that are absent. None is for one that the tensors settle."""
    name = metadata.get("general.architecture")
    width, heads = metadata.get(f"{name}.embedding_length"), metadata.get(f"{name}.attention.head_count")
    implied: dict[str, Any] = {f"{name}.vocab_size": None, "general.type": "model"}
    if isinstance(width, int) and isinstance(heads, int) and heads:
        implied |= {f"{name}.attention.{kind}_length": width // heads for kind in ("key", "value")}
        implied[f"{name}.attention.head_count_kv"] = heads
    return implied


def _across(source: OpenModel, made: OpenModel, account: Observations) -> None:
    family, given = families.family_of(source.config), _metadata(made.gguf())
    if family is None or given.get("general.architecture") != family.architecture:
        account.skips("settings", "config.json", "There is no mapping to these GGUF settings.")
        return

    account.covered |= {"config.json", "generation_config.json"}

    def differs(key: str, expected: Any, actual: Any) -> None:
        pair = (expected, actual) if source.label == "A" else (actual, expected)
        account.differs("settings", key, values.change(*pair))

    table = {f"{family.architecture}.{key}": item for key, item in _expected(family, source.config).items()}
    generation = source.object("generation_config.json")
    for key, actual in given.items():
        if key.startswith("general.sampling."):
            name = key.removeprefix("general.sampling.")
            table[key] = _Expected(generation.get(name, generation.get(_SAMPLING.get(name, name))))
        elif key not in table and not key.startswith("general."):
            message = f"{made.label} sets it to {values.shown(actual)}, and config.json has no counterpart."
            account.skips("settings", key, message)
    for key, (value, default, optional) in table.items():
        if key in given or not optional:
            expected, actual = default if value is None else value, given.get(key, default)
            if not values.is_same_in_f32(expected, actual):
                differs(key, expected, given.get(key))
    for name in steering.SETTINGS:
        if generation.get(name) and not (name == "suppress_tokens" and _suppresses(made)):
            differs(f"generation_config.json: {name}", generation[name], None)
    activation = source.config.get("hidden_activation") or source.config.get("hidden_act")
    if activation not in (None, *(("gelu_pytorch_tanh", "gelu") if family.gemma else ("silu", "swish"))):
        differs("config.json: hidden_act", activation, "gelu_pytorch_tanh" if family.gemma else "silu")


def _suppresses(model: OpenModel) -> bool:
    return bool((header := model.gguf()) and "tokenizer.ggml.suppress_tokens" in header.metadata)


def _expected(family: families.Family, config: Mapping[str, Any]) -> dict[str, _Expected]:
    """Each key after the architecture's name."""
    if family.architecture == "gemma3":  # its larger models leave these out
        config = {"rms_norm_eps": 1e-6, **_GEMMA3_DEFAULTS, **config}
    get, rope = config.get, families.rope(config)
    heads, head = config["num_attention_heads"], families.head_size(config)
    plain = config["hidden_size"] // heads
    scaling = {"linear": "linear", "yarn": "yarn", "su": "longrope", "longrope": "longrope"}
    kind = scaling.get(rope.get("rope_type", ""))
    factor = rope.get("factor") if kind in ("linear", "yarn") else None
    context, trained = get("max_position_embeddings"), rope.get("original_max_position_embeddings")
    is_phi, attention = family.architecture.startswith("phi"), None
    if is_phi and rope.get("long_factor"):
        reach = math.log(max(config["max_position_embeddings"] / rope["original_max_position_embeddings"], 1))
        attention = math.sqrt(1 + reach / math.log(trained or 0)) if kind == "longrope" else 0.1 * reach + 1
    local = (get("rope_parameters") or {}).get("sliding_attention", {}).get("rope_theta")
    return {
        "block_count": _Expected(get("num_hidden_layers")),
        "context_length": _Expected(context),
        "embedding_length": _Expected(get("hidden_size")),
        "feed_forward_length": _Expected(get("intermediate_size")),
        "vocab_size": _Expected(get("vocab_size"), optional=True),
        "attention.head_count": _Expected(heads),
        "attention.head_count_kv": _Expected(get("num_key_value_heads"), heads),
        "attention.key_length": _Expected(head, plain),
        "attention.value_length": _Expected(head, plain),
        "attention.layer_norm_rms_epsilon": _Expected(get("rms_norm_eps")),
        "attention.sliding_window": _Expected(get("sliding_window"), 0, optional=not family.gemma),
        "attention.causal": _Expected(
            get("is_causal", True) and not get("use_bidirectional_attention"), True
        ),
        "attn_logit_softcapping": _Expected(get("attn_logit_softcapping"), 0.0),
        "final_logit_softcapping": _Expected(get("final_logit_softcapping"), 0.0),
        "expert_count": _Expected(get("num_local_experts", get("num_experts")), 0),
        "expert_used_count": _Expected(get("num_experts_per_tok"), 0),
        "expert_feed_forward_length": _Expected(get("moe_intermediate_size"), optional=True),
        "expert_shared_feed_forward_length": _Expected(get("shared_expert_intermediate_size"), optional=True),
        "expert_weights_norm": _Expected(get("norm_topk_prob"), optional=True),
        "rope.dimension_count": _Expected(int(head * rope.get("partial_rotary_factor", 1)), head),
        "rope.freq_base": _Expected(rope.get("rope_theta"), 10000.0),
        "rope.freq_base_swa": _Expected(local or get("rope_local_base_freq"), 10000.0),
        "rope.scaling.type": _Expected(kind, "linear" if kind == "linear" else "none", kind == "longrope"),
        "rope.scaling.factor": _Expected(factor, 1.0),
        "rope.scaling.original_context_length": _Expected(trained, context, kind != "yarn" and not is_phi),
        "rope.scaling.attn_factor": _Expected(attention, 1.0),
        "rope.scaling.yarn_attn_factor": _Expected(
            rope.get("attention_factor", rope.get("attn_factor")), optional=True
        ),
        "rope.scaling.yarn_ext_factor": _Expected(rope.get("extrapolation_factor"), optional=True),
        "rope.scaling.yarn_truncate": _Expected(rope.get("truncate"), optional=True),
        "rope.scaling.yarn_beta_fast": _Expected(rope.get("beta_fast"), 32.0),
        "rope.scaling.yarn_beta_slow": _Expected(rope.get("beta_slow"), 1.0),
    }
