"""llama.cpp's server in router mode: `llama-server --models-dir DIR`. Each model is a folder of links."""

import os
import re
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from modelintake.core import limits
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Format
from modelintake.core.results import Model
from modelintake.runtimes import client_lines, serving
from modelintake.runtimes.folders import FOREIGN, FolderRuntime, children, make_folder
from modelintake.runtimes.llama_presets import Presets
from modelintake.runtimes.protocol import Down, NotNow, Unsupported
from modelintake.runtimes.target import LATER
from modelintake.system import pulse
from modelintake.system.files import remove_tree, rename_durably, sync_folder
from modelintake.trial import parts

# The server lists dot-folders too, but looks only one level deep, so entries are built two levels down.
_WORKSHOP = ".modelintake"
_PROJECTOR = "mmproj.gguf"
_SIDECAR = re.compile(r"mmproj|-of-|^(?:mtp|dflash|dspark)-")  # names that it takes for a part of a model
_RUNNING = ("loading", "loaded", "sleeping")
_SWITCHES = {"embedding": ("--embeddings", "--embedding"), "ranking": ("--reranking", "--rerank")}


class _Status(Struct):
    value: str = "unloaded"
    args: list[str] = []


class _RoutedModel(Struct):
    id: str
    status: _Status | None = None


class _RoutedModels(Struct):
    data: list[_RoutedModel] | None = None


