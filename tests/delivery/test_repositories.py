"""One repository is one model, also where its weights lie in sub-folders or it has none."""

import json
import shutil

import numpy as np
import pytest

from fixtures import tiny
from modelintake.delivery.find import find
from modelintake.packing.choice import choose
from modelintake.source.tree import FolderTree
from tests.delivery.sticks import COMMIT, hub_cache, hub_hash, installed, local_dir, said
from tests.support import Signer, codes, wait_for

NO_WEIGHTS = {"model.safetensors": None}
PARTS = {
    "config.json",
    "tables/fast/fast.safetensors",
    "tables/fast/tm_config.json",
    "tables/slow/slow.safetensors",
}


def found(path, **options):
    return find(FolderTree(path), keep_all=False, **options)


def names(path, **options):
    return [candidate.name for candidate in found(path, **options).candidates]


def with_parts(folder):
    for seed, path in enumerate(sorted(PARTS)):
        weights = tiny.safetensors_bytes({"w": np.full((2, 2), seed, "<f4")})
        tiny.write(folder / path, weights if path.endswith(".safetensors") else {"part": seed})
    return folder


def downloaded(folder, commits=(COMMIT,)):
    for number, path in enumerate(sorted(PARTS)):
        record = f"{commits[number // 2 % len(commits)]}\n{hub_hash(folder / path)}\n1.0\n"
        tiny.write(folder / f".cache/huggingface/download/{path}.metadata", record)
    return folder


def cloned(folder, attributes="*.safetensors filter=lfs"):
    tiny.write(folder / ".git/HEAD", COMMIT)
    return tiny.write(folder / ".gitattributes", attributes).parent


def test_each_kind_of_repository_is_one_model(stick):
    downloaded(with_parts(stick / "download"))
    cloned(with_parts(stick / "clone"))
    with_parts(stick / "acme--scope/snapshots/master")
    with_parts(stick / "models--acme--cached/snapshots" / COMMIT)
    models = {one.name: set(one.members) for one in found(stick).candidates}
    assert models.keys() == {"download", "clone", "acme/scope", "acme/cached"}
    assert all(paths >= PARTS for paths in models.values())


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: folder,
        lambda folder: cloned(folder, "* text=auto"),
        lambda folder: downloaded(folder, (COMMIT, "1" * 40)),
    ],
    ids=["a plain folder", "somebody's own git folder", "two downloads"],
)
def test_other_folders_hold_several(stick, make):
    assert names(make(with_parts(stick / "folder"))) == ["fast", "slow"]


@pytest.mark.slow
def test_a_repository_travels_as_one_package(box, signer, stick, tmp_path):
    source = downloaded(with_parts(tmp_path / "tables"))
    box.policy(require="signed", trial={"mode": "auto"}, runtimes=[{"kind": "hub-cache"}])
    result = box.one("import", signer.pack(source, stick / "out", "--name", "acme/tables"), expect=0)
    assert (result["name"], installed(result)) == ("acme/tables", PARTS)
    assert result["digest"] == box.one("check", source)["digest"]
    assert list(box.state.glob("runtimes/*/models--acme--tables/snapshots/*/tables/slow/slow.safetensors"))


@pytest.mark.slow
def test_the_parts_that_the_first_release_saw_keep_their_digests(old_box, box, stick):
    downloaded(with_parts(stick / "tables"))
    old = {result["name"]: result["digest"] for result in old_box.results("import", stick, expect=0)}
    again = old_box.upgraded().results("import", stick, expect=0)
    assert {result["name"]: result["digest"] for result in again} == old and len(old) == 2
    assert all("already-installed" in codes(result) for result in again)

    box.policy(require="pinned")
    box.run("trust", "pin", old["fast"], expect=0)
    assert {r["name"]: r["verdict"] for r in box.results("check", stick)} == {
        "fast": "accepted",
        "slow": "held",
    }
    box.run("trust", "deny", old["slow"], expect=0)
    box.policy()
    assert any("revoked" in codes(result) for result in box.results("check", stick))


def test_a_download_of_only_a_tokenizer_is_a_repository(stick):
    hub_cache(stick / "hub", "acme/words", files=NO_WEIGHTS)
    local_dir(stick / "download", files=NO_WEIGHTS)
    tiny.safetensors(stick / "plain", files=NO_WEIGHTS)
    tiny.write(stick / "notes/config.json", {"private": 1})
    assert names(stick) == ["download", "acme/words"]


def test_a_sign_of_missing_weights_keeps_it_out(stick):
    (hub_cache(stick / "hub", "acme/unlinked") / "model.safetensors").unlink()
    home = hub_cache(stick / "hub", "acme/listed", files=NO_WEIGHTS).parents[1]
    tiny.write(home / f"trees/{COMMIT}.json", {"files": {"model.safetensors": {"blob_id": "1" * 40}}})
    (local_dir(stick / "recorded") / "model.safetensors").unlink()
    tiny.write(
        local_dir(stick / "summed", files=NO_WEIGHTS) / "SHA256SUMS", f"{'0' * 64}  pytorch_model.bin\n"
    )
    seen = found(stick)
    assert seen.candidates == ()
    assert {item.message.split()[0] for item in seen.notices} == {"acme/listed", "recorded", "summed"}


