"""llama-cpp-python's OpenAI-compatible server: `python -m llama_cpp.server --config_file DIR/config.json`.

Settings that an admin adds to the file, at the top or in one of our entries, are kept.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from modelintake.core import limits
from modelintake.core.errors import UsageError
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Format
from modelintake.core.results import Model
from modelintake.runtimes.folders import FOREIGN, FolderRuntime, drop_drafts
from modelintake.runtimes.protocol import Down, NotNow, Unsupported
from modelintake.system.files import decode, read_bounded, sync_folder, write_durably
from modelintake.trial import parts

ModelSettings = dict[str, Any]


class _Served(msgspec.Struct):
    id: str


class _ServedList(msgspec.Struct):
    data: list[_Served]


@dataclass
class _Draft:
    settings: dict[str, Any]
    entries: dict[str, list[ModelSettings]]  # by alias
    is_changed: bool = False


class LlamaCppPython(FolderRuntime):
    kind = "llama-cpp-python"
    default_folder = "llama-cpp-python"
    formats: tuple[Format, ...] = ("gguf",)
    _listed: dict[str, str] | None = None  # what `marks` last gave
    _draft: _Draft | None = None  # this and the next are read once in a batch, when first needed
    _served: set[str] | None = None

    @property
    def config(self) -> Path:
        return self.folder / "config.json"

    def alias(self, name: str) -> str:
        return name

    def marks(self) -> dict[str, str]:
        held: dict[str, str] = {}
        for entry in self._read()[1]:
            held[_alias(entry)] = FOREIGN if _alias(entry) in held else self._mark(entry)
        self._listed = held
        return held

    def intact(self, alias: str, model: Model) -> bool:
        return (self._listed or self.marks()).get(alias) == model.tree

    @contextmanager
    def batch(self) -> Iterator[None]:
        self._draft = self._served = None
        yield
        self._save()

    def add(
        self, alias: str, model: Model, base: Model | None, claim: Callable[[str], None]
    ) -> list[Finding]:
        if model.inspection.kind == "projector":
            raise Unsupported("It has no use for a lone projector.")
        if model.inspection.kind == "adapter" and not base:
            raise Unsupported("The adapter's base model is not installed. It will be added once that is.")
        self.claim_tree(model, claim)
        draft = self._drafted()
        draft.is_changed = True
        entry = draft.entries.setdefault(alias, [{"model_alias": alias}])[0]
        entry.pop("lora_path", None)
        entry["model"] = _first_file(base or model)
        if base:
            entry["lora_path"] = _first_file(model)
        if parts.only_embeds(model):
            entry["embedding"] = True
        self._confirm(alias, served=True)
        if not model.inspection.projectors:
            return []
        return [
            finding("runtime-note", "llama-cpp-python serves this model without its projector: text only.")
        ]

    def remove(self, alias: str, marks: Collection[str]) -> None:
        draft = self._drafted()
        entries = draft.entries.get(alias, [])
        kept = draft.entries[alias] = [entry for entry in entries if self._mark(entry) not in marks]
        draft.is_changed |= kept != entries
        if not kept:
            del draft.entries[alias]
        if marks and not kept:
            with suppress(Down):
                self._confirm(alias, served=False)

    def tidy(self) -> None:
        drop_drafts(self.folder)

    def ping(self) -> None:
        self.server.json("GET", "/v1/models", _ServedList)

    def _mark(self, entry: ModelSettings) -> str:
        return self.mark_of(str(entry.get("lora_path") or entry.get("model")))

    def _drafted(self) -> _Draft:
        if self._draft is None:
            settings, entries = self._read()
            self._draft = _Draft(settings, {})
            for entry in entries:
                self._draft.entries.setdefault(_alias(entry), []).append(entry)
        return self._draft

    def _save(self) -> None:
        if self._draft and self._draft.is_changed:
            self._listed = None
            self._write(self._draft.settings, [one for same in self._draft.entries.values() for one in same])

    def _read(self) -> tuple[dict[str, Any], list[ModelSettings]]:
        try:
            text = decode(read_bounded(self.config, limits.RUNTIME_REPLY_BYTES))
            settings = msgspec.json.decode(text, type=dict[str, Any])
            return settings, msgspec.convert(settings.pop("models", []), list[ModelSettings])
        except FileNotFoundError:
            return {}, []
        except (ValueError, UsageError) as error:
            raise NotNow(
                f"{self.config} cannot be read ({error}).", "Correct the file, or delete it."
            ) from error

    def _write(self, settings: dict[str, Any], entries: list[ModelSettings]) -> None:
        """The server cannot start with no model, so then there is no file. A change restarts it."""
        if (settings, entries) == self._read():
            return
        if settings or entries:
            data = msgspec.json.format(msgspec.json.encode({**settings, "models": entries}), indent=2)
            write_durably(self.config, data + b"\n")
        else:
            self.config.unlink()
            sync_folder(self.folder)

    def _confirm(self, alias: str, *, served: bool) -> None:
        if self.url:
            if self._served is None:
                self._served = {model.id for model in self.server.json("GET", "/v1/models", _ServedList).data}
            if (alias in self._served) != served:
                raise NotNow(f"The server at {self.url} reads its config only at start.", "Restart it.")


def _alias(entry: ModelSettings) -> str:
    return str(entry.get("model_alias") or entry.get("model"))


def _first_file(model: Model) -> str:
    return str(Path(model.path, parts.weights(model)[0]))
