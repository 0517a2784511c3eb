"""Nothing that is dropped is lost, however the copy pauses. The daemon and the copying tools are real."""

import io
import os
import shutil
import signal
import subprocess
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest

from fixtures import broken, tiny
from tests.delivery.sticks import installed, said
from tests.support import codes, program, wait_for
from tests.watching import hashes, release, sha256

pytestmark = pytest.mark.slow

SETTLE = 0.3
VOCABULARY = "".join(f"word{number}\n" for number in range(2000)).encode()


def start(box, patience="10m", **keys):
    box.policy(drop={"settle": f"{SETTLE}s", "patience": patience}, **keys)
    box.start()


def verdicts(box, count):
    wait_for(lambda: len(box.events("verdict")) >= count, 60)
    return [event["verdict"] for event in box.events("verdict")]


def waits(box, words, count=1):
    wait_for(lambda: sum(words in event["event"] for event in box.events("waiting")) >= count, 60)


def emptied(box, **keys):
    """Let `patience` run out."""
    box.policy(drop={"settle": f"{SETTLE}s", "patience": "0.5s"}, **keys)
    box.daemons[-1].send_signal(signal.SIGHUP)
    wait_for(lambda: not any(box.drop.iterdir()), 60)


def given_back(box, which):
    out = Path(tempfile.mkdtemp(dir=box.root.parent))
    box.run("recover", which, out, expect=0)
    return hashes(out)


def test_a_writer_that_pauses_with_its_file_open_outlasts_patience(box, tmp_path):
    pickle = broken.pickle(tmp_path / "a.pkl").read_bytes() + os.urandom(5000)
    model = tiny.safetensors(box.drop / "tiny")
    with (box.drop / "a.pkl").open("wb", 0) as first, (model / "vocab.txt").open("wb", 0) as second:
        first.write(pickle[:2000]), second.write(VOCABULARY[:5000])
        start(box, patience="0.5s")
        waits(box, "open for writing", 2)
        time.sleep(1.5)
        assert box.events("verdict") == []
        first.write(pickle[2000:]), second.write(VOCABULARY[5000:])
    assert sorted(verdicts(box, 2)) == ["accepted", "quarantined"]
    wait_for(lambda: not any(box.drop.iterdir()))
    assert (Path(box.one("list")["path"]) / "vocab.txt").read_bytes() == VOCABULARY
    assert sha256(tiny.write(tmp_path / "a.pkl", pickle)) in given_back(box, "a")


def test_once_leaves_a_file_that_is_open_for_writing(box):
    with tiny.gguf(box.drop / "a.gguf").open("ab"):
        assert box.results("run", "--once", expect=0) == []
    assert box.one("run", "--once", expect=0)["name"] == "a"


def test_once_keeps_the_originals_of_what_looks_half_copied(box, tmp_path):
    """The writers cannot be seen, as on a share."""
    data = tiny.gguf(tmp_path / "a.gguf").read_bytes()
    cut = tiny.write(box.drop / "a.gguf", data[:-500])
    model = tiny.safetensors(box.drop / "tiny", files={".vocab.txt.Ab12Cd": VOCABULARY[:5000]})
    whole = tiny.gguf(box.drop / "b.gguf", seed=1)
    assert "looks half copied" in box.run("run", "--once", expect=1).stderr
    assert box.results("run", "--once", expect=0) == []
    assert cut.exists() and (model / "config.json").exists() and not whole.exists()
    tiny.write(cut, data)
    tiny.write(model / ".vocab.txt.Ab12Cd", VOCABULARY).rename(model / "vocab.txt")
    box.run("run", "--once", expect=0)
    assert "vocab.txt" in installed(box.one("show", "tiny")) and not any(box.drop.iterdir())
    assert len(box.results("list")) == 3 and box.json("status")["waiting"] == []


@pytest.mark.parametrize("hole", [True, False])
def test_a_writer_that_sets_the_length_first_and_cannot_be_seen(box, tmp_path, hole):
    """Zeros that were really written cannot be told from weights, so that copy is judged, and then closed."""
    source = tiny.gguf(tmp_path / "a.gguf", tensors={"bulk": np.ones(2**14, "<f4")})
    data, target = source.read_bytes(), box.drop / "a.gguf"
    os.truncate(tiny.write(target, data[: -(2**15)] + bytes(0 if hole else 2**15)), len(data))
    start(box, require="pinned")
    waits(box, "not all of its data") if hole else verdicts(box, 1)
    with target.open("r+b") as file:
        file.write(data)
    assert verdicts(box, 2 - hole) == ["held"] * (2 - hole)
    emptied(box, require="pinned")
    (held,) = box.json("status")["waiting"]
    assert given_back(box, held["id"]) == {sha256(source)}


