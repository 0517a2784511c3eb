"""A strided tensor's values in row order, a block at a time, so that no tensor is ever in memory whole."""

from collections.abc import Iterator
from math import prod
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from modelintake.core import limits
from modelintake.packing.checkpoint.opcodes import StridedTensor, cut_short, span

_BLOCK_BYTES = 16 * limits.MIB  # written at once
_READ_BYTES = 64 * limits.KIB  # read at once, however little of it is wanted

Counts = tuple[int, ...]


def blocks(tensor: StridedTensor, file: BinaryIO, start: int) -> Iterator[memoryview]:
    """`start` is where the tensor's storage begins in the file."""
    if 0 in tensor.shape:
        return
    axes = [axis for axis in zip(tensor.shape, tensor.strides, strict=True) if axis[0] > 1] or [(1, 1)]
    shape, strides = zip(*axes, strict=True)
    source = _StorageReader(file, start + tensor.storage.skip, tensor.kind.size)
    for offset, part in _parts(tensor.offset, shape, strides, _BLOCK_BYTES // tensor.kind.size):
        block = np.empty(part, f"<u{tensor.kind.size}")
        source.fill(block, offset, strides[-len(part) :])
        yield block.reshape(-1).data


def _parts(offset: int, shape: Counts, strides: Counts, most: int) -> Iterator[tuple[int, Counts]]:
    """The offset and the shape of each run of rows, with at most `most` elements in one."""
    if rows := most // prod(shape[1:]):
        for row in range(0, shape[0], rows):
            yield offset + row * strides[0], (min(rows, shape[0] - row), *shape[1:])
    else:
        for row in range(shape[0]):
            yield from _parts(offset + row * strides[0], shape[1:], strides[1:], most)


class _StorageReader:
    def __init__(self, file: BinaryIO, start: int, width: int) -> None:
        self._file, self._start, self._width = file, start, width

    def fill(self, block: NDArray[Any], offset: int, strides: Counts) -> None:
        """Halve the block along its widest step until its values lie close together, and read those."""
        length = span(block.shape, strides) * self._width
        if length > max(_READ_BYTES, 2 * block.nbytes):
            axis = max(range(block.ndim), key=lambda axis: (block.shape[axis] > 1) * strides[axis])
            half, before = block.shape[axis] // 2, (slice(None),) * axis
            self.fill(block[(*before, slice(half))], offset, strides)
            self.fill(block[(*before, slice(half, None))], offset + half * strides[axis], strides)
            return
        self._file.seek(self._start + offset * self._width)
        if len(data := self._file.read(length)) < length:
            raise cut_short()
        block[...] = np.ndarray(block.shape, block.dtype, data, 0, [step * self._width for step in strides])
