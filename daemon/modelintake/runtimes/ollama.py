"""Ollama, through its HTTP API. It gets a copy of each file, never a link into our store.

A model is built under a staging name and then copied to its alias. That way its mark, the digest of
Ollama's manifest, is in the ledger before the alias exists, and nobody ever sees half a model.
"""

import hashlib
import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from modelintake.core import filenames, limits, names
from modelintake.core.errors import Refusal
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Format, GgufTraits, Use
from modelintake.core.results import Model
from modelintake.policy.schema import Policy, RuntimePolicy
from modelintake.runtimes import client_lines, gguf_prep, ollama_fit, serving
from modelintake.runtimes.loopback import Server
from modelintake.runtimes.protocol import Died, NotNow, Unsupported
from modelintake.system.claims import Claims
from modelintake.system.files import decode, remove_tree
from modelintake.system.root import Root
from modelintake.trial import parts

DEFAULT_URL = "http://127.0.0.1:11434"

_RESERVED_TAGS = ("cloud", "local")  # alone or after a dash; `cloud` sends chats off the machine
_MACHINE_FAULTS = ("no space left", "quota exceeded", "permission denied", "read-only file", "input/output")
_MODEL = "model.gguf"


class _Tag(Struct):
    name: str
    digest: str


class _Tags(Struct):
    models: list[_Tag] | None


class _Step(Struct):
    status: str = ""
    error: str = ""


class _Version(Struct):
    version: str


class _Blob(NamedTuple):
    path: Path
    sha256: str