@pytest.mark.parametrize(("require", "first"), [("signed", "held"), ("none", "accepted")])
def test_a_pause_before_the_signature_ends_as_one_signed_model(box, tmp_path, signer, require, first):
    package = signer.pack(tiny.safetensors(tmp_path / "tiny"), tmp_path / "package", "--name", "acme/tiny")
    shutil.copytree(package, box.drop / "tiny", ignore=shutil.ignore_patterns("model*.sig", "*intake.json"))
    start(box, require=require)
    assert verdicts(box, 1) == [first]
    for name in ("modelintake.json", "model.sig"):
        shutil.copy(package / name, box.drop / "tiny")
    wait_for(lambda: not any(box.drop.iterdir()), 60)  # it is provably whole, so it needs no patience
    result = box.one("list")
    assert (result["name"], result["evidence"]) == ("acme/tiny", "signed")
    assert box.json("status")["waiting"] == [] and given_back(box, result["id"]) == hashes(package)
    box.run("verify", expect=0)


def test_a_temporary_name_holds_its_model_back(box):
    model = tiny.safetensors(box.drop / "tiny", files={".vocab.txt.Ab12Cd": VOCABULARY[:5000]})
    start(box)
    waits(box, "vocab.txt: it still has a temporary name")
    tiny.write(model / ".vocab.txt.Ab12Cd", VOCABULARY).rename(model / "vocab.txt")
    assert verdicts(box, 1) == ["accepted"] and "vocab.txt" in installed(box.one("list"))


def test_the_whole_replaces_its_half_unless_somebody_vouched_for_that(box):
    models = [tiny.safetensors(box.drop / name, seed=seed) for seed, name in enumerate(["free", "pinned"])]
    start(box)
    verdicts(box, 2)
    box.run("trust", "pin", box.one("show", "pinned")["digest"], expect=0)
    for model in models:
        tiny.write(model / "vocab.txt", VOCABULARY)
    assert verdicts(box, 4)[2:] == ["accepted", "held"]
    assert {r["name"]: "vocab.txt" in installed(r) for r in box.results("list")} == {
        "free": True,
        "pinned": False,
    }
    assert codes(box.one("show", 4), "hold") == {"name-taken"}


def test_a_model_that_an_admin_named_or_pinned_by_its_file_is_not_outgrown(box):
    names = ["aliased", "pinned", "renamed"]
    models = [tiny.gguf(box.drop / f"{name}.gguf", seed=seed) for seed, name in enumerate(names)]
    start(box)
    verdicts(box, 3)
    box.run("alias", "aliased", "office/chat", expect=0)
    box.run("trust", "pin", sha256(models[1]), expect=0)
    box.run("rename", "renamed", "office/code", expect=0)
    before = {result["name"]: result["digest"] for result in box.results("list")}
    for seed, model in enumerate(models, 3):
        tiny.gguf(model, seed=seed)
    assert sorted(verdicts(box, 6)[3:]) == ["accepted", "held", "held"]
    assert before.items() < {result["name"]: result["digest"] for result in box.results("list")}.items()


def test_growing_does_not_push_out_the_version_that_is_kept_for_rollback(box, signer):
    kept, denied = (box.one("import", release(signer, serial, "a"), expect=0) for serial in (1, 2))
    box.run("trust", "deny", denied["digest"], expect=0)
    start(box)
    for count in (1, 2):
        tiny.gguf(box.drop / "a.gguf", seed=2 + count)
        assert verdicts(box, count) == ["accepted"] * count
    assert box.json("show", 3)["history"][-1]["kind"] == "superseded"
    assert box.one("rollback", "a", expect=0)["digest"] == kept["digest"]


def test_a_copy_of_an_installed_model_gains_no_right_to_its_name_by_growing(box, tmp_path):
    before = box.one("import", tiny.safetensors(tmp_path / "tiny"), expect=0)
    shutil.copytree(tmp_path / "tiny", box.drop / "tiny")
    start(box)
    verdicts(box, 1)
    tiny.safetensors(box.drop / "tiny", seed=1)
    assert verdicts(box, 2) == ["accepted", "held"] and box.one("list")["digest"] == before["digest"]


