"""Which runtime is given which model, and how it is set up there. No server runs."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from fixtures import tasks, tiny
from modelintake.core.limits import GIB
from modelintake.core.model import GgufTraits
from modelintake.runtimes import ollama_fit
from modelintake.runtimes.llama_cpp_python import context_length

ONES = np.ones((tiny.WIDTH, tiny.WIDTH), "<f4")


def entries(depot):
    return json.loads(depot.config.read_text())["models"]


def test_init_makes_every_runtimes_folder(box, tmp_path):
    made = {path.name for path in (box.state / "runtimes").iterdir()}
    assert made == {"llama", "llama-cpp-python", "hub", "folder"}
    box.policy(runtimes=[{"kind": "llama-server", "dir": str(tmp_path / "own/llama")}])
    box.run("init", expect=0)
    assert (tmp_path / "own/llama").is_dir()


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda path: tiny.gguf(path, tensors={"v.blk.0.attn_q.weight": ONES}), "Only Ollama"),
        (lambda path: tasks.renamed(path, "gptoss"), "Only Ollama"),
        (lambda path: tasks.renamed(path, "dflash"), "speculative decoding"),
        (lambda path: tiny.gguf(path, metadata={"tokenizer.ggml.model": None}), "no tokenizer"),
    ],
)
@pytest.mark.parametrize("first_release", [False, True])
def test_llama_cpp_is_not_given_what_it_is_known_not_to_load(depot, build, reason, first_release):
    stored = {"gguf": None} if first_release else {}
    depot.install("acme/tiny", lambda folder: build(folder / "m.gguf"), **stored)
    assert not depot.reconcile()
    if first_release and reason == "no tokenizer":
        assert {row.state for row in depot.rows().values()} == {"registered"}
        return
    assert depot.picture() == {}
    for row in depot.rows().values():
        assert row.standing.state == "unsupported" and reason in row.standing.reason


@pytest.mark.parametrize(
    ("context", "spare", "tokens"),
    [
        (512, GIB, 512),
        (8192, 64 * GIB, 8192),
        (131072, 64 * GIB, 32768),
        (131072, 4 * GIB, 8192),
        (9000, -1, 2048),
    ],
)
def test_the_context_suits_the_model_and_the_memory(context, spare, tokens):
    assert context_length(GgufTraits(context=context, cache_bytes=2**17), spare) == tokens


def test_a_replacement_loses_the_settings_that_were_chosen_for_the_old_model(depot):
    depot.install("acme/tiny", lambda folder: tasks.encoder(folder / "m.gguf"))
    depot.reconcile()
    presets = depot.root.state / "presets/llama.ini"
    assert entries(depot)[0]["embedding"] and "[acme--tiny]\nembeddings" in presets.read_text()
    presets.write_text(presets.read_text() + "[own]\nctx-size = 99")
    model = depot.gguf(metadata={"llama.context_length": 1024})
    depot.reconcile()
    assert entries(depot) == [{"model_alias": "acme/tiny", "model": f"{model.path}/tiny.gguf", "n_ctx": 1024}]
    assert presets.read_text().splitlines()[1:] == ["[own]", "ctx-size = 99"]


@pytest.mark.parametrize(("architecture", "embeds"), [("gemma-embedding", True), ("pangu-embedded", False)])
def test_an_embedder_is_told_by_its_architecture(depot, architecture, embeds):
    depot.install("acme/tiny", lambda folder: tasks.renamed(folder / "m.gguf", architecture))
    depot.reconcile()
    assert ("embedding" in entries(depot)[0]) == embeds


def test_llama_cpp_python_starts_on_a_model_that_has_run(depot):
    depot.gguf("untried")
    depot.reconcile()
    depot.models["tried"] = replace(depot.gguf("tried", seed=1), tried_on="text")
    depot.reconcile()
    assert [entry["model_alias"] for entry in entries(depot)] == ["tried", "untried"]


@pytest.mark.parametrize("name", ["mmproj-Tiny-3B-F16", "Tiny-3B-Q4_K_M:vision"])
def test_a_projector_that_comes_later_joins_its_model_under_its_own_name(depot, name):
    depot.serve({"kind": "llama-server"})
    projector = depot.install(name, lambda folder: tasks.projector(folder / "p.gguf"), kind="projector")
    depot.gguf("Other-3B", seed=1)
    assert not depot.reconcile() and "NAME:vision" in depot.said("llama-server", name)
    model = depot.gguf("Tiny-3B-Q4_K_M")
    assert not depot.reconcile() and not depot.survey()["llama-server"].foreign
    links = {link.name: str(link.resolve().parent) for link in (depot.llama / name).iterdir()}
    assert links == {"tiny.gguf": model.path, "mmproj.gguf": projector.path}
    assert os.listdir(depot.llama / model.name) == ["tiny.gguf"]
    del depot.models[model.name]
    assert not depot.reconcile() and os.listdir(depot.llama) == ["Other-3B"]


def test_the_folder_runtime_gives_plain_names_and_follows_the_ledger(depot):
    depot.serve({"kind": "folder"})
    top = depot.root.runtimes / "folder"
    tiny.write(top / "own/theirs.safetensors", "theirs")
    for seed in (0, 1):
        gguf, weights = depot.gguf("acme/chat:q4", seed=seed), depot.safetensors("plain", seed=seed)
        assert not depot.reconcile()
        assert [(top / name).resolve() for name in ("acme/chat-q4", "plain")] == [
            Path(gguf.path),
            Path(weights.path),
        ]
    depot.gguf("plain/inside", seed=2), depot.gguf("own", seed=3)
    assert depot.reconcile()
    assert {name for (_, name), row in depot.rows().items() if row.state == "pending"} == {
        "plain/inside",
        "own",
    }
    assert not Path(weights.path, "inside").is_symlink()
    assert depot.survey()["folder"].foreign == ["own/theirs.safetensors"]
    depot.models.clear()
    assert not depot.reconcile()
    assert depot.picture() == {"folder/own": False, "folder/own/theirs.safetensors": "theirs"}


def test_a_result_and_show_say_how_each_runtime_stands(box, stick, closed_url):
    box.policy(runtimes=[{"kind": "folder"}, {"kind": "llama-server"}, {"kind": "ollama", "url": closed_url}])
    result = box.one("import", tasks.renamed(stick / "m.gguf", "gptoss"), expect=0)
    states = {entry["runtime"]: (entry["state"], entry["name"]) for entry in result["runtimes"]}
    assert states == {
        "folder": ("registered", "m"),
        "llama-server": ("unsupported", "m"),
        "ollama": ("pending", "m:latest"),
    }
    assert result["registered"] == [{"runtime": "folder", "name": "m"}]
    assert f"{box.state}/runtimes/folder/m/m.gguf" in box.run("show", "m").stdout


def test_ollamas_rewrite_of_a_file_is_noted():
    shown = ollama_fit.Shown(
        modelfile=f"# FROM m\nFROM /var/lib/ollama/blobs/sha256-{'a' * 64}\nTEMPLATE x\n"
    )
    assert ollama_fit.rewrite_note(shown, f"sha256:{'a' * 64}") is None
    assert "a" * 64 in ollama_fit.rewrite_note(shown, f"sha256:{'b' * 64}")
