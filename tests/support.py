"""What tests in every folder share: outside data, real programs, and driving the command."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]
COMMAND = str(Path(sys.executable).parent / "modelintake")
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "modelintake"


def missing(what):
    """A real part is absent: a skip at a desk, a failure in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing")
    pytest.skip(f"{what} is missing")


def program(name):
    ours = [
        Path(COMMAND).parent,
        *(CACHE / name / "bin" for name in ("ollama", "llama.cpp", "oras", "cosign")),
    ]
    path = os.pathsep.join([os.environ["PATH"], *map(str, ours)])
    return shutil.which(name, path=path) or missing(name)


def corpus(*parts):
    """Real files that are not part of the project. Tests that need them skip where they are absent."""
    path = Path(os.environ.get("MODELINTAKE_CORPUS", PROJECT.parent / "shared" / "corpus")).joinpath(*parts)
    if not path.exists():
        pytest.skip("the corpus is absent")
    return path


def wait_for(condition, seconds=120, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return value


def codes(result, effect=None):
    return {item["code"] for item in result["findings"] if effect in (None, item["effect"])}


class Box:
    """A root, driven through the real command."""

    def __init__(self, root, *, like=None):
        """`like` is a box that is copied, which is quicker than `init`."""
        self.root, self.drop, self.state = root, root / "drop", root / "state"
        self.daemons = []
        if like:
            subprocess.run(["cp", "--archive", "--sparse=never", like.root, root], check=True)
        else:
            self.run("init", expect=0)
        self.policy()

    def policy(self, **keys):
        """Replace the policy. Unless told otherwise it needs no evidence, no trial and no patience."""
        quick = {"require": "none", "min_free_space": "1 MB", "trial": {"mode": "off"}}
        policy = {"version": 1, **quick, "drop": {"settle": "0.3s", "patience": "3s"}, **keys}
        (self.root / "policy.yaml").write_text(json.dumps(policy, indent=1))

    def run(self, *arguments, expect=None, prefix=(), **options):
        command = [*map(str, prefix), COMMAND, "--root", str(self.root), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert expect in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        return done

    def json(self, *arguments, **options):
        done = self.run(*arguments, "--json", **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def results(self, *arguments, **options):
        return self.json(*arguments, **options)["results"]

    def one(self, *arguments, **options):
        (result,) = self.results(*arguments, **options)
        return result

    def start(self):
        """Start the daemon. Its log, one JSON event a line, is in `self.log`."""
        self.log = self.root / f"daemon-{len(self.daemons)}.log"
        with self.log.open("w") as log:
            command = [COMMAND, "--root", str(self.root), "run", "--log", "json"]
            self.daemons.append(subprocess.Popen(command, stdout=log, stderr=log))
        wait_for(lambda: self.events("ready") or self.daemons[-1].poll() is not None)
        assert self.daemons[-1].poll() is None, self.log.read_text()
        return self.daemons[-1]

    def events(self, kind=None):
        lines = [line for line in self.log.read_text().split("\n")[:-1] if line.startswith("{")]
        return [event for event in map(json.loads, lines) if kind in (None, event.get("kind"))]

    def stop(self):
        for daemon in self.daemons:
            if daemon.poll() is None:
                daemon.send_signal(signal.SIGTERM)
                assert daemon.wait(60) == 0, self.log.read_text()


class Signer:
    """A key from `keygen`, and the packages that it signs."""

    def __init__(self, box, name, *, like=None):
        """`like` is a signer whose key is copied."""
        self.box, self.name = box, name
        self.key, self.public = box.root.parent / f"{name}.key", box.root.parent / f"{name}.pub"
        if like:
            shutil.copy(like.key, self.key)
            shutil.copy(like.public, self.public)
        else:
            box.run("keygen", self.key, "--no-passphrase", expect=0)

    def trusted(self):
        self.box.run("trust", "add", self.name, self.public, expect=0)
        return self

    def pack(self, source, out, *options):
        self.box.run("pack", source, out, "--key", self.key, *options, expect=0)
        return out
