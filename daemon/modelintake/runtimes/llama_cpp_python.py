"""llama-cpp-python's OpenAI-compatible server: `python -m llama_cpp.server --config_file DIR/config.json`.

Settings that an admin adds to the file, at the top or in one of our entries, are kept.
"""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from modelintake.core import limits
from modelintake.core.errors import UsageError
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Format, GgufTraits
from modelintake.core.results import Model
from modelintake.runtimes import client_lines, serving
from modelintake.runtimes.folders import FOREIGN, FolderRuntime, drop_drafts
from modelintake.runtimes.protocol import Down, NotNow, Unsupported
from modelintake.system.files import decode, read_bounded, sync_folder, write_durably
from modelintake.trial import parts

ModelSettings = dict[str, Any]

_CHOICES = ".chosen.json"
_SERVERS_CONTEXT, _LONGEST_CONTEXT = 2048, 32768
_CACHE_SHARE = 4  # the context's cache may take a quarter of the memory that the weights leave


class _Choice(msgspec.Struct):
    """What we put in an entry. Whatever differs there is the admin's."""

    settings: ModelSettings
    ran: bool = True


class _Served(msgspec.Struct):
    id: str


class _ServedList(msgspec.Struct):
    data: list[_Served]


@dataclass
class _Draft:
    settings: dict[str, Any]
    entries: dict[str, list[ModelSettings]]  # by alias
    choices: dict[str, _Choice]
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

    def client_line(self, alias: str, model: Model) -> str:
        return client_lines.curl(self.url or "http://127.0.0.1:8000", self.key_file, alias, model)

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
        served = serving.for_llama_cpp(model, base)
        if served.traits.task == "ranking":
            raise Unsupported("Its server has no call that ranks. llama-server has one.")
        # A build without libmtmd dies of a projector, and that handler needs the model's own template.
        sees = model.tried_on == "image" and served.traits.has_template
        if model.inspection.kind == "projector" and not sees:
            raise Unsupported("It is given a projector only after the trial has looked at an image with it.")
        chosen = _settings_for(served, sees=sees)
        if model.inspection.kind == "adapter":
            chosen["lora_path"] = _first_file(model)
        self.claim_tree(model, claim)
        draft = self._drafted()
        draft.is_changed = True
        same = draft.entries.setdefault(alias, [{}])
        same[0] = {"model_alias": alias} | chosen | self._admins(same[0], draft.choices.get(alias))
        draft.choices[alias] = _Choice(chosen, ran=bool(model.tried_on))
        self._confirm(alias, served=True)
        notes = serving.notes(model, served, self.kind)
        if served.projector and not sees:
            notes.append("llama-cpp-python serves this model without its projector: text only.")
        return [finding("runtime-note", note) for note in notes]

    def remove(self, alias: str, marks: Collection[str]) -> None:
        draft = self._drafted()
        entries = draft.entries.get(alias, [])
        kept = draft.entries[alias] = [entry for entry in entries if self._mark(entry) not in marks]
        draft.is_changed |= kept != entries
        if not kept:
            del draft.entries[alias]
            draft.is_changed |= draft.choices.pop(alias, None) is not None
        if marks and not kept:
            with suppress(Down):
                self._confirm(alias, served=False)

    def tidy(self) -> None:
        drop_drafts(self.folder)

    def ping(self) -> None:
        self.server.json("GET", "/v1/models", _ServedList)

    def _mark(self, entry: ModelSettings) -> str:
        """An adapter, or a projector of ours, gives the entry its mark."""
        main = self.mark_of(str(entry.get("lora_path") or entry.get("model")))
        projector = self.mark_of(str(entry.get("clip_model_path")))
        return main if entry.get("lora_path") or FOREIGN in (main, projector) else projector

    def _drafted(self) -> _Draft:
        if self._draft is None:
            settings, entries = self._read()
            self._draft = _Draft(settings, {}, self._read_choices())
            for entry in entries:
                self._draft.entries.setdefault(_alias(entry), []).append(entry)
        return self._draft

    def _save(self) -> None:
        if self._draft and self._draft.is_changed:
            self._listed = None
            choices = self._draft.choices
            entries = [one for same in self._draft.entries.values() for one in same]
            # The server loads its first model at start, and exits if it cannot.
            entries.sort(key=lambda entry: not choices.get(_alias(entry), _Choice({})).ran)
            self._write(self._draft.settings, entries)
            self._write_choices(choices)

    def _admins(self, entry: ModelSettings, before: _Choice | None) -> ModelSettings:
        """The settings in an entry that we did not put there."""
        ours = before.settings if before else {}
        files = {"model", "lora_path"}
        if self.mark_of(str(entry.get("clip_model_path"))) != FOREIGN:
            files.add("clip_model_path")
        return {key: value for key, value in entry.items() if key not in files and ours.get(key) != value}

    def _read_choices(self) -> dict[str, _Choice]:
        """Without this file, every setting passes for the admin's, and is kept."""
        try:
            data = read_bounded(self.folder / _CHOICES, limits.RUNTIME_REPLY_BYTES)
            return msgspec.json.decode(data, type=dict[str, _Choice])
        except (FileNotFoundError, ValueError, UsageError):
            return {}

    def _write_choices(self, choices: dict[str, _Choice]) -> None:
        if not choices:
            (self.folder / _CHOICES).unlink(missing_ok=True)
        elif choices != self._read_choices():
            write_durably(self.folder / _CHOICES, msgspec.json.encode(choices))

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


def context_length(traits: GgufTraits, spare_memory: int) -> int:
    """The model's own, as far as the memory that its weights leave allows."""
    affordable = spare_memory // _CACHE_SHARE // max(traits.cache_bytes, 1) // 1024 * 1024
    longest = _LONGEST_CONTEXT if traits.task == "text" else _SERVERS_CONTEXT
    return min(traits.context or _SERVERS_CONTEXT, longest, max(affordable, _SERVERS_CONTEXT))


def _settings_for(served: serving.Served, *, sees: bool) -> ModelSettings:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    tokens = context_length(served.traits, memory - parts.weight_bytes(served.whole))
    settings: ModelSettings = {"model": _first_file(served.whole), "n_ctx": tokens}
    if tokens > _SERVERS_CONTEXT:
        settings["logits_all"] = False  # or it keeps a score for every word at every position
    if served.traits.task == "embedding":  # an encoder must see its whole input in one batch
        settings |= {"embedding": True, "n_batch": tokens, "n_ubatch": tokens}
    if sees and served.projector:
        holder, path = served.projector
        settings |= {"chat_format": "mtmd", "clip_model_path": str(Path(holder.path, path))}
    return settings


def _alias(entry: ModelSettings) -> str:
    return str(entry.get("model_alias") or entry.get("model"))


def _first_file(model: Model) -> str:
    return str(Path(model.path, parts.weights(model)[0]))
