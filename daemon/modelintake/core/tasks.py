"""What the judge asks of its confined children. Kept here so that asking imports no parser."""

from typing import Literal

from msgspec import Struct

from modelintake.core.evidence import Trust
from modelintake.core.findings import Finding
from modelintake.core.model import Edition, Staged, Use, ValueScan


class InspectRequest(Struct, frozen=True):
    folder: str
    staged: Staged
    scans: tuple[ValueScan, ...] = ()
    edition: Edition = "current"


class VouchRequest(Struct, frozen=True):
    folder: str
    staged: Staged
    uses: dict[str, Use]
    trust: Trust
    scratch: str
    seen: tuple[Finding, ...] = ()  # what inspection found
    projectors: tuple[str, ...] = ()


class StripRequest(Struct, frozen=True):
    folder: str
    staged: Staged
    out: str


class Stripped(Struct, frozen=True):
    changed: dict[str, str] = {}  # for each path, the name of its new content in `out`
    dropped: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class ConvertRequest(Struct, frozen=True):
    """One set of weights. Each file is given by its path in the model, with its place on the disk."""

    pickles: dict[str, str]
    index: tuple[str, str] | None
    stem: str  # of the files to make
    variant: str
    out: str


class Conversion(Struct, frozen=True):
    """`made` has each new path and its source's. The bytes are in `out`, under their place in that list."""

    made: tuple[tuple[str, str], ...]
    notes: tuple[Finding, ...] = ()


class UnpackRequest(Struct, frozen=True):
    archive: str
    out: str
    room: int


# A twin is a hard link. "unread" stands for bytes of the archive that are in no member.
MemberKind = Literal["file", "folder", "link", "twin", "special", "unread"]


class ArchiveMember(Struct, frozen=True, array_like=True):
    """One entry of an archive. A file's bytes are in `out`, under its place in the list."""

    path: str
    kind: MemberKind
    target: str
