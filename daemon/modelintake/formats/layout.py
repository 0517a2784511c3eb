"""What the two weight readers share.

A reader is a generator over a growing buffer. It yields the length that the buffer must reach before it
can go on, so the same code reads a file on disk and a stream that is being copied.
"""

import os
from collections.abc import Callable, Generator
from typing import BinaryIO, NamedTuple, TypeVar

from modelintake.core import kinds, limits, text
from modelintake.core.errors import Refusal
from modelintake.formats.dtypes import TensorType
from modelintake.formats.report import Report

T = TypeVar("T")
Reading = Generator[int, None, T]

_READ_AHEAD = 256 * limits.KIB
_FAT32_LARGEST = 4 * limits.GIB - 1


class Tensor(NamedTuple):
    name: str
    type: TensorType
    shape: tuple[int, ...]  # rows first
    start: int  # from the start of the data
    size: int


class TensorLayout(NamedTuple):
    tensors: list[Tensor]  # in the order of their bytes
    data_start: int
    end: int  # the least that the file's size can be
    padded_end: int  # and the most


def read(reader: Callable[[bytearray, Report], Reading[T]], file: BinaryIO, report: Report) -> T:
    """Run a reader over a file."""
    size, buffer = file.seek(0, os.SEEK_END), bytearray()
    file.seek(0)
    reading = reader(buffer, report)
    try:
        while (needed := next(reading)) <= size:
            buffer += file.read(max(needed - len(buffer), _READ_AHEAD))
    except StopIteration as done:
        result: T = done.value
        return result
    raise Refusal("incomplete", f"The file ends inside its header, after {text.plural(size, 'byte')}.")


def check_length(layout: TensorLayout, file: BinaryIO) -> None:
    """S13, G13 and G14: the file ends where its last tensor does."""
    size = file.seek(0, os.SEEK_END)
    if size < layout.end:
        missing = layout.end - size
        message = f"The file is cut short: {missing:,} of its {layout.end:,} bytes are missing."
        if size == _FAT32_LARGEST:
            raise Refusal(
                "incomplete",
                f"{message} It stops at 4 GiB less one byte, the largest file that FAT32 can hold.",
                fix="Format the stick as exFAT and copy the file again, or use "
                "`modelintake pack SOURCE OUT --key KEY`, which can split large files.",
            )
        raise Refusal("incomplete", message)
    if size > layout.padded_end:
        extra = size - layout.padded_end
        file.seek(layout.padded_end)
        kind = kinds.sniff(file.read(kinds.HEAD_BYTES), extra)
        if kind in kinds.WEIGHTS:
            raise Refusal(
                "malformed",
                f"After its last tensor comes {kind}: shards were joined with `cat`. Each shard is a whole "
                "file with its own header, so joined ones do not load.",
                fix="Bring the shards as they were published, side by side in one folder.",
            )
        raise Refusal(
            "malformed",
            f"After the last tensor comes {kind} ({text.plural(extra, 'byte')}).",
            fix=f"The tensors are whole. On the workstation, cut a copy with "
            f"`truncate -s {layout.padded_end} FILE`, make its checksum anew, and bring that copy.",
        )


def over_limit(what: str, most: int) -> Refusal:
    return Refusal("over-limit", f"It has more than {most:,} {what}.")
