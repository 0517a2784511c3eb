"""A model on its way in: its staged files, and what inspection found in them."""

import hashlib
from collections.abc import Iterable
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from modelintake.core.findings import Finding

Format = Literal["safetensors", "gguf"]
Language = Literal["jinja", "go"]  # of a chat template
# How a file's part in its model differs from what release a3dfdd8 made of the same delivery: that release did
# not install an "added" file, and did install a "dropped" one. Either changes the digest.
Change = Literal["added", "dropped"]
# Which files make the model: today's; today's without the added ones; or exactly those of a3dfdd8.
Edition = Literal["current", "narrowed", "former"]

# A repository of a tokenizer or of configs. A Hub download is known to be "whole". Any other could be a model
# whose weights were left behind, and is "unproven" until a signature or a pin vouches for it.
Weightless = Literal["whole", "unproven"]

# Where a model from an Ollama store keeps its other layers. Loaders read these.
OLLAMA_TEMPLATE = "ollama/template"
OLLAMA_SYSTEM = "ollama/system"
OLLAMA_PARAMETERS = "ollama/params.json"
OLLAMA_RENDERER = "ollama/renderer.json"  # the store's config, of which the renderer and the parser are read
OLLAMA_MODELFILE = "ollama/modelfile.txt"  # a Modelfile as it came, of which only the data lines are read


class Source(Struct, frozen=True):
    """Where a delivery came from."""

    kind: Literal["usb", "drop", "import"]
    location: str
    vendor: str = ""
    serial: str = ""
    label: str = ""
    owner: str | None = None  # who owned the dropped files


class Role(StrEnum):
    CONTENT = "content"  # inspected, and installed if it passes
    EVIDENCE = "evidence"  # a checksum list, a signature, download bookkeeping or the package's manifest
    ASIDE = "aside"  # code, or weights in a refused format: never parsed, never installed


class Piece(Struct, frozen=True):
    origin: str
    size: int


class StagedFile(Struct, frozen=True):
    """One file of a candidate. Paths use `/` and are valid Unicode."""

    path: str  # its clean name inside the model; unique within one candidate
    origin: str  # its name as delivered, from the delivery's top; for a joined file, the whole's name
    role: Role
    size: int
    sha256: str | None = None  # None, like `blob`, for a file that is recorded and not copied
    blob: str | None = None  # its name in the staging folder, made by us
    pieces: tuple[Piece, ...] = ()  # what it was joined from, in order
    claimed: str | None = None  # the digest that its layout gives it: `sha256:HEX` or `git:HEX`
    late: bool = False  # evidence that came after the model: it can vouch for it, never condemn it
    change: Change | None = None


class Archive(Struct, frozen=True):
    """What a model was unpacked from. A SHA-256 of this stands for every file in it."""

    origin: str
    sha256: str


class FormerModel(Struct, frozen=True):
    """A part of a repository that release a3dfdd8 took for a model of its own."""

    name: str
    origin: str
    paths: dict[str, str]  # for each of its files, the path that it had in that model


class Staged(Struct, frozen=True):
    """One candidate, copied into private staging."""

    name: str  # a valid model name, from the layout, the folder or the file
    origin: str  # its folder or main file, from the delivery's top
    files: tuple[StagedFile, ...]
    findings: tuple[Finding, ...] = ()  # what finding and staging saw
    variant: str | None = None  # set where one folder holds several quantisations; part of `name` too
    archive: Archive | None = None
    revisions: tuple[str, ...] = ()  # the commit and the tags that its layout shows
    former: tuple[FormerModel, ...] = ()
    weightless: Weightless | None = None
    private: bool = False  # see `private_names`
    records: tuple[StagedFile, ...] = ()  # a downloader's own files, copied only so that `recover` has them

    @property
    def with_records(self) -> tuple[StagedFile, ...]:
        return (*self.files, *self.records)


