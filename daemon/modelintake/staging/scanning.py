"""Runs in a confined child: scans tensor values in the buffers that a copy is passing through."""

import mmap

from msgspec import Struct

from modelintake.core.findings import Finding
from modelintake.formats.values import ValueScanner


class Chunk(Struct, array_like=True):
    offset: int
    length: int


class _Scan:
    ring: memoryview
    scanner: ValueScanner


def begin(descriptor: int) -> None:
    _Scan.ring = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
    _Scan.scanner = ValueScanner()


def feed(chunk: Chunk) -> None:
    _Scan.scanner.feed(_Scan.ring[chunk.offset : chunk.offset + chunk.length])


def finish(_: None) -> tuple[Finding, ...]:
    return _Scan.scanner.finish()