def test_a_model_that_lost_its_weights_is_not_signed_as_a_tokenizer(stick):
    folder = tiny.safetensors(stick / "words", files=NO_WEIGHTS)
    assert names(folder, for_signing=True) == []
    (folder / "config.json").unlink()
    assert names(folder, for_signing=True) == ["words"]
    tiny.write(tiny.safetensors(stick / "model") / "examples/config.json", {})
    assert names(stick / "model", for_signing=True) == ["model"]
    assert choose(["tokenizer.json", "logo.png"], []).paths == ["tokenizer.json"]


@pytest.mark.slow
def test_a_plain_tokenizer_needs_a_pin_or_a_trusted_signature(box, signer, stick, tmp_path):
    folder = tiny.safetensors(tmp_path / "words", files={**NO_WEIGHTS, "config.json": None})
    (notice,) = box.json("import", folder)["notices"]
    strangers = box.one("import", Signer(box, "stranger").pack(folder, stick / "strangers"), expect=1)
    assert codes(strangers, "hold") == {"unverified"} and strangers["digest"] in notice["fix"]
    signed = box.one("import", signer.pack(folder, stick / "ours"), expect=0)
    assert (signed["evidence"], signed["kind"]) == ("signed", "repository") and "no-weights" in codes(signed)
    (stick / "ours/tokenizer_config.json").unlink()
    assert "incomplete" in codes(box.one("check", stick / "ours"), "refuse")

    box.run("trust", "pin", signed["digest"], expect=0)
    assert box.one("import", folder, "--name", "pinned", expect=0)["evidence"] == "pinned"
    box.run("trust", "deny", signed["digest"], expect=0)
    assert box.results("list") == []


@pytest.mark.slow
def test_a_second_repository_is_named_with_whether_the_box_has_it(box, stick):
    config = {"architectures": ["SplitterForTokenClassification"], "base_model": "words"}
    no_tokenizer = {"tokenizer.json": None, "tokenizer_config.json": None}
    model = tiny.safetensors(stick / "splitter", config=config, files=no_tokenizer)
    assert "did not have it" in said(box.one("check", model, expect=0), "external-dependency")
    box.run("import", hub_cache(stick / "hub", "acme/words", files=NO_WEIGHTS), expect=0)
    assert "modelintake alias acme/words words" in said(box.one("check", model), "external-dependency")
    box.run("alias", "acme/words", "words", expect=0)
    assert "The box has it" in said(box.one("check", model), "external-dependency")


@pytest.mark.slow
def test_a_dropped_tokenizer_waits_for_weights_and_then_comes_in(box, tmp_path):
    box.start()
    shutil.move(local_dir(tmp_path / "words", files=NO_WEIGHTS), box.drop)
    wait_for(lambda: not (box.drop / "words").exists(), 60)
    assert [result["name"] for result in box.results("list")] == ["words"]
    assert "with no weights" in json.dumps(box.events())


@pytest.mark.slow
def test_the_first_release_verifies_a_package_in_code_point_order(old_box, box, stick, tmp_path):
    source = tiny.safetensors(tmp_path / "m", files={"tokenizer/vocab.txt": "a\n"})
    signer = Signer(box, "it-team")
    old_box.run("trust", "add", signer.name, signer.public, expect=0)
    result = old_box.one("check", signer.pack(source, stick / "out"), expect=0)
    assert result["evidence"] == "signed" and "tokenizer/vocab.txt" in installed(result)


@pytest.mark.slow
def test_a_signed_tokenizer_does_not_replace_a_model(box, signer, tmp_path):
    def bring(serial, files):
        source = tiny.safetensors(tmp_path / str(serial) / "a", seed=serial, files=files)
        package = signer.pack(source, tmp_path / f"out-{serial}", "--name", "acme/a", "--serial", serial)
        return box.one("import", package)

    only_words = {**NO_WEIGHTS, "config.json": None}
    assert bring(1, only_words)["verdict"] == "accepted"
    assert "replaced" in codes(bring(2, {}))
    assert codes(bring(3, only_words), "hold") == {"name-taken"}


@pytest.mark.slow
def test_a_model_is_told_that_only_a_tokenizer_has_its_name(box, tmp_path):
    box.run("import", local_dir(tmp_path / "first/chat", files=NO_WEIGHTS), expect=0)
    held = box.run("import", local_dir(tmp_path / "second/chat"), expect=1).stdout
    assert "no weights" in held and "modelintake remove chat" in held
    box.run("remove", "chat", expect=0)
    assert box.one("retry", 2, expect=0)["kind"] == "model"
