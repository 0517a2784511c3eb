"""llama.cpp's server in router mode: `llama-server --models-dir DIR`. Each model is a folder of links."""

import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from modelintake.core.findings import Finding, finding
from modelintake.core.model import OLLAMA_PARAMETERS, OLLAMA_SYSTEM, OLLAMA_TEMPLATE, Format
from modelintake.core.results import Model
from modelintake.runtimes.folders import FOREIGN, FolderRuntime, children, make_folder
from modelintake.runtimes.protocol import Down, Unsupported
from modelintake.system.files import remove_tree, rename_durably, sync_folder
from modelintake.trial import parts

# The server lists dot-folders too, but looks only one level deep, so entries are built two levels down.
_WORKSHOP = ".modelintake"


class LlamaServer(FolderRuntime):
    kind = "llama-server"
    default_folder = "llama"
    formats: tuple[Format, ...] = ("gguf",)

    def alias(self, name: str) -> str:
        return name.replace("/", "--")

    def marks(self) -> dict[str, str]:
        held, loose = {}, {}
        for entry in children(self.folder):
            if entry.is_dir() and entry.name != _WORKSHOP:
                if marks := {self.mark_of_link(link) for link in children(entry)}:
                    held[entry.name] = marks.pop() if len(marks) == 1 and not entry.is_symlink() else FOREIGN
            elif entry.suffix == ".gguf":
                loose[entry.stem] = FOREIGN
        return held | loose

    def intact(self, alias: str, model: Model) -> bool:
        return {link.name: os.readlink(link) for link in children(self.folder / alias)} == self._links(
            alias, model
        )

    def add(
        self, alias: str, model: Model, base: Model | None, claim: Callable[[str], None]
    ) -> list[Finding]:
        if model.inspection.kind != "model":
            raise Unsupported(f"Its models folder has no place for a lone {model.inspection.kind}.")
        self.claim_tree(model, claim)
        if not self.intact(alias, model):
            new = self.folder / _WORKSHOP / "new"
            self.tidy()
            make_folder(new)
            for name, target in self._links(alias, model).items():
                (new / name).symlink_to(target)
            sync_folder(new)
            with suppress(FileNotFoundError):
                (self.folder / alias).rename(new.with_name("old"))
            rename_durably(new, self.folder / alias)
            self.tidy()
        self._refresh(alias)
        notes = []
        if len(model.inspection.projectors) > 1:
            notes.append(
                f"llama-server takes one projector, and was given {min(model.inspection.projectors)}."
            )
        if {OLLAMA_TEMPLATE, OLLAMA_SYSTEM, OLLAMA_PARAMETERS} & model.inspection.uses.keys():
            notes.append(
                "llama-server does not use this model's Ollama template, system prompt or parameters."
            )
        if parts.only_embeds(model):
            notes.append(
                "llama-server gives this model's vectors only if it was started with `--embeddings`."
            )
        return [finding("runtime-note", note) for note in notes]

    def remove(self, alias: str, marks: Collection[str]) -> None:
        entry = self.folder / alias
        if entry.is_dir() and not entry.is_symlink():
            for link in children(entry):
                if self.mark_of_link(link) in marks:
                    link.unlink()
            if not children(entry):
                entry.rmdir()
            sync_folder(entry if entry.exists() else self.folder)
        if marks and alias not in self.marks():
            with suppress(Down):  # a server that is not running has nothing loaded
                self._refresh(alias)

    def tidy(self) -> None:
        remove_tree(self.folder / _WORKSHOP)

    def ping(self) -> None:
        self.server.json("GET", "/models", dict)

    def _links(self, alias: str, model: Model) -> dict[str, str]:
        """The server tells a projector and a first shard by their names, so the names are ours."""
        shards = parts.weights(model)
        if len(shards) > 1:
            files = {f"model-{n:05}-of-{len(shards):05}.gguf": path for n, path in enumerate(shards, 1)}
        else:
            own = PurePosixPath(shards[0]).name
            plain = re.fullmatch(r"\w[\w.-]*\.gguf", own, re.ASCII) and not re.search("mmproj|-of-", own)
            files = {own if plain else "model.gguf": shards[0]}
        if model.inspection.projectors:
            files["mmproj.gguf"] = min(model.inspection.projectors)
        return {
            name: self.link_text(Path(model.path, path), self.folder / alias) for name, path in files.items()
        }

    def _refresh(self, alias: str) -> None:
        """A loaded model keeps its old weights until unloaded, and the folder is read only on request."""
        if self.url:
            reply = self.server.call("POST", "/models/unload", {"model": alias})
            if reply.status not in (200, 400):  # 400: not known, or not loaded
                raise self.server.strange("/models/unload", f"HTTP {reply.status}")
            self.server.json("GET", "/models?reload=1", dict)
