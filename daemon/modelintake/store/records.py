"""The ledger's JSON records, as they are stored.

These types are the stored format. The product's own types are made from them by field name, so either side
can gain a field alone. A field or a finding code that this release does not know is passed over on reading,
and kept when the record is written again. Every field that was added after format 1 has a default.
"""

from functools import cache, lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from modelintake.core.model import Source
from modelintake.core.results import Model, Registration, Result
from modelintake.core.stored import keep_unknown
from modelintake.policy.facts import Facts, Release
from modelintake.system.root import Root

T = TypeVar("T")


class StoredFinding(Struct):
    code: str
    effect: str
    file: str | None
    message: str
    fix: str


class StoredSource(Struct):
    kind: str
    location: str
    vendor: str = ""
    serial: str = ""
    label: str = ""
    owner: str | None = None


class StoredTrial(Struct):
    outcome: str
    findings: tuple[StoredFinding, ...] = ()
    loader: str | None = None
    answer: str | None = None
    tokens_per_second: float | None = None
    peak_memory: int | None = None
    seconds: float | None = None
    task: str | None = None


class StoredFile(Struct):
    path: str
    size: int
    sha256: str | None
    installed: bool


class StoredRegistered(Struct):
    runtime: str
    name: str


class StoredAlias(Struct):
    name: str
    file: str | None = None
    by: str | None = None


class StoredApproval(Struct):
    by: str
    reason: str
    waived: tuple[str, ...]
    sha256: tuple[str, ...] = ()
    earlier: "tuple[StoredApproval, ...]" = ()


class StoredResult(Struct, kw_only=True):
    id: int | None = None
    name: str
    format: str | None = None
    digest: str | None = None
    verdict: str
    evidence: str = "none"
    signer: str | None = None
    key: str | None = None
    path: str | None = None
    findings: tuple[StoredFinding, ...] = ()
    files: tuple[StoredFile, ...] = ()
    registered: tuple[StoredRegistered, ...] = ()
    kind: str | None = None
    serial: int | None = None
    repo: str | None = None
    commit: str | None = None
    aliases: tuple[StoredAlias, ...] = ()
    revisions: tuple[str, ...] = ()
    licenses: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()
    templates: tuple[str, ...] = ()
    trial: StoredTrial | None = None
    approval: StoredApproval | None = None
    pending_approvals: tuple[StoredApproval, ...] = ()
    source: StoredSource | None = None
    time: str | None = None


class StoredPiece(Struct):
    origin: str
    size: int


class StoredStagedFile(Struct):
    path: str
    origin: str
    role: str
    size: int
    sha256: str | None = None
    blob: str | None = None
    pieces: tuple[StoredPiece, ...] = ()
    claimed: str | None = None
    late: bool = False
    change: str | None = None


class StoredFormerModel(Struct):
    name: str
    origin: str
    paths: dict[str, str]


class StoredArchive(Struct):
    origin: str
    sha256: str


class StoredStaged(Struct):
    name: str
    origin: str
    files: tuple[StoredStagedFile, ...]
    findings: tuple[StoredFinding, ...] = ()
    variant: str | None = None
    archive: StoredArchive | None = None
    revisions: tuple[str, ...] = ()
    former: tuple[StoredFormerModel, ...] = ()
    weightless: str | None = None
    private: bool = False
    records: tuple[StoredStagedFile, ...] = ()


class StoredTemplate(Struct):
    file: str
    sha256: str
    refusals: tuple[StoredFinding, ...] = ()
    holds: tuple[StoredFinding, ...] = ()


class StoredMention(Struct):
    name: str
    file: str
    is_base: bool = False


class StoredGgufTraits(Struct):
    task: str = "text"
    pooled: bool = False
    layers: int = 0
    width: int = 0
    context: int = 0
    cache_bytes: int = 0
    has_tokenizer: bool = False
    has_template: bool = False
    uses_tools: bool = False
    expects_images: bool = False
    has_projector: bool = False
    projector: str | None = None
    ollama_only: str | None = None
    not_for_llama: str | None = None


