"""Each kind of model goes to each real runtime. Wherever it is called registered, it does its job there."""

import base64
import io
import json
import shlex
import subprocess
import sys

import numpy as np
import pytest

from fixtures import servers, tasks, tiny
from tests.delivery.sticks import said
from tests.support import program

pytestmark = pytest.mark.real

SERVERS = ("ollama", "llama-server", "llama-cpp-python")
ONES = np.ones((tiny.WIDTH, tiny.WIDTH), "<f4")


def chats(server, name):
    assert server.chat(name, "Hello", 4), (server.home, name)


def embeds(server, name):
    reply = server.call("/v1/embeddings", {"model": name, "input": ["a cat", "tax law"]})
    first, second = (np.array(item["embedding"]) for item in reply["data"])
    assert first.shape == (tiny.WIDTH,) and np.isfinite(first).all() and not np.allclose(first, second)


def ranks(server, name):
    reply = server.call("/v1/rerank", {"model": name, "query": "cat", "documents": ["a cat", "tax law"]})
    assert len({item["relevance_score"] for item in reply["results"]}) == 2


def looks(server, name):
    """A picture must reach the model, so it makes the prompt longer."""
    from PIL import Image

    Image.new("RGB", (16, 16), "red").save(picture := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
    question, counts = {"type": "text", "text": "What?"}, []
    for content in ([question], [{"type": "image_url", "image_url": {"url": url}}, question]):
        messages = [{"role": "user", "content": content}]
        reply = server.call("/v1/chat/completions", {"model": name, "messages": messages, "max_tokens": 2})
        counts.append(reply["usage"]["prompt_tokens"])
    assert counts[1] >= counts[0] + 4


def seeing(at):
    tiny.gguf(at / "m.gguf", seed=1, template=PARTS)
    tasks.projector(at / "mmproj.gguf")


def with_a_stray_projector(at):
    tiny.gguf(at / "m.gguf", seed=2)
    tasks.projector(at / "mmproj.gguf", width=64)


PARTS = tiny.TEMPLATE.replace(
    "message['content']",
    "(message.content if message.content is string else message.content | map(attribute='text') | join)",
)
# By name: how it is made, its job, what the trial has it do, and the servers that must be said to have it.
KINDS = {
    "a-new-architecture": (lambda at: tasks.renamed(at / "m.gguf", "unheard-of"), None, None, SERVERS),
    "chat": (lambda at: tiny.gguf(at / "m.gguf", template=PARTS), chats, "text", SERVERS),
    "mtp-named": (lambda at: tiny.gguf(at / "mtp-m.gguf", seed=6), chats, "text", SERVERS),
    "shards": (lambda at: tiny.gguf_shards(at, seed=3), chats, "text", SERVERS),
    "vision": (seeing, looks, "image", SERVERS),
    "stray": (with_a_stray_projector, chats, "text", SERVERS),
    "chat:vision": (lambda at: tasks.projector(at / "mmproj.gguf", seed=1), looks, "image", SERVERS),
    "encoder": (lambda at: tasks.encoder(at / "m.gguf"), embeds, "embedding", SERVERS),
    "decoder:Q4_K_M": (
        lambda at: tiny.gguf(at / "m.gguf", seed=4, metadata={"llama.pooling_type": 3}),
        embeds,
        "embedding",
        SERVERS,
    ),
    "reranker": (lambda at: tasks.encoder(at / "m.gguf", pooling=tasks.RANK), ranks, "ranking", SERVERS[1:2]),
    "library": (lambda at: tasks.ollamas_gemma(at / "m.gguf"), chats, None, SERVERS[:1]),
    "painter": (
        lambda at: tiny.write(at / "m.gguf", tiny.gguf_bytes({"general.architecture": "flux"}, {"a": ONES})),
        None,
        None,
        (),
    ),
    "weights": (lambda at: tiny.safetensors(at, seed=5), chats, "text", SERVERS[:1]),
}
GENERATE = """
import sys, transformers
for place in sys.argv[1:]:
    generate = transformers.pipeline("text-generation", place)
    assert generate("Hi", max_new_tokens=2)[0]["generated_text"] != "Hi"
"""


def test_each_kind_of_model_does_its_job_wherever_it_is_registered(box, stick, tmp_path):
    servers.library("torch", "transformers", "llama_cpp", "PIL")
    folders = box.state / "runtimes"
    python = servers.LlamaCppPython(tmp_path / "python", folders / "llama-cpp-python/config.json")
    with (
        servers.Ollama(tmp_path / "ollama") as ollama,
        servers.LlamaServer(
            tmp_path / "router", folders / "llama", box.state / "presets/llama.ini"
        ) as router,
    ):
        runtimes = [{"kind": "ollama", "url": ollama.url}, {"kind": "llama-server", "url": router.url}]
        runtimes += [{"kind": kind} for kind in ("llama-cpp-python", "hub-cache", "folder")]
        box.policy(runtimes=runtimes, trial={"mode": "auto"})
        names = {}
        for number, (name, (build, _, task, having)) in enumerate(KINDS.items()):
            build(stick / str(number))
            result = box.one("import", stick / str(number), "--name", name, expect=0)
            names[name] = {entry["runtime"]: entry["name"] for entry in result["registered"]}
            assert (result["trial"]["task"], names[name].keys() & SERVERS) == (task, set(having)), result
            for entry in result["runtimes"]:
                is_there = entry["runtime"] in names[name]
                assert entry["state"] == ("registered" if is_there else "unsupported")
                assert is_there == (entry["reason"] is None)
            assert list((folders / "folder" / names[name]["folder"]).iterdir())
        with python:
            for server, kind in zip((ollama, router, python), SERVERS, strict=True):
                assert server.models() == {there[kind] for there in names.values() if kind in there}
                for name, (_, job, _, having) in KINDS.items():
                    if job and kind in having:
                        job(server, names[name][kind])
        for name in ("encoder", "reranker", "chat"):
            for client in box.json("show", name)["clients"]:
                if client["runtime"] in SERVERS[:2]:
                    command = [program("curl"), "--noproxy", "*", "--fail", *shlex.split(client["line"])[1:]]
                    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        box.run("remove", "chat", expect=0)
        assert not [name for name in ollama.models() | router.models() if name.startswith("chat")]
    env = {"HOME": str(tmp_path), "HF_HUB_CACHE": str(folders / "hub"), "HF_HUB_OFFLINE": "1"}
    places = [names["weights"]["hub-cache"], folders / "folder/weights"]
    subprocess.run([sys.executable, "-c", GENERATE, *places], env=env, check=True)


def test_an_embedder_is_pending_while_llama_server_has_embedding_off(depot, tmp_path):
    with servers.LlamaServer(tmp_path / "router", depot.llama) as router:
        depot.serve({"kind": "llama-server", "url": router.url})
        depot.install("acme/tiny", lambda at: tasks.encoder(at / "m.gguf"))
        assert depot.reconcile()
        with pytest.raises(OSError, match="--embeddings"):
            embeds(router, "acme--tiny")
    router.presets = depot.root.state / "presets/llama.ini"
    assert str(router.presets) in depot.row("llama-server").findings[0].fix
    with router:
        assert not depot.reconcile()
        embeds(router, "acme--tiny")


@pytest.mark.parametrize("kind", SERVERS[1:])
def test_a_server_with_an_api_key(depot, tmp_path, kind):
    model, key = depot.gguf(metadata={"llama.context_length": 4096}), tmp_path / "key"
    if kind == "llama-server":
        server = servers.LlamaServer(tmp_path / "home", depot.llama, key="s3cret")
    else:
        server = servers.LlamaCppPython(tmp_path / "home", depot.config, key="s3cret")
    depot.reconcile()
    with server:
        for content, cause in (
            (None, "wants an API key"),
            ("wrong\n", "rejects"),
            ("\n", "holds no API key"),
        ):
            named = {"api_key_file": str(tiny.write(key, content))} if content else {}
            depot.serve({"kind": kind, "url": server.url, **named})
            assert depot.reconcile() and cause in depot.said(kind)
            assert cause in depot.survey()[kind].detail
        key.write_bytes("s3cret\r\n".encode("utf-8-sig"))
        assert not depot.reconcile() and "s3cret" not in str(depot.rows())
        assert server.chat(depot.row(kind).alias, "Hello" * (600 if kind == "llama-cpp-python" else 1), 2)
        depot.serve()
        del depot.models[model.name]
        assert depot.reconcile() == (kind == "llama-cpp-python")  # which drops it only at a restart
        assert not server.models() or "only at start" in depot.said(kind)


def test_a_projector_that_cannot_load_fails_the_trial(box, stick):
    servers.library("llama_cpp")
    box.policy(trial={"mode": "auto"})
    tiny.gguf(stick / "m.gguf")
    tasks.projector(stick / "mmproj.gguf", lacks="v.blk.0.attn_out.weight")
    assert "mmproj.gguf" in said(box.one("import", stick, expect=1), "trial-failed")
