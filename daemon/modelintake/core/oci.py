"""The OCI formats' documents, media types and annotations, for reading layouts and for publishing."""

import re

from msgspec import Struct

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
DOCKER_INDEX = "application/vnd.docker.distribution.manifest.list.v2+json"
IMAGE_CONFIG = "application/vnd.oci.image.config.v1+json"
DOCKER_CONFIG = "application/vnd.docker.container.image.v1+json"
OLLAMA_LAYER = "application/vnd.ollama.image."
MODEL_TYPES = r"application/vnd\.(?:(?:cncf|cnai|jozu)\.model|docker\.ai|kitops\.modelkit|ollama\.image)\."
BLOB = re.compile(r"(?:^|/)blobs/sha256/[0-9a-f]{64}$")  # a path in a layout

FILE_PATH = "org.cncf.model.filepath"
TITLE = "org.opencontainers.image.title"
MODEL_NAME = "modelintake.name"  # a repository's name has no capitals, and a layout may keep only the tag
MODELCAR_FOLDER = "models"


class Descriptor(Struct, frozen=True, rename="camel", omit_defaults=True, kw_only=True):
    media_type: str = ""
    digest: str
    size: int
    annotations: dict[str, str] | None = None
    platform: dict[str, object] | None = None


class OciManifest(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A manifest, which has `layers`, or an index, which has `manifests`."""

    schema_version: int
    media_type: str = ""
    artifact_type: str | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None
    manifests: list[Descriptor] | None = None
    annotations: dict[str, str] | None = None

    @property
    def blobs(self) -> list[Descriptor]:
        return [*filter(None, [self.config]), *(self.layers or ())]