class StoredInspection(Struct):
    format: str | None = None
    kind: str = "model"
    uses: dict[str, str] = {}
    findings: tuple[StoredFinding, ...] = ()
    templates: tuple[StoredTemplate, ...] = ()
    architectures: tuple[str, ...] = ()
    licenses: tuple[str, ...] = ()
    license_file: str | None = None
    card: str | None = None
    card_problem: str | None = None
    mentions: tuple[StoredMention, ...] = ()
    base: str | None = None
    projectors: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    gguf: StoredGgufTraits | None = None
    edition: str = "former"
    dropped: tuple[str, ...] = ()


class StoredSplit(Struct):
    path: str
    size: int
    sha256: str
    pieces: tuple[str, ...]


class StoredStatement(Struct):
    model: str
    original: str
    digest: str
    weights: str
    differs: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()


class StoredConvertedFile(Struct):
    path: str
    source: str
    source_sha256: str


class StoredPackage(Struct, kw_only=True):
    format: int = 1
    name: str
    serial: int
    repo: str | None = None
    commit: str | None = None
    tags: tuple[str, ...] = ()
    split: tuple[StoredSplit, ...] = ()
    against: tuple[StoredStatement, ...] = ()
    converted: tuple[StoredConvertedFile, ...] = ()


class StoredSignature(Struct):
    file: str
    key: str
    covers: tuple[str, ...]
    package: StoredPackage | None = None
    variant: str | None = None
    evidence: tuple[str, ...] = ()


class StoredVouching(Struct):
    findings: tuple[StoredFinding, ...] = ()
    checksummed: tuple[str, ...] = ()
    signatures: tuple[StoredSignature, ...] = ()
    package: StoredPackage | None = None
    used: tuple[str, ...] = ()


class StoredFacts(Struct):
    source: StoredSource
    staged: StoredStaged
    inspection: StoredInspection
    vouching: StoredVouching
    findings: tuple[StoredFinding, ...] = ()
    given_name: str | None = None
    original: "StoredFacts | None" = None
    earlier: tuple[int, ...] = ()


class StoredRelease(Struct):
    digest: str
    key: str | None = None
    serial: int | None = None


class StoredModel(Struct):
    name: str
    digest: str
    path: str
    files: tuple[StoredFile, ...]
    inspection: StoredInspection


class StoredRegistration(Struct):
    runtime: str
    target: str
    name: str
    digest: str
    state: str
    alias: str
    receipt: str = ""
    findings: tuple[StoredFinding, ...] = ()
    holds: tuple[str, ...] = ()
    bases: tuple[str, ...] = ()
    cause: str | None = None


STORED: dict[type, type] = {
    Result: StoredResult,
    Facts: StoredFacts,
    Release: StoredRelease,
    Model: StoredModel,
    Registration: StoredRegistration,
    Source: StoredSource,
}


def stored(value: object) -> Any:
    """A value of one of the types in `STORED`, in its stored type."""
    return msgspec.convert(msgspec.to_builtins(value), STORED[type(value)])


def dump(value: object, over: str | None = None) -> str:
    """The text to store. What this release does not know in `over`, the text that it replaces, is kept."""
    record = stored(value)
    return msgspec.json.encode(keep_unknown(record, msgspec.json.decode(over)) if over else record).decode()


def load(text: str, kind: type[T]) -> T:
    return msgspec.convert(_decoder(STORED[kind]).decode(text), kind, from_attributes=True)


@cache
def _decoder(kind: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


@lru_cache(maxsize=256)  # each intake goes through the installed models several times
def load_model(stored: str, root: Root, tree: str) -> Model:
    """With the path that it has now, since a root may be moved."""
    return replace(load(stored, Model), path=str(root.models / tree))
