"""Decodes floats, and GGUF's quantised blocks into the grid that each was rounded to.

Arrays here have one column for each block, so that numpy runs along the blocks and never along the 16 or
32 weights that share a scale. A weight is `step * level + offset`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelintake.formats.dtypes import TensorType

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]

FLOAT_TYPES = {"F16": "<f2", "BF16": "<u2", "F32": "<f4", "F64": "<f8"}
_ONE_TO_EIGHT = np.arange(8, dtype=np.uint8)


class Grid(NamedTuple):
    codes: NDArray[Any]  # (groups in a block, weights in a group, blocks)
    step: Floats  # (groups in a block, 1, blocks)
    offset: Floats | None = None


class Scheme(NamedTuple):
    """One quantised type. A code is its level, unless `table` gives the level of each."""

    decode: Callable[[Bytes], Grid]
    lowest: int
    highest: int
    span: int  # the largest multiple of the block's stored scale that a weight can be
    worst: float  # the bound on the error in a block, as a share of its largest weight
    table: tuple[int, ...] = ()


def floats(data: Bytes, name: str) -> Floats:
    values = data.view(FLOAT_TYPES[name])
    if name == "BF16":
        wide: Floats = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        return wide
    return values.astype(np.float32, copy=False)


def rounded(values: Floats, name: str) -> Floats:
    """The nearest values that a float type can hold, ties going to the even one."""
    if name == "BF16":
        bits = values.view(np.uint32)
        return ((bits + (0x7FFF + ((bits >> 16) & 1))) & 0xFFFF0000).astype(np.uint32).view(np.float32)
    return values.astype(np.float16).astype(np.float32) if name == "F16" else values


def grid(data: Bytes, kind: TensorType) -> Grid:
    return SCHEMES[kind.name].decode(np.ascontiguousarray(data.reshape(-1, kind.size).T))


def dequantised(found: Grid, scheme: Scheme) -> Floats:
    levels = np.array(scheme.table, np.float32).take(found.codes) if scheme.table else found.codes
    values: Floats = levels.astype(np.float32, copy=False) * found.step
    if found.offset is not None:
        values += found.offset
    return values


def values_of(data: Bytes, kind: TensorType) -> Floats:
    """In the order in which they are stored."""
    if kind.name in FLOAT_TYPES:
        return floats(data, kind.name)
    return dequantised(grid(data, kind), SCHEMES[kind.name]).reshape(kind.elements, -1).T.ravel()


def is_decodable(kind: TensorType) -> bool:
    return kind.name in FLOAT_TYPES or kind.name in SCHEMES


def _half(rows: Bytes, at: int) -> Floats:
    words = rows[at] | (rows[at + 1].astype(np.uint16) << 8)
    half: Floats = words.view(np.float16).astype(np.float32).reshape(1, 1, -1)
    return half


def _fields(rows: Bytes, bits: int, run: int, group: int) -> Bytes:
    """Unpack bytes in which each `run` of them holds one field of `run` weights after another."""
    shifts = _ONE_TO_EIGHT[::bits].reshape(1, -1, 1, 1)
    blocks = rows.shape[1]
    fields: Bytes = rows.reshape(-1, 1, run, blocks) >> shifts
    fields &= (1 << bits) - 1
    return fields.reshape(-1, group, blocks)


def _signed(codes: Bytes, zero: int) -> NDArray[np.int8]:
    return codes.view(np.int8) - np.int8(zero)


def _five_bits(rows: Bytes) -> Bytes:
    codes: Bytes = _fields(rows[4:], 4, 16, 32) + _fields(rows[:4], 1, 1, 32) * np.uint8(16)
    return codes


def _q2_k(rows: Bytes) -> Grid:
    scales = rows[:16, None]
    return Grid(
        _fields(rows[16:80], 2, 32, 16), _half(rows, 80) * (scales & 15), -_half(rows, 82) * (scales >> 4)
    )


def _q3_k(rows: Bytes) -> Grid:
    scales = _fields(rows[96:104], 4, 8, 1) + _fields(rows[104:108], 2, 4, 1) * np.uint8(16)
    codes = _fields(rows[32:96], 2, 32, 16) + _fields(rows[:32], 1, 32, 16) * np.uint8(4)
    return Grid(_signed(codes, 4), _half(rows, 108) * _signed(scales, 32))


def _with_minimums(rows: Bytes, codes: Bytes) -> Grid:
    """Q4_K and Q5_K keep eight scales and eight minimums, of six bits each, in twelve bytes."""
    first, second, third = rows[4:16].reshape(3, 4, 1, -1)
    scales = np.concatenate([first & 63, (third & 15) | (first >> 6 << 4)])
    minimums = np.concatenate([second & 63, (third >> 4) | (second >> 6 << 4)])
    return Grid(codes, _half(rows, 0) * scales, -_half(rows, 2) * minimums)


def _q5_k(rows: Bytes) -> Grid:
    high = _fields(rows[16:48], 1, 32, 32)
    return _with_minimums(rows, _fields(rows[48:], 4, 32, 32) + high * np.uint8(16))


def _q6_k(rows: Bytes) -> Grid:
    codes = _fields(rows[:128], 4, 64, 16) + _fields(rows[128:192], 2, 32, 16) * np.uint8(16)
    return Grid(_signed(codes, 32), _half(rows, 208) * rows[192:208, None].view(np.int8))


def _iq4_xs(rows: Bytes) -> Grid:
    scales = _fields(rows[4:8], 4, 1, 1) + _fields(rows[2:4], 2, 1, 1) * np.uint8(16)
    return Grid(_fields(rows[8:], 4, 16, 32), _half(rows, 0) * _signed(scales, 32))


def _mxfp4(rows: Bytes) -> Grid:
    step = np.ldexp(np.float32(1), rows[0].astype(np.int32) - 128)
    return Grid(_fields(rows[1:], 4, 16, 32), step.reshape(1, 1, -1))


_IQ4 = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)

SCHEMES = {
    "Q8_0": Scheme(lambda b: Grid(b[None, 2:].view(np.int8), _half(b, 0)), -127, 127, 127, 0.05),
    "Q4_0": Scheme(lambda b: Grid(_signed(_fields(b[2:], 4, 16, 32), 8), _half(b, 0)), -8, 7, 8, 0.7),
    "Q5_0": Scheme(lambda b: Grid(_signed(_five_bits(b[2:]), 16), _half(b, 0)), -16, 15, 16, 0.7),
    "Q4_1": Scheme(lambda b: Grid(_fields(b[4:], 4, 16, 32), _half(b, 0), _half(b, 2)), 0, 15, 16, 0.7),
    "Q5_1": Scheme(lambda b: Grid(_five_bits(b[4:]), _half(b, 0), _half(b, 2)), 0, 31, 32, 0.7),
    "Q2_K": Scheme(_q2_k, 0, 3, 15 * 4, 0.9),
    "Q3_K": Scheme(_q3_k, -4, 3, 32 * 4, 0.9),
    "Q4_K": Scheme(lambda b: _with_minimums(b, _fields(b[16:], 4, 32, 32)), 0, 15, 63 * 16, 0.7),
    "Q5_K": Scheme(_q5_k, 0, 31, 63 * 32, 0.7),
    "Q6_K": Scheme(_q6_k, -32, 31, 128 * 32, 0.7),
    "IQ4_NL": Scheme(lambda b: Grid(_fields(b[2:], 4, 16, 32), _half(b, 0)), -127, 113, 127, 0.7, _IQ4),
    "IQ4_XS": Scheme(_iq4_xs, -127, 113, 32 * 127, 0.7, _IQ4),
    "MXFP4": Scheme(_mxfp4, -12, 12, 1, 0.4, _FP4),
}
