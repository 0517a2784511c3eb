"""A copied Ollama store: one model for each manifest. The manifest itself is never passed on."""

import re
from dataclasses import replace

import msgspec
from msgspec import Struct

from modelintake.core import limits, names
from modelintake.core.findings import finding
from modelintake.core.kinds import Kind
from modelintake.core.model import OLLAMA_PARAMETERS, OLLAMA_RENDERER, OLLAMA_SYSTEM, OLLAMA_TEMPLATE, Role
from modelintake.core.text import plural, shorten
from modelintake.delivery import identify
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import File, Folder, Listing

_BLOB = re.compile(r"sha256[-:_\uf03a]([0-9a-f]{64})(-partial.*)?")
_LAYER = "application/vnd.ollama.image."
_NAMES_A_RENDERER = re.compile(rb'"(?:renderer|parser)"\s*:\s*"[^"]')
_PATHS = {
    "model": "model.gguf",
    "projector": "mmproj.gguf",
    "template": OLLAMA_TEMPLATE,
    "prompt": OLLAMA_TEMPLATE,
    "system": OLLAMA_SYSTEM,
    "params": OLLAMA_PARAMETERS,
    "license": "LICENSE",
}
_PRIVATE = ("id_ed25519", "id_ed25519.pub", "history", "config.json", "server.json")
_COPY_BOTH = "Copy Ollama's whole `models` folder, with both `manifests` and `blobs`."


class _Layer(Struct, rename="camel"):
    digest: str
    media_type: str = ""
    size: int = 0


class _Manifest(Struct):
    layers: list[_Layer] | None
    config: _Layer | None = None


def find(folder: Folder, listing: Listing) -> list[Candidate]:
    store = folder.folders.get("blobs", folder)
    blobs = {
        match[1] + (match[2] or ""): file
        for name, file in store.files.items()
        if name.startswith("sha256") and (match := _BLOB.fullmatch(name))
    }
    manifests = folder.folders.get("manifests")
    if not blobs and not (manifests and "registry.ollama.ai" in manifests.folders):
        return []
    # The user's key pair and history lie one folder up. Out of the listing, nothing can take them.
    for around in filter(None, (folder, folder.parent)):
        if "id_ed25519" in around.files or "history" in around.files:
            around.files = {name: file for name, file in around.files.items() if name not in _PRIVATE}
    store.files = {name: file for name, file in store.files.items() if not _BLOB.fullmatch(name)}
    files = list(manifests.below()) if manifests else []
    if not manifests or not files:
        return _without_manifests(folder, blobs, listing)
    del folder.folders["manifests"]
    found = (_model(folder, file, blobs, listing) for file in files[: limits.DELIVERY_MODELS + 1])
    return [candidate for candidate in found if candidate]


def _model(folder: Folder, file: File, blobs: dict[str, File], listing: Listing) -> Candidate | None:
    *_, namespace, model, tag = ["", "", *folder.relative(file.origin).split("/")[1:]]
    name = names.make(model or tag, None if namespace == "library" else namespace, tag * (tag != "latest"))
    candidate = Candidate(name, file.origin, folder)
    try:
        manifest = msgspec.json.decode(listing.peek(file, limits.MANIFEST_BYTES), type=_Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        if path := candidate.add(file, Role.ASIDE, inside="manifests"):
            code = "over-limit" if file.size > limits.MANIFEST_BYTES else "malformed"
            message = f"This is not an Ollama manifest: {shorten(str(error))}."
            candidate.findings.append(finding(code, message, file=path, fix=_COPY_BOTH))
        return candidate
    if not manifest.layers:
        return None  # a cloud model, which has no files
    file.taken = True
    candidate.spent += file.parts
    if manifest.config:
        _add_config(candidate, manifest.config, blobs, listing)
    for layer in manifest.layers[: limits.MODEL_FILES + 1]:
        _add_layer(candidate, layer, blobs)
    if _PATHS["model"] not in candidate.members and not candidate.is_refused:
        candidate.findings.append(finding("unsupported-format", "This Ollama model has no GGUF layer."))
    return candidate


def _add_config(candidate: Candidate, layer: _Layer, blobs: dict[str, File], listing: Listing) -> None:
    """It is a file of the model only if it names a renderer or a parser, which stand in for a template."""
    config = blobs.get(layer.digest.removeprefix("sha256:"))
    if config is None:
        message = "The model's config blob did not come, so any renderer and parser that it names are lost."
        candidate.findings.append(finding("irregular", message, fix=_COPY_BOTH))
    elif _NAMES_A_RENDERER.search(listing.peek(config)):
        candidate.put(OLLAMA_RENDERER, replace(config, claims=(layer.digest,)), Role.CONTENT)
        candidate.mark(OLLAMA_RENDERER, "added")
    else:
        config.taken = True
        candidate.spent += config.parts if config.size <= limits.PEEK_BYTES else ()


def _add_layer(candidate: Candidate, layer: _Layer, blobs: dict[str, File]) -> None:
    kind = layer.media_type.removeprefix(_LAYER)
    path = _PATHS.get(kind)
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", layer.digest):
        message = f"The manifest names a layer {shorten(layer.digest)!r}, which is not a digest."
        candidate.findings.append(finding("unsafe-path", message, file=path, fix=_COPY_BOTH))
        return
    digest = layer.digest.removeprefix("sha256:")
    blob = blobs.get(digest)
    if blob is None or (not blob.fault and blob.size < layer.size):
        absent = layer.size - (blob.size if blob else 0)
        message = f"{absent:,} of the {layer.size:,} bytes of the blob sha256-{digest} are missing."
        fix = f"Let `ollama pull {candidate.name}` finish. {_COPY_BOTH}"
        candidate.findings.append(finding("incomplete", message, file=path, fix=fix))
    if blob is None:
        return
    blob.taken = True
    if blob.fault:
        candidate.add(replace(blob, name=path or blob.name))
    elif kind == "adapter":
        # Without it, the base model would be installed under the fine-tuned model's name.
        message = "This Ollama model is a base model with an adapter on top, which cannot be kept together."
        fix = "Merge them with `llama-export-lora`, or bring the base and the adapter as two GGUF files."
        candidate.findings.append(finding("unsupported-format", message, file="adapter.gguf", fix=fix))
        candidate.put("adapter.gguf", blob, Role.ASIDE)
    elif path is None or (path in candidate.members and kind != "license"):
        candidate.set_aside(blob, f"This Ollama layer ({shorten(kind)}) is not kept.", inside="ollama")
    else:
        path = f"{path}-{len(candidate.members)}" if path in candidate.members else path
        weights = Kind.GGUF if path.endswith(".gguf") else None
        candidate.put(path, replace(blob, claims=(layer.digest,), kind=weights), Role.CONTENT)


def _without_manifests(folder: Folder, blobs: dict[str, File], listing: Listing) -> list[Candidate]:
    weights = [blob for blob in blobs.values() if identify.sniff(listing, blob) is Kind.GGUF]
    if not weights:
        return []
    candidate = Candidate("ollama-store", folder.path, folder)
    message = (
        f"These are Ollama's blobs, with {plural(len(weights), 'GGUF file')} among them, but the `manifests` "
        "folder is missing. Only it has their names, templates and parameters."
    )
    candidate.findings.append(finding("incomplete", message, file="manifests", fix=_COPY_BOTH))
    for blob in blobs.values():
        candidate.add(blob, Role.ASIDE, inside="blobs")
    return [candidate]
