"""Layouts as other tools leave them."""

import hashlib
import json
import os

from fixtures import tiny

COMMIT = "c0ffee" * 6 + "abcd"


def hub_hash(path):
    data = path.read_bytes()
    if path.suffix in (".safetensors", ".gguf"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def local_dir(folder, **options):
    for path in list(tiny.safetensors(folder, **options).iterdir()):
        record = folder / ".cache/huggingface/download" / f"{path.name}.metadata"
        tiny.write(record, f"{COMMIT}\n{hub_hash(path)}\n1700000000.0\n")
    tiny.write(folder / ".cache/huggingface/.gitignore", "*")
    return folder


def hub_cache(top, repo="acme/tiny", **options):
    """Gives the snapshot's folder."""
    home = top / f"models--{repo.replace('/', '--')}"
    snapshot = tiny.safetensors(home / "snapshots" / COMMIT, **options)
    tiny.write(home / "refs/main", COMMIT)
    (home / "blobs").mkdir()
    for path in list(snapshot.iterdir()):
        blob = path.rename(home / "blobs" / hub_hash(path))
        path.symlink_to(os.path.relpath(blob, snapshot))
    return snapshot


def ollama_store(top, name="library/tiny/latest", *, seed=0, colon="-", **layers):
    model = tiny.gguf_bytes(tiny.gguf_metadata(), tiny.gguf_tensors(seed))
    listed = []
    for kind, content in {"config": "{}", "model": model, **layers}.items():
        data = content if isinstance(content, bytes) else content.encode()
        digest = hashlib.sha256(data).hexdigest()
        tiny.write(top / "blobs" / f"sha256{colon}{digest}", data)
        media = f"application/vnd.ollama.image.{kind}"
        listed.append({"mediaType": media, "digest": f"sha256:{digest}", "size": len(data)})
    manifest = {"schemaVersion": 2, "config": listed[0], "layers": listed[1:]}
    return tiny.write(top / "manifests/registry.ollama.ai" / name, json.dumps(manifest))


def cut(path, *names):
    """Replace a file with its pieces."""
    data = path.read_bytes()
    size = -(-len(data) // len(names))
    path.unlink()
    return [tiny.write(path.with_name(name), data[n * size : (n + 1) * size]) for n, name in enumerate(names)]


def installed(result):
    return {file["path"] for file in result["files"] if file["installed"]}


def said(result, code):
    """All the words of the findings with this code."""
    found = [item for item in result["findings"] if item["code"] == code]
    assert found, result["findings"]
    return " ".join(f"{item['file']} {item['message']} {item['fix']}" for item in found)


def verdicts(results):
    return {result["name"]: result["verdict"] for result in results}


def traces(box, words):
    """The files of the state and the logs that hold these words."""
    files = (path for path in box.root.rglob("*") if path.is_file() and box.drop not in path.parents)
    return [path for path in files if words.encode() in path.read_bytes()]
