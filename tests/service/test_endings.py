"""Signals, closed terminals and full disks."""

import json
import os
import pty
import signal
import subprocess

import pytest

from fixtures import tiny
from tests.support import COMMAND, Box, wait_for
from tests.watching import A_FILE_IS_COPIED, resume, served, small_disk, stopped

pytestmark = pytest.mark.slow


def cut_short(box, moment, number, *arguments):
    with stopped(box, moment, *arguments) as process:
        process.send_signal(number)
        return resume(process)


@pytest.mark.parametrize("opening", [os.pipe, pty.openpty], ids=["pipe", "terminal"])
def test_the_daemon_outlives_whoever_read_its_log(box, opening):
    ours, theirs = opening()
    daemon = subprocess.Popen([COMMAND, "--root", box.root, "run"], stdout=theirs, stderr=theirs)
    try:
        os.close(theirs)
        assert b"Ready" in os.read(ours, 1000)
        os.close(ours)
        daemon.send_signal(signal.SIGHUP)
        tiny.gguf(box.drop / "a.gguf")
        wait_for(lambda: served(box) or daemon.poll() is not None)
        box.run("reload", expect=0)
        daemon.terminate()
        assert daemon.wait(60) == 0 and served(box) == ["a"]
    finally:
        daemon.kill()


@pytest.mark.parametrize(
    ("command", "number"),
    [("import", signal.SIGINT), ("check", signal.SIGHUP), ("run", signal.SIGTERM)],
)
def test_a_command_that_is_cut_short_says_how_far_it_got(box, stick, tmp_path, monkeypatch, command, number):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    place = box.drop if command == "run" else stick
    tiny.gguf(place / "a/a.gguf")
    second = tiny.safetensors(place / "b")
    arguments = (command, "--once" if command == "run" else place, "--json")
    done = cut_short(box, ("open", "/0/1'"), number, *arguments)  # only the second model has a second file
    answer = json.loads(done.stdout)
    assert done.returncode == 2 and [one["name"] for one in answer["results"]] == ["a"]
    assert ("checked 1 model" if command == "check" else "recorded 1 verdict") in done.stderr
    assert not any(temporary.iterdir()) and not any((box.state / "private/staging").iterdir())
    assert (second / "model.safetensors").exists()


def test_the_daemon_exits_0_when_it_is_stopped_in_a_copy(box):
    model = tiny.safetensors(box.drop / "a")
    assert cut_short(box, A_FILE_IS_COPIED, signal.SIGTERM, "run").returncode == 0
    assert (model / "model.safetensors").exists() and not any((box.state / "private/staging").iterdir())


@pytest.mark.parametrize("command", ["pack", "recover", "export"])
def test_what_was_half_written_is_taken_back(box, stick, tmp_path, monkeypatch, command):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    model, out, key = tiny.safetensors(stick / "a"), tmp_path / "out", tmp_path / "it.key"
    before, arguments = {
        "pack": (("keygen", key, "--no-passphrase"), ("pack", model, out, "--key", key)),
        "recover": (("import", model), ("recover", "a", out)),
        "export": (("status",), ("audit", "export", out)),
    }[command]
    box.run(*before, expect=0)
    done = cut_short(box, ("open", ".incomplete"), signal.SIGTERM, *arguments)
    assert done.returncode == 2 and f"What it had written to {out} was removed" in done.stderr
    assert not any(out.glob("*")) and not any(temporary.iterdir())


def test_a_full_disk_hides_no_daemon_and_stops_no_deletion(tmp_path, stick):
    for seed in range(3):
        tiny.gguf(stick / f"m{seed}/m{seed}.gguf", seed=seed)
    (disk := tmp_path / "disk").mkdir()
    with small_disk(disk, "12M") as fill:
        box = Box(disk / "root")
        box.run("import", stick, expect=0)
        fill()
        with (box.root / "log").open("w") as log:
            daemon = subprocess.Popen([COMMAND, "--root", box.root, "run"], stdout=log, stderr=log)
        try:
            wait_for(lambda: box.json("status", expect=0)["running"] or daemon.poll() is not None)
            for name in ("m0", "m1", "m2"):
                fill()
                box.run("remove", name, expect=0)
            fill()
            assert "all is well" in box.run("verify", expect=0).stdout
            box.run("reload", expect=0)
            assert box.json("status")["running"] and not served(box)
            daemon.terminate()
            assert daemon.wait(60) == 0
        finally:
            daemon.kill()
