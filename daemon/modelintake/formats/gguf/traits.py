"""What a GGUF header tells about the model's task, its sizes, and the programs that can load it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from modelintake.core import text
from modelintake.core.model import GgufTraits
from modelintake.formats import gguf, layout
from modelintake.formats.report import Report

# llama.cpp's own bounds.
_NAME_BYTES, _DIMENSIONS = 63, 4
_RANK_POOLING = 4
_ENCODER = re.compile(r"bert|embed(?!ded)|t5encoder")  # pangu-embedded is a chat model
_OLLAMAS_ARCHITECTURES = frozenset(
    {"gptoss", "glm4moelite", "olmo3", "qwen25vl", "deepseekocr", "glmocr", "mllama", "nemotron_h_omni"}
)
_DRAFT_ARCHITECTURES = ("eagle3", "dflash", "gemma4-assistant")
_VISION_ARCHITECTURES = ("vl", "vlmoe", "ocr")  # as endings
_IMAGE_TOKENS = ("<|vision_start|>", "<start_of_image>", "<|image|>", "<image>", "[IMG]")
_TEXT_GEMMA_WIDTH = 1152  # the two smallest Gemma 3 have the others' template, and no projector


class ModelFiles(Struct, frozen=True):
    folder: str
    shards: list[str]
    projectors: list[str]


def read(files: ModelFiles) -> GgufTraits:
    """The traits of an installed model, from its files. Runs in a confined child."""

    def of_file(path: str) -> GgufTraits:
        with Path(files.folder, path).open("rb") as file:
            return of(layout.read(gguf.reader, file, Report()))

    return of_model(list(map(of_file, files.shards)), {path: of_file(path) for path in files.projectors})


def of(header: gguf.GgufHeader) -> GgufTraits:
    """The traits of one file. Only the first shard has the metadata, so see `of_model`."""
    architecture = header.text("general.architecture") or ""
    shapes = {tensor.name: tensor.shape for tensor in header.layout.tensors}
    template = " ".join(header.text(key) or "" for key in header.metadata if ".chat_template" in key)

    def number(key: str) -> int:
        return max(0, min(header.integer(f"{architecture}.{key}") or 0, 2**32))

    pooling, layers, width = number("pooling_type"), number("block_count"), number("embedding_length")
    encodes = _ENCODER.search(architecture)
    ranks = pooling == _RANK_POOLING or "cls.output.weight" in shapes or "cls.weight" in shapes
    heads = number("attention.head_count") or 1
    key_bytes = 2 * (number("attention.key_length") or width // heads)  # as F16
    text_only = architecture == "gemma3" and width <= _TEXT_GEMMA_WIDTH
    return GgufTraits(
        task="ranking" if ranks else "embedding" if pooling or encodes else "text",
        pooled=bool(pooling),
        layers=layers,
        width=width or _projector_width(header),
        context=number("context_length"),
        cache_bytes=min(2 * layers * (number("attention.head_count_kv") or heads) * key_bytes, 2**62),
        has_tokenizer="tokenizer.ggml.model" in header.metadata,
        has_template=bool(template.strip()),
        uses_tools="tools" in template,
        expects_images=architecture.endswith(_VISION_ARCHITECTURES)
        or (any(token in template for token in _IMAGE_TOKENS) and not text_only),
        has_projector=any(name.startswith(("v.blk.", "a.blk.")) for name in shapes),
        ollama_only=_ollamas_dialect(header, architecture, shapes),
        not_for_llama=_beyond_llama(shapes) or _unnamed(header) or _draft(header, architecture, shapes),
    )


def of_model(shards: Sequence[GgufTraits], projectors: Mapping[str, GgufTraits]) -> GgufTraits:
    """The traits of a whole model, from those of its shards and of the projectors that came with it."""
    return replace(
        shards[0],
        task="ranking" if any(shard.task == "ranking" for shard in shards) else shards[0].task,
        has_projector=any(shard.has_projector for shard in shards),
        projector=min((path for path, one in projectors.items() if one.fits(shards[0])), default=None),
        not_for_llama=next(filter(None, (shard.not_for_llama for shard in shards)), None),
    )


def _projector_width(header: gguf.GgufHeader) -> int:
    """LLaVA's converter, which writes `has_text_encoder`, states CLIP's own width and not the model's."""
    if "clip.has_text_encoder" in header.metadata:
        return 0
    stated = header.integer("clip.vision.projection_dim") or header.integer("clip.audio.projection_dim")
    return max(0, min(stated or 0, 2**32))


def _ollamas_dialect(header: gguf.GgufHeader, name: str, shapes: dict[str, tuple[int, ...]]) -> str | None:
    """The signs are those by which Ollama's `llama/compat` knows the files that llama.cpp cannot load."""
    if name in _OLLAMAS_ARCHITECTURES:
        return f"only Ollama calls this architecture `{name}`"
    tokens, rows = header.array("tokenizer.ggml.tokens"), shapes.get("token_embd.weight", ())[:1]
    charsmap = header.array("tokenizer.ggml.precompiled_charsmap")
    signs = {
        "gemma3": "gemma3.attention.layer_norm_rms_epsilon" not in header.metadata
        or "dense.0.weight" in shapes
        or bool(tokens and rows and tokens.length > rows[0]),
        "gemma3n": bool(rows) and shapes.get("per_layer_token_embd.weight", rows)[:1] != rows,
        "lfm2": "output_norm.weight" in shapes and "token_embd_norm.weight" not in shapes,
        "qwen3next": any(tensor.endswith(".ssm_dt") for tensor in shapes),
        "bert": bool(charsmap and charsmap.item_type == gguf.STRING),
    }
    return f"it is Ollama's own form of {name}" if signs.get(name) else None


def _draft(header: gguf.GgufHeader, name: str, shapes: dict[str, tuple[int, ...]]) -> str | None:
    """A multi-token prediction head has its model's architecture, and only the last layers."""
    is_head = any(".nextn." in t for t in shapes) and not any(t.startswith("blk.0.") for t in shapes)
    if name in _DRAFT_ARCHITECTURES or (is_head and not header.integer("split.count")):
        return "it is a draft for speculative decoding, which runs only beside its main model"
    return None


def _unnamed(header: gguf.GgufHeader) -> str | None:
    """As stable-diffusion.cpp writes its files. A later shard has no architecture either."""
    is_named = "general.architecture" in header.metadata or "split.no" in header.metadata
    return None if is_named else "it names no architecture"


def _beyond_llama(shapes: dict[str, tuple[int, ...]]) -> str | None:
    for name, shape in shapes.items():
        if len(shape) > _DIMENSIONS:
            return f"the tensor {text.printable(text.shorten(name))} has {len(shape)} dimensions"
        if len(name.encode()) > _NAME_BYTES:
            return f"a tensor's name is over {_NAME_BYTES} bytes long"
    return None
