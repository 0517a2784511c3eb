"""Sound files are not refused, nothing is lost in silence, and each next step works."""

import json
import pickle
import re
import shutil
import struct
import subprocess
import zipfile

import numpy as np
import pytest

from fixtures import tiny
from modelintake.core.errors import Refusal
from modelintake.delivery import members
from modelintake.delivery.find import find
from modelintake.signatures import oms
from modelintake.signatures.attestation import Unreadable
from modelintake.signatures.bundle import Bundle
from modelintake.source.tree import FolderTree
from tests.delivery.sticks import installed, said
from tests.formats.looking import assert_clean, assert_only, look, problems
from tests.support import codes, corpus

PICKLE = pickle.dumps({"weight": [1.0] * 50}, 4)
PAGE = "<!doctype html>\n<html><body>" + "x" * 500
INDEX = "model.safetensors.index.json"
ONES = np.ones((4, 4), "<f4")


def findings(path):
    (candidate,) = find(FolderTree(path), keep_all=False).candidates
    return candidate.findings


def weights(path, *names):
    return tiny.write(path, tiny.safetensors_bytes(dict.fromkeys(names, ONES), {"format": "pt"}))


def follow(item, folder, **words):
    """Run the command that a next step gives."""
    command = re.search(r"`(.+)`", item.fix)[1]
    for word, meaning in words.items():
        command = command.replace(word, meaning)
    subprocess.run(command, shell=True, cwd=folder, check=True)


@pytest.mark.parametrize("metadata", [{"general.architecture": "wan"}, {}])
def test_image_and_video_ggufs(tmp_path, metadata):
    tensors = {"patch_embedding.weight": np.ones((8, 4, 1, 2, 2), "<f4"), "block." * 15: ONES}
    assert_clean(tiny.write(tmp_path / "video.gguf", tiny.gguf_bytes(metadata, tensors)))
    plain = tiny.write(tmp_path / "image.gguf", tiny.gguf_bytes(metadata, {"w": ONES}))
    assert look(tmp_path / "video.gguf").gguf.not_for_llama and (metadata or look(plain).gguf.not_for_llama)
    for name, tensor in tensors.items():
        assert_only(tiny.gguf(tmp_path / "text.gguf", tensors={name: tensor}), "malformed", "llama.cpp")


def test_ollamas_first_gpt_oss_must_be_pulled_again(tmp_path):
    tensors = {"experts": tiny.Raw(4, (1, 32), bytes(17))}
    path = tiny.gguf(tmp_path / "a.gguf", metadata={"general.architecture": "gptoss"}, tensors=tensors)
    assert_only(path, "malformed", "pull the model again")


def test_colbert(tmp_path):
    weights(tmp_path / "1_Dense/model.safetensors", "linear.weight")
    for kind, expected in (("pylate.models.Dense.Dense", set()), ("pylate.utils.Other", {"remote-code"})):
        tiny.safetensors(tmp_path, files={"modules.json": [{"path": "1_Dense", "type": kind}]})
        assert {item.code for item in problems(tmp_path)} == expected


@pytest.mark.parametrize(
    ("name", "metadata", "code"),
    [
        ("model.layers.0.self_attn.rotary_emb.inv_freq", {"total_size": 10**9}, "irregular"),
        ("model.spare.weight", None, "irregular"),
        ("model.spare.weight", {}, "irregular"),
        ("model.spare.weight", {"total_size": 10**9}, "incomplete"),
        ("model.layers.1.mlp.up_proj.weight", {}, "incomplete"),
    ],
)
def test_a_tensor_that_only_the_index_has(tmp_path, name, metadata, code):
    index = json.loads((tiny.safetensors(tmp_path, shards=2) / INDEX).read_text())
    index["weight_map"][name] = "model-00001-of-00002.safetensors"
    tiny.write(tmp_path / INDEX, index if metadata is None else {**index, "metadata": metadata})
    assert [item.code for item in look(tmp_path).findings if name in item.message] == [code]


def test_the_step_for_an_index_of_another_build(tmp_path):
    right = (tiny.safetensors(tmp_path, shards=3) / INDEX).read_text()
    tiny.write(tmp_path / INDEX, right.replace("of-00003", "of-00013"))
    follow(assert_only(tmp_path, "incomplete", "another build"), tmp_path)
    assert_clean(tmp_path)
    assert json.loads((tmp_path / INDEX).read_text())["weight_map"] == json.loads(right)["weight_map"]


