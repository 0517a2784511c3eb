"""Ollama, through its HTTP API. It gets a copy of each file, never a link into our store.

A model is built under a staging name and then copied to its alias. That way its mark, the digest of
Ollama's manifest, is in the ledger before the alias exists, and nobody ever sees half a model.
"""

import hashlib
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from msgspec import Struct

from modelintake.core import limits, names
from modelintake.core.findings import Finding, finding
from modelintake.core.model import OLLAMA_PARAMETERS, OLLAMA_SYSTEM, OLLAMA_TEMPLATE, Format, Use
from modelintake.core.results import Model
from modelintake.policy.schema import Policy, RuntimePolicy
from modelintake.runtimes import gguf_prep
from modelintake.runtimes.loopback import Server
from modelintake.runtimes.protocol import Died, NotNow, Unsupported
from modelintake.system.claims import Claims
from modelintake.system.files import decode, remove_tree
from modelintake.system.root import Root
from modelintake.trial import parts

DEFAULT_URL = "http://127.0.0.1:11434"

_RESERVED_TAGS = ("cloud", "local")  # alone or after a dash; `cloud` sends chats off the machine
_MACHINE_FAULTS = ("no space left", "quota exceeded", "permission denied", "read-only file", "input/output")
_BARE_TEMPLATE = "{{ .Prompt }}"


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


class _Shown(Struct):
    template: str = ""
    modelfile: str = ""


class _Blob(NamedTuple):
    path: Path
    sha256: str


class Ollama:
    kind = "ollama"
    formats: tuple[Format, ...] = ("safetensors", "gguf")

    def __init__(self, root: Root, url: str, spare: int) -> None:
        self._spare, self._private = spare, root.private
        self._claims = Claims.on_disk(root)
        self.target, self.server = url, Server(url)
        self.url: str | None = url
        self._staging = f"modelintake-staging:{hashlib.sha256(os.fsencode(root.state)).hexdigest()[:12]}-"

    @classmethod
    def open(cls, root: Root, rules: RuntimePolicy, policy: Policy) -> Self:
        return cls(root, rules.url or DEFAULT_URL, policy.min_free_space)

    def alias(self, name: str) -> str:
        namespace, model, variant = names.split(name)
        tag = variant or "latest"
        if tag.lower().rpartition("-")[2] in _RESERVED_TAGS:
            tag = tag[: limits.MODEL_NAME_CHARS - 1] + "_"
        if namespace is None or namespace.lower() == "library":  # its default namespace, which it never lists
            return f"{model}:{tag}"
        return f"{namespace.replace('.', '_')}/{model}:{tag}"

    def marks(self) -> dict[str, str]:
        return {name: mark for name, mark in self._listing().items() if not name.startswith(self._staging)}

    def intact(self, alias: str, model: Model) -> bool:
        return True

    def add(
        self, alias: str, model: Model, base: Model | None, claim: Callable[[str], None]
    ) -> list[Finding]:
        kind = model.inspection.kind
        if kind == "adapter" and not base:
            raise Unsupported("The adapter's base model is not installed. It will be added once that is.")
        if kind in ("projector", "pipeline", "repository"):
            raise Unsupported(f"It cannot serve a {kind}.")
        # An adapter gets its base's files, not `from`: a base that had gone would make Ollama go online.
        whole, notes = base or model, list[str]()
        request = {"files": self._send_model(whole, notes), **_settings(whole), **_settings(model)}
        if base:
            request["adapters"] = self._send_model(model, notes)
        # One name for each model, because Ollama goes on building for a caller that has been killed.
        draft = self._staging + model.digest[:12] + whole.digest[:12]
        try:
            self._create(draft, request, _size(model) + (_size(base) if base else 0))
            shown = self.server.json("POST", "/api/show", _Shown, {"model": draft})
            if not (mark := self._listing().get(draft)):
                raise self.server.strange("/api/tags", "the new model is not listed")
            claim(mark)
            self._expect("POST", "/api/copy", {"source": draft, "destination": alias}, 200)
        finally:
            with suppress(NotNow):  # `tidy` gets it later
                self._delete(draft)
        if (
            any(template.file != OLLAMA_TEMPLATE for template in whole.inspection.templates)
            and shown.template == _BARE_TEMPLATE
            and "RENDERER " not in shown.modelfile
        ):
            notes.append("Ollama does not know this model's chat template, and sends it bare prompts.")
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
        self._listing()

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

    def _send_model(self, model: Model, notes: list[str]) -> dict[str, str]:
        """Upload what Ollama reads, and return the digests under the names that it is to see."""
        blobs = {file.path: _Blob(Path(model.path, file.path), file.sha256 or "") for file in model.files}
        if model.inspection.format == "safetensors":
            notes.append(
                "Ollama serves its own GGUF conversion of this model, not the files that were checked."
            )
            return {path: self._upload(blobs[path]) for path in _convertible(model)}
        if model.inspection.kind == "model":
            gguf_prep.check_layers(model)
        shards = parts.weights(model)
        if len(shards) == 1:
            files = {"model.gguf": self._upload(blobs[shards[0]])}
        else:
            folder = self._private / f"merging-{model.digest}"
            with gguf_prep.merged(model, folder, self._spare, self._claims) as (
                path,
                sha256,
            ):
                files = {"model.gguf": self._upload(_Blob(path, sha256))}
            notes.append(
                f"Ollama serves the shards merged into one file, which was inspected: SHA-256 {sha256}."
            )
        if projectors := model.inspection.projectors:
            files["projector.gguf"] = self._upload(blobs[min(projectors)])
            if len(projectors) > 1:
                notes.append(f"Ollama takes one projector, and was given {min(projectors)}.")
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
            raise Unsupported(f"It says: {error}.")
        if not steps or steps[-1].status != "success":
            raise self.server.strange("/api/create", f"HTTP {reply.status}, with no success")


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
    return [*top, *modules, *(path for path in settings if path != OLLAMA_PARAMETERS)]


def _settings(model: Model) -> dict[str, object]:
    """What a model from a copied Ollama store brought with it."""
    settings: dict[str, object] = {}
    for key, path in (("template", OLLAMA_TEMPLATE), ("system", OLLAMA_SYSTEM)):
        if path in model.inspection.uses:
            settings[key] = decode(Path(model.path, path).read_bytes())
    if OLLAMA_PARAMETERS in model.inspection.uses:
        from modelintake.formats.ollama import parameters

        settings["parameters"] = parameters(Path(model.path, OLLAMA_PARAMETERS).read_bytes())
    return settings