class LlamaServer(FolderRuntime):
    kind = "llama-server"
    default_folder = "llama"
    formats: tuple[Format, ...] = ("gguf",)

    def alias(self, name: str) -> str:
        return name.replace("/", "--")

    @property
    def presets(self) -> Presets:
        """The file must be there when the server starts, and is no model, so it lies apart from them."""
        is_usual = self.folder == self.root.runtimes / self.default_folder
        name = self.default_folder if is_usual else self.target.strip("/").replace("/", "--")
        return Presets(self.root.state / "presets" / f"{name}.ini")

    def lay_out(self) -> None:
        super().lay_out()
        self.presets.lay_out()

    def client_line(self, alias: str, model: Model) -> str:
        return client_lines.curl(self.url or "http://127.0.0.1:8080", self.key_file, alias, model)

    def marks(self) -> dict[str, str]:
        held, loose = {}, {}
        for entry in children(self.folder):
            if entry.is_dir() and entry.name != _WORKSHOP:
                if mark := self._mark(entry):
                    held[entry.name] = mark
            elif entry.suffix == ".gguf":
                loose[entry.stem] = FOREIGN
        return held | loose

    def _mark(self, entry: Path) -> str | None:
        """A projector that was joined to another tree's model gives the entry its mark."""
        marks = {link.name: self.mark_of_link(link) for link in children(entry)}
        if not marks:
            return None
        weights = {mark for name, mark in marks.items() if name != _PROJECTOR}
        if entry.is_symlink() or FOREIGN in marks.values() or len(weights) > 1:
            return FOREIGN
        return marks.get(_PROJECTOR) or weights.pop()

    def intact(self, alias: str, model: Model) -> bool:
        found, traits = self._found(alias), model.inspection.gguf
        if model.inspection.kind == "projector":
            return _PROJECTOR in found and len(found) > 1
        if traits is None:  # the first release chose its projector, which is not worth a parser's start
            found.pop(_PROJECTOR, None)
        projector = (model, traits.projector) if traits and traits.projector else None
        has_preset = traits is None or self.presets.has(alias, traits.task)
        return has_preset and found == self._links(alias, model, projector)

    def add(
        self, alias: str, model: Model, base: Model | None, claim: Callable[[str], None]
    ) -> list[Finding]:
        if model.inspection.kind == "adapter":
            raise Unsupported("Its models folder has no place for a lone adapter.")
        served = serving.for_llama_cpp(model, base)
        self.claim_tree(model, claim)
        if (links := self._links(alias, served.whole, served.projector)) != self._found(alias):
            new = self.folder / _WORKSHOP / "new"
            remove_tree(new.parent)
            make_folder(new)
            for name, target in links.items():
                (new / name).symlink_to(target)
            sync_folder(new)
            with suppress(FileNotFoundError):
                (self.folder / alias).rename(new.with_name("old"))
            rename_durably(new, self.folder / alias)
            remove_tree(new.parent)
        task, notes = served.traits.task, serving.notes(model, served, self.kind)
        self.presets.set(alias, task)
        arguments = self._refresh(alias)
        if task in _SWITCHES and not set(arguments) & set(_SWITCHES[task]):
            needs = f"`--models-preset {self.presets.path}`, or with `{_SWITCHES[task][0]}`"
            if self.url:
                raise NotNow(f"The server was started with {task} off.", f"Start it with {needs}.")
            notes.append(f"llama-server does this model's {task} only if it was started with {needs}.")
        return [finding("runtime-note", note) for note in notes]

    def remove(self, alias: str, marks: Collection[str]) -> None:
        entry = self.folder / alias
        if entry.is_dir() and not entry.is_symlink():
            is_all_ours = self._mark(entry) in marks
            # The projector goes last, since it may be what bears the mark.
            for link in sorted(children(entry), key=lambda link: link.name == _PROJECTOR):
                if is_all_ours or self.mark_of_link(link) in marks:
                    link.unlink()
            if not children(entry):
                entry.rmdir()
            sync_folder(entry if entry.exists() else self.folder)
        if marks and not entry.exists():
            self.presets.set(alias, "text")
        if marks and self.url and alias not in self.marks():
            with suppress(Down):  # a server that is not running has nothing loaded
                self._refresh(alias)

    def tidy(self) -> None:
        remove_tree(self.folder / _WORKSHOP)
        self.presets.tidy()

    def ping(self) -> None:
        self.server.json("GET", "/models", dict)
        self.server.call("GET", "/props")  # unlike the list, this needs the API key

    def _found(self, alias: str) -> dict[str, str]:
        return {link.name: os.readlink(link) for link in children(self.folder / alias)}

    def _links(self, alias: str, model: Model, projector: tuple[Model, str] | None) -> dict[str, str]:
        """The server tells a projector, a draft and a first shard by their names, so the names are ours."""
        shards = [Path(model.path, path) for path in parts.weights(model)]
        if len(shards) > 1:
            files = {f"model-{n:05}-of-{len(shards):05}.gguf": path for n, path in enumerate(shards, 1)}
        else:
            own = shards[0].name
            plain = re.fullmatch(r"\w[\w.-]*\.gguf", own, re.ASCII) and not _SIDECAR.search(own)
            files = {own if plain else "model.gguf": shards[0]}
        if projector:
            files[_PROJECTOR] = Path(projector[0].path, projector[1])
        return {name: self.link_text(path, self.folder / alias) for name, path in files.items()}

    def _refresh(self, alias: str) -> list[str]:
        """Have the server drop what it has loaded and read the folder. Gives the model's options there."""
        if not self.url:
            return []
        reply = self.server.call("POST", "/models/unload", {"model": alias})
        if reply.status not in (200, 400):  # 400: not known, or not loaded
            raise self.server.strange("/models/unload", f"HTTP {reply.status}")
        if reply.status == 200:
            self._await_exit(alias)
        return self._status(alias, "/models?reload=1").args

    def _await_exit(self, alias: str) -> None:
        """An unload only asks the model's process to stop. A later one has another port in its options."""
        old, deadline = self._status(alias, "/models"), time.monotonic() + limits.RUNTIME_SECONDS
        status = old
        while status.value in _RUNNING and status.args == old.args:
            if time.monotonic() > deadline:
                raise NotNow(f"It is still stopping the process that served {alias}.", LATER)
            pulse.beat()
            time.sleep(0.05)
            status = self._status(alias, "/models")

    def _status(self, alias: str, path: str) -> _Status:
        listed = self.server.json("GET", path, _RoutedModels).data or ()
        return next((one.status for one in listed if one.id == alias and one.status), _Status())