class ValueScan(Struct, frozen=True):
    """What one pass over a weight file's bytes found in its tensor values."""

    sha256: str
    findings: tuple[Finding, ...] = ()


class Use(StrEnum):
    WEIGHTS = "weights"
    COMPANION = "companion"  # any other file that a loader reads
    DOCUMENT = "document"  # installed for people: the card, the licence


class Template(Struct, frozen=True):
    file: str
    sha256: str
    refusals: tuple[Finding, ...] = ()  # they count unless the policy allows this hash
    holds: tuple[Finding, ...] = ()  # and so do these


class Mention(Struct, frozen=True):
    """`ORG/` before the model's own name, in one of its files."""

    name: str
    file: str
    is_base: bool = False  # there it is what the model was made from


class GgufTraits(Struct, frozen=True):
    """What decides how a GGUF model is served, and where. A size is 0 if the file does not state it."""

    task: Literal["text", "embedding", "ranking"] = "text"
    pooled: bool = False  # it says how its tokens' vectors become one
    layers: int = 0
    width: int = 0  # of a projector: the width of the model that it is made for
    context: int = 0
    cache_bytes: int = 0  # memory for each token of context
    has_tokenizer: bool = False
    has_template: bool = False
    uses_tools: bool = False  # its chat template does
    expects_images: bool = False
    has_projector: bool = False  # in the same file, as only Ollama lays it out
    projector: str | None = None  # the path of the one that runtimes are given
    ollama_only: str | None = None  # any other reason why Ollama loads it and llama.cpp does not
    not_for_llama: str | None = None  # why neither does

    @property
    def ollamas_own(self) -> str | None:
        """Why only Ollama loads it."""
        return "it holds its projector in the same file" if self.has_projector else self.ollama_only

    def fits(self, model: "GgufTraits") -> bool:
        """Whether this projector's width allows it to be that model's."""
        return not (self.width and model.width) or self.width == model.width


class Inspection(Struct, frozen=True):
    format: Format | None = None
    # A "repository" has no weights at its top: they are in sub-folders, or it has none.
    kind: Literal["model", "adapter", "projector", "pipeline", "repository"] = "model"
    uses: dict[str, Use] = {}  # by path; a file that is not listed is not installed
    findings: tuple[Finding, ...] = ()
    templates: tuple[Template, ...] = ()
    architectures: tuple[str, ...] = ()  # `model_type` or `general.architecture` first, then class names
    licenses: tuple[str, ...] = ()
    license_file: str | None = None  # the path that `licenses` was read from
    card: str | None = None  # the path of the model card
    card_problem: str | None = None  # why the licence in the card could not be read
    mentions: tuple[Mention, ...] = ()
    base: str | None = None  # an adapter's base model, as the adapter names it
    projectors: tuple[str, ...] = ()  # the paths among the weights that are GGUF projectors
    needs: tuple[str, ...] = ()  # the other repositories that its findings name
    gguf: GgufTraits | None = None  # also None for a model that release a3dfdd8 inspected
    edition: Edition = "current"
    dropped: tuple[str, ...] = ()  # paths that release a3dfdd8 gave to a loader, and that are not in `uses`


class Identity(Struct, frozen=True):
    """What a model is, whatever its files are called."""

    digest: str
    content: str  # a hash of the hashes of the files that a loader reads
    weights: frozenset[str]  # the SHA-256 of each weight file, projectors aside
    archive: str | None = None  # the SHA-256 of the archive that it came in

    def shares_weights(self, other: "Identity") -> bool:
        """Whether one has all of the other's weight files."""
        return self.weights <= other.weights or other.weights <= self.weights


def digest_of(files: Iterable[tuple[str, str]]) -> str:
    """The model digest: SHA-256 over a version line and the sorted (path, SHA-256) pairs."""
    listing = "".join(f"{sha256} {len(path.encode())} {path}\n" for path, sha256 in sorted(files))
    return hashlib.sha256(f"modelintake model v1\n{listing}".encode()).hexdigest()
