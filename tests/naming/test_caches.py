"""The names and the revisions that other tools' caches give."""

import os
import pickle
import shutil
import subprocess

import pytest

from fixtures import servers, tiny
from modelintake.delivery.find import find
from modelintake.source.tree import FolderTree
from tests.delivery import sticks
from tests.delivery.sticks import COMMIT
from tests.support import program

XET = "cc" * 32


def found(path):
    return {one.name: one.revisions for one in find(FolderTree(path), keep_all=False).candidates}


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("modelscope/models/Qwen--Qwen2.5-7B/snapshots/master", "Qwen/Qwen2.5-7B"),
        ("modelscope/hub/models/Qwen/Qwen2___5-0___5B", "Qwen/Qwen2.5-0.5B"),
        ("modelscope/hub/models/Qwen/Qwen3-8B", "Qwen/Qwen3-8B"),
        ("modelscope/hub/Qwen/Qwen3-8B", "Qwen/Qwen3-8B"),
        ("cache/models/Qwen/Qwen2___5-7B", "Qwen/Qwen2.5-7B"),
        ("kagglehub/models/google/gemma/transformers/2b-it/1", "google/gemma-2b-it"),
        ("kagglehub/models/google/gemma-2/Transformers/gemma-2-2b/12", "google/gemma-2-2b"),
        ("kagglehub/models/acme/ranker/pyTorch/default/3", "acme/ranker"),
        ("home/models/llm/Qwen3-8B", "Qwen3-8B"),
        ("home/runs/a/b/c/1", "1"),
    ],
)
def test_a_cache_names_its_model_from_the_top_and_from_the_path_that_its_tool_prints(stick, path, name):
    tiny.safetensors(stick / path)
    assert list(found(stick)) == list(found(stick / path)) == [name]


def test_part_of_a_cache(stick):
    tiny.safetensors(stick / "Qwen/Qwen3-8B", files={".mdl": pickle.dumps({"id": "Qwen/Qwen3-8B"})})
    tiny.safetensors(stick / "mine/Qwen2___5", files={".mdl": pickle.dumps({"id": "Qwen/Qwen2.5"})})
    tiny.safetensors(stick / "gemma-2-9b/2")
    (stick / "gemma-2-9b/2.complete").touch()
    tiny.gguf(stick / "acme--tiny-GGUF/snapshots/v1.0/tiny.gguf")
    assert found(stick) == {"Qwen/Qwen3-8B": (), "Qwen2.5": (), "gemma-2-9b": (), "acme/tiny-GGUF": ("v1.0",)}


def test_a_hub_cache_gives_the_refs_that_point_at_its_commit(stick):
    refs = sticks.hub_cache(stick).parents[1] / "refs"
    for ref, commit in {"v2.3.0": COMMIT, "refs/pr/7": f"{COMMIT}\r\n", "v1": "0" * 40}.items():
        tiny.write(refs / ref, commit)
    assert found(stick) == {"acme/tiny": (COMMIT, "refs/pr/7", "v2.3.0")}


def test_a_download_has_a_commit_only_if_all_its_files_are_from_it(stick):
    folder = sticks.local_dir(stick / "tiny")
    assert found(stick) == {"tiny": (COMMIT,)}
    record = folder / ".cache/huggingface/download/config.json.metadata"
    record.write_text(record.read_text().replace(COMMIT, "0" * 40))
    assert found(stick) == {"tiny": ()}


def test_a_clone_gives_its_commit_and_tags(stick, tmp_path):
    def git(*arguments):
        command = [program("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output([*command, *arguments], cwd=origin, text=True).strip()

    origin = tiny.safetensors(tmp_path / "origin")
    for line in ("init -q -b main", "add .", "commit -qm a", "tag -am a v1", "commit -qm b --allow-empty"):
        git(*line.split())
    git("tag", "v2")
    git("clone", "-q", ".", stick / "new")
    git("-c", "advice.detachedHead=false", "clone", "-q", "-b", "v1", ".", stick / "old")
    assert found(stick) == {"new": (git("rev-parse", "HEAD"), "v2"), "old": (git("rev-parse", "HEAD^"), "v1")}


@pytest.fixture
def shared(tmp_path):
    """A snapshot whose weights the Hub's own client has moved into the cache's shared store."""
    servers.library("huggingface_hub")
    from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

    cache = tmp_path / "hub"
    sticks.hub_cache(cache, "acme/other", seed=1)
    snapshot = sticks.hub_cache(cache)
    files = {p.name: {"size": p.stat().st_size, "blob_id": p.resolve().name} for p in snapshot.iterdir()}
    blob = (snapshot / "model.safetensors").resolve()
    files["model.safetensors"] |= {"lfs_sha256": blob.name, "xet_hash": XET}
    tiny.write(snapshot.parents[1] / f"trees/{COMMIT}.json", {"format_version": 1, "files": files})
    size = blob.stat().st_size
    assert publish_blob_to_shared_store(
        blob_path=str(blob), xet_hash=XET, cache_dir=cache, expected_size=size
    )
    return snapshot


def weights(path):
    """Where the weights of the one model that is called acme/tiny are read from."""
    (model,) = (one for one in find(FolderTree(path), keep_all=False).candidates if one.name == "acme/tiny")
    file = model.members["model.safetensors"].file
    assert not model.findings and file.claims[0].startswith("sha256:")
    return file.parts[0].path


def test_shared_blobs_are_reached_from_the_snapshot_and_from_the_repository(shared):
    for path in (shared, shared.parents[1], shared / "model.safetensors"):
        assert (found(path), weights(path)) == ({"acme/tiny": (COMMIT,)}, f"blobs/cc/{XET}")


@pytest.mark.parametrize("links", ["dropped", "empty", "text"])
def test_shared_blobs_on_a_file_system_with_no_links(shared, links):
    cache = shared.parents[2]
    for link in [path for path in cache.rglob("*") if path.is_symlink()]:
        target = os.readlink(link)
        link.unlink()
        if links != "dropped":
            link.write_text(target * (links == "text"))
    if links == "text":
        shutil.rmtree(shared.parents[1] / "trees")
    assert weights(cache) == f"blobs/cc/{XET}"


def test_the_path_that_hf_download_prints_is_packed_with_its_revisions(box, shared, signer, tmp_path):
    tiny.write(shared.parents[1] / "refs/v2", COMMIT)
    result = box.one("import", signer.pack(shared, tmp_path / "package"), expect=0)
    assert (result["name"], result["commit"], result["revisions"]) == ("acme/tiny", COMMIT, [COMMIT, "v2"])
