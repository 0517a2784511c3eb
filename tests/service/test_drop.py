"""Drop folders, with the running daemon and real copying tools."""

import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

from fixtures import broken, tiny
from tests.delivery import sticks
from tests.delivery.sticks import traces, verdicts
from tests.support import codes, program, wait_for

pytestmark = pytest.mark.slow

BULK = {"bulk": np.ones(2**19, "<f4")}


@pytest.fixture
def patient(box):
    box.policy(drop={"settle": "0.3s", "patience": "10m"})
    box.start()
    return box


def outcome(box, count=1):
    """The verdicts, once there are this many and the folder is empty."""
    wait_for(lambda: len(box.events("verdict")) >= count, 40)
    wait_for(lambda: not any(box.drop.iterdir()), 40)
    return [event["verdict"] for event in box.events("verdict")]


def outcome_in_time(box):
    """The same, for a box that is patient until it has given its verdict."""
    wait_for(lambda: box.events("verdict"), 40)
    box.policy(drop={"settle": "0.3s", "patience": "0.5s"})
    box.daemons[-1].send_signal(signal.SIGHUP)
    return outcome(box)


def waits(box):
    wait_for(lambda: any("Waiting for the rest" in line for line in box.json("status")["activity"]), 40)
    assert box.events("verdict") == []


def test_cp(patient, tmp_path):
    subprocess.run(["cp", "-r", sticks.local_dir(tmp_path / "tiny"), patient.drop], check=True)
    assert outcome_in_time(patient) == ["accepted"] and patient.one("list")["evidence"] == "checksum"


def test_the_config_long_before_the_weights(patient, tmp_path):
    source = tiny.safetensors(tmp_path / "tiny")
    shutil.copytree(source, patient.drop / "tiny", ignore=shutil.ignore_patterns("*.safetensors"))
    waits(patient)
    shutil.copy(source / "model.safetensors", patient.drop / "tiny")
    assert outcome_in_time(patient) == ["accepted"]


def test_a_slow_rsync(patient, tmp_path):
    source = tiny.safetensors(tmp_path / "tiny", tensors=BULK)
    subprocess.run([program("rsync"), "-r", "--bwlimit=500", source, patient.drop], check=True)
    assert outcome_in_time(patient) == ["accepted"]


def test_an_interrupted_rsync_that_is_resumed(patient, tmp_path):
    command = [
        program("rsync"),
        "-rt",
        "--partial",
        tiny.safetensors(tmp_path / "tiny", tensors=BULK),
        patient.drop,
    ]
    with subprocess.Popen([*command, "--bwlimit=200"]) as copy:
        wait_for(lambda: any(path.stat().st_size for path in patient.drop.glob("tiny/.model.safetensors.*")))
        copy.terminate()
    wait_for((patient.drop / "tiny/model.safetensors").exists)
    waits(patient)
    subprocess.run(command, check=True)
    assert outcome_in_time(patient) == ["accepted"]


def test_a_copy_into_a_file_of_full_length(patient, tmp_path):
    data = tiny.gguf(tmp_path / "a.gguf", tensors=BULK).read_bytes()
    target = tiny.write(patient.drop / "a.gguf", data[: -(2**20)] + bytes(2**20))
    waits(patient)
    with target.open("r+b") as file:
        file.write(data)
    assert outcome_in_time(patient) == ["accepted"]


def test_patience_runs_out(box):
    box.start()
    broken.cut_short(tiny.gguf(box.drop / "a.gguf"))
    assert outcome(box) == ["quarantined"] and "incomplete" in codes(box.one("show", 1))


def test_loose_files_are_one_delivery(box):
    tiny.checksums(tiny.safetensors(box.drop))
    box.start()
    assert outcome(box) == ["accepted"] and box.one("list")["evidence"] == "checksum"