class Ollama:
    kind = "ollama"
    formats: tuple[Format, ...] = ("safetensors", "gguf")

    def __init__(self, root: Root, url: str, spare: int, key_file: str | None = None) -> None:
        self._spare, self._private = spare, root.private
        self._claims = Claims.on_disk(root)
        self.target, self.key_file, self.server = url, key_file, Server(url, key_file)
        self.url: str | None = url
        self._staging = f"modelintake-staging:{hashlib.sha256(os.fsencode(root.state)).hexdigest()[:12]}-"

    @classmethod
    def open(cls, root: Root, rules: RuntimePolicy, policy: Policy) -> Self:
        return cls(root, rules.url or DEFAULT_URL, policy.min_free_space, rules.api_key_file)

    def alias(self, name: str) -> str:
        namespace, model, variant = names.split(name)
        tag = variant or "latest"
        if tag.lower().rpartition("-")[2] in _RESERVED_TAGS:
            tag = tag[: limits.MODEL_NAME_CHARS - 1] + "_"
        if namespace is None or namespace.lower() == "library":  # its default namespace, which it never lists
            return f"{model}:{tag}"
        return f"{namespace.replace('.', '_')}/{model}:{tag}"

    def lay_out(self) -> None:
        """Ollama has a store of its own."""

    def client_line(self, alias: str, model: Model) -> str:
        return client_lines.curl(self.target, self.key_file, alias, model)

    def marks(self) -> dict[str, str]:
        return {name: mark for name, mark in self._listing().items() if not name.startswith(self._staging)}

    def intact(self, alias: str, model: Model) -> bool:
        return True

    def add(
        self, alias: str, model: Model, base: Model | None, claim: Callable[[str], None]
    ) -> list[Finding]:
        if (kind := model.inspection.kind) in ("pipeline", "repository"):
            raise Unsupported(f"It cannot serve a {kind}.")
        # An adapter gets its base's files, not `from`: a base that had gone would make Ollama go online.
        whole, notes, version = serving.whole_of(model, base), list[str](), self.version()
        request = _settings(whole) | _settings(model)
        for needed in (ollama_fit.OLDEST, request.get("requires", "")):
            if ollama_fit.is_older(version, needed):
                raise Unsupported(
                    f"This is Ollama {version}. It will be added once that is {needed} or later."
                )
        if whole.inspection.format == "gguf":
            traits, request["files"] = self._send_gguf(model, base, version, notes)
        else:
            traits, request["files"] = _folder_traits(whole), self._send_weights(whole, notes)
        if model.inspection.kind == "adapter":
            request["adapters"] = self._send_weights(model, notes)
        # One name for each model, because Ollama goes on building for a caller that has been killed.
        draft = self._staging + model.digest[:12] + whole.digest[:12]
        try:
            self._create(draft, request, _size(model) + (_size(base) if base else 0))
            shown = self.server.json("POST", "/api/show", ollama_fit.Shown, {"model": draft})
            if not (mark := self._listing().get(draft)):
                raise self.server.strange("/api/tags", "the new model is not listed")
            claim(mark)
            self._expect("POST", "/api/copy", {"source": draft, "destination": alias}, 200)
        finally:
            with suppress(NotNow):  # `tidy` gets it later
                self._delete(draft)
        notes += ollama_fit.losses(
            shown,
            traits,
            named_an_embedder="embed" in whole.name.lower(),
            own_template=bool({"template", "renderer"} & request.keys()),
        )
        if (sent := request["files"].get(_MODEL)) and (note := ollama_fit.rewrite_note(shown, sent)):
            notes.append(note)
        return [finding("runtime-note", note) for note in dict.fromkeys(notes)]

    def remove(self, alias: str, marks: Collection[str]) -> None:
        for name, mark in self._listing().items():
            if name.lower() == alias.lower() and mark in marks:
                self._delete(name)

    def tidy(self) -> None:
        for leftover in self._private.glob("merging*"):
            remove_tree(leftover)
        for name in self._listing():
            if name.startswith(self._staging):
                self._delete(name)

    def version(self) -> str:
        return self.server.json("GET", "/api/version", _Version).version

    def ping(self) -> None:
        if ollama_fit.is_older(version := self.version(), ollama_fit.OLDEST):
            raise NotNow(
                f"This is Ollama {version}, and {ollama_fit.OLDEST} or later is needed.", "Upgrade it."
            )

    def _listing(self) -> dict[str, str]:
        return {
            model.name: model.digest for model in self.server.json("GET", "/api/tags", _Tags).models or ()
        }

    def _expect(self, method: str, path: str, body: object, *statuses: int, size: int = 0) -> int:
        reply = self.server.call(method, path, body, size=size)
        if reply.status not in statuses:
            raise self.server.strange(path, f"HTTP {reply.status} {decode(reply.body[: limits.KIB])}".strip())
        return reply.status

    def _delete(self, name: str) -> None:
        # Deleting does not unload, and afterwards there is no name to unload by.
        self.server.call("POST", "/api/generate", {"model": name, "keep_alive": 0})
        self._expect("DELETE", "/api/delete", {"model": name}, 200, 404)

    def _send_gguf(
        self, model: Model, base: Model | None, version: str, notes: list[str]
    ) -> tuple[GgufTraits, dict[str, str]]:
        served = serving.gguf(model, base)
        architecture = next(iter(served.whole.inspection.architectures), "")
        ollama_fit.check(served.traits, architecture)
        if served.projector and not ollama_fit.takes_projector(version, architecture):
            why = f"Ollama {version} cannot load {architecture} with a separate projector"
            if model.inspection.kind == "projector":
                raise Unsupported(f"{why}.")
            notes.append(f"{why}, so it serves text only.")
            return replace(served.traits, projector=None), self._send_weights(served.whole, notes)
        files = self._send_weights(served.whole, notes)
        if served.projector:
            holder, path = served.projector
            files["projector.gguf"] = self._upload(_blobs(holder)[path])
        notes += serving.projector_notes(model, served, "Ollama")
        return served.traits, files

    def _send_weights(self, model: Model, notes: list[str]) -> dict[str, str]:
        """Upload what Ollama reads, and return the digests under the names that it is to see."""
        blobs = _blobs(model)
        if model.inspection.format == "safetensors":
            notes.append(
                "Ollama serves its own GGUF conversion of this model, not the files that were checked."
            )
            return {path: self._upload(blobs[path]) for path in _convertible(model)}
        shards = parts.weights(model)
        if len(shards) == 1:
            files = {_MODEL: self._upload(blobs[shards[0]])}
        else:
            folder = self._private / f"merging-{model.digest}"
            with gguf_prep.merged(model, folder, self._spare, self._claims) as (
                path,
                sha256,
            ):
                files = {_MODEL: self._upload(_Blob(path, sha256))}
            notes.append(
                f"Ollama serves the shards merged into one file, which was inspected: SHA-256 {sha256}."
            )
        return files

    def _upload(self, blob: _Blob) -> str:
        """Ollama hashes what it receives, so it gets the bytes that were checked or nothing."""
        address = f"/api/blobs/sha256:{blob.sha256}"
        if self._expect("HEAD", address, None, 200, 404) == 404:
            try:
                status = self._expect(
                    "POST", address, blob.path, 200, 201, 400, size=blob.path.stat().st_size
                )
            except Died as error:
                raise NotNow(str(error), "Check that Ollama runs, and that its disk has room.") from error
            if status == 400:
                raise NotNow(f"{blob.path} no longer has its hash.", "Run `modelintake verify`.")
        return f"sha256:{blob.sha256}"

    def _create(self, name: str, request: dict[str, object], size: int) -> None:
        reply = self.server.call("POST", "/api/create", {"model": name, **request}, size=size)
        steps = [self.server.parse("/api/create", line, _Step) for line in reply.body.splitlines() if line]
        if error := next((step.error for step in steps if step.error), None):  # it comes with HTTP 200
            if any(fault in error.lower() for fault in _MACHINE_FAULTS):
                raise NotNow(
                    f"Ollama could not store the model: {error}.", "Check Ollama's disk and its log."
                )
            if "without compatibility patches" in error:
                error += (
                    ". This Ollama takes no file in its own older form; a GGUF from the Hub is in llama.cpp's"
                )
            raise Unsupported(f"It says: {error}.")
        if not steps or steps[-1].status != "success":
            raise self.server.strange("/api/create", f"HTTP {reply.status}, with no success")


