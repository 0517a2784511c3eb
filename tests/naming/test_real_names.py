"""Real downloads and a real Ollama, asked by the names that programs use."""

import json
import os
import subprocess
import sys

import pytest

from fixtures import real, servers, tiny

pytestmark = pytest.mark.real

JOBS = {
    "sentence-transformers/all-MiniLM-L6-v2": "embed",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "rank",
    "openai/whisper-tiny": "transcribe",
    "facebook/dinov2-small": "look",
    "dslim/bert-base-NER": "tag",
}
CLIENT = """
import json, sys
import numpy as np, torch, transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

def embed(name, **at):
    cat, kitten, tax = SentenceTransformer(name, **at).encode(["a cat", "a kitten", "tax law"])
    assert cat @ kitten > cat @ tax + 0.3

def rank(name, **at):
    texts = ["Cats purr.", "Paris is the capital of France."]
    assert CrossEncoder(name, **at).rank("What is the capital of France?", texts)[0]["corpus_id"] == 1

def transcribe(name, **at):
    listener = transformers.pipeline("automatic-speech-recognition", name, **at)
    silence = np.zeros(16000, "f4")
    assert listener(silence, generate_kwargs={"max_new_tokens": 3, "num_beams": 1, "language": "en"})["text"]

def look(name, **at):
    images = [np.full((64, 64, 3), shade, "u1") for shade in (0, 255)]
    pixels = transformers.AutoImageProcessor.from_pretrained(name, **at)(images, return_tensors="pt")
    black, white = transformers.AutoModel.from_pretrained(name, **at)(**pixels).pooler_output
    assert black.shape == (384,) and black.isfinite().all() and not torch.allclose(black, white)

def tag(name, **at):
    found = transformers.pipeline("ner", name, **at)("I live in Berlin.")
    assert [(one["word"], one["entity"]) for one in found] == [("Berlin", "B-LOC")]

for job, name, commit in json.loads(sys.argv[1]):
    with torch.no_grad():
        globals()[job](name)
        globals()[job](name, revision=commit)
    print(name)
"""


def test_plain_downloads_do_their_jobs_by_hub_name_and_by_commit(box, tmp_path):
    servers.library("torch", "transformers", "sentence_transformers", "PIL")
    box.policy(require="checksum")
    asked = []
    for repo, job in JOBS.items():
        folder = real.download(repo)
        result = box.one("import", folder, expect=0)
        assert (result["name"], [alias["name"] for alias in result["aliases"]]) == (folder.name, [repo])
        record = folder / ".cache/huggingface/download/model.safetensors.metadata"
        asked.append((job, repo, record.read_text().split()[0]))
    env = {"HOME": str(tmp_path), "HF_HUB_CACHE": str(box.state / "runtimes/hub"), "HF_HUB_OFFLINE": "1"}
    env |= {"PATH": os.defpath, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", CLIENT, json.dumps(asked)], env=env, capture_output=True, text=True
    )
    subprocess.run(["find", box.state, "-type", "f", "-size", "+10M", "-delete"])
    assert done.stdout.split() == list(JOBS), done.stderr[-3000:]


def test_ollama_answers_to_a_typed_name_an_alias_and_a_new_name(box, stick, tmp_path):
    one = tiny.gguf(stick / "one.gguf")
    tiny.gguf(stick / "two.gguf", seed=1)
    with servers.Ollama(tmp_path / "ollama") as ollama:
        box.policy(runtimes=[{"kind": "ollama", "url": ollama.url}])
        box.run("import", one, "--name", "office/chat", expect=0)
        box.run("alias", "office/chat", "helper", expect=0)
        assert ollama.chat("office/chat", "hi") and ollama.chat("helper", "hi")
        box.run("rename", "office/chat", "office/talk", expect=0)
        assert sorted(ollama.models()) == ["helper:latest", "office/talk:latest"]
    gone = box.json("alias", "helper", "--remove", expect=1)
    assert [(item["runtime"], item["name"]) for item in gone["lingering"]] == [("ollama", "helper")]
