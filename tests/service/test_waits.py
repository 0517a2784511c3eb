"""Nobody waits behind a copy or a runtime, and no two intakes count on the same room."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import numpy as np
import pytest

from fixtures import tiny
from modelintake.core import limits
from modelintake.core.errors import Failure
from modelintake.runtimes.loopback import Server
from modelintake.service.drop.setback import Setback
from modelintake.system import patience
from modelintake.system.root import Root
from modelintake.trial import memory
from modelintake.trial.sharing import memory_for_trial
from tests.support import Box, codes, wait_for
from tests.watching import A_FILE_IS_COPIED, resume, served, small_disk, stopped


@pytest.fixture
def mute():
    """A socket at which the kernel accepts connections, and nobody answers."""
    with socket.create_server(("127.0.0.1", 0), backlog=500) as server:
        yield server


def url_of(server):
    return f"http://127.0.0.1:{server.getsockname()[1]}"


def calls_to(server):
    server.setblocking(False)
    count = 0
    with suppress(BlockingIOError):
        while True:
            server.accept()[0].close()
            count += 1
    return count


@pytest.mark.slow
def test_every_command_ends_beside_a_stopped_copy_and_a_mute_runtime(box, stick, tmp_path, mute):
    for seed, name in enumerate(("removed", "denied", "back", "approved", "retried", "purged")):
        tiny.gguf(stick / ("held" if seed > 2 else "fine") / name / f"{name}.gguf", seed=seed)
    done = {one["name"]: one for one in box.results("import", stick / "fine", expect=0)}
    box.policy(require="signed")
    done |= {one["name"]: one for one in box.results("import", stick / "held", expect=1)}
    newer = box.one("import", tiny.gguf(stick / "back.gguf", seed=9), expect=1)
    box.run("approve", newer["id"], "--reason", "newer", expect=0)
    box.policy(runtimes=[{"kind": "llama-server"}, {"kind": "ollama", "url": url_of(mute)}])
    box.start()
    behind = "Not yet registered with ollama"
    expected = {
        ("import", tiny.gguf(stick / "new.gguf", seed=10)): behind,
        ("approve", done["approved"]["id"], "--reason", "read"): behind,
        ("retry", done["retried"]["id"]): behind,
        ("rollback", "back"): behind,
        ("remove", "removed"): "Removed removed",
        ("trust", "deny", done["denied"]["digest"]): "denied",
        ("purge", done["purged"]["id"]): "Purged",
        ("recover", done["back"]["id"], tmp_path / "back"): "Recovered 1 file",
        ("audit", "export", tmp_path / "audit"): "synced",
        ("check", stick / "new.gguf"): "new",
        ("verify",): "Checked",
        ("status",): "installed",
        ("list",): "back",
        ("reload",): "",
    }
    with stopped(box, A_FILE_IS_COPIED, "import", tiny.safetensors(stick / "slow")) as slow:
        tiny.gguf(box.drop / "dropped.gguf", seed=11)
        (verdict,) = wait_for(lambda: box.events("verdict"))
        assert (verdict["name"], verdict["verdict"]) == ("dropped", "accepted")
        with ThreadPoolExecutor(len(expected)) as threads:
            ended = list(threads.map(lambda words: box.run(*words, expect=0, timeout=300), expected))
        for one, message in zip(ended, expected.values(), strict=True):
            assert message in one.stdout, one
        assert served(box) == ["approved", "back", "dropped", "new", "retried"]
        assert "ollama" in " ".join(box.json("status")["warnings"])
        assert resume(slow).returncode == 0


@pytest.mark.slow
def test_a_mute_runtime_is_waited_for_once_and_a_pipe_is_told(box, stick, mute):
    box.policy(runtimes=[{"kind": "ollama", "url": url_of(mute)}])
    for seed in range(3):
        tiny.gguf(stick / f"m{seed}/m{seed}.gguf", seed=seed)
    done = box.run("import", stick, "--json", expect=0)
    assert done.stderr == f"Waiting for {url_of(mute)} to answer.\n"
    assert ["registration-pending" in codes(one) for one in json.loads(done.stdout)["results"]] == [True] * 3
    assert calls_to(mute) == 1


@pytest.mark.slow
def test_an_upload_that_advances_is_no_hang(tmp_path, mute, monkeypatch):
    monkeypatch.setattr(limits, "RUNTIME_SECONDS", 2)
    body = tiny.write(tmp_path / "blob", bytes(3 * limits.MIB) + b"!")

    def read_slowly():
        with mute.accept()[0] as link:
            while not link.recv(64 * limits.KIB).endswith(b"!"):
                time.sleep(0.1)
            link.sendall(b"HTTP/1.0 201 Created\r\n\r\n")

    threading.Thread(target=read_slowly, daemon=True).start()
    began = time.monotonic()
    assert Server(url_of(mute)).call("POST", "/", body, size=body.stat().st_size).status == 201
    assert time.monotonic() - began > 2 * limits.RUNTIME_SECONDS


@pytest.mark.slow
def test_two_intakes_do_not_count_on_the_same_space(tmp_path, stick):
    for name in "abc":
        tiny.safetensors(stick / name, seed=ord(name), tensors={"wide": np.ones(1_500_000, "<f4")})
    (disk := tmp_path / "disk").mkdir()
    with small_disk(disk, "16M"):
        box = Box(disk / "root")
        with stopped(box, A_FILE_IS_COPIED, "import", stick / "a"):
            (problem,) = box.one("import", stick / "b", expect=2)["findings"]
            assert problem["code"] == "no-space" and "under way need another 6" in problem["message"]
        box.run("import", stick / "c", expect=0)  # the claim has ended with its holder


def test_trials_run_side_by_side_only_where_the_memory_is_enough_for_both(tmp_path, monkeypatch):
    root, said = Root.at(tmp_path), []
    root.private.mkdir(parents=True)
    monkeypatch.setattr(memory, "budget", lambda: 100)
    with ExitStack() as first:

        def end_the_first(what):
            said.append(what)
            first.close()

        first.enter_context(memory_for_trial(root, 60))
        with patience.in_process(patience.Patience({}, end_the_first)):
            with memory_for_trial(root, 40):
                assert not said
            with memory_for_trial(root, 500):  # too large for any company, but not for running alone
                assert said == ["for another trial to end, because the memory is too small for both"]


@pytest.mark.slow
def test_a_trial_is_waited_for_only_while_it_shows_life(tmp_path, monkeypatch):
    root = Root.at(tmp_path)
    root.private.mkdir(parents=True)
    monkeypatch.setattr(limits, "STALLED_SECONDS", 1.5)
    holder = (
        "import sys, time; from modelintake.system import pulse, root;"
        "from modelintake.trial.sharing import memory_for_trial\n"
        "with memory_for_trial(root.Root.at(sys.argv[1]), None):\n"
        "    print(flush=True); input()\n"
        "    for _ in range(30): pulse.beat(); time.sleep(0.1)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holder, tmp_path], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(Failure, match="no sign of life") as caught, memory_for_trial(root, 1):
            pass
        reporter = SimpleNamespace(policy=None, root=root, store=SimpleNamespace(free_space=lambda: 0))
        setback = Setback.of([caught.value.finding], 1, reporter, again=True)
        assert not setback.is_over(reporter)
        os.write(other.stdin.fileno(), b"\n")
        with memory_for_trial(root, 1):
            pass
    assert other.returncode == 0 and setback.is_over(reporter)
