"""A model as a manifest and its blobs: a raw ModelPack, a modelcar, and cosign's signature over either.

The same model and key always give the same bytes.
"""

import base64
import hashlib
import platform
import posixpath
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from modelintake.core import limits, oci
from modelintake.core.model import Use
from modelintake.publishing.access import RegistryError
from modelintake.publishing.client import digest_of
from modelintake.publishing.selection import Item, Offer
from modelintake.publishing.transport import Body
from modelintake.system import pulse

_KINDS = {Use.WEIGHTS: "weight", Use.COMPANION: "weight.config", Use.DOCUMENT: "doc", None: "weight.config"}
_WEIGHT_LAYERS = 100  # a container runtime stacks at most about 125
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Layer(NamedTuple):
    """A blob, the config included."""

    descriptor: oci.Descriptor
    body: Body


class Artifact(NamedTuple):
    media_type: str
    manifest: bytes
    layers: list[Layer]
    notes: tuple[str, ...] = ()


def artifact(
    config: Layer,
    layers: list[Layer],
    annotations: Mapping[str, str] | None = None,
    *,
    media_type: str = oci.MANIFEST,
    artifact_type: str | None = None,
) -> Artifact:
    descriptors = [layer.descriptor for layer in layers]
    labels = dict(annotations) if annotations else None
    manifest = oci.OciManifest(2, media_type, artifact_type, config.descriptor, descriptors, None, labels)
    return Artifact(media_type, msgspec.json.encode(manifest), [config, *layers])


def inline(media_type: str, content: object, annotations: dict[str, str] | None = None) -> Layer:
    """Bytes as they are, and anything else as JSON."""
    data = content if isinstance(content, bytes) else msgspec.json.encode(content)
    descriptor = oci.Descriptor(
        media_type=media_type, digest=digest_of(data), size=len(data), annotations=annotations
    )
    return Layer(descriptor, Body(len(data), lambda: [data]))


def stored(media_type: str, item: Item, annotations: dict[str, str] | None = None) -> Layer:
    """The registry hashes what it receives, so it gets the bytes that were checked or nothing."""
    descriptor = oci.Descriptor(
        media_type=media_type, digest=f"sha256:{item.sha256}", size=item.size, annotations=annotations
    )
    return Layer(descriptor, Body(item.size, lambda: _read(item)))


def modelpack(offer: Offer, annotations: Mapping[str, str]) -> Artifact:
    layers = [
        stored(
            f"application/vnd.cncf.model.{_KINDS[item.use]}.v1.raw",
            item,
            {oci.FILE_PATH: item.path, oci.TITLE: item.path},
        )
        for item in offer.items
    ]
    inspection = offer.model.inspection
    config = {
        "descriptor": {"name": offer.model.name, "licenses": inspection.licenses},
        "config": {"format": inspection.format},
        "modelfs": {"type": "layers", "diffIds": [layer.descriptor.digest for layer in layers]},
    }
    return artifact(
        inline("application/vnd.cncf.model.config.v1+json", config),
        layers,
        annotations,
        artifact_type="application/vnd.cncf.model.manifest.v1+json",
    )


def modelcar(offer: Offer, annotations: Mapping[str, str]) -> Artifact:
    """An image with nothing in it but `models/`. This reads every file once, for the layers' digests."""
    weights = [item for item in offer.items if item.use is Use.WEIGHTS]
    groups = [weights[start::_WEIGHT_LAYERS] for start in range(_WEIGHT_LAYERS)]
    groups.append([item for item in offer.items if item.use is not Use.WEIGHTS])
    layers = [_tar_layer(group) for group in groups if group]
    config = {
        "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine()),
        "os": "linux",
        "config": {"Labels": annotations},
        "rootfs": {"type": "layers", "diff_ids": [layer.descriptor.digest for layer in layers]},
    }
    return artifact(inline(oci.IMAGE_CONFIG, config), layers, annotations)


def signature(reference: str, manifest: str, key: ec.EllipticCurvePrivateKey) -> Artifact:
    """cosign's "simple signing" form, which needs no referrers API. It goes under `signature_tag`."""
    claim = {
        "identity": {"docker-reference": reference},
        "image": {"docker-manifest-digest": manifest},
        "type": "cosign container image signature",
    }
    payload = msgspec.json.encode({"critical": claim, "optional": None})
    signed = key.sign(payload, ec.ECDSA(hashes.SHA256(), deterministic_signing=True))
    layer = inline(
        "application/vnd.dev.cosign.simplesigning.v1+json",
        payload,
        {"dev.cosignproject.cosign/signature": base64.b64encode(signed).decode()},
    )
    rootfs = {"type": "layers", "diff_ids": [layer.descriptor.digest]}
    config = {"architecture": "", "os": "", "config": {}, "rootfs": rootfs}
    return artifact(inline(oci.IMAGE_CONFIG, config), [layer])


def signature_tag(manifest: str) -> str:
    return f"{manifest.replace(':', '-')}.sig"


def _tar_layer(items: Sequence[Item]) -> Layer:
    digest, size = hashlib.sha256(), 0
    for chunk in _tar(items):
        digest.update(chunk)
        size += len(chunk)
    descriptor = oci.Descriptor(
        media_type="application/vnd.oci.image.layer.v1.tar", digest=f"sha256:{digest.hexdigest()}", size=size
    )
    return Layer(descriptor, Body(size, lambda: _tar(items)))


def _tar(items: Sequence[Item]) -> Iterator[bytes]:
    folders: set[str] = set()
    for item in items:
        parts = [oci.MODELCAR_FOLDER, *item.path.split("/")]
        for depth in range(1, len(parts)):
            if (folder := posixpath.join(*parts[:depth])) not in folders:
                folders.add(folder)
                yield _header(folder, tarfile.DIRTYPE, 0o755, 0)
        yield _header(posixpath.join(*parts), tarfile.REGTYPE, 0o644, item.size)
        digest = hashlib.sha256()  # the registry can check only the hash of the whole layer
        for chunk in _read(item):
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != item.sha256:
            raise _damaged(item, "no longer has its hash")
        yield bytes(-item.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _header(name: str, kind: bytes, mode: int, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.type, member.mode, member.size = kind, mode, size
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8")


def _read(item: Item) -> Iterator[bytes]:
    try:
        with item.source.open("rb", buffering=0) as file:
            left = item.size
            while left:
                if not (chunk := file.read(min(left, limits.MIB))):
                    raise _damaged(item, "is cut short")
                left -= len(chunk)
                pulse.beat()
                yield chunk
    except OSError as error:
        raise _damaged(item, f"cannot be read: {error.strerror}") from error


def _damaged(item: Item, what: str) -> RegistryError:
    return RegistryError(f"The stored copy of {item.path} {what}.", "Run `modelintake verify`.")
