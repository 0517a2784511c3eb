"""With the real loaders, through the real command."""

import hashlib

import numpy as np
import pytest

from fixtures import broken, servers, tiny
from modelintake.policy.schema import TrialPolicy
from modelintake.trial import memory
from modelintake.trial.run import try_model
from tests.delivery.sticks import installed, said
from tests.support import codes, wait_for
from tests.trial.shelf import describe

pytestmark = pytest.mark.real

ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
NARROW = np.ones((tiny.WIDTH, 16), "<f4")
DAMAGED = {
    "gguf lacks a tensor": lambda at: tiny.gguf(at / "a.gguf", tensors={"blk.0.ffn_up.weight": None}),
    "gguf has a wrong shape": lambda at: tiny.gguf(at / "a.gguf", tensors={"blk.0.ffn_up.weight": NARROW}),
    "gguf has no block_count": lambda at: tiny.gguf(at / "a.gguf", metadata={"llama.block_count": None}),
    "the template never ends": lambda at: tiny.gguf(at / "a.gguf", template=ENDLESS),
    "folder lacks a tensor": lambda at: tiny.safetensors(at, tensors={"model.norm.weight": None}),
    "folder has a wrong shape": lambda at: tiny.safetensors(at, tensors={"lm_head.weight": NARROW}),
}


@pytest.fixture(autouse=True)
def trying(box):
    servers.library("torch", "transformers", "llama_cpp")
    box.policy(trial={"mode": "auto"})


@pytest.mark.parametrize("case", DAMAGED)
def test_a_damaged_model_reaches_no_runtime(box, tmp_path, case):
    box.policy(trial={"mode": "auto"}, allowed_templates=[hashlib.sha256(ENDLESS.encode()).hexdigest()])
    result = box.one("import", DAMAGED[case](tmp_path / "model"), expect=1)
    assert (codes(result, "hold"), result["registered"]) == ({"trial-failed"}, [])
    assert not [path for path in (box.state / "runtimes").rglob("*") if not path.is_dir()]


@pytest.mark.parametrize("damaged", [False, True])
@pytest.mark.parametrize("form", ["gguf", "folder"])
def test_a_model_larger_than_free_memory_gets_the_structural_check(tmp_path, monkeypatch, form, damaged):
    folder = tmp_path / "model"
    if damaged:
        DAMAGED[f"{form} lacks a tensor"](folder)
    else:
        tiny.gguf(folder / "a.gguf") if form == "gguf" else tiny.safetensors(folder)
    monkeypatch.setattr("modelintake.trial.parts.weight_bytes", lambda _: memory.budget())
    (tmp_path / "scratch").mkdir()
    trial = try_model(describe(folder), TrialPolicy(), tmp_path / "scratch", [])
    assert trial.outcome == ("failed" if damaged else "structure"), trial


def test_prompts_are_put_to_the_names_that_they_are_for(box, tmp_path):
    box.policy(trial={"prompts": [{"prompt": "Say 42", "expect": "^42$", "names": ["acme/*"]}]})
    assert box.one("import", tiny.gguf(tmp_path / "a.gguf"), expect=0)["trial"]["outcome"] == "ran"
    asked = box.one("import", tiny.gguf(tmp_path / "b.gguf", seed=1), "--name", "acme/b", expect=1)
    assert "Say 42" in said(asked, "trial-failed")


@pytest.mark.parametrize("form", ["gguf", "peft"])
def test_an_adapter_is_run_on_its_base(box, tmp_path, form):
    if form == "gguf":
        base, adapter = tiny.gguf(tmp_path / "tiny.gguf"), tiny.gguf_adapter(tmp_path / "x/lora.gguf")
    else:
        base, adapter = tiny.safetensors(tmp_path / "tiny"), tiny.adapter(tmp_path / "lora")
    box.policy(trial={"mode": "required"})
    waiting = box.one("import", adapter, expect=1)
    assert "base model" in said(waiting, "not-tried")
    box.policy()
    box.run("import", base, "--name", "acme/tiny", expect=0)
    box.policy(trial={"mode": "required"})
    assert box.one("retry", waiting["id"], expect=0)["trial"]["outcome"] == "ran"


def test_stripped_code_needs_an_approval_and_a_trial_that_none_can_waive(box, tmp_path):
    box.policy()
    for seed, outcome in (0, "accepted"), (1, "held"):
        source = broken.remote_code(tmp_path / f"remote{seed}", seed=seed)
        if outcome == "held":
            tiny.write(source / "model.safetensors", tiny.safetensors_bytes({"other": NARROW}))
        refused = box.one("import", source, expect=1)
        assert f"retry {refused['id']} --strip-code" in said(refused, "remote-code")
        derived = box.one("retry", refused["id"], "--strip-code", expect=1)
        assert codes(derived, "hold") == {"derived"}
        result = box.one("approve", derived["id"], "--reason", "native class")
        assert result["verdict"] == outcome and "modeling_tiny.py" not in installed(result)
    assert "modelintake approve" not in said(result, "derived")
    assert box.one("approve", derived["id"], "--reason", "again", expect=1)["verdict"] == "held"
    assert "auto_map" not in (box.state / "models" / box.one("list")["digest"] / "config.json").read_text()


def test_a_runtime_that_starts_later_gets_the_model_with_no_command(box, tmp_path):
    ollama = servers.Ollama(tmp_path / "ollama")
    box.policy(runtimes=[{"kind": "ollama", "url": ollama.url}])
    box.start()
    tiny.gguf(box.drop / "a.gguf")
    wait_for(lambda: box.events("verdict"))
    assert "registration-pending" in codes(box.one("show", "a"))
    with ollama:
        wait_for(lambda: box.one("show", "a")["registered"])
        assert ollama.models() == {"a:latest"}
        box.run("remove", "a", expect=0)
        assert ollama.models() == set()
