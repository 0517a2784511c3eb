"""Two models side by side, and how they differ. The field names of `Comparison` are a public contract."""

import os
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from modelintake.core.model import Staged, Use
from modelintake.core.results import Model

Aspect = Literal["weights", "template", "tokenizer", "settings", "files"]
WeightsVerdict = Literal[
    "identical", "consistent-rounding", "edited", "fine-tuned", "unrelated", "cannot-tell"
]

# The `where` of the differences that callers look for.
SYSTEM_PROMPT = "system prompt"  # in the part `template`
LICENCE = "licence"  # in the part `files`


class SideFile(Struct, frozen=True):
    path: str  # its name inside the model
    location: str | int  # where its bytes are on this machine: a path, or an open descriptor
    sha256: str | None = None  # if it is known without reading the file


class Side(Struct, frozen=True):
    """One of the two models: a name to show, and the files that would be installed."""

    name: str
    files: tuple[SideFile, ...]
    code: tuple[SideFile, ...] | None = None  # None for a model from the box, which keeps none
    left_out: tuple[str, ...] = ()  # the paths of its other files

    @classmethod
    def installed(cls, model: Model) -> "Side":
        files = (SideFile(f.path, os.path.join(model.path, f.path), f.sha256) for f in model.files)
        return cls(model.name, tuple(files))

    @classmethod
    def staged(cls, name: str, folder: os.PathLike[str], staged: Staged, uses: Mapping[str, Use]) -> "Side":
        """A model whose files lie in `folder` under their blob names."""
        kept = (file for file in staged.files if file.path in uses and file.blob)
        return cls(name, tuple(SideFile(f.path, os.path.join(folder, str(f.blob)), f.sha256) for f in kept))


class Difference(Struct, frozen=True, omit_defaults=True):
    """`where` and `message` are escaped. `added` and `removed` are as the model has them."""

    part: Aspect
    where: str  # a tensor, a template's name, a token's id, a setting or a file
    message: str  # says how B differs from A
    rows: tuple[int, ...] = ()  # of a tensor: the first of those that changed
    added: tuple[str, ...] = ()  # of a template or a prompt: the text that only B has
    removed: tuple[str, ...] = ()  # and that only A has


class WeightsOutcome(Struct, frozen=True):
    verdict: WeightsVerdict
    summary: str
    original: str = "A"


class Comparison(Struct, frozen=True, kw_only=True):
    a: str
    b: str
    weights: WeightsVerdict | None  # None where the caller skipped them
    summary: str = ""  # the evidence for that verdict, in a sentence
    original: str = "A"  # or "B", where the weights of A were found to be a rounding of those of B
    differences: tuple[Difference, ...] = ()
    unchecked: tuple[Difference, ...] = ()  # what could not be compared, and why
    notes: tuple[str, ...] = ()  # what differs as a conversion makes it differ
    cannot_see: tuple[str, ...] = ()  # what the method cannot find in any pair of this kind

    @property
    def exit_code(self) -> int:
        """1 for a difference, else 2 if something could not be compared, else 0."""
        return 1 if self.differences else 2 if self.unchecked else 0


class CompareRequest(Struct, frozen=True):
    a: Side
    b: Side
    weights: bool