def test_only_proven_bookkeeping_goes_unkept(box, tmp_path):
    theirs = ["$RECYCLE.BIN/S-1/$R1.docx", ".Trashes/501/letter", "__MACOSX/notes", "._notes", "Thumbs.db"]
    systems = {"._config.json": b"\0\5\26\7\0\2", "$RECYCLE.BIN/desktop.ini": b"[.ShellClassInfo]\r\n"}
    files = dict.fromkeys(theirs, "somebody's words") | systems
    model = tiny.safetensors(box.drop / "tiny", files=files)
    shutil.make_archive(
        box.drop / "packed", "tar", tiny.safetensors(tmp_path / "packed", seed=1, files=files)
    )
    start(box, patience="0.5s")
    assert verdicts(box, 2) == ["accepted"] * 2
    wait_for(lambda: len([path for path in model.rglob("*") if path.is_file()]) == len(theirs), 60)
    box.stop()
    assert all((model / name).exists() for name in theirs) and (box.drop / "packed.tar").exists()
    assert any("5 files not kept" in event["event"] for event in box.events("notice"))


def packed(kind, name, data):
    out = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(out, "w") as archive:
            archive.writestr(name, data)
        return out.getvalue()
    with tarfile.open(fileobj=out, mode=f"w:{kind.partition('.')[2]}") as archive:
        member = tarfile.TarInfo(name)
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return out.getvalue()


def test_joined_archives_stay_and_single_ones_go(box, tmp_path):
    pairs = [("tar", "tar"), ("tar.gz", "tar.gz"), ("tar.xz", "tar"), ("tar.bz2", "tar"), ("zip", "zip")]
    model = tiny.gguf(tmp_path / "a.gguf").read_bytes()
    for first, second in pairs:
        tiny.write(
            box.drop / f"joined.{first}", packed(first, "a.gguf", model) + packed(second, "a.gguf", model)
        )
        tiny.write(box.drop / f"single.{first}", packed(first, "a.gguf", model))
    start(box, patience="0.5s")
    verdicts(box, 2 * len(pairs))
    wait_for(lambda: not any(box.drop.glob("single.*")), 60)
    box.stop()
    assert {path.name for path in box.drop.iterdir()} == {f"joined.{first}" for first, _ in pairs}
    assert "more than one archive" in said(box.one("show", 1), "set-aside")


TOOLS = {
    "cp": lambda source, drop: ["cp", "-r", "--reflink=never", source, drop],
    "rsync": lambda source, drop: [program("rsync"), "-r", source, drop],
    "partial": lambda source, drop: [program("rsync"), "-r", "--partial", source, drop],
    "inplace": lambda source, drop: [program("rsync"), "-r", "--inplace", source, drop],
    "tar": lambda source, drop: ["tar", "xf", f"{source}.tar", "-C", drop],
}


def test_real_tools_that_are_stopped_and_continued(box, tmp_path):
    """strace slows each down, so that it can be stopped with the vocabulary open."""
    vocabulary = VOCABULARY * 40
    copies = []
    try:
        for seed, (name, command) in enumerate(TOOLS.items()):
            source = tiny.safetensors(tmp_path / name, seed=seed, files={"vocab.txt": vocabulary})
            shutil.make_archive(source, "tar", tmp_path, name)
            slowly = "--inject=write,copy_file_range:delay_enter=40000"
            traced = [program("strace"), "-f", "-o", os.devnull, slowly, *command(source, box.drop)]
            copies.append(copy := subprocess.Popen(traced, start_new_session=True))
            wait_for(lambda name=name: any((box.drop / name).glob("*vocab.txt*")), 60, pause=0.002)
            os.killpg(copy.pid, signal.SIGSTOP)
        start(box, patience="0.5s")
        waits(box, "open for writing", len(TOOLS))
        time.sleep(1.5)
        assert box.events("verdict") == []
        box.policy(drop={"settle": "2s", "patience": "4s"})
        box.run("reload", expect=0)
    finally:
        for copy in copies:
            os.killpg(copy.pid, signal.SIGCONT)
    assert [copy.wait() for copy in copies] == [0] * len(TOOLS)
    wait_for(lambda: not any(box.drop.iterdir()), 90)
    results = {result["name"]: result for result in box.results("list")}
    assert {name: hashes(results[name]["path"]) for name in TOOLS} == {n: hashes(tmp_path / n) for n in TOOLS}
