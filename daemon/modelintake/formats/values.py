"""Look at every tensor value as a weight file streams past: NaN, infinities, and runs of zeros."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from modelintake.core import limits, text
from modelintake.core.errors import Refusal
from modelintake.core.findings import Finding, finding
from modelintake.formats import dtypes, gguf, safetensors
from modelintake.formats.dtypes import Float, TensorType
from modelintake.formats.layout import Reading, Tensor, TensorLayout
from modelintake.formats.report import Report

_PIECE_BYTES = 256 * limits.KIB  # stays in the processor's cache between the mask and the maximum
_READ_BYTES = limits.MIB
_ZEROS = bytes(16 * limits.KIB)


class ValueScanner:
    """Feed it a file's bytes in order, in a confined child. A file that the readers refuse gives nothing."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._reading: Reading[TensorLayout | None] | None = _read_layout(self._head)
        self._needed = 0
        self._values: _Values | None = None
        self._size = 0
        self._zero_tail = 0

    def feed(self, chunk: memoryview) -> None:
        chunk = memoryview(chunk)
        self._size += len(chunk)
        zeros = _trailing_zeros(chunk)
        self._zero_tail = zeros + (self._zero_tail if zeros == len(chunk) else 0)
        while self._reading and chunk:
            step = max(self._needed - len(self._head), _PIECE_BYTES)
            self._head += chunk[:step]
            chunk = chunk[step:]
            self._advance(self._reading)
        if self._values:
            self._values.feed(chunk)

    def finish(self) -> tuple[Finding, ...]:
        if not self._values or not self._values.layout.end <= self._size <= self._values.layout.padded_end:
            return ()
        findings = list(self._values.findings())
        if self._zero_tail >= limits.ZERO_TAIL_BYTES:
            message = (
                f"The file has the right length but ends in {text.size(self._zero_tail)} of zeros, as a "
                "download or a copy that stopped part way leaves it."
            )
            findings.append(finding("bad-values", message))
        elif blank := self._values.blank():
            findings.append(finding("unusual-values", f"All values are zero in {text.some(blank)}."))
        return tuple(findings)

    def _advance(self, reading: Reading[TensorLayout | None]) -> None:
        try:
            while self._needed <= len(self._head):
                self._needed = next(reading)
        except StopIteration as done:
            if done.value:
                self._values = _Values(done.value)
                self._values.feed(memoryview(self._head))
            self._reading, self._head = None, bytearray()


def _read_layout(head: bytearray) -> Reading[TensorLayout | None]:
    yield 4
    report = Report()
    try:
        if head.startswith(b"GGUF"):
            layout = (yield from gguf.reader(head, report)).layout
        else:
            layout = (yield from safetensors.reader(head, report)).layout
    except Refusal:
        return None
    return None if report.refusals else layout


def scan(file: BinaryIO) -> tuple[Finding, ...]:
    scanner = ValueScanner()
    while chunk := file.read(_READ_BYTES):
        scanner.feed(memoryview(chunk))
    return scanner.finish()


def _trailing_zeros(chunk: memoryview) -> int:
    for end in range(len(chunk), 0, -len(_ZEROS)):
        piece = bytes(chunk[max(0, end - len(_ZEROS)) : end])
        if not _ZEROS.startswith(piece):
            return len(chunk) - end + len(piece) - len(piece.rstrip(b"\0"))
    return len(chunk)


class _Values:
    """Deals a file's bytes out to its tensors, in whole blocks."""

    def __init__(self, layout: TensorLayout) -> None:
        self.layout = layout
        # bitsandbytes stores packed integers under a float type, and says so in a sibling tensor.
        packed = {t.name.partition(".quant_state.")[0] for t in layout.tensors if ".quant_state." in t.name}
        self._tensors = [t for t in layout.tensors if t.type.floats and t.size and t.name not in packed]
        self._next = 0
        self._position = -layout.data_start
        self._partial = b""  # the start of a block that the last chunk cut
        self._scratch = np.empty(_PIECE_BYTES, np.uint8)
        self._nonzero: set[str] = set()
        self._nan: dict[str, None] = {}
        self._infinite: dict[str, None] = {}
        self._bad_scale: dict[str, None] = {}

    def feed(self, chunk: memoryview) -> None:
        start, self._position = self._position, self._position + len(chunk)
        while self._next < len(self._tensors) and self._tensors[self._next].start < self._position:
            tensor = self._tensors[self._next]
            end = tensor.start + tensor.size
            self._take(tensor, chunk[max(0, tensor.start - start) : end - start])
            if end > self._position:
                break
            self._next += 1

    def _take(self, tensor: Tensor, data: memoryview) -> None:
        block = tensor.type.size
        if self._partial:
            rest = block - len(self._partial)
            self._partial, data = self._partial + data[:rest], data[rest:]
            if len(self._partial) < block:
                return
            self._scan(tensor, memoryview(self._partial))
        whole, step = len(data) - len(data) % block, _PIECE_BYTES - _PIECE_BYTES % block
        for start in range(0, whole, step):
            self._scan(tensor, data[start : min(start + step, whole)])
        self._partial = bytes(data[whole:])

    def _scan(self, tensor: Tensor, blocks: memoryview) -> None:
        floats = tensor.type.floats
        assert floats
        for words in _words(tensor.type, floats, blocks):
            masked = np.bitwise_and(words, floats.mask, out=self._scratch[: words.nbytes].view(words.dtype))
            largest = int(masked.max())
            if largest:
                self._nonzero.add(tensor.name)
            if largest < floats.first:
                continue
            if largest > floats.last and not ((masked >= floats.first) & (masked <= floats.last)).any():
                continue
            if tensor.type.scales:
                self._bad_scale[tensor.name] = None
            elif floats.has_infinity and largest == floats.first:
                self._infinite[tensor.name] = None
            else:
                self._nan[tensor.name] = None

    def blank(self) -> list[str]:
        return [t.name for t in self._tensors if len(t.shape) > 1 and t.name not in self._nonzero]

    def findings(self) -> Iterator[Finding]:
        for code, what, names in (
            ("bad-values", "NaN", self._nan),
            ("bad-values", "a block scale that is not finite", self._bad_scale),
            ("unusual-values", "an infinity", self._infinite),
        ):
            if names:
                yield finding(
                    code, f"There is {what} in {text.plural(len(names), 'tensor')}: {text.some(names)}."
                )


def _words(kind: TensorType, floats: Float, blocks: memoryview) -> list[NDArray[Any]]:
    """The floats in some whole blocks, as unsigned integers."""
    word = np.dtype(f"<u{floats.size}")
    if not kind.scales:
        return [np.frombuffer(blocks, word)]
    count = len(blocks) // kind.size
    columns: list[NDArray[Any]] = [np.ndarray(count, word, blocks, at, (kind.size,)) for at in kind.scales]
    if kind is dtypes.IQ1_M:
        return [np.bitwise_or.reduce([column >> 12 << 4 * place for place, column in enumerate(columns)])]
    return columns
