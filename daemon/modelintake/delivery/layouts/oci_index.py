"""An OCI layout's index and manifests: which artifacts it has, what they are called, and their layers."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from modelintake.core import limits, names, oci
from modelintake.core.errors import Refusal
from modelintake.core.model import OLLAMA_PARAMETERS, OLLAMA_SYSTEM, OLLAMA_TEMPLATE
from modelintake.core.text import shorten
from modelintake.delivery.listing import Fault, File, Listing

COPY_AGAIN = "Make the layout again with `oras cp --to-oci-layout` or `skopeo copy`, and copy all of it."

_MODEL_TYPE = re.compile(oci.MODEL_TYPES)
_TAR = re.compile(r"[.+]tar(?:[.+](?:gzip|zstd))?$")
_PATH_KEYS = (oci.FILE_PATH, "org.cnai.model.filepath", oci.TITLE)
_REFERENCE_KEYS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
# For layers that have no path, by the end of their media type.
_PATHS = {
    "ai.gguf.v3": "model.gguf",
    "ai.safetensors": "model.safetensors",
    "ai.mmproj": "mmproj.gguf",
    "gguf.v3.mmproj": "mmproj.gguf",
    "gguf.v3.lora": "adapter.gguf",
    "template.jinja": "chat_template.jinja",
    ".license": "LICENSE",
    "image.model": "model.gguf",
    "image.projector": "mmproj.gguf",
    "image.adapter": "adapter.gguf",
    "image.template": OLLAMA_TEMPLATE,
    "image.system": OLLAMA_SYSTEM,
    "image.params": OLLAMA_PARAMETERS,
}


class _RunnerModel(msgspec.Struct):
    id: str  # its manifest's digest
    tags: list[str] | None = None


class _RunnerStore(msgspec.Struct):
    models: list[_RunnerModel] | None


class Listed(NamedTuple):
    """One manifest of a layout."""

    manifest: oci.OciManifest
    reference: str  # a tag, or a whole reference, or nothing
    files: tuple[File, ...]  # the blobs that hold it and the indexes above it
    fault: Refusal | None = None


class Index:
    def __init__(self, blobs: dict[str, File], listing: Listing) -> None:
        """`blobs` are by their digest, `sha256:HEX`."""
        self.blobs, self._listing = blobs, listing
        self._seen: set[str] = set()

    def manifests(self, top: File) -> list[Listed]:
        """Raises Refusal if `top` itself cannot be read."""
        return list(self._below(self._parse(top, None), "", (), 0))

    def stored(self, top: File) -> list[Listed]:
        """The same for Docker Model Runner's `models.json`. Its manifests must be among the blobs."""
        try:
            store = msgspec.json.decode(self._listing.peek(top, limits.MANIFEST_BYTES), type=_RunnerStore)
        except (ValueError, RecursionError) as error:
            message = f"{top.name} is not Docker Model Runner's list of models: {shorten(str(error))}."
            raise Refusal("malformed", message, fix="Copy its whole `models` folder again.") from None
        entries = [
            oci.Descriptor(
                media_type="",
                digest=model.id,
                size=0,
                annotations={_REFERENCE_KEYS[0]: model.tags[0]} if model.tags else {},
            )
            for model in store.models or ()
        ]
        return list(self._below(oci.OciManifest(2, manifests=entries), "", (), 0))

    def name(self, listed: Listed, default: str) -> str:
        """`default` is the layout's own folder, for an artifact that has nothing but a tag."""
        own = (listed.manifest.annotations or {}).get(oci.MODEL_NAME, "")
        if names.is_name(own):
            return own
        reference = listed.reference.partition("@")[0]
        is_tag = not re.search("[/:]", reference)
        place, tag = (self._titled(listed) or default, reference) if is_tag else _split(reference)
        *above, model = place.strip("/").split("/")
        if above and (re.search("[.:]", above[0]) or above[0] == "localhost"):
            del above[0]
        namespace = above[-1] if above and above[-1] != "library" else None
        return names.make(model, namespace, tag * (tag != "latest"))

    def _titled(self, listed: Listed) -> str:
        """The name in a ModelPack's config, or in a Kitfile."""
        config = listed.manifest.config
        with suppress(ValueError, RecursionError, AttributeError):
            if config and (file := self.blobs.get(config.digest)):
                found: Any = msgspec.json.decode(self._listing.peek(file, limits.MANIFEST_BYTES))
                title = (found.get("descriptor") or found.get("package") or {}).get("name")
                return title if isinstance(title, str) else ""
        return ""

    def _below(
        self, manifest: oci.OciManifest, reference: str, files: tuple[File, ...], depth: int
    ) -> Iterator[Listed]:
        if manifest.manifests is None:
            yield Listed(manifest, reference, files)
            return
        entries = manifest.manifests
        if depth and (present := [one for one in entries if one.platform and one.digest in self.blobs]):
            entries = present[:1]  # the same model for each platform, of which a copy may keep only one
        for entry in entries:
            if entry.digest in self._seen or len(self._seen) > limits.DELIVERY_MODELS:
                continue
            self._seen.add(entry.digest)
            labels = entry.annotations or {}
            named = reference or next(filter(None, map(labels.get, _REFERENCE_KEYS)), "")
            try:
                if depth > limits.INDEX_DEPTH:
                    raise Refusal(
                        "over-limit", f"Its indexes are nested more than {limits.INDEX_DEPTH} deep."
                    )
                inner = self._parse(file := self.blob(entry, "a manifest"), entry.digest)
            except Refusal as refusal:
                yield Listed(oci.OciManifest(2), named, files, refusal)
                continue
            yield from self._below(inner, named, (*files, file), depth + 1)

    def blob(self, entry: oci.Descriptor, what: str) -> File:
        """Raises Refusal if it is not all there."""
        if not re.fullmatch(r"sha256:[0-9a-f]{64}", entry.digest):
            message = f"The digest of {what} is {shorten(entry.digest)!r}, which is not a SHA-256."
            raise Refusal("unsafe-path", message, fix=COPY_AGAIN)
        file = self.blobs.get(entry.digest)
        if file and file.fault not in (None, Fault.DANGLING):
            message = f"{entry.digest} is not a plain file of the delivery. It was not opened."
            raise Refusal("unsafe-path", message, fix=COPY_AGAIN)
        if file is None or file.fault or file.size < entry.size:
            absent = entry.size - (file.size if file else 0)
            message = f"{absent:,} of the {entry.size:,} bytes of {what}, {entry.digest}, are missing."
            raise Refusal("incomplete", message, fix=COPY_AGAIN)
        return file

    def _parse(self, file: File, digest: str | None) -> oci.OciManifest:
        if file.size > limits.MANIFEST_BYTES:
            raise Refusal("over-limit", f"{file.name} is too large for an OCI manifest.")
        data = self._listing.peek(file, limits.MANIFEST_BYTES)
        if digest and digest != f"sha256:{hashlib.sha256(data).hexdigest()}":
            raise Refusal(
                "checksum-mismatch", f"The manifest {digest} does not match its digest.", fix=COPY_AGAIN
            )
        try:
            return msgspec.json.decode(data, type=oci.OciManifest)
        except (ValueError, RecursionError) as error:
            message = f"{file.name} is not an OCI index or manifest: {shorten(str(error))}."
            raise Refusal("malformed", message, fix=COPY_AGAIN) from None


