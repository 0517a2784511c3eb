"""What really is on a stick, through `import`."""

import gc
import hashlib
import shutil
import subprocess
import unicodedata

import numpy as np
import pytest

from fixtures import broken, tiny
from modelintake.delivery.find import find
from modelintake.delivery.listing import File
from modelintake.source.tree import FolderTree
from tests.delivery import sticks
from tests.delivery.sticks import installed, said, traces, verdicts
from tests.support import codes, program

MODEL = {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
LITTER = [
    *("._config.json", "._model.safetensors", ".DS_Store", ".Spotlight-V100/a", ".Trashes/501/old.gguf"),
    *(".fseventsd/a", "System Volume Information/a", "$RECYCLE.BIN/S-1/$R1.gguf", "Thumbs.db", "desktop.ini"),
    *("lost+found/#12", "model.safetensors:Zone.Identifier"),
]


def test_a_download_at_any_depth(box, stick):
    sticks.local_dir(stick / "a/b/c/tiny")
    result = box.one("import", stick, expect=0)
    assert (result["name"], result["evidence"], installed(result)) == ("tiny", "checksum", MODEL)


@pytest.mark.parametrize("links", ["intact", "files", "lost"])
def test_a_hub_cache(box, stick, tmp_path, links):
    snapshot = sticks.hub_cache(tmp_path / "hub")
    shutil.copytree(tmp_path / "hub", stick / "hub", symlinks=links != "files")
    if links == "lost":
        files = {p.name: {"size": p.stat().st_size, "blob_id": p.resolve().name} for p in snapshot.iterdir()}
        files["model.safetensors"]["lfs_sha256"] = files["model.safetensors"]["blob_id"]
        home = stick / "hub/models--acme--tiny"
        tiny.write(home / f"trees/{sticks.COMMIT}.json", {"format_version": 1, "files": files})
        shutil.rmtree(home / "snapshots")
    result = box.one("import", stick, expect=0)
    assert (result["name"], result["evidence"], installed(result)) == ("acme/tiny", "checksum", MODEL)


def test_a_blob_that_is_not_its_name(box, stick):
    (sticks.hub_cache(stick) / "config.json").write_text("{}")
    assert "config.json" in said(box.one("import", stick, expect=1), "checksum-mismatch")


def test_a_git_clone_and_its_line_ends(box, stick, tmp_path):
    origin = tiny.checksums(tiny.safetensors(tmp_path / "origin")).parent
    git = [program("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "model"], ["clone", ".", stick / "plain"]):
        subprocess.run([*git, *arguments], cwd=origin, check=True, capture_output=True)
    subprocess.run([*git, "-c", "core.autocrlf=true", "clone", "-q", origin, stick / "crlf"], check=True)
    tiny.gguf(stick / "plain/.git/lfs/objects/old.gguf")
    crlf, plain = box.results("import", stick, expect=1)
    assert (plain["verdict"], installed(plain)) == ("accepted", MODEL)
    assert "autocrlf" in said(crlf, "checksum-mismatch")


@pytest.mark.parametrize("colon", "-:")
def test_an_ollama_store(box, stick, colon):
    home = stick / ".ollama"
    layers = {"template": "{{ .Prompt }}", "system": "Be brief.", "params": '{"top_k": 3, "rpc": "x"}'}
    projector = tiny.gguf_projector(stick.parent / "p.gguf").read_bytes()
    sticks.ollama_store(home / "models", colon=colon, projector=projector, **layers)
    sticks.ollama_store(home / "models", "acme/other/q4", seed=1, colon=colon)
    for private in ("id_ed25519", "history"):
        tiny.write(home / private, "SECRET")
    results = box.results("import", stick, expect=0)
    assert {(r["name"], r["evidence"]) for r in results} == {
        ("tiny", "checksum"),
        ("acme/other:q4", "checksum"),
    }
    shown = box.run("show", "tiny").stdout
    assert "Be brief." in shown and "top_k" in shown and "mmproj" in shown
    assert not traces(box, "SECRET") and not traces(box, "id_ed25519")


def test_an_ollama_manifest_is_only_data(box, stick):
    tiny.gguf(stick / "elsewhere/x")
    manifest = sticks.ollama_store(stick / "models")
    manifest.write_text(manifest.read_text().replace("sha256:", "../../elsewhere/"))
    assert "accepted" not in {r["verdict"] for r in box.results("import", stick / "models", expect=1)}


def test_ollama_blobs_with_no_manifests(box, stick):
    sticks.ollama_store(stick)
    shutil.rmtree(stick / "manifests")
    assert "manifests" in box.run("import", stick).stdout + box.run("import", stick).stderr


def test_a_repo_of_quantisations(box, stick):
    repo = stick / "Tiny-GGUF"
    for seed, quantisation in enumerate(["Q4_K_M", "Q8_0", "F16"]):
        tiny.gguf(repo / f"Tiny-{quantisation}.gguf", seed=seed)
    tiny.gguf_projector(repo / "mmproj-F16.gguf")
    tiny.write(
        repo / "imatrix.gguf", tiny.gguf_bytes({"general.type": "imatrix"}, {"a.counts": np.ones(8, "<f4")})
    )
    tiny.checksums(repo)
    (repo / "Tiny-F16.gguf").unlink()
    broken.cut_short(repo / "Tiny-Q8_0.gguf")
    good, short = box.results("import", stick, expect=1)
    assert (good["evidence"], installed(good)) == ("checksum", {"Tiny-Q4_K_M.gguf", "mmproj-F16.gguf"})
    assert (good["verdict"], short["verdict"]) == ("accepted", "quarantined")


def test_gguf_shards(box, stick):
    shards = tiny.gguf_shards(stick / "whole")
    assert len(installed(box.one("import", stick / "whole", expect=0))) == 3
    tiny.write(stick / "glued.gguf", b"".join(path.read_bytes() for path in shards))
    assert "cat" in said(box.one("import", stick / "glued.gguf", expect=1), "malformed")
    shards[1].unlink()
    assert shards[1].name in said(box.one("import", stick / "whole", expect=1), "incomplete")


@pytest.mark.parametrize(
    "endings",
    [".part1of3 .part2of3 .part3of3", "-split-a -split-b -split-c", ".001 .002 .003", ".aa .ab .ac"],
)
@pytest.mark.parametrize("covered", ["whole", "pieces"])
def test_pieces(box, stick, endings, covered):
    whole = tiny.gguf(stick / "big.gguf")
    digest = hashlib.sha256(whole.read_bytes()).hexdigest()
    tiny.checksums(stick)
    pieces = sticks.cut(whole, *(f"big.gguf{ending}" for ending in endings.split()))
    if covered == "pieces":
        tiny.checksums(stick)
    result = box.one("import", stick, expect=0)
    assert result["evidence"] == "checksum"
    assert [(f["path"], f["sha256"]) for f in result["files"] if f["installed"]] == [("big.gguf", digest)]
    pieces[1].unlink()
    assert "incomplete" in codes(box.one("import", stick, expect=1), "refuse")


@pytest.mark.parametrize(
    "others",
    [
        "original/consolidated.00.pth",
        "pytorch_model.bin tf_model.h5 flax_model.msgpack onnx/model.onnx",
        "train_script.py",
        "training_args.bin",
        ".msc .mdl",
    ],
)
def test_other_files_are_set_aside(box, stick, others):
    for name in others.split():
        (broken.script if name.endswith(".py") else broken.pickle)(stick / "tiny" / name)
    tiny.safetensors(stick / "tiny")
    result = box.one("import", stick, expect=0)
    assert installed(result) == MODEL
    assert {item["file"] for item in result["findings"] if item["code"] == "set-aside"} == set(others.split())
    box.policy(other_files="refuse")
    assert box.one("check", stick)["verdict"] == "quarantined"


def test_several_weight_sets(box, stick):
    weights = tiny.safetensors_bytes(tiny.safetensors_tensors())
    more = {"consolidated.safetensors": weights, "model.fp16.safetensors": weights}
    tiny.safetensors(stick / "tiny", shards=2, files=more)
    assert installed(box.one("import", stick, expect=0)) > set(more)


def test_a_folder_for_each_part_is_one_model(box, stick):
    kind = "sentence_transformers.models."
    modules = [{"path": "", "type": f"{kind}Transformer"}, {"path": "1_Pooling", "type": f"{kind}Pooling"}]
    tiny.safetensors(stick / "embed", files={"modules.json": modules, "1_Pooling/config.json": {}})
    parts = {"unet": ["diffusers", "UNet2DModel"], "text_encoder": ["transformers", "CLIPTextModel"]}
    tiny.write(stick / "paint/model_index.json", {"_class_name": "DDPMPipeline", **parts})
    for part, stem in (("unet", "diffusion_pytorch_model"), ("text_encoder", "model")):
        tiny.write(stick / "paint" / part / "config.json", {"vocab_size": 8})
        tiny.write(stick / "paint" / part / f"{stem}.safetensors", tiny.safetensors_bytes({"w": np.ones(2)}))
    embed, paint = box.results("import", stick, expect=0)
    assert "1_Pooling/config.json" in installed(embed) and len(installed(paint)) == 5


def test_adapters_name_their_base(box, stick):
    tiny.adapter(stick / "peft", base="acme/base")
    tiny.gguf_adapter(stick / "lora.gguf")
    gguf, peft = box.results("import", stick, expect=0)
    assert "tiny" in said(gguf, "adapter") and "acme/base" in said(peft, "adapter")


def test_litter_is_ignored_also_in_a_signed_package(box, stick, tmp_path, signer):
    signer.pack(tiny.safetensors(tmp_path / "tiny"), stick / "tiny")
    for name in LITTER:
        for folder in (stick, stick / "tiny"):
            tiny.write(folder / name, b"\0\5\x16\7")
    result = box.one("import", stick, expect=0)
    assert (result["evidence"], installed(result), codes(result)) == (
        "signed",
        MODEL,
        {"not-tried", "no-alias"},
    )


@pytest.mark.parametrize(
    ("delivered", "clean"),
    [
        ("tiny (1).gguf", "tiny.gguf"),
        ("tiny.gguf?download=true", "tiny.gguf"),
        ("TINY.GGUF", "TINY.gguf"),
        ("tiny", "tiny.gguf"),
        (unicodedata.normalize("NFD", "modèle.gguf"), "modèle.gguf"),
    ],
)
def test_known_by_content_and_renamed(box, stick, delivered, clean):
    tiny.gguf(stick / delivered)
    result = box.one("import", stick, expect=0)
    assert installed(result) == {clean} and "renamed" in codes(result)


@pytest.mark.slow
def test_a_dozen_models_among_private_files(box, stick):
    for number in range(100_000):
        if number % 500 == 0:
            (folder := stick / f"PERSONAL-{number}").mkdir()
        (folder / f"PERSONAL-{number}.{('jpg', 'txt', 'docx', 'json')[number % 4]}").write_text("PERSONAL")
    sticks.local_dir(stick / "download", seed=1)
    for name in (*LITTER, "PERSONAL.txt", "download/PERSONAL.xlsx", "download/PERSONAL.json"):
        tiny.write(stick / name, "PERSONAL")
    shutil.make_archive(stick / "PERSONAL", "zip", stick / "PERSONAL-0")
    shutil.make_archive(stick / "PERSONAL", "gztar", stick / "PERSONAL-0")
    sticks.hub_cache(stick / "hub", "acme/cached", seed=2)
    sticks.ollama_store(stick / "ollama", "library/stored/latest", seed=3)
    tiny.gguf(stick / "loose.gguf", seed=4)
    tiny.gguf_shards(stick / "shards", stem="split", seed=5)
    sticks.cut(tiny.gguf(stick / "cut.gguf", seed=6), "cut.gguf.001", "cut.gguf.002")
    shutil.make_archive(stick / "zipped", "zip", tiny.safetensors(stick.parent / "zipped", seed=7))
    tiny.adapter(stick / "lora")
    broken.nan_gguf(stick / "nan.gguf")
    broken.torch_zip(stick / "pickled/pytorch_model.bin")
    broken.remote_code(stick / "remote")
    broken.lfs_pointer(stick / "pointer.gguf")
    done = box.run("import", stick, expect=1)
    accepted = dict.fromkeys(
        ["download", "acme/cached", "stored", "loose", "split", "cut", "zipped", "lora"], "accepted"
    )
    refused = dict.fromkeys(["pickled", "remote", "pointer"], "quarantined")
    assert verdicts(box.results("list", "--all")) == {**accepted, "nan": "held", **refused}
    assert "PERSONAL" not in done.stdout + done.stderr and not traces(box, "PERSONAL")


def test_unrelated_files_are_not_kept_in_memory(stick):
    tiny.gguf(stick / "wanted.gguf")
    for name in ("UNRELATED.jpg", "photos/UNRELATED.jpg"):
        tiny.write(stick / name, "x")
    found = find(FolderTree(stick), keep_all=False)
    alive = {item.name for item in gc.get_objects() if type(item) is File}
    assert found.unrelated == 2 and "wanted.gguf" in alive and "UNRELATED.jpg" not in alive