def test_the_step_for_bytes_after_the_last_tensor(tmp_path):
    path = weights(tmp_path / "checkpoint.safetensors", "w")
    tiny.write(path, path.read_bytes() + b"a stamp")
    follow(assert_only(path, "malformed"), tmp_path, FILE=path.name)
    assert_clean(path)


def test_files_that_a_loader_will_not_find_by_their_names(tmp_path):
    model = tiny.safetensors(tmp_path / "a")
    (model / "model.safetensors").rename(model / "gemma.safetensors")
    assert_only(model, "irregular", "rename the file to model.safetensors")
    pipeline = tiny.write(tmp_path / "b/model_index.json", {"vae": ["diffusers", "AutoencoderKL"]}).parent
    weights(pipeline / "vae/diffusion_pytorch_model.safetensors", "w")
    tiny.write(pipeline / "vae/vae_config.json", {})
    assert_only(pipeline, "missing-companion", "Rename vae/vae_config.json to vae/config.json")


@pytest.mark.parametrize(
    ("config", "needed"),
    [
        ({"mm_vision_tower": "acme/eyes"}, "acme/eyes"),
        ({"audio_model_id": "acme/ears"}, "acme/ears"),
        ({"speculators_config": {"verifier": {"name_or_path": "acme/large"}}}, "acme/large"),
    ],
)
def test_a_second_repository(tmp_path, config, needed):
    assert_only(tiny.safetensors(tmp_path, config=config), "external-dependency", needed)
    assert look(tmp_path).needs == (needed,)


def test_a_library_with_a_config_of_its_own(tmp_path):
    weights(tmp_path / "model.safetensors", "span.weight")
    config = tiny.write(tmp_path / "gliner_config.json", {"model_name": "acme/encoder"})
    assert_only(tmp_path, "external-dependency", "acme/encoder")
    config.rename(tmp_path / "preprocessor_config.json")
    assert_only(tmp_path, "missing-companion", "config.json")


def test_a_vocabulary_that_is_fetched_at_start(stick):
    model = tiny.safetensors(stick / "oss", config={"model_type": "gpt_oss"})
    copy = tiny.write(stick / "encodings/o200k_base.tiktoken", "YQ== 0\n")
    assert_only(model, "external-dependency", "It is not among")
    assert "encodings/o200k_base.tiktoken" in findings(stick)[0].message
    shutil.move(copy, model)
    assert_only(model, "external-dependency", "It is among")


def test_an_adapter_that_names_a_path(tmp_path):
    found = look(tiny.adapter(tmp_path, base=f"/mnt/hub/models--acme--base/snapshots/{'1' * 40}"))
    assert found.base == "acme/base"
    assert any("PEFT will not find" in item.message for item in found.findings)


def test_only_a_twin_or_training_state_is_no_loss(stick):
    harmless = {"pytorch_model.bin", "training_args.bin", "optimizer.pt", "original/consolidated.00.pth"}
    files = dict.fromkeys([*harmless, "sparse_linear.pt"], PICKLE) | {"config.yaml": "a: 1"}
    notes = findings(tiny.safetensors(stick / "m", files=files))
    assert {item.file for item in notes if item.fix == "Nothing to do."} == harmless
    assert {item.file for item in notes} == set(files)


def test_setfit_without_its_head_is_held(tmp_path):
    assert_only(
        tiny.safetensors(tmp_path, files={"config_setfit.json": {}}), "missing-companion", "untrained"
    )


@pytest.mark.parametrize(
    ("files", "code", "words"),
    [
        ({"config.json": {}, "speech.pth": PICKLE, "voices/a.pt": PICKLE}, "pickle", "cannot be served"),
        ({"config.json": {}, "pytorch_model.bin": PICKLE, "head.pt": PICKLE}, "pickle", "pack --convert"),
        ({"params.json": PAGE, "consolidated.00.pth": PAGE}, "not-downloaded", "web page"),
        (
            {"config.json": {}, "model.bin": struct.pack("<IH", 6, 12) + b"WhisperSpec\0" + bytes(99)},
            "unsupported-format",
            "faster-whisper",
        ),
    ],
)
def test_refused_weights_get_one_true_finding(stick, files, code, words):
    for name, content in files.items():
        tiny.write(stick / name, content)
    (item,) = findings(stick)
    assert item.code == code and words in f"{item.message} {item.fix}"


