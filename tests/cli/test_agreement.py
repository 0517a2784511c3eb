"""What one screen knows, the others do not deny."""

import json
import socket

import pytest

from fixtures import tiny
from tests.support import Signer


@pytest.mark.slow
def test_a_held_model_asks_for_a_retry_once_its_key_is_added(box, tmp_path):
    signer = Signer(box, "it-team")
    box.policy(require="pinned")
    box.run("import", signer.pack(tiny.gguf(tmp_path / "a.gguf"), tmp_path / "package"), expect=1)
    Signer(box, "another").trusted()
    assert "does not trust" in box.run("show", 1).stdout
    assert "approve" in box.json("status")["waiting"][0]["next"]

    signer.trusted()
    shown = box.run("show", 1).stdout
    assert "does not trust" not in shown and "trust add" not in shown and "a key of it-team" in shown
    assert box.json("status")["waiting"][0]["next"] == "modelintake retry 1"
    assert box.one("retry", 1, expect=0)["signer"] == "it-team"


@pytest.mark.slow
def test_verify_names_a_runtime_that_it_could_not_hand_a_model_to(box, tmp_path):
    box.run("import", tiny.gguf(tmp_path / "a.gguf"), expect=0)
    assert "all is well" in box.run("verify", expect=0).stdout
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        box.policy(runtimes=[{"kind": "ollama", "url": f"http://127.0.0.1:{deaf.getsockname()[1]}"}])
        said = box.run("verify", expect=0).stdout
        (behind,) = box.json("verify", expect=0)["unregistered"]
    assert "all is well" not in said and f"Warning: {behind['message']} {behind['fix']}" in said
    assert "Start the runtime" in said
    assert f"{behind['message']} {behind['fix']}" in box.json("status")["warnings"]


@pytest.mark.slow
@pytest.mark.parametrize(("key", "value"), [("min_free_space", "900 TB"), ("max_quarantine_size", "1 kB")])
def test_status_warns_while_intakes_fail_for_want_of_room(box, tmp_path, key, value):
    def warned():
        return any(key in warning for warning in box.json("status")["warnings"])

    box.policy(require="signed")
    box.run("import", tiny.gguf(tmp_path / "a.gguf"), expect=1)
    assert not warned()
    box.policy(require="signed", **{key: value})
    assert "no-space" in box.run("import", tiny.gguf(tmp_path / "b.gguf", seed=1), expect=2).stdout
    assert warned() and key in box.run("doctor").stdout


@pytest.mark.slow
def test_status_offers_no_approval_that_cannot_work(box, tmp_path):
    def step():
        return next(one["next"] for one in box.json("status")["waiting"] if one["id"] == 2)

    box.policy(trial={"prompts": [{"prompt": "The capital of France?", "expect": "^Paris$"}]})
    config = tiny.safetensors(tmp_path / "model") / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "auto_map": {"AutoModel": "own.Model"}}))
    box.run("import", config.parent, expect=1)
    box.run("retry", 1, "--strip-code", expect=1)
    assert step() == "modelintake approve 2 --reason TEXT"
    box.run("approve", 2, "--reason", "it must pass its trial too", expect=1)
    assert step() == "modelintake show 2"
