"""One staged model under inspection: its files, what each is for, and what the rules have found so far."""

import hashlib
import posixpath
from pathlib import Path
from typing import BinaryIO

from modelintake.core import filenames, kinds, limits, names
from modelintake.core.errors import Refusal
from modelintake.core.findings import Finding, tidy
from modelintake.core.model import Edition, Format, Language, Role, Staged, Template, Use
from modelintake.formats import templates
from modelintake.formats.layout import over_limit
from modelintake.formats.report import Report


class Contents:
    def __init__(self, folder: str, staged: Staged, edition: Edition = "current") -> None:
        self._folder = Path(folder)
        self._reports: dict[str | None, Report] = {}
        self._checked_templates: dict[tuple[str, bytes], Template] = {}
        self._edition = edition
        self.needs: dict[str, None] = {}
        content = [file for file in staged.files if file.role is Role.CONTENT]
        without = {"current": ("dropped",), "narrowed": ("added", "dropped"), "former": ("added",)}[edition]
        self.files = {file.path: file for file in content if file.change not in without}
        self.dropped = [f.path for f in content if f.change == "dropped" and f.path not in self.files]
        self.aside = [file.path for file in staged.files if file.role is Role.ASIDE]
        # Staging has said what is wrong with these, so no rule calls them missing.
        self.delivered = {*self.files, *(item.file for item in staged.findings if item.effect == "refuse")}
        self.format = "safetensors" if staged.weightless else _format(list(self.files))
        # A name only says which test a file must pass. One that fails stays listed, with its refusal.
        self.uses = {path: use for path in sorted(self.files) if (use := _use(path, self.format))}
        self.folders = {parent.as_posix() for path in self.uses for parent in Path(path).parents}

    def paths(self, use: Use) -> list[str]:
        return [path for path, its_use in self.uses.items() if its_use is use]

    def open(self, path: str) -> BinaryIO:
        return (self._folder / str(self.files[path].blob)).open("rb")

    def head(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read(kinds.HEAD_BYTES)

    def read(self, path: str, most: int) -> bytes:
        if self.files[path].size > most:
            raise over_limit("bytes", most)
        with self.open(path) as file:
            return file.read(most)

    def report(self, path: str | None) -> Report:
        return self._reports.setdefault(path, Report(path))

    def leave_out(self, path: str, why: str) -> None:
        self.uses.pop(path, None)
        self.report(path).add("set-aside", why)

    def drop(self, path: str, why: str) -> bool:
        """`leave_out`, for a file that release a3dfdd8 installed. False if this edition keeps it."""
        if self._edition == "former":
            return False
        self.leave_out(path, why)
        if self.files[path].change != "added":
            self.dropped.append(path)
        return True

    def need(self, name: object) -> None:
        """Record that a finding names this other repository, so that the box can say whether it has it."""
        if isinstance(name, str) and names.is_name(name) and len(self.needs) < limits.HUB_NAMES:
            self.needs[name] = None

    def holds(self, beside: str, value: object) -> bool:
        """Whether a setting in the file `beside` is a safe path within the model.

        A document does not count, since the model digest leaves it out.
        """
        if not isinstance(value, str) or escapes(value):
            return False
        path = posixpath.normpath(posixpath.join(posixpath.dirname(beside), value))
        return self.uses.get(path) in (Use.WEIGHTS, Use.COMPANION) or path in self.folders

    def check_template(self, path: str, label: str, source: bytes, language: Language = "jinja") -> None:
        key = path, hashlib.sha256(source).digest()
        if key in self._checked_templates:
            return
        if len(self._checked_templates) >= limits.TEMPLATES:
            raise Refusal("over-limit", f"The model has more than {limits.TEMPLATES:,} chat templates.")
        if language == "go":
            template = Template(path, key[1].hex())
        else:
            template = templates.check(source, path, label, self.report(path))
        if not template.refusals:  # what reaches for Python is never rendered
            from modelintake.formats import triggers

            template = triggers.check(template, source.decode(), language, label)
        self._checked_templates[key] = template

    @property
    def templates(self) -> tuple[Template, ...]:
        return tuple(self._checked_templates.values())

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tidy(item for report in self._reports.values() for item in report.findings)


def escapes(path: str) -> bool:
    """Whether a loader could take this for somewhere outside the folder that it is joined to."""
    return path.startswith(("/", "~")) or ".." in path.split("/") or any(char in path for char in "\\\0:")


def _format(paths: list[str]) -> Format | None:
    if any(path.endswith(".safetensors") for path in paths):
        return "safetensors"
    if any(path.endswith(".gguf") for path in paths):
        return "gguf"
    return "safetensors" if any(map(filenames.is_index_name, paths)) else None


def _use(path: str, form: Format | None) -> Use | None:
    if form and path.endswith(f".{form}"):
        return Use.WEIGHTS
    if filenames.is_code_name(path) or filenames.is_refused_weights_name(path):
        return None
    if path in filenames.OLLAMA_LAYERS or filenames.is_companion_name(path):
        return Use.COMPANION
    return Use.DOCUMENT if filenames.is_document_name(path) else None
