"""The rules that honest rounding keeps, applied to one stretch of a tensor. No I/O.

A quantiser picks a scale for each block and then rounds. An importance matrix changes only the scales, so
the rules need none. Every test is written so that a NaN fails it.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelintake.compare.weights import grids
from modelintake.compare.weights.grids import Floats, Grid, Scheme

Flags = NDArray[np.bool_]

# llama.cpp takes these types' scales straight from a block's extremes, unless it has an importance matrix.
PLAIN = frozenset({"Q8_0", "Q4_0", "Q5_0", "Q4_1", "Q5_1"})
# With one, it fits the stored scale after it has rounded, so the nearest level need not be the one stored.
REFITTED = PLAIN - {"Q8_0"}

_SMALLEST = np.float32(2.0**-24)  # the gap between the smallest 16-bit floats
_SCALE_ERROR = np.float32(2.0**-10)  # twice what a scale loses when it is stored in 16 bits
_FAR = np.float32(1e30)


class Blocks(NamedTuple):
    """What the rules found, with one entry for each block in the order of the file."""

    exact: bool  # quantising the original again gives these very bytes
    broken: Flags | None = None
    refitted: Flags | None = None  # sound only if an importance matrix was used
    slope: Floats | None = None  # of a type that may be refitted: the stored weights over the originals
    worst: Floats | None = None  # the largest error, over the largest weight


def in_blocks(weights: Floats, found: Grid) -> Floats:
    """Weights in the order of the file, laid out as the grid's codes are."""
    return np.ascontiguousarray(weights.reshape(found.codes.shape[2], -1).T).reshape(found.codes.shape)


def check(name: str, weights: Floats, found: Grid, stored: Floats) -> Blocks:
    """`weights` are the originals and `stored` the dequantised values, both laid out as the grid."""
    scheme = grids.SCHEMES[name]
    least, most = weights.min((0, 1)), weights.max((0, 1))
    largest = np.maximum(most, -least)
    floor = scheme.span * _SMALLEST
    plain = None
    if name in PLAIN:
        step, offset = _plain_scales(name, found, least, most, largest)
        if _requantises(name, weights, found, step, offset):
            return Blocks(True)
        plain = np.abs(np.abs(found.step[0, 0]) - np.abs(step)) <= np.abs(step) * 2 * _SCALE_ERROR + _SMALLEST
    worst = (_extreme(weights - stored).max(0) - floor) / (largest + _SMALLEST)
    # The rules leave the scale free, and one of zero, or a huge one, rounds a whole block to nothing.
    bounded = np.isfinite(worst)
    if (worst > scheme.worst).any():
        bounded &= (worst <= scheme.worst) | (np.ptp(stored, (0, 1)) > 0)
    nearest = _is_nearest(scheme, weights, found, stored, floor)
    if plain is None:
        return Blocks(False, ~(bounded & nearest), worst=worst)
    sound = nearest
    if name in REFITTED:
        (doubtful,) = np.nonzero(~nearest)
        rule = _has_a_scale if found.offset is None else _keeps_order
        sound = nearest.copy()
        sound[doubtful] = rule(scheme, weights[0].take(doubtful, 1), found.codes[0].take(doubtful, 1))
    energy = np.einsum("ij,ij->j", weights[0], weights[0])
    slope = np.where(largest > 64 * floor, np.einsum("ij,ij->j", weights[0], stored[0]) / energy, 1)
    return Blocks(False, ~(bounded & sound), ~(plain & nearest), slope.astype(np.float32), worst)


def through_q8(weights: Floats) -> Floats:
    """What is left of weights, in the order of the file, after they have been stored as Q8_0."""
    blocks = weights.reshape(-1, 32)
    step = np.abs(blocks).max(1, keepdims=True) / np.float32(127)
    values: Floats = _half_away(blocks * _inverse(step)) * grids.rounded(step, "F16")
    return values.ravel()


def _extreme(values: Floats) -> Floats:
    """The largest size in each group. Overwrites `values`."""
    largest: Floats = np.abs(values, out=values).max(1)
    return largest


def _inverse(step: Floats) -> Floats:
    return np.where(step != 0, np.float32(1) / step, np.float32(0))


def _half_away(values: Floats) -> Floats:
    """C's `roundf`."""
    whole: Floats = np.trunc(values + np.copysign(np.nextafter(np.float32(0.5), np.float32(0)), values))
    return whole