def _split(reference: str) -> tuple[str, str]:
    found = re.fullmatch(r"(.*):([^/:]*)", reference, re.DOTALL)
    return (found[1], found[2]) if found else (reference, "")


def is_model(manifest: oci.OciManifest) -> bool:
    """Whether its media types say so, or it has named files as `oras push` makes them."""
    types = [manifest.artifact_type or "", *(blob.media_type for blob in manifest.blobs)]
    titles = [(layer.annotations or {}).get(oci.TITLE, "") for layer in manifest.layers or ()]
    has_files = not is_image(manifest) and any(re.search(r"\.(?:gguf|safetensors)$", t, re.I) for t in titles)
    return has_files or any(map(_MODEL_TYPE.match, types))


def is_image(manifest: oci.OciManifest) -> bool:
    """Whether it is a container image, which may be a modelcar."""
    layers = manifest.layers or []
    is_runnable = manifest.config and manifest.config.media_type in (oci.IMAGE_CONFIG, oci.DOCKER_CONFIG)
    return bool(is_runnable and layers) and all(_TAR.search(layer.media_type) for layer in layers)


def layers(manifest: oci.OciManifest) -> list[tuple[oci.Descriptor, str | None]]:
    """Each layer that is no data set, with its file's path, or None for a tar. Raises Refusal."""
    wanted = [layer for layer in manifest.layers or () if ".dataset." not in layer.media_type]
    if len(wanted) > limits.MODEL_FILES:
        raise Refusal("over-limit", f"It has more than {limits.MODEL_FILES:,} layers.")
    image, counts, numbers = is_image(manifest), Counter(one.media_type for one in wanted), Counter[str]()
    found: list[tuple[oci.Descriptor, str | None]] = []
    for layer in wanted:
        labels, kind = layer.annotations or {}, layer.media_type
        path = next((labels[key] for key in _PATH_KEYS if key in labels), None)
        # `oras push` gives a plain file the type of an image's layer, and marks a folder that it has packed.
        is_plain = ".oci.image.layer." in kind and path and "io.deis.oras.content.unpack" not in labels
        if image or (_TAR.search(kind) and not is_plain):
            found.append((layer, None))
            continue
        numbers[kind] += 1
        found.append(
            (layer, _default_path(layer, numbers[kind], counts[kind]) if path is None else _safe(path))
        )
    _require_distinct([path for _, path in found if path])
    return found


def _default_path(layer: oci.Descriptor, number: int, count: int) -> str:
    path = next((path for end, path in _PATHS.items() if layer.media_type.endswith(end)), None)
    if path is None:
        return f"layer-{hashlib.sha256(layer.media_type.encode()).hexdigest()[:8]}-{number}"
    if count > 1 and path.startswith("model."):
        return path.replace(".", f"-{number:05}-of-{count:05}.")
    return path if number == 1 else f"{path}-{number}"


def _safe(path: str) -> str:
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]
    if not parts or ".." in parts or "\0" in path or re.match(r"[/\\]|[A-Za-z]:[/\\]", path):
        fix = "Pack the artifact again from inside the model's folder, so that its paths are relative."
        raise Refusal("unsafe-path", f"A layer's path, {shorten(path)!r}, leads out of the model.", fix=fix)
    if len(parts) > limits.FOLDER_DEPTH or len(path) > limits.PATH_BYTES:
        raise Refusal("over-limit", f"A layer's path, {shorten(path)!r}, is too long.")
    return "/".join(parts)


def _require_distinct(paths: list[str]) -> None:
    folders = {path[:at] for path in paths for at, char in enumerate(path) if char == "/"}
    for path, count in Counter(paths).items():
        if count > 1 or path in folders:
            message = f"More than one layer claims the path {shorten(path)!r}."
            raise Refusal("unsafe-path", message, fix="Pack the artifact again, with each path once.")
