"""A box driven through its commands, and read through their JSON and the runtimes' folders.

A history takes hundreds of commands, so they run in this process, and so do their confined children.
"""

import hashlib
import io
import json
import os
import pkgutil
import shutil
import sys
import warnings
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import modelintake
from modelintake.cli import cli
from modelintake.cli.errors import report
from modelintake.system import processes, worker
from modelintake.system.child import Child

_UNREADABLE = b'{"models": ['


class Answer(NamedTuple):
    status: int
    json: dict


@contextmanager
def children_in_process():
    """Answer each call to a confined child here. Arguments and answers still travel as JSON."""

    def start(child, module, jail, pass_fds=()):
        import_module(module)
        child.module, child.descriptors = module, tuple(pass_fds)
        child._seconds, child._stderr, child._greeted, child._unconfined = jail.seconds, b"", True, None

    def converse(child, call, seconds, server):
        def ask(question):
            answer = server.answer(question)
            server.work_ahead()
            return answer

        with patch.object(worker, "ask", ask):
            return worker._answer(child.module, call)

    def call(child, function, argument, *rest, **options):
        if isinstance(argument, int) and argument in child.descriptors:
            argument = os.dup(argument)  # a child closes its own
        return real_call(child, function, argument, *rest, **options)

    real_call = Child.call
    for module in pkgutil.walk_packages(modelintake.__path__, "modelintake."):
        if not module.name.startswith(("modelintake.trial.", "modelintake.packing.hub")):
            import_module(module.name)  # or each forked daemon would import it afresh
    methods = {"__init__": start, "call": call, "_converse": converse, "close": lambda _: None}
    with ExitStack() as stack:
        for name, method in methods.items():
            stack.enter_context(patch.object(Child, name, method))
        stack.enter_context(patch.object(processes, "_FORKS", False))
        yield


def command(*arguments):
    """Run `modelintake ARGUMENTS --json`, with errors reported as `main` does."""
    out, errors = (io.TextIOWrapper(io.BytesIO(), write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(errors):
        try:
            status = cli.main([*map(str, arguments), "--json"], "modelintake", standalone_mode=False)
        except SystemExit as stop:
            status = stop.code
        except Exception as error:
            status = report(error, as_json=True)
    return Answer(status or 0, json.loads(out.buffer.getvalue()))


def forked(*arguments):
    """As `command`, for one that sets signal handlers and leaves threads behind."""
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid == 0:
        try:
            with open(writing, "w") as pipe:
                json.dump(command(*arguments), pipe)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        text = pipe.read()
    os.waitpid(pid, 0)
    return Answer(*json.loads(text))


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def hashes(folder):
    """The SHA-256 of each file in the folder and below, by path."""
    return {
        os.path.relpath(path := Path(parent, name), folder): sha256(path)
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
    }


class DrivenBox:
    def __init__(self, root):
        self.root, self.drop = root, root / "drop"
        self._runtimes = root / "state/runtimes"
        self._config = self._runtimes / "llama-cpp-python/config.json"
        self._running_config = None
        self.is_down = False
        self.run("init")

    def run(self, *arguments, may_be_wrong=False):
        answer = (forked if arguments[0] == "run" else command)("--root", self.root, *arguments)
        assert "internal-error" not in answer.json.get("error", ""), answer
        assert answer.status in (0, 1) or may_be_wrong, f"no decision was made: {answer}"
        return answer

    def write_policy(self, rules):
        policy = {
            "version": 1,
            "require": rules.require,
            "min_free_space": "1 MB",
            "max_model_size": rules.max_size,
            "licenses": {"deny": list(rules.denied_licences)},
            "trial": {"mode": "off"},
            "drop": {"require": rules.drop_require, "settle": "0s", "patience": "0s"},
            "signers": {signer: {"trust_updates": True} for signer in rules.updaters},
            "runtimes": [{"kind": kind} for kind in ("llama-server", "hub-cache", "llama-cpp-python")],
        }
        for signer, pattern in rules.scopes.items():
            policy["signers"].setdefault(signer, {})["names"] = [pattern]
        (self.root / "policy.yaml").write_text(json.dumps(policy))

    def take_from_drop(self, source):
        """Drop a copy of a file or folder and run the daemon once. Also says whether any file left."""
        (shutil.copytree if source.is_dir() else shutil.copy)(source, self.drop / source.name)
        before = hashes(self.drop)
        answer = self.run("run", "--once")
        gone = set(before.values()) - set(hashes(self.drop).values())
        for entry in self.drop.iterdir():
            (shutil.rmtree if entry.is_dir() else os.unlink)(entry)
        return answer, gone

    def keeps(self, data):
        """Whether some file of the box holds these bytes."""
        files = (Path(parent, name) for parent, _, names in os.walk(self.root / "state") for name in names)
        return any(path.lstat().st_size == len(data) and path.read_bytes() == data for path in files)

    def break_runtime(self):
        """Make llama-cpp-python's config unreadable. Its server goes on with what it read before."""
        self._running_config = self._config.read_bytes() if self._config.exists() else None
        self._config.parent.mkdir(parents=True, exist_ok=True)
        self._config.write_bytes(_UNREADABLE)
        self.is_down = True

    def mend_runtime(self):
        assert self._config.read_bytes() == _UNREADABLE, "a config that could not be read was overwritten"
        if self._running_config is None:
            self._config.unlink()
        else:
            self._config.write_bytes(self._running_config)
        self.is_down = False

    def served(self):
        """For each runtime that is up, the files that it would load under each name."""
        llama = {entry.name.replace("--", "/"): hashes(entry) for entry in self._runtimes.glob("llama/*")}
        hub = {
            entry.name.removeprefix("models--").replace("--", "/"): hashes(
                entry / "snapshots" / (entry / "refs/main").read_text()
            )
            for entry in self._runtimes.glob("hub/models--*")
        }
        served = {"llama-server": llama, "hub-cache": hub}
        if not self.is_down:
            entries = json.loads(self._config.read_bytes())["models"] if self._config.exists() else []
            served["llama-cpp-python"] = {
                entry["model_alias"]: {Path(entry["model"]).name: sha256(Path(entry["model"]))}
                for entry in entries
            }
        return served
