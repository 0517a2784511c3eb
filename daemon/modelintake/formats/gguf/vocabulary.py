"""The tokens and merges in a GGUF header, as tables for the rules on tokenizers."""

from collections.abc import Iterator
from itertools import count
from operator import itemgetter

from modelintake.core import limits
from modelintake.formats.gguf import STRING, GgufHeader
from modelintake.formats.tokenizers.tables import Tables

_WINDOW = 64 * limits.KIB
_SLOW_ITEMS = 4_000


def tables(header: GgufHeader) -> Tables:
    def vocabulary() -> Iterator[dict[str, int]]:
        numbers = count()
        return (dict(zip(batch, numbers, strict=False)) for batch in _strings(header, "tokens"))

    def made() -> Iterator[list[str]]:
        for lines in _strings(header, "merges"):
            joined = "\0".join(lines)
            if joined.count(" ") == len(lines) == joined.count("\0") + 1:
                yield joined.replace(" ", "").split("\0")
            else:
                yield [line[:1] + line[1:].replace(" ", "", 1) for line in lines]

    return Tables(vocabulary, made, is_list=True)


def _strings(header: GgufHeader, name: str) -> Iterator[list[str]]:
    """An array's strings in batches. Most are cut apart at once, at the seven zeros of each short length."""
    array, data = header.array(f"tokenizer.ggml.{name}"), header.data
    position, left = (array.start, array.length) if array and array.item_type == STRING else (0, 0)
    while left:
        # Each piece is a string with the first byte of the next one's length.
        first, *pieces = bytes(data[position : position + _WINDOW]).split(bytes(7), left)[:-1] or [b""]
        strings = list(map(itemgetter(slice(-1)), pieces))
        joined, lengths = b"\0".join(strings), list(map(len, strings))
        if (
            len(first) == 1
            and all(pieces)
            and lengths == [*first, *map(itemgetter(-1), pieces)][:-1]
            and joined.count(0) == len(strings) - 1
        ):
            position += len(joined) + 7 * len(strings) + 1
            batch = joined.decode(errors="replace").split("\0")
        else:
            batch = []
            for _ in range(min(left, _SLOW_ITEMS)):
                start = position + 8
                position = start + int.from_bytes(data[position:start], "little")
                batch.append(data[start:position].decode(errors="replace"))
        left -= len(batch)
        yield batch
