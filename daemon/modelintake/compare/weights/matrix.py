"""A tensor as rows that can be read a stretch at a time, wherever and in whatever order they are stored."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from modelintake.compare.opened import OpenFile
from modelintake.compare.weights.grids import Bytes, Floats
from modelintake.formats import dtypes
from modelintake.formats.dtypes import TensorType
from modelintake.formats.layout import Tensor

# For a row: what fills a buffer from an offset, where the row starts, and how many rows lie there in order.
Place = tuple[Callable[[memoryview, int], None], int, int]


class Matrix(NamedTuple):
    """A vector counts as one column, so that its rows are its entries."""

    name: str
    type: TensorType
    shape: tuple[int, ...]
    locate: Callable[[int], Place]
    shift: float = 0  # to add to each value
    computed: bool = False  # worked out from the config, so that its last digits may differ

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> int:
        return self.shape[-1] if len(self.shape) > 1 else self.type.elements

    @property
    def rows(self) -> int:
        return self.size // max(self.columns, 1)

    def bytes_for(self, count: int) -> int:
        return count * self.type.size // self.type.elements

    def read(self, start: int, count: int) -> Bytes:
        """The stored bytes of `count` values from the value `start`."""
        data = np.empty(self.bytes_for(count), np.uint8)
        left, columns = memoryview(data), self.columns  # type: ignore[arg-type]
        while count > 0:
            row, column = divmod(start, columns)
            fill, offset, rows = self.locate(row)
            taken = min(count, rows * columns - column)
            size = self.bytes_for(taken)
            fill(left[:size], offset + self.bytes_for(column))
            left, start, count = left[size:], start + taken, count - taken
        return data


def stored(file: OpenFile, data_start: int, tensor: Tensor) -> Matrix:
    # Rows of values that are packed across bytes need not start on one.
    whole = tensor.shape and tensor.shape[-1] % tensor.type.elements == 0
    shape = tensor.shape if whole else (math.prod(tensor.shape),)

    def locate(row: int) -> Place:
        return file.read_into, data_start + tensor.start + row * row_bytes, rows - row

    matrix = Matrix(tensor.name, tensor.type, shape, locate)
    rows, row_bytes = matrix.rows, matrix.bytes_for(matrix.columns)
    return matrix


def computed(name: str, values: Floats) -> Matrix:
    data = values.astype("<f4").tobytes()

    def fill(buffer: memoryview, offset: int) -> None:
        buffer[:] = data[offset : offset + len(buffer)]

    def locate(row: int) -> Place:
        return fill, row * 4, values.size - row

    return Matrix(name, dtypes.SAFETENSORS["F32"], values.shape, locate, computed=True)


def interleaved(matrix: Matrix, heads: int) -> Matrix:
    """Each head's rows with its two halves shuffled together, as llama.cpp's rotary embedding wants them."""
    size = matrix.rows // heads

    def locate(row: int) -> Place:
        place = row % size
        fill, offset, _ = matrix.locate(row - place + place // 2 + place % 2 * (size // 2))
        return fill, offset, 1

    return matrix._replace(locate=locate)


def stacked(parts: Sequence[Matrix]) -> Matrix:
    """Matrices of one type and shape as one tensor."""
    rows = parts[0].rows
    return parts[0]._replace(
        shape=(len(parts), *parts[0].shape), locate=lambda row: parts[row // rows].locate(row % rows)
    )


def half_of_each(matrix: Matrix, which: int) -> Matrix:
    """The first (0) or the second (1) half of the rows of each matrix in a stack."""
    count, double, columns = matrix.shape
    half = double // 2

    def locate(row: int) -> Place:
        number, place = divmod(row, half)
        fill, offset, _ = matrix.locate(number * double + which * half + place)
        return fill, offset, half - place

    return matrix._replace(shape=(count, half, columns), locate=locate)
