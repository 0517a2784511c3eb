"""Looking at a box from outside, and stopping a command at a chosen moment."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from fixtures import tiny
from tests.support import COMMAND

# Runs the real command, which stops itself at the first audit event after the one that was named.
_STOPPING = """
import os, runpy, signal, sys
_, wanted, text, *sys.argv = sys.argv
state = "looking"
def hook(event, arguments):
    global state
    if state == "seen":
        state = "done"
        os.kill(os.getpid(), signal.SIGSTOP)
    elif state == "looking" and event == wanted and text in repr(arguments):
        state = "seen"
sys.addaudithook(hook)
runpy.run_path(sys.argv[0], run_name="__main__")
"""
TRUST_IS_WRITTEN = ("os.rename", "trust.json")
A_PARSER_HAS_STARTED = ("subprocess.Popen", "modelintake")
A_FILE_IS_COPIED = ("open", "/0/0'")  # the first of a model's
THE_TREE_IS_IN_PLACE = ("os.rename", "/state/models/")


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def hashes(folder):
    """The SHA-256 of every file in the folder and below, through links."""
    paths = (Path(top, name) for top, _, names in os.walk(folder, followlinks=True) for name in names)
    return {sha256(path) for path in paths if path.is_file()}


def served(box):
    """The names in llama-server's folder."""
    return sorted(path.parent.name for path in (box.state / "runtimes/llama").glob("*/*.gguf"))


def drop(box, *sources):
    """Copy these into the drop folder, and give the results of one pass of the daemon."""
    for source in sources:
        (shutil.copytree if source.is_dir() else shutil.copy)(source, box.drop / source.name)
    return box.results("run", "--once")


def release(signer, serial, name="acme/a", seed=None):
    """A signed package of one GGUF file, whose weights follow the serial unless a seed is given."""
    home = Path(tempfile.mkdtemp(dir=signer.key.parent))
    source = tiny.gguf(home / "source/a.gguf", seed=serial if seed is None else seed)
    return signer.pack(source, home / home.name, "--name", name, "--serial", serial)


def update(signer, serial, *changes):
    """A signed trust update."""
    out = Path(tempfile.mkdtemp(dir=signer.key.parent)) / "update"
    signer.box.run("trust", "pack", out, "--key", signer.key, "--serial", serial, *changes, expect=0)
    return out


def reset(box):
    """Lose the trust store, and start afresh."""
    (box.root / "trust/trust.json").unlink()
    box.run("trust", "reset", "--reason", "no backup", expect=0)


def concerns(tmp_path, **boxes):
    """What `audit combine` says of revoked keys, with the box that each is about."""
    for name, one in boxes.items():
        one.run("audit", "export", tmp_path / name, expect=0)
    found = one.json("audit", "combine", *(tmp_path / name for name in boxes), tmp_path / "all")
    return [(item["box"], item["message"]) for item in found["concerns"] if item["kind"] == "revoked-key"]


def ledger(box):
    """The events, as an auditor gets them."""
    out = Path(tempfile.mkdtemp(dir=box.root.parent)) / "audit"
    box.run("audit", "export", out, expect=0)
    return [json.loads(line)["event"] for line in (out / "ledger.jsonl").read_text().splitlines()]


def logged_in_as(uid):
    """A prefix that gives a command this login id, as logging in would."""
    prefix = ["sh", "-c", f'echo {uid} > /proc/self/loginuid && exec "$@"', "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("the login id cannot be set here")
    return prefix


@contextmanager
def stopped(box, moment, *arguments, prefix=()):
    """The command's process, stopped just after the moment. It is killed unless `resume` has ended it."""
    command = [*prefix, sys.executable, "-c", _STOPPING, *moment, COMMAND, "--root", box.root, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), **pipes) as process:
        try:
            change = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            assert change.si_code == os.CLD_STOPPED, ("the moment never came", process.communicate())
            yield process
        finally:
            process.kill()


@contextmanager
def small_disk(folder, size):
    """Mount a disk there. Gives a function that fills what is free of it."""
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("only root can mount a small disk")
    fill = ["dd", "if=/dev/zero", f"of={folder}/filler", "bs=4k", "oflag=append", "conv=notrunc"]
    try:
        yield lambda: subprocess.run(fill, capture_output=True)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def resume(process):
    """Let a stopped command finish."""
    process.send_signal(signal.SIGCONT)
    stdout, stderr = process.communicate(timeout=120)
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
