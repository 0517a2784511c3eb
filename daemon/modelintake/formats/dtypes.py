"""The tensor types of both formats: their sizes, and where their floats are."""

from typing import NamedTuple


class Float(NamedTuple):
    """A little-endian word is not finite when `word & mask` is from `first` to `last`."""

    size: int
    mask: int
    first: int
    last: int
    has_infinity: bool = False  # if so `first` is it, and the rest are NaN


def _ieee(size: int, infinity: int) -> Float:
    unsigned = (1 << size * 8 - 1) - 1
    return Float(size, unsigned, infinity, unsigned, has_infinity=True)


F64 = _ieee(8, 0x7FF0 << 48)
F32 = _ieee(4, 0x7F80_0000)
F16 = _ieee(2, 0x7C00)
BF16 = _ieee(2, 0x7F80)
E5M2 = _ieee(1, 0x7C)
E4M3 = Float(1, 0x7F, 0x7F, 0x7F)
FNUZ = Float(1, 0xFF, 0x80, 0x80)
E8M0 = Float(1, 0xFF, 0xFF, 0xFF)
UNSIGNED_E4M3 = Float(1, 0xFF, 0x7F, 0xFF)


class TensorType(NamedTuple):
    """`elements` values take `size` bytes, which is one block."""

    name: str
    elements: int
    size: int
    floats: Float | None = None
    scales: tuple[int, ...] = ()  # where a quantised block keeps its floats; none if it is floats throughout


# Its F16 scale is spread over the top four bits of four words, lowest first.
IQ1_M = TensorType("IQ1_M", 256, 56, F16, (48, 50, 52, 54))

SAFETENSORS = {
    kind.name: kind
    for kind in (
        TensorType("F64", 1, 8, F64),
        TensorType("F32", 1, 4, F32),
        TensorType("C64", 1, 8, F32),
        TensorType("F16", 1, 2, F16),
        TensorType("BF16", 1, 2, BF16),
        TensorType("F8_E5M2", 1, 1, E5M2),
        TensorType("F8_E4M3", 1, 1, E4M3),
        TensorType("F8_E4M3FNUZ", 1, 1, FNUZ),
        TensorType("F8_E5M2FNUZ", 1, 1, FNUZ),
        TensorType("F8_E8M0", 1, 1, E8M0),
        TensorType("F4", 2, 1),
        TensorType("F6_E2M3", 4, 3),
        TensorType("F6_E3M2", 4, 3),
        TensorType("BOOL", 1, 1),
        *(TensorType(f"{sign}{size * 8}", 1, size) for sign in "IU" for size in (1, 2, 4, 8)),
    )
}

GGUF = {
    0: SAFETENSORS["F32"],
    1: SAFETENSORS["F16"],
    2: TensorType("Q4_0", 32, 18, F16, (0,)),
    3: TensorType("Q4_1", 32, 20, F16, (0, 2)),
    6: TensorType("Q5_0", 32, 22, F16, (0,)),
    7: TensorType("Q5_1", 32, 24, F16, (0, 2)),
    8: TensorType("Q8_0", 32, 34, F16, (0,)),
    9: TensorType("Q8_1", 32, 36, F16, (0, 2)),
    10: TensorType("Q2_K", 256, 84, F16, (80, 82)),
    11: TensorType("Q3_K", 256, 110, F16, (108,)),
    12: TensorType("Q4_K", 256, 144, F16, (0, 2)),
    13: TensorType("Q5_K", 256, 176, F16, (0, 2)),
    14: TensorType("Q6_K", 256, 210, F16, (208,)),
    15: TensorType("Q8_K", 256, 292, F32, (0,)),
    16: TensorType("IQ2_XXS", 256, 66, F16, (0,)),
    17: TensorType("IQ2_XS", 256, 74, F16, (0,)),
    18: TensorType("IQ3_XXS", 256, 98, F16, (0,)),
    19: TensorType("IQ1_S", 256, 50, F16, (0,)),
    20: TensorType("IQ4_NL", 32, 18, F16, (0,)),
    21: TensorType("IQ3_S", 256, 110, F16, (0,)),
    22: TensorType("IQ2_S", 256, 82, F16, (0,)),
    23: TensorType("IQ4_XS", 256, 136, F16, (0,)),
    24: SAFETENSORS["I8"],
    25: SAFETENSORS["I16"],
    26: SAFETENSORS["I32"],
    27: SAFETENSORS["I64"],
    28: SAFETENSORS["F64"],
    29: IQ1_M,
    30: SAFETENSORS["BF16"],
    34: TensorType("TQ1_0", 256, 54, F16, (52,)),
    35: TensorType("TQ2_0", 256, 66, F16, (64,)),
    39: TensorType("MXFP4", 32, 17, E8M0, (0,)),
    40: TensorType("NVFP4", 64, 36, UNSIGNED_E4M3, (0, 1, 2, 3)),
    41: TensorType("Q1_0", 128, 18, F16, (0,)),
    42: TensorType("Q2_0", 64, 18, F16, (0,)),
    43: SAFETENSORS["F8_E4M3"],
}
GGUF_REMOVED = frozenset({4, 5, 31, 32, 33, 36, 37, 38})
