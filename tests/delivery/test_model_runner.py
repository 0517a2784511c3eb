"""A copy of Docker Model Runner's store, whose files are named by their hashes."""

import hashlib
import json

from fixtures import tiny
from modelintake.delivery.find import find
from modelintake.source.tree import FolderTree

TYPE = "application/vnd.docker.ai."


def stored(folder, data):
    digest = hashlib.sha256(data).hexdigest()
    tiny.write(folder / "sha256" / digest, data)
    return {"digest": f"sha256:{digest}", "size": len(data)}


def entry(top, tag, *layers):
    listed = [
        {
            **stored(top / "blobs", path.read_bytes()),
            "mediaType": TYPE + kind,
            "annotations": {"org.cncf.model.filepath": path.name},
        }
        for kind, path in layers
    ]
    config = {**stored(top / "blobs", b"{}"), "mediaType": f"{TYPE}model.config.v0.2+json"}
    manifest = json.dumps({"schemaVersion": 2, "config": config, "layers": listed}).encode()
    return {"id": stored(top / "manifests", manifest)["digest"], "tags": [tag]}


def test_each_model_has_its_tag_and_only_its_own_files(stick, tmp_path):
    text, eyes = tiny.gguf(tmp_path / "text.gguf"), tiny.gguf(tmp_path / "eyes.gguf", seed=1)
    projector = tiny.gguf_projector(tmp_path / "mmproj.gguf")
    files = list(tiny.safetensors(tmp_path / "folder").iterdir())
    models = [
        entry(stick, "docker.io/ai/text:latest", ("gguf.v3", text)),
        entry(stick, "ai/eyes:4B", ("gguf.v3", eyes), ("mmproj", projector)),
        entry(stick, "hf.co/acme/folder:latest", *(("model.file", path) for path in files)),
    ]
    tiny.write(stick / "models.json", {"models": models})
    tiny.gguf(stick / "bundles/sha256/0/model/model.gguf")
    found = {one.name: set(one.members) for one in find(FolderTree(stick), keep_all=False).candidates}
    assert found == {
        "ai/text": {"text.gguf"},
        "ai/eyes:4B": {"eyes.gguf", "mmproj.gguf"},
        "acme/folder": {path.name for path in files},
    }
