"""What trials make in code: a picture, a sound, and the tiny GGUF model that a loader must run first."""

import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_WIDTH = 32  # a row of 32 floats also keeps every tensor aligned
_TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
_TOKEN_TYPES = [2, 3, 3, *[6] * 256]
_LAYER = (
    "attn_norm",
    "attn_q",
    "attn_k",
    "attn_v",
    "attn_output",
    "ffn_norm",
    "ffn_gate",
    "ffn_up",
    "ffn_down",
)
_SIZES = {
    "context_length": 256,
    "embedding_length": _WIDTH,
    "feed_forward_length": _WIDTH,
    "block_count": 1,
    "attention.head_count": 1,
}
_UINT32, _INT32, _FLOAT32, _STRING, _ARRAY = 4, 5, 6, 8, 9


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode("ascii")


def write_gguf(path: Path) -> None:
    """A one-layer llama with random weights."""
    count = len(_TOKENS)
    values = {
        "general.architecture": struct.pack("<I", _STRING) + _string("llama"),
        **{f"llama.{key}": struct.pack("<II", _UINT32, size) for key, size in _SIZES.items()},
        "llama.attention.layer_norm_rms_epsilon": struct.pack("<If", _FLOAT32, 1e-5),
        "tokenizer.ggml.model": struct.pack("<I", _STRING) + _string("llama"),
        "tokenizer.ggml.tokens": struct.pack("<IIQ", _ARRAY, _STRING, count)
        + b"".join(map(_string, _TOKENS)),
        "tokenizer.ggml.token_type": struct.pack(f"<IIQ{count}i", _ARRAY, _INT32, count, *_TOKEN_TYPES),
        "tokenizer.chat_template": struct.pack("<I", _STRING) + _string("{{ messages[0].content }}"),
    }
    tensors = ["token_embd", "output_norm", *(f"blk.0.{name}" for name in _LAYER)]
    head = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(values))
    head += b"".join(_string(key) + value for key, value in values.items())
    body, random = b"", np.random.default_rng(0)
    for name in tensors:
        shape = [_WIDTH] if name.endswith("norm") else [_WIDTH, count if name == "token_embd" else _WIDTH]
        head += _string(f"{name}.weight") + struct.pack(
            f"<I{len(shape)}QIQ", len(shape), *shape, 0, len(body)
        )
        body += random.normal(0, 0.1, shape).astype("<f4").tobytes()
    path.write_bytes(head + bytes(-len(head) % 32) + body)


def picture(side: int = 224) -> NDArray[np.uint8]:
    """A red square on a colour gradient, as rows of RGB pixels."""
    down, across = np.indices((side, side)) * 255 // side
    pixels = np.stack([down, across, 255 - across], axis=-1).astype(np.uint8)
    pixels[side // 4 : -side // 4, side // 4 : -side // 4] = (220, 30, 30)
    return pixels


def sound(rate: int) -> NDArray[np.float32]:
    """One second of a rising tone."""
    seconds = np.arange(rate) / rate
    return (0.3 * np.sin(2 * np.pi * (200 + 300 * seconds) * seconds)).astype(np.float32)
