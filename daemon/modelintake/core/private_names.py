"""A document's name can be a secret, and an event can never be taken back.

So a dropped file that is plainly no model and no program goes by `STAND_IN`. Its name is kept in one place,
the `origin` in its stored facts, which only `show` and `recover` read and which `purge` overwrites.
"""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from modelintake.core import filenames, text
from modelintake.core.kinds import Kind
from modelintake.core.model import Piece, Source, Staged
from modelintake.core.results import Result

STAND_IN = "document"

_PLAIN = {Kind.IMAGE, Kind.HTML, Kind.EMPTY, Kind.TEXT, Kind.UNKNOWN, Kind.ZIP}  # office files are zips


def is_private(name: str, kind: Kind) -> bool:
    """Whether neither its name nor its first bytes suggest a model, a program, or an archive of either."""
    name = filenames.clean(filenames.finished(name) or name)
    return kind in _PLAIN and not (
        filenames.weights_name(name)
        or filenames.is_refused_weights_name(name)
        or filenames.is_code_name(name)
        or filenames.ARCHIVE.fullmatch(name)
    )


def without_names(source: Source, origins: Iterable[str]) -> Source:
    """The folder in place of one of these private files."""
    folder, _, name = source.location.rpartition("/")
    return replace(source, location=folder) if name in origins else source


def concealed(result: Result, origin: str) -> Result:
    """The result of a failure, whose findings may speak of the file that could not be read."""
    spellings = "|".join(map(re.escape, (origin, text.printable(origin), repr(origin)[1:-1])))
    name = re.compile(rf"(?<!\w)(?:{spellings})(?!\w)")
    findings = (
        replace(item, file=item.file and STAND_IN, message=name.sub(STAND_IN, item.message))
        for item in result.findings
    )
    return replace(result, findings=tuple(findings))


def revealed(result: Result, staged: Staged | None) -> Result:
    """The result with the file's own name, while that is known."""
    if not (staged and staged.private):
        return result
    name = text.printable(staged.origin)
    return replace(
        result,
        files=tuple(replace(file, path=name) for file in result.files),
        findings=tuple(replace(item, file=name) if item.file else item for item in result.findings),
    )


def forgotten(staged: Staged) -> Staged:
    files = (
        replace(file, origin=STAND_IN, pieces=tuple(Piece(STAND_IN, piece.size) for piece in file.pieces))
        for file in staged.files
    )
    return replace(staged, origin=STAND_IN, files=tuple(files))
