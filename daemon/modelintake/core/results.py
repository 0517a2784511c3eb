"""What the product reports and remembers. The field names of `Result` are a public contract."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from modelintake.core.evidence import Level
from modelintake.core.findings import Finding, Verdict
from modelintake.core.model import Format, Inspection, Source

SCHEMA = 1

# Told the step ("Copying", "Checking", "Trying"), the model's name, and the bytes done and in all (or 0, 0).
Progress = Callable[[str, str, int, int], None]


def no_progress(step: str, name: str, done: int, total: int) -> None:
    """The `Progress` for callers that show none."""


class Trial(Struct, frozen=True):
    """`ran` and `loaded` are passes; `structure` is the check for a model larger than free memory."""

    outcome: Literal["ran", "loaded", "structure", "failed", "not-tried"]
    findings: tuple[Finding, ...] = ()
    loader: str | None = None
    answer: str | None = None
    tokens_per_second: float | None = None
    peak_memory: int | None = None
    seconds: float | None = None


class FileResult(Struct, frozen=True):
    path: str
    size: int
    sha256: str | None
    installed: bool


class Registered(Struct, frozen=True):
    runtime: str
    name: str


class Approval(Struct, frozen=True):
    by: str
    reason: str
    waived: tuple[str, ...]  # finding codes
    sha256: tuple[str, ...] = ()  # the hashes that the approver gave


class Result(Struct, frozen=True, kw_only=True):
    id: int | None = None
    name: str
    format: Format | None = None
    digest: str | None = None
    verdict: Verdict
    evidence: Level = Level.NONE
    signer: str | None = None
    path: str | None = None
    findings: tuple[Finding, ...] = ()
    files: tuple[FileResult, ...] = ()
    registered: tuple[Registered, ...] = ()
    kind: str | None = None
    serial: int | None = None
    licenses: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()
    templates: tuple[str, ...] = ()  # SHA-256 of each chat template
    trial: Trial | None = None
    approval: Approval | None = None
    source: Source | None = None
    time: str | None = None


class Model(Struct, frozen=True):
    """A checked model in a folder that a loader can open, each file under its own name."""

    name: str
    digest: str
    path: str
    files: tuple[FileResult, ...]
    inspection: Inspection


class Registration(Struct, frozen=True):
    """How one installed name stands with one runtime."""

    runtime: str  # the runtime's kind
    target: str  # its URL or folder, so that a model can be taken out after the policy has changed
    name: str
    digest: str
    state: Literal["registered", "pending", "unsupported"]
    alias: str  # the name in the runtime's own terms
    receipt: str = ""  # the runtime's own mark of what we put there, which proves it ours
    findings: tuple[Finding, ...] = ()
