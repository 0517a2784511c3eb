"""Real downloads, from the drop folder to a real runtime's answer."""

import hashlib
import os
import shutil
import subprocess
import sys

import pytest

from fixtures import broken, real, servers
from tests.delivery.sticks import installed
from tests.support import codes, missing, program, wait_for

pytestmark = pytest.mark.real

QUESTION = "What is the capital of France?"
TRIAL = {"mode": "required", "prompts": [{"prompt": QUESTION, "expect": "Paris", "names": ["*smol*"]}]}
BY_NAME = f"""
import sys, transformers
chat = transformers.pipeline("text-generation", sys.argv[1])
print(chat([{{"role": "user", "content": {QUESTION!r}}}], max_new_tokens=12, do_sample=False))
"""


def transformers_says(box, name):
    env = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(box.state / "runtimes/hub")}
    return subprocess.run(
        [sys.executable, "-c", BY_NAME, name], env=env, capture_output=True, text=True
    ).stdout


def dropped(box, source):
    """Copy it in with `cp -r`, and wait for the daemon's verdict."""
    before = len(box.events("verdict"))
    subprocess.run(["cp", "-r", source, box.drop], check=True)
    (event,) = wait_for(lambda: box.events("verdict")[before:], 600)
    wait_for(lambda: not any(box.drop.iterdir()))
    return box.one("show", event["id"])


@pytest.fixture(autouse=True)
def free_the_disk(tmp_path):
    servers.library("torch", "transformers", "llama_cpp")
    yield
    subprocess.run(["find", tmp_path, "-type", "f", "-size", "+10M", "-delete"])


@pytest.fixture
def ollama(tmp_path):
    with servers.Ollama(tmp_path / "ollama") as server:
        yield server


@pytest.mark.parametrize("form", ["safetensors", "gguf", "shards"])
def test_smollm_is_held_approved_signed_and_served(box, tmp_path, signer, ollama, form):
    if form == "safetensors":
        source = real.download(real.SMOLLM)
    else:
        source = tmp_path / "download"
        source.mkdir()
        for path in [real.smollm_gguf()] if form == "gguf" else real.smollm_shards().iterdir():
            shutil.copy(path, source)
        subprocess.run("sha256sum *.gguf > SHA256SUMS", shell=True, cwd=source, check=True)
    with servers.LlamaServer(tmp_path / "router", box.state / "runtimes/llama") as router:
        runtimes = [{"kind": "ollama", "url": ollama.url}, {"kind": "llama-server", "url": router.url}]
        runtimes += [{"kind": "hub-cache"}, {"kind": "llama-cpp-python"}]
        box.policy(require="pinned", trial=TRIAL, runtimes=runtimes, drop={"settle": "1s", "patience": "5s"})
        box.start()
        held = dropped(box, source)
        assert (held["evidence"], codes(held, "hold"), held["trial"]) == ("checksum", {"unverified"}, None)
        result = box.one("approve", held["id"], "--reason", "test", expect=0)
        assert result["trial"]["outcome"] == "ran" and "Paris" in result["trial"]["answer"]
        assert result["trial"]["tokens_per_second"] > 0 and result["trial"]["peak_memory"] > 10**8
        names = {entry["runtime"]: entry["name"] for entry in result["registered"]}
        assert "Paris" in ollama.chat(names["ollama"], QUESTION)
        if form == "safetensors":
            assert "Paris" in transformers_says(box, names["hub-cache"])
        else:
            assert "Paris" in router.chat(names["llama-server"], QUESTION)
            config = box.state / "runtimes/llama-cpp-python/config.json"
            with servers.LlamaCppPython(tmp_path / "server", config) as server:
                assert "Paris" in server.chat(names["llama-cpp-python"], QUESTION)
            assert "Paris" in box.run("ask", result["name"], QUESTION, expect=0).stdout

        box.run("remove", result["name"], expect=0)
        assert not ollama.models() and not router.models()
        assert not [path for path in (box.state / "runtimes").rglob("*") if "smol" in path.name.lower()]

    box.policy(require="signed", drop={"settle": "1s", "patience": "5s"})
    box.run("reload", expect=0)
    package = signer.pack(source, tmp_path / "package", "--name", "acme/smol")
    assert codes(dropped(box, package), "hold") == {"withdrawn"}
    signed = box.one("import", package, expect=0)
    assert (signed["evidence"], signed["approval"], signed["digest"]) == ("signed", None, result["digest"])


