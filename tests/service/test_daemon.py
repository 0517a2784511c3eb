import json
import re
import shlex
import signal
import subprocess
import sys

import pytest

from fixtures import broken, demo, tiny
from modelintake.core.findings import Verdict
from modelintake.core.results import Result
from modelintake.system import hook
from tests.support import COMMAND, Box, wait_for


def verdicts(box, count):
    wait_for(lambda: len(box.events("verdict")) >= count)
    return {event["name"]: event["verdict"] for event in box.events("verdict")}


@pytest.mark.slow
def test_the_demo_gets_its_four_verdicts(tmp_path):
    demo.set_up(tmp_path / "root")
    box = Box(tmp_path / "root")
    box.policy(require="pinned")
    box.start()
    try:
        expected = {"demo/signed": "accepted", "checksummed": "held"}
        assert verdicts(box, 4) == {**expected, "pickled": "quarantined", "remote-code": "quarantined"}
        wait_for(lambda: not any(box.drop.iterdir()))
    finally:
        box.stop()
    (hold,) = [
        event
        for event in box.events("finding")
        if event["code"] == "unverified" and event["verdict"] == "held"
    ]
    assert f"modelintake approve {hold['id']} " in hold["event"] and hold["level"] == "warning"
    assert {event["step"] for event in box.events("step")} >= {"copying", "checking", "registering"}
    assert box.events("ledger")[-1]["head"].partition(":")[0].isdecimal()
    box.run("verify", "--head", box.events("ledger")[-1]["head"], expect=0)


def test_a_bad_reload_keeps_the_old_policy_and_a_good_one_applies(box):
    daemon = box.start()
    (box.root / "policy.yaml").write_text("version: 1\nrequire: signed\nformats: [onnx]\n")
    assert "line 3" in box.run("reload", expect=2).stderr
    tiny.gguf(box.drop / "first.gguf")
    assert verdicts(box, 1) == {"first": "accepted"}

    box.policy(require="signed")
    daemon.send_signal(signal.SIGHUP)
    wait_for(lambda: box.events("reloaded"))
    tiny.gguf(box.drop / "second.gguf", seed=1)
    assert verdicts(box, 2)["second"] == "held"


@pytest.mark.slow
def test_the_status_line_tells_the_present_and_its_hints_work_as_typed(box):
    def line_becomes(words):
        wanted = words.format(command=f"modelintake --root {box.root}")
        wait_for(lambda: box.json("status")["activity"][0] == wanted)
        if hint := re.search(r"modelintake --root [^.]*", wanted):
            subprocess.run([COMMAND, *shlex.split(hint[0])[1:]], check=True, capture_output=True)

    box.policy(require="pinned")
    box.start()
    line_becomes("Ready: 0 models installed")
    tiny.gguf(box.drop / "first.gguf")
    line_becomes("1 held: {command} review 1. 0 models installed")
    broken.pickle(box.drop / "second.pkl")
    line_becomes(
        "1 quarantined: {command} show 2. 0 models installed. 1 held, 1 quarantined in all: {command} status"
    )
    box.run("purge", 2, expect=0)
    box.run("approve", 1, "--reason", "beside the daemon", expect=0)
    line_becomes("Ready: 1 model installed")


def test_a_removed_model_leaves_the_status_line(box):
    box.start()
    tiny.gguf(box.drop / "first.gguf")
    wait_for(lambda: box.json("status")["activity"][0].startswith("1 accepted. 1 model installed"))
    box.run("remove", "first", expect=0)
    wait_for(lambda: box.json("status")["activity"][0].startswith("Ready: 0 models installed"))


def test_a_bad_policy_at_start_exits_78(box):
    (box.root / "policy.yaml").write_text("version: 1\nrequier: none\n")
    assert "line 2" in box.run("run", expect=78).stderr


def test_one_daemon_to_a_root(box):
    assert box.json("status")["running"] is False
    box.start()
    assert box.json("status")["running"] is True
    assert "already" in box.run("run", expect=2).stderr


def test_once_takes_what_is_there_and_exits_with_the_worst_verdict(box):
    assert box.results("run", "--once", expect=0) == []
    box.policy(formats=["gguf"])
    tiny.gguf(box.drop / "a.gguf")
    tiny.safetensors(box.drop / "b")
    assert [result["verdict"] for result in box.results("run", "--once", expect=1)] == ["held", "accepted"]
    assert not any(box.drop.iterdir())


def test_on_verdict_gets_the_result_and_no_shell(box, tmp_path):
    save = "import sys; open(sys.argv[1], 'w').write(sys.stdin.read()); sys.exit(3)"
    box.policy(on_verdict=[sys.executable, "-c", save, str(tmp_path / "$HOME; x")])
    box.start()
    tiny.gguf(box.drop / "a.gguf")
    assert "status 3" in wait_for(lambda: box.events("hook"))[0]["event"]
    assert json.loads((tmp_path / "$HOME; x").read_text())["results"] == box.results("list")


def test_on_verdict_is_stopped_at_its_limit(monkeypatch):
    monkeypatch.setattr(hook.limits, "HOOK_SECONDS", 0.3)
    result = Result(name="a", verdict=Verdict.ACCEPTED)
    assert "was stopped" in hook.run_hook(["sleep", "1000"], result)
    assert "could not be run" in hook.run_hook(["/absent"], result)


def test_imports_side_by_side_never_interleave(box, tmp_path):
    files = [tiny.gguf(tmp_path / str(seed) / "a.gguf", seed=seed) for seed in range(4)]
    running = [subprocess.Popen([COMMAND, "--root", box.root, "import", file]) for file in files]
    assert sorted(process.wait() for process in running) == [0, 1, 1, 1]
    box.run("verify", expect=0)