def _blobs(model: Model) -> dict[str, _Blob]:
    return {file.path: _Blob(Path(model.path, file.path), file.sha256 or "") for file in model.files}


def _size(model: Model) -> int:
    return sum(file.size for file in model.files if file.installed)


def _convertible(model: Model) -> list[str]:
    """The files for Ollama's converter. It reads every safetensors file given, so it gets one weight set."""
    read = [path for path, use in model.inspection.uses.items() if use is not Use.DOCUMENT]
    top = [path for path in parts.usual_weights(model) if "/" not in path]
    if not top or not {"config.json", "adapter_config.json"} & set(read):
        raise Unsupported("It converts only a Transformers folder with its config.")
    settings = [path for path in read if path.endswith((".json", "tokenizer.model", ".jinja"))]
    modules = [path for path in parts.weights(model) if "/" in path and "modules.json" in read]
    return [*top, *modules, *(path for path in settings if path not in filenames.OLLAMA_LAYERS)]


def _settings(model: Model) -> dict[str, Any]:
    """What the model brought from an Ollama store or a Modelfile."""
    settings: dict[str, Any] = {}
    for path in sorted(filenames.OLLAMA_LAYERS.intersection(model.inspection.uses)):
        from modelintake.formats import ollama, report

        try:
            settings |= ollama.settings(path, Path(model.path, path).read_bytes(), report.Report())
        except Refusal as refusal:
            raise NotNow(f"{path} has changed: {refusal}", "Run `modelintake verify`.") from refusal
    return settings


def _folder_traits(model: Model) -> GgufTraits:
    """What Ollama's conversion of a Transformers folder should come to."""
    uses = model.inspection.uses
    templates = {one.file for one in model.inspection.templates} - filenames.OLLAMA_LAYERS
    sources = (Path(model.path, path).read_bytes() for path in templates & uses.keys())
    return GgufTraits(
        task="embedding" if "modules.json" in uses else "text",
        has_template=bool(templates),
        uses_tools=any(re.search(rb"\btools\b", source) for source in sources),
        has_projector=not uses.keys().isdisjoint(filenames.PROCESSOR_SETTINGS),
    )