@pytest.mark.parametrize("form", ["safetensors", "gguf"])
def test_smollm_signed_and_dropped_needs_no_approval(box, tmp_path, signer, form):
    source = real.download(real.SMOLLM) if form == "safetensors" else real.smollm_gguf()
    package = signer.pack(source, tmp_path / "package", "--name", "acme/smol")
    box.policy(require="signed", trial=TRIAL, drop={"settle": "1s", "patience": "5s"})
    box.start()
    result = dropped(box, package)
    assert (result["verdict"], result["evidence"], result["approval"]) == ("accepted", "signed", None)
    assert "Paris" in result["trial"]["answer"]


@pytest.mark.parametrize(
    ("repo", "trial"),
    [
        ("openai-community/gpt2", None),
        ("google-t5/t5-small", "ran"),
        ("sentence-transformers/all-MiniLM-L6-v2", "ran"),
        ("openai/whisper-tiny", "ran"),
        ("timm/resnet18.a1_in1k", "not-tried"),
    ],
)
def test_an_ordinary_model_is_accepted_under_the_lab_policy(box, tmp_path, repo, trial):
    (box.root / "policy.yaml").unlink()
    box.run("init", "--policy", "lab", expect=0)
    source = shutil.copytree(real.download(repo), tmp_path / "model")
    plain = box.one("check", source, expect=0)
    broken.torch_zip(source / "pytorch_model.bin")
    broken.script(source / "train.py")
    result = box.one("import" if trial else "check", source, expect=0)
    assert result["digest"] == plain["digest"] and {"pytorch_model.bin", "train.py"}.isdisjoint(
        installed(result)
    )
    assert trial is None or result["trial"]["outcome"] in (trial, "ran")


def test_a_real_hub_cache_however_it_is_copied(box, tmp_path):
    repo = "sentence-transformers/all-MiniLM-L6-v2"
    only = ["--include", "*.json", "--include", "*.txt", "--include", "model.safetensors"]
    if subprocess.run([program("hf"), "download", repo, "--cache-dir", tmp_path / "hub", *only]).returncode:
        missing(repo)
    digests = set()
    for number, copy in enumerate([["cp", "-a"], ["cp", "-rL"], [program("rsync"), "-r"]]):
        (stick := tmp_path / str(number)).mkdir()
        subprocess.run([*copy, tmp_path / "hub", stick], check=True, capture_output=True)
        result = box.one("import", stick, expect=0)
        assert (result["name"], result["evidence"]) == (repo, "checksum")
        digests.add(result["digest"])
    assert len(digests) == 1


def test_a_store_that_ollama_made_comes_out_in_another_ollama(box, tmp_path, ollama):
    settings = {"template": "Q: {{ .Prompt }}\nA:", "system": "Be brief.", "parameters": {"top_k": 3}}
    with servers.Ollama(tmp_path / "workstation") as theirs:
        data = real.smollm_gguf().read_bytes()
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        theirs.call(f"/api/blobs/{digest}", data)
        theirs.call(
            "/api/create", {"model": "acme/smol:q4", "files": {"a.gguf": digest}, "stream": False, **settings}
        )
        before = theirs.show("acme/smol:q4")
    box.policy(require="checksum", runtimes=[{"kind": "ollama", "url": ollama.url}])
    box.run("import", theirs.home / ".ollama", expect=0)
    after = ollama.show("acme/smol:q4")
    assert {key: after[key] for key in settings} == {key: before[key] for key in settings}
    assert "Paris" in ollama.chat("acme/smol:q4", QUESTION)


def test_pack_from_the_hub_in_pieces(box, tmp_path, signer):
    record = real.download(real.SMOLLM) / ".cache/huggingface/download/model.safetensors.metadata"
    package = signer.pack(f"hf:{real.SMOLLM}", tmp_path / "package", "--split", "50MB")
    assert len(list(package.glob("model.safetensors.0*"))) == 6
    result = box.one("import", package, expect=0)
    assert (result["name"], result["evidence"]) == (real.SMOLLM, "signed")
    with open(f"{result['path']}/model.safetensors", "rb") as stored:
        assert hashlib.file_digest(stored, "sha256").hexdigest() == record.read_text().split()[1]