def test_a_late_checksum_vouches_and_never_condemns(box, tmp_path):
    box.policy(require="checksum")
    box.start()
    shutil.copy(tiny.gguf(tmp_path / "good/a.gguf"), box.drop)
    assert outcome(box) == ["held"]
    wrong = tiny.write(box.drop / "a.gguf.sha256", f"{'ab' * 32}  a.gguf\n")
    wait_for(lambda: box.events("notice"), 40)
    assert box.one("show", 1)["verdict"] == "held"
    wrong.unlink()
    shutil.copy(tiny.checksums(tmp_path / "good"), box.drop)
    assert outcome(box, 2) == ["held", "accepted"]


def test_a_late_signature_vouches_for_its_own_model_alone(box, tmp_path, signer):
    box.policy(require="signed")
    signer.pack(tiny.safetensors(tmp_path / "tiny"), tmp_path / "package", "--name", "acme/tiny")
    shutil.copytree(tmp_path / "tiny", box.drop / "tiny")
    tiny.safetensors(box.drop / "other", seed=1)
    box.start()
    assert outcome(box, 2) == ["held", "held"]
    for name in ("model.sig", "modelintake.json"):
        shutil.copy(tmp_path / "package" / name, box.drop)
    assert outcome(box, 3) == ["held", "held", "accepted"]
    assert verdicts(box.results("list", "--all")) == {"other": "held", "acme/tiny": "accepted"}


def test_what_is_not_the_models_stays_and_is_reported_once(box):
    model = tiny.safetensors(box.drop / "tiny")
    kept = [tiny.write(model / name, "PERSONAL") for name in ("PERSONAL.docx", ".git/HEAD")]
    tiny.write(model / ".DS_Store", b"\0\0\0\1Bud1")
    broken.pickle(model / "pytorch_model.bin")
    done = box.run("run", "--once", expect=0)
    assert sorted(path for path in box.drop.rglob("*") if path.is_file()) == sorted(kept)
    assert (
        done.stderr.count("left-in-place") == 1
        and "PERSONAL" not in done.stderr
        and not traces(box, "PERSONAL")
    )
    assert len(list((box.state / "private/quarantine").iterdir())) == 1
    assert "left-in-place" not in box.run("run", "--once", expect=0).stderr


def test_any_file_dropped_on_its_own_is_kept_whole(box):
    tiny.write(box.drop / "setup.exe", b"MZ" + bytes(100))
    assert codes(box.one("run", "--once", expect=1), "refuse") == {"unsupported-format"}
    assert not any(box.drop.iterdir()) and traces(box, "MZ\0\0\0\0\0\0")


def test_a_failure_is_tried_again_when_its_cause_is_gone(box):
    box.policy(min_free_space="900 TB")
    box.start()
    model = tiny.gguf(box.drop / "a.gguf")
    wait_for(lambda: box.events("verdict"))
    time.sleep(2)
    assert model.exists()
    box.policy()
    box.run("reload", expect=0)
    assert outcome(box, 2) == ["failed", "accepted"]


def test_a_removed_model_does_not_come_back_unasked(box):
    for expected in (set(), {"withdrawn"}):
        tiny.gguf(box.drop / "a.gguf")
        assert codes(box.one("run", "--once"), "hold") == expected
        box.run("remove", "a")


@pytest.mark.parametrize("kind", ["link", "hard link", "fifo", "device"])
def test_nothing_outside_is_read_or_removed(box, tmp_path, kind):
    if kind == "device" and os.geteuid():
        pytest.skip("only root can make a device")
    outside = tiny.write(tmp_path / "outside.json", '{"OUTSIDE": 1}')
    inside = tiny.safetensors(box.drop / "tiny") / "generation_config.json"
    {
        "link": lambda: inside.symlink_to(outside),
        "hard link": lambda: inside.hardlink_to(outside),
        "fifo": lambda: os.mkfifo(inside),
        "device": lambda: os.mknod(inside, 0o020600, os.stat("/dev/zero").st_rdev),
    }[kind]()
    assert codes(box.one("run", "--once", expect=1), "refuse") == {"unsafe-path"}
    assert outside.exists() and not traces(box, "OUTSIDE")
