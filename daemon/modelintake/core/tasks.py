"""What the judge asks of its confined children. Kept here so that asking imports no parser."""

from msgspec import Struct

from modelintake.core.evidence import Trust
from modelintake.core.findings import Finding
from modelintake.core.model import Staged, Use, ValueScan


class InspectRequest(Struct, frozen=True):
    folder: str
    staged: Staged
    scans: tuple[ValueScan, ...] = ()


class VouchRequest(Struct, frozen=True):
    folder: str
    staged: Staged
    uses: dict[str, Use]
    trust: Trust
    scratch: str
    by_digest_only: bool = False  # for evidence that came late, which can vouch and never condemn
    seen: tuple[Finding, ...] = ()  # what inspection found


class StripRequest(Struct, frozen=True):
    folder: str
    staged: Staged
    out: str


class Stripped(Struct, frozen=True):
    changed: dict[str, str] = {}  # for each path, the name of its new content in `out`
    dropped: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
