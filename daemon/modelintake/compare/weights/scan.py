"""Streams pairs of tensors through the rules, on several cores and in stretches that fit their caches."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from modelintake.compare.weights import grids, rounding
from modelintake.compare.weights.grids import Bytes, Floats
from modelintake.compare.weights.matrix import Matrix
from modelintake.compare.weights.rounding import Flags
from modelintake.core import limits

STRETCH = 2**18  # values that are in hand at once
_STRETCHES_IN_A_JOB = 16
_MOST_THREADS = 8
_PLAIN_SHARE = 0.9  # of a tensor's blocks, above which it was quantised with no importance matrix
_HOPELESS_SHARE = 0.05  # of a stretch's blocks, above which other routes are no longer tried
_SUBNORMAL = np.float32(2.0**-25)  # what a tiny value loses as F16
_NEAR_THE_BOUND = 0.35
_COMPUTED = 1e-4  # how closely two programs work out one formula

# What an honest conversion may store the weights as on their way. Each is followed exactly.
_ROUTES: dict[str, Callable[[Floats], Floats]] = {
    "": lambda values: values,
    "F16": partial(grids.rounded, name="F16"),
    "BF16": partial(grids.rounded, name="BF16"),
    "Q8_0": rounding.through_q8,
}


class Pair(NamedTuple):
    """Two tensors of one shape."""

    name: str
    original: Matrix
    copy: Matrix


@dataclass
class Rows:
    """A count of rows, and the first of them."""

    count: int = 0
    first: list[int] = field(default_factory=list)
    last: int = -1

    def mark(self, start: int, flags: Flags) -> None:
        if len(found := np.flatnonzero(flags)):
            shown = [start + int(row) for row in found[: limits.DIFF_ROWS]]
            self.join(Rows(len(found), shown, start + int(found[-1])))

    def join(self, later: "Rows") -> None:
        if later.count:
            again = int(later.first[0] == self.last)  # a row that is longer than a stretch
            self.count, self.last = self.count + later.count - again, later.last
            self.first = (self.first + later.first[again:])[: limits.DIFF_ROWS]

    def union(self, other: "Rows") -> "Rows":
        """Its count may be too low, where there are more rows than are named."""
        first = sorted({*self.first, *other.first})
        count = max(self.count, other.count, len(first))
        return Rows(count, first[: limits.DIFF_ROWS], max(self.last, other.last))


@dataclass
class Tally:
    """What was found in one pair."""

    exact: bool = True  # storing the original as the copy's type gives the copy
    broken: Rows = field(default_factory=Rows)  # by the rules, however the scales were chosen
    strictly: Rows = field(default_factory=Rows)  # by the rules for plain scales
    unequal: Rows = field(default_factory=Rows)  # in their bytes, where both have one type
    distant: Rows = field(default_factory=Rows)  # further apart than two roundings of one original
    # By column of blocks: the rows whose error is past the bound, and how many more come near it.
    past: defaultdict[int, Rows] = field(default_factory=lambda: defaultdict(Rows))
    near: Counter[int] = field(default_factory=Counter)
    blocks: int = 0
    refitted: int = 0  # of those blocks
    equal_blocks: int = 0
    routes: set[str] = field(default_factory=set)
    sums: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])  # of a·a, a·b and b·b

    @property
    def changed(self) -> Rows:
        is_plain = self.refitted <= self.blocks * (1 - _PLAIN_SHARE)
        rows = self.strictly if is_plain and self.strictly.count else self.broken
        # An importance matrix can give up most of a block for one weight. It does so by column, and then
        # that column's errors come in every size.
        for column, past in self.past.items():
            rows = rows.union(past) if past.count > self.near[column] else rows
        return rows

    @property
    def cosine(self) -> float | None:
        scale = (self.sums[0] * self.sums[2]) ** 0.5
        return self.sums[1] / scale if 0 < scale < float("inf") else None

    def join(self, later: "Tally") -> None:
        self.exact &= later.exact
        for rows in ("broken", "strictly", "unequal", "distant"):
            getattr(self, rows).join(getattr(later, rows))
        for column, past in later.past.items():
            self.past[column].join(past)
        self.near += later.near
        self.blocks += later.blocks
        self.refitted += later.refitted
        self.equal_blocks += later.equal_blocks
        self.routes |= later.routes
        self.sums = [ours + theirs for ours, theirs in zip(self.sums, later.sums, strict=True)]


class _Stretch(NamedTuple):
    start: int  # in values
    size: int
    row: int
    rows: int  # 1 for a piece of a row


def scan(pairs: Sequence[Pair]) -> list[Tally]:
    tallies = [Tally() for _ in pairs]
    jobs = [
        (number, first)
        for number, pair in enumerate(pairs)
        for first in range(0, pair.copy.rows, _rows_at_once(pair) * _STRETCHES_IN_A_JOB)
    ]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with ThreadPoolExecutor(min(cores, _MOST_THREADS)) as pool:
        done = pool.map(lambda job: _Job(pairs[job[0]]).run(job[1]), jobs)
        for (number, _), tally in zip(jobs, done, strict=True):
            tallies[number].join(tally)
    return tallies


def _rows_at_once(pair: Pair) -> int:
    return max(STRETCH // max(pair.copy.columns, 1), 1)


def _stretches(pair: Pair, first: int) -> Iterator[_Stretch]:
    columns, step = pair.copy.columns, _rows_at_once(pair)
    for row in range(first, min(first + step * _STRETCHES_IN_A_JOB, pair.copy.rows), step):
        rows = min(step, pair.copy.rows - row)
        for done in range(0, rows * columns, STRETCH):
            yield _Stretch(row * columns + done, min(STRETCH, rows * columns - done), row, rows)


def _by_row(flags: Flags, stretch: _Stretch) -> Flags:
    return np.asarray(flags.reshape(stretch.rows, -1).any(1))


class _Job:
    """Some rows of one pair."""

    def __init__(self, pair: Pair) -> None:
        self.pair, self.tally = pair, Tally()
        self.original, self.copy = pair.original, pair.copy
        self.routes = list(_ROUTES)  # the one that last fitted comes first
        if self.original.type.name == "BF16" and not self.original.shift:
            self.routes.remove("BF16")
        if self.copy.columns % 32 or self.copy.type.name == "Q8_0" or len(self.copy.shape) < 2:
            self.routes.remove("Q8_0")

    def run(self, first: int) -> Tally:
        with np.errstate(all="ignore"):
            for stretch in _stretches(self.pair, first):
                self._compare(stretch, *(side.read(*stretch[:2]) for side in (self.original, self.copy)))
        return self.tally

    def _compare(self, stretch: _Stretch, ours: Bytes, theirs: Bytes) -> None:
        tally, original, copy = self.tally, self.original, self.copy
        if original.type == copy.type and not original.shift and not original.computed:
            if np.array_equal(ours, theirs):
                blocks = len(ours) // copy.type.size
                tally.blocks, tally.equal_blocks = tally.blocks + blocks, tally.equal_blocks + blocks
                return
            if copy.type.name not in grids.FLOAT_TYPES or copy.type.name == "F64":
                unequal = np.asarray((ours != theirs).reshape(-1, copy.type.size).any(1))
                tally.unequal.mark(stretch.row, _by_row(unequal, stretch))
                tally.equal_blocks += int(np.count_nonzero(~unequal))
                tally.exact = False
                if not grids.is_decodable(copy.type):
                    tally.blocks += len(unequal)
                    return
        weights = grids.values_of(ours, original.type)
        if original.shift:
            weights = weights + np.float32(original.shift)
        if copy.type.name in grids.FLOAT_TYPES:
            self._floats(stretch, weights, grids.floats(theirs, copy.type.name))
        else:
            self._quantised(stretch, weights, grids.grid(theirs, copy.type))

    def _floats(self, stretch: _Stretch, weights: Floats, stored: Floats) -> None:
        self._sum(weights, stored)
        outcomes: dict[str, Flags] = {}
        for route in self.routes:
            source = _ROUTES[route](weights)
            if self.original.computed:
                same = np.isclose(stored, source, _COMPUTED, 0)
            elif (same := grids.rounded(source, self.copy.type.name) == stored).all():
                self.tally.exact &= route != "Q8_0"
            else:
                same |= np.isnan(source) & np.isnan(stored)
                if self.original.type.name == "F16" and self.copy.type.name == "BF16":
                    same |= np.abs(source - stored) <= _SUBNORMAL
            outcomes[route] = ~same
            if same.all():
                break
        route = self._settle(outcomes)
        self.tally.exact &= not outcomes[route].any()
        self.tally.broken.mark(stretch.row, _by_row(outcomes[route], stretch))

    def _quantised(self, stretch: _Stretch, weights: Floats, found: grids.Grid) -> None:
        tally, name = self.tally, self.copy.type.name
        stored = grids.dequantised(found, grids.SCHEMES[name])
        outcomes: dict[str, rounding.Blocks] = {}
        for route in self.routes:
            source = rounding.in_blocks(_ROUTES[route](weights), found)
            if not outcomes:
                self._sum(source, stored)
            blocks = outcomes[route] = rounding.check(name, source, found, stored)
            if blocks.broken is None or not blocks.broken.any():
                break
        route = self._settle({route: blocks.broken for route, blocks in outcomes.items()})
        blocks = outcomes[route]
        tally.blocks += found.codes.shape[2]
        tally.exact &= blocks.exact and route != "Q8_0"
        if blocks.broken is None or blocks.worst is None:
            return
        broken = _by_row(blocks.broken, stretch)
        if blocks.refitted is not None and blocks.slope is not None:
            broken |= _is_scaled(blocks.slope.reshape(stretch.rows, -1), name)
            tally.refitted += int(np.count_nonzero(blocks.refitted))
            tally.strictly.mark(stretch.row, broken | _by_row(blocks.refitted, stretch))
        tally.broken.mark(stretch.row, broken)
        self._bound(stretch, blocks.worst * ~blocks.broken * np.float32(1 / grids.SCHEMES[name].worst))
        if theirs := grids.SCHEMES.get(self.original.type.name):
            both = theirs.worst + grids.SCHEMES[name].worst
            tally.distant.mark(stretch.row, _by_row(~(blocks.worst <= both / (1 - theirs.worst)), stretch))

    def _bound(self, stretch: _Stretch, errors: Floats) -> None:
        """`errors` has each block's, as a share of the bound."""
        errors = errors.reshape(stretch.rows, -1)
        past = errors > 1
        for column in np.flatnonzero(past.any(0)).tolist():
            self.tally.past[column].mark(stretch.row, past[:, column])
        _, near = np.nonzero((errors > _NEAR_THE_BOUND) & ~past)
        self.tally.near.update(near.tolist())

    def _settle(self, outcomes: dict[str, Flags] | dict[str, Flags | None]) -> str:
        """The route that leaves the least broken, which the next stretch tries first."""
        shares = {
            route: 0.0 if flags is None else np.count_nonzero(flags) / flags.size
            for route, flags in outcomes.items()
        }
        best = min(shares, key=shares.__getitem__)
        others = [] if shares[best] > _HOPELESS_SHARE else [route for route in self.routes if route != best]
        self.routes = [best, *others]
        if not shares[best]:
            self.tally.routes.add(best)
        return best

    def _sum(self, weights: Floats, stored: Floats) -> None:
        a, b = weights.ravel(), stored.ravel()
        for place, product in enumerate((a @ a, a @ b, b @ b)):
            self.tally.sums[place] += float(product)


def _is_scaled(slopes: Floats, name: str) -> Flags:
    """Rows whose blocks all lean one way. A refitted scale may be far off, but not a whole row's."""
    scheme = grids.SCHEMES[name]
    step = 2 / (scheme.highest - scheme.lowest + 1)  # of the grid, as a share of the largest weight
    lean = np.abs(np.clip(slopes - 1, -step, step).mean(1))
    scaled: Flags = ~(lean <= step * (0.45 + 1.5 / slopes.shape[1] ** 0.5))
    return scaled
