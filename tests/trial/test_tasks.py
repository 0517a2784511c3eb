"""Real models that do something else than chat, in the real loader."""

import shutil

import pytest

from fixtures import real, servers, tiny
from modelintake.policy.schema import TrialPolicy
from modelintake.trial.run import try_model
from tests.delivery.sticks import said
from tests.trial.shelf import describe

pytestmark = pytest.mark.real


@pytest.fixture
def trial_of(tmp_path):
    servers.library("torch", "transformers", "PIL")
    (tmp_path / "scratch").mkdir()
    return lambda folder: try_model(describe(folder), TrialPolicy(), tmp_path / "scratch", [])


@pytest.mark.parametrize(
    ("repo", "task", "answer"),
    [
        ("openai/whisper-tiny", "speech", ""),
        ("facebook/dinov2-small", "image", None),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "ranking", "Paris"),
        ("sentence-transformers/all-MiniLM-L6-v2", "embedding", None),
    ],
)
def test_a_model_is_given_its_own_task(trial_of, repo, task, answer):
    trial = trial_of(real.download(repo))
    assert (trial.outcome, trial.task, trial.findings) == ("ran", task, ())
    assert trial.answer is None if answer is None else trial.answer.startswith(answer)


def test_a_missing_preprocessor_config_is_a_note_and_fails_the_trial(box, tmp_path, trial_of):
    leave = shutil.ignore_patterns("preprocessor_config.json", ".cache")
    folder = shutil.copytree(real.download("facebook/dinov2-small"), tmp_path / "model", ignore=leave)
    assert "preprocessor_config.json" in said(box.one("check", folder, expect=0), "irregular")
    trial = trial_of(folder)
    assert trial.outcome == "failed" and "preprocessor_config.json" in trial.findings[0].message


def test_a_timm_model_runs_or_is_not_tried(trial_of):
    trial = trial_of(real.download("timm/resnet18.a1_in1k"))
    if trial.outcome == "not-tried":
        assert "needs timm" in trial.findings[0].message
    else:
        assert (trial.outcome, trial.task) == ("ran", "image")


def test_an_older_fp4_model_is_not_failed_for_its_packed_shapes(tmp_path, trial_of):
    packed = {"model.layers.0.mlp.up_proj.weight": tiny.Raw("U8", (32, 16), bytes(range(256)) * 2)}
    settings = {"hf_quant_config.json": {"quantization": {"quant_algo": "NVFP4"}}}
    trial = trial_of(tiny.safetensors(tmp_path / "model", tensors=packed, files=settings))
    assert trial.outcome == "not-tried" and "quantised" in trial.findings[0].message
