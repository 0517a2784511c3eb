"""Pieces of one file: `.part1of2`, `-split-a`, `.001`, `.aa`. They are joined while they are copied."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from modelintake.core import filenames, kinds, limits
from modelintake.core.evidence import PACKAGE_FILE, Package
from modelintake.core.findings import finding
from modelintake.core.text import some
from modelintake.delivery import identify
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import File, Folder, Listing

_PIECE = re.compile(
    r"(?P<whole>.+?)(?P<mark>[._-](?:(?:part|split|chunk)[._-]?)?)"
    r"(?P<place>\d{1,5}|[a-z]{2}|(?<=split-)[a-z])(?P<of>of\d{1,5})?|(?P<x>x)(?P<default>[a-z]{2})",
    re.IGNORECASE | re.DOTALL,
)
# Tried at a name's end, and quicker than `_PIECE`.
_MAYBE = re.compile(
    r"(?<=\d)|(?<=[._-][a-z])|(?<=[._-][a-z]{2})|(?<=(?:split|chunk)[a-z]{2})|(?<=part[a-z]{2})|(?<=^x[a-z]{2})",
    re.IGNORECASE,
)
_LETTERS = "abcdefghijklmnopqrstuvwxyz"


class _Series(NamedTuple):
    whole: str
    mark: str
    letters: int  # how many a place has, or 0 for digits
    of: str


def find(folder: Folder, listing: Listing) -> list[Candidate]:
    """Puts one file in place of each series."""
    series: dict[_Series, dict[int, File]] = defaultdict(dict)
    for name, file in folder.files.items():
        if _MAYBE.match(name, len(name)) and (match := _PIECE.fullmatch(name)):
            place = match["place"] or match["default"]
            letters = 0 if place.isdecimal() else len(place)
            key = _Series(match["whole"] or match["x"], match["mark"] or "", letters, match["of"] or "")
            series[key][_number(place)] = file
    promised = _promised(folder, listing) if series else {}
    for key, found in series.items():
        pieces = _lettered(found) if key.letters else found
        if not pieces or key.whole in folder.files:
            continue
        if key.whole in promised or _is_one_file(key, pieces, listing):
            _join(folder, key, pieces, promised.get(key.whole, 0), listing)
    return []


def _number(place: str) -> int:
    if place.isdecimal():
        return int(place)
    return sum(_LETTERS.find(letter) * 26**power for power, letter in enumerate(reversed(place.lower())))


def _lettered(pieces: dict[int, File]) -> dict[int, File]:
    """Without the files whose two letters are an ending, such as `.gz` or `.md`."""
    kept: dict[int, File] = {}
    last = -1
    for place in sorted(pieces):
        if place - last <= len(_LETTERS):
            kept[place], last = pieces[place], place
    return kept


def _is_one_file(key: _Series, pieces: dict[int, File], listing: Listing) -> bool:
    name = filenames.clean(key.whole)
    first = pieces[min(pieces)]
    if len(pieces) == 1 and first.name.endswith(".1"):
        return False  # wget's name for a second download
    if (
        filenames.weights_name(name)
        or filenames.ARCHIVE.fullmatch(name)
        or filenames.is_refused_weights_name(name)
    ):
        return True
    if len(pieces) < 2 or min(pieces) > 1 or first.size < kinds.HEAD_BYTES:
        return False
    # Numbered files that each begin as weights do are whole ones.
    heads = [identify.sniff(listing, pieces[place]) in kinds.WEIGHTS for place in sorted(pieces)[:2]]
    return heads == [True, False]


def _join(folder: Folder, key: _Series, pieces: dict[int, File], promised: int, listing: Listing) -> None:
    files = [pieces[place] for place in sorted(pieces)]
    for file in files:
        del folder.files[file.name]
        file.taken = True
    whole = folder.files[key.whole] = File(
        key.whole,
        filenames.join(folder.path, key.whole),
        tuple(part for file in files for part in file.parts),
        next((file.fault for file in files if file.fault), None),
        tuple(link for file in files for link in file.links),
        listed=any(file.listed for file in files),
    )
    start = 0 if key.letters else min(min(pieces), 1)
    count = int(key.of[2:]) if key.of else promised
    spell = _speller(key, files[0].name)
    end = min(max(max(pieces) + 1, start + count), start + len(pieces) + limits.MODEL_FILES)
    absent = [spell(place) for place in range(start, end) if place not in pieces]
    if not absent and not count and start == 1 and identify.sniff(listing, whole) is kinds.Kind.UNKNOWN:
        absent = [spell(0)]  # `split -d` counts from 0, and this is not how a file begins
    if absent:
        whole.broken = True
        message = f"This file came in pieces, and {some(absent)} did not come."
        whole.findings = (finding("incomplete", message, file=key.whole),)


def _speller(key: _Series, example: str) -> Callable[[int], str]:
    width = len(example) - len(key.whole + key.mark + key.of)

    def spell(place: int) -> str:
        letters = "".join(_LETTERS[place // 26**power % 26] for power in reversed(range(key.letters)))
        return f"{key.whole}{key.mark}{letters or str(place).zfill(width)}{key.of}"

    return spell


def _promised(folder: Folder, listing: Listing) -> dict[str, int]:
    """How many pieces `pack` says that it cut each file in this folder into."""
    for above in folder.upwards():
        if manifest := above.files.get(PACKAGE_FILE):
            with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                package = msgspec.json.decode(listing.peek(manifest, limits.MANIFEST_BYTES), type=Package)
                here = filenames.join(above.relative(folder.path), "")
                return {split.path.removeprefix(here): len(split.pieces) for split in package.split}
    return {}
