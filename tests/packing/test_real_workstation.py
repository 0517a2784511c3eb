"""Real models and real `torch.save`, from the workstation to a box."""

import json
import shutil
import subprocess

import pytest

from fixtures import real, servers
from tests.support import codes
from tests.test_real_models import TRIAL

pytestmark = pytest.mark.real


@pytest.fixture(autouse=True)
def free_the_disk(tmp_path):
    yield
    subprocess.run(["find", tmp_path, "-type", "f", "-size", "+10M", "-delete"])


def test_five_models_go_to_a_box(box, signer, tmp_path, stick, monkeypatch):
    folders = map(real.download, (real.SMOLLM, "cross-encoder/ms-marco-MiniLM-L6-v2", "openai/whisper-tiny"))
    entries = [{"source": str(folder)} for folder in folders]
    entries.append({"source": "hf:sentence-transformers/all-MiniLM-L6-v2"})
    entries.append({"source": str(real.smollm_gguf()), "name": "acme/chat"})
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    box.policy(require="signed")

    def pack():
        (tmp_path / "models.yaml").write_text(json.dumps({"models": entries}))
        document = box.json("pack", tmp_path / "models.yaml", stick, "--key", signer.key, expect=0)
        return [model["state"] for model in document["models"]]

    def times():
        return {path: path.stat().st_ctime_ns for path in stick.rglob("*")}

    assert pack() == ["packed"] * 5
    assert [result["evidence"] for result in box.results("import", stick, expect=0)] == ["signed"] * 5
    before = times()
    assert (pack(), times()) == (["unchanged"] * 5, before)
    entries[-1]["source"] = str(real.smollm_gguf("Q8_0"))
    assert pack() == ["unchanged"] * 4 + ["updated"]
    assert "replaced" in codes(box.one("import", stick / "acme--chat", expect=0))


def test_smollm_from_torch_save(box, signer, tmp_path):
    servers.library("torch", "transformers")
    import torch
    from safetensors.torch import load_file

    source = tmp_path / "smol"
    shutil.copytree(
        real.download(real.SMOLLM), source, ignore=shutil.ignore_patterns("*.safetensors", ".cache")
    )
    state = load_file(real.download(real.SMOLLM) / "model.safetensors")
    state["lm_head.weight"] = state["model.embed_tokens.weight"]
    for name, tensor in state.items():
        if "q_proj" in name:
            state[name] = tensor.T.contiguous().T
        elif "layernorm" in name:
            state[name] = torch.stack([-tensor, tensor], dim=1)[:, 1]
    for is_zip in (False, True):
        torch.save(state, source / "pytorch_model.bin", _use_new_zipfile_serialization=is_zip)
        package = signer.pack(source, tmp_path / f"package-{is_zip}", "--convert")
        made = load_file(package / "model.safetensors")
        assert made.keys() == state.keys()
        assert all(
            made[name].dtype == one.dtype and torch.equal(made[name], one) for name, one in state.items()
        )
    box.policy(require="signed", trial=TRIAL)
    assert "Paris" in box.one("import", package, expect=0)["trial"]["answer"]


def test_each_type_that_torch_saves(tmp_path):
    servers.library("torch")
    import torch
    from safetensors.torch import load_file

    from modelintake.core.tasks import ConvertRequest
    from modelintake.packing.checkpoint.rewrite import convert

    kinds = "double float half bfloat16 float8_e4m3fn float8_e5m2 long int short int8 uint8 uint16 bool"
    state = {kind: torch.arange(6).reshape(2, 3).to(getattr(torch, kind)).T for kind in kinds.split()}
    state |= {"scalar": torch.tensor(2.0), "empty": torch.ones(0, 3), "wide": torch.ones(3).expand(2, 3)}
    state |= torch.nn.Linear(2, 2).state_dict(keep_vars=True)
    for is_zip in (False, True):
        (out := tmp_path / str(is_zip)).mkdir()
        torch.save(state, tmp_path / "a.pt", _use_new_zipfile_serialization=is_zip)
        convert(ConvertRequest({"a.pt": str(tmp_path / "a.pt")}, None, "a", "", str(out)))
        made = load_file(out / "0")
        for name, one in state.items():
            assert made[name].dtype == one.dtype and torch.equal(made[name].double(), one.double()), name