def _plain_scales(
    name: str, found: Grid, least: Floats, most: Floats, largest: Floats
) -> tuple[Floats, Floats | None]:
    scheme = grids.SCHEMES[name]
    if found.offset is not None:
        return (most - least) / np.float32(scheme.highest), least
    if name == "Q8_0":
        return largest / np.float32(scheme.highest), None
    # Where both signs reach the extreme, the first one counts, and the stored scale says which that was.
    positive = np.where(most == -least, np.signbit(found.step[0, 0]), most > -least)
    return (np.where(positive, most, least) / scheme.lowest).astype(np.float32), None


def _requantises(name: str, weights: Floats, found: Grid, step: Floats, offset: Floats | None) -> bool:
    """ggml's `quantize_row_*_ref`, operation for operation."""
    scheme = grids.SCHEMES[name]
    if not np.array_equal(grids.rounded(step, "F16"), found.step[0, 0]):
        return False
    if offset is not None and found.offset is not None:
        if not np.array_equal(grids.rounded(offset, "F16"), found.offset[0, 0]):
            return False
        weights = weights - offset
    scaled = weights * _inverse(step)
    if name == "Q8_0":
        return np.array_equal(_half_away(scaled), found.codes)
    scaled += np.float32(0.5 - scheme.lowest)
    levels = scaled.astype(np.int8)
    levels += np.int8(scheme.lowest)
    levels -= (levels > scheme.highest).view(np.int8)
    return np.array_equal(levels, found.codes.view(np.int8))


@cache
def _cells(table: tuple[int, ...]) -> tuple[Floats, Floats]:
    """For each code, the middle and the half-width of the values that round to it."""
    levels = np.unique(table)
    edges = np.concatenate([levels[:1], (levels[1:] + levels[:-1]) / 2, levels[-1:]]).astype(np.float32)
    place = np.searchsorted(levels, table)
    return (edges[place + 1] + edges[place]) / 2, (edges[place + 1] - edges[place]) / 2


def _is_nearest(scheme: Scheme, weights: Floats, found: Grid, stored: Floats, floor: np.float32) -> Flags:
    """Whether each weight has the level of its block's grid that is nearest to it."""
    step, offset = found.step, np.float32(0) if found.offset is None else found.offset
    ends = step * scheme.lowest + offset, step * scheme.highest + offset
    slack = np.maximum(np.abs(ends[0]), np.abs(ends[1])) * _SCALE_ERROR + floor
    gap = np.maximum(weights, np.minimum(*ends))
    np.minimum(gap, np.maximum(*ends), out=gap)
    if scheme.table:
        middle, half = _cells(scheme.table)
        codes = found.codes.astype(np.intp)
        gap -= middle.take(codes) * step
        beyond = (np.abs(gap, out=gap) - half.take(codes) * np.abs(step)).max(1)
    else:
        gap -= stored
        beyond = _extreme(gap) - np.abs(step[:, 0]) / 2
    nearest: Flags = np.asarray((beyond <= slack[:, 0]).all(0))
    return nearest


def _has_a_scale(scheme: Scheme, weights: Floats, codes: NDArray[np.int8]) -> Flags:
    """Whether one scale, any at all, rounds each block's weights to its levels."""
    levels = codes.astype(np.float32)
    sizes = np.abs(weights)
    # Turn each level the way of its weight. Under a true scale none is negative.
    turned = levels * np.sign(weights) * np.sign(np.einsum("ij,ij->j", weights, levels))
    clipped = (codes == scheme.lowest) | (codes == scheme.highest)
    turned = np.where(weights == 0, np.abs(levels), turned)
    at_least = ((turned - 0.5) / (sizes + _SMALLEST)).max(0)
    at_most = ((turned + 0.5 + clipped * _FAR) / np.maximum(sizes - _SMALLEST, 1 / _FAR)).min(0)
    possible: Flags = (at_least <= at_most * np.float32(1 + 1e-5)) & (at_most > 0)
    return possible


def _keeps_order(_: Scheme, weights: Floats, codes: NDArray[np.int8]) -> Flags:
    """Whether a larger weight never has a lower level, and equal weights have the same one."""
    order = np.argsort(weights.T, axis=1)
    rise = np.diff(np.take_along_axis(weights.T, order, 1))
    climb = np.diff(np.take_along_axis(codes.T.view(np.int8), order, 1))
    kept: Flags = np.asarray(((climb == 0) | (climb > 0) & (rise > 0)).all(1))
    return kept