def test_deflate64_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a", "a")
        archive.infolist()[0].compress_type = 9
    with (tmp_path / "a.zip").open("rb") as file, pytest.raises(Refusal, match="Deflate64"):
        [item.open() for item in members._items(file)]


@pytest.mark.slow
def test_a_cloud_drives_zips_get_one_refusal(box, stick, tmp_path):
    for number, shard in enumerate(tiny.safetensors(tmp_path / "m", shards=2).glob("*.safetensors"), 1):
        with zipfile.ZipFile(stick / f"m-20260101T101500Z-1-{number:03}.zip", "w") as archive:
            archive.write(shard, f"m/{shard.name}")
    assert "Unpack all the numbered zips" in said(box.one("check", stick, expect=1), "unsupported-format")


@pytest.mark.slow
def test_what_a_checksum_settles(box, stick):
    tiny.gguf(stick / "whole/incomplete-whole.gguf")
    cut = tiny.gguf(stick / "cut/cut.gguf", seed=1)
    tiny.write(cut, cut.read_bytes()[:-99])
    tiny.checksums(stick)
    tiny.gguf(stick / "unlisted/incomplete-unlisted.gguf", seed=2)
    tiny.write(tiny.gguf(stick / "paged/paged.gguf", seed=3).with_name("checklist.chk"), PAGE)
    results = {result["name"]: result for result in box.results("check", stick)}
    assert results["whole"]["verdict"] == "accepted" and "renamed" in codes(results["whole"])
    assert "Finish the download" in said(results["unlisted"], "incomplete")
    assert "Ask the publisher" in said(results["cut"], "incomplete")
    assert "web page" in said(results["paged"], "checksum-unreadable")


@pytest.mark.slow
def test_a_lone_checkpoint_under_another_ending(box, stick):
    endings = ("flux.sft", "model.ckpt", "vae.pt", "style.bin", "upscale.pth", "model.bin")
    for number, name in enumerate(endings):
        weights(stick / f"folder-{number}" / name, f"w{number}")
    weights(stick / "sd/model.safetensors", "model.diffusion_model.input.weight")
    results = box.results("import", stick)
    assert [(r["verdict"], len(installed(r))) for r in results] == [("accepted", 1)] * (len(endings) + 1)
    assert "diffusers fetches" in said(results[-1], "external-dependency")


def test_a_bundle_for_one_file_is_unsupported_and_not_damaged():
    bundle = {"mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json", "verificationMaterial": {}}
    with pytest.raises(Unreadable, match="not supported"):
        Bundle(json.dumps({**bundle, "messageSignature": {"signature": "AA=="}}).encode())


def test_a_statement_lists_its_files_in_code_point_order():
    statement = oms.write_statement("m", dict.fromkeys(["tokenizer/x", "tokenizer.json"], "0" * 64), ())
    assert [one["name"] for one in json.loads(statement)["predicate"]["resources"]] == [
        "tokenizer.json",
        "tokenizer/x",
    ]


def give_weights(folder):
    """Stand-ins for the weights that a real pipeline's folder has had taken out."""
    for index in folder.rglob("*.safetensors.index*.json"):
        weight_map = json.loads(index.read_text())["weight_map"]
        for shard in set(weight_map.values()):
            weights(index.with_name(shard), *(name for name in weight_map if weight_map[name] == shard))
    for name, part in json.loads((folder / "model_index.json").read_text()).items():
        if isinstance(part, list) and part[1] and not any(folder.glob(f"{name}/*.safetensors")):
            weights(folder / name / "model.safetensors", "w")


@pytest.mark.slow
@pytest.mark.real
def test_the_folders_of_real_models(tmp_path):
    real, wrong = corpus("real"), {}
    rows = [line.split("\t") for line in (real / "expected.tsv").read_text().splitlines()[1:]]
    for name, right in rows:
        folder = tmp_path / "model"
        shutil.copytree(real / name, folder, copy_function=shutil.copyfile)
        if (folder / "model_index.json").exists():
            give_weights(folder)
        else:
            tiny.safetensors(folder, files={path.name: None for path in folder.iterdir()})
        found = {item.code for item in problems(folder)}
        if bool(found) if right == "accepted" else "remote-code" not in found:
            wrong[name] = found
        shutil.rmtree(folder)
    assert len(rows) == 385 and wrong == {}
