"""Each operation is killed, or its disk fails, at each of its durable writes in turn.

strace does that to the real command. A durable write is a sync or a rename. To make hundreds of cases
quick, the command is forked from this process, and the parsers, which write nothing, run in it unconfined.
"""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from functools import cache
from itertools import product

import pytest

from fixtures import tiny
from modelintake.cli import main
from modelintake.service.drop.watcher import DropWatcher
from modelintake.service.logs import open_log
from modelintake.service.reporter import Reporter
from modelintake.store.store import Store
from modelintake.system.claims import Claims
from modelintake.system.files import remove_tree
from modelintake.system.root import Root
from modelintake.upkeep.verify import ledger_problems
from tests.histories.driver import children_in_process
from tests.support import Box, codes, program
from tests.watching import A_FILE_IS_COPIED, small_disk

WRITES = "fsync,fdatasync,?rename,?renameat,renameat2"
FAULTS = ("signal=KILL", "error=ENOSPC")
QUICK = {"drop": {"settle": "0s"}}


PR_SET_PTRACER = 0x59616D61


@pytest.fixture
def in_process():
    with children_in_process():
        yield


def traced(box, command, log, *options):
    """The command's exit status. Its output and the trace are in `log`."""
    wait, go = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(-1))
            sys.argv = ["modelintake", "--root", str(box.root), *map(str, command)]
            sys.stdout = sys.stderr = log.open("a", buffering=1)
            os.read(wait, 1)
            main()
        except SystemExit as exit:
            os._exit(exit.code)
        finally:
            os._exit(99)
    log.write_text("")
    strace = [program("strace"), "-p", str(pid), "-A", "-o", log, f"--trace={WRITES}", *options]
    with subprocess.Popen(strace, stderr=subprocess.PIPE) as tracer:
        attached = tracer.stderr.readline()
        os.write(go, b"!")
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    os.close(wait), os.close(go)
    assert b"attached" in attached and status != 99 and "fault in modelintake" not in log.read_text()
    return status


def writes_in(trace):
    return Counter(re.findall(r"^(\w+)\(", trace.read_text(), re.MULTILINE))


def swept(run, trace, writes, faults=FAULTS):
    """Run with each fault at each write, and give the case and the exit status."""
    for call, count in writes.items():
        for number, fault in product(range(1, count + 1), faults):
            status = run(case := f"--inject={call}:{fault}:when={number}")
            assert re.search("INJECTED|SIGKILL", trace.read_text()), case
            yield case, status


def prepare(operation, box, signer, place):
    """Bring the box to just before the operation, and give its command."""
    first, second = (
        signer.pack(tiny.gguf(place / f"{n}/a.gguf", seed=n), place / f"release-{n}", "--serial", n)
        for n in (1, 2)
    )
    box.policy(**QUICK)
    if operation == "import":
        shutil.copytree(first, box.drop / "a")
        return ["run", "--once"]
    if operation == "approve":
        box.policy(require="signed", **QUICK)
        return ["approve", box.one("import", place / "1")["id"], "--reason", "test"]
    box.run("import", first, expect=0)
    if operation == "upgrade":
        return ["import", second]
    box.run("import", second, expect=0)
    return [operation, "a"]


def recovered(box):
    """Do what the daemon does at its start, check that all agrees, and give what is installed and held."""
    root = Root.at(box.root)
    reporter = Reporter(root, open_log("text"))
    with reporter.store as store:
        store.recover()
        DropWatcher().drain(reporter)
        assert reporter.box.verify().problems == ()
        ledger, models = store.ledger, store.ledger.installed()
        for area, folder in ("blobs", root.blobs), ("quarantine", root.quarantine):
            kept = ledger.db.column("SELECT sha256 FROM kept WHERE area = ?", area)
            assert set(os.listdir(folder)) == set(kept)
        assert set(os.listdir(root.models)) == set(ledger.trees())
        served = [path.resolve().parent for path in (root.runtimes / "llama").glob("*/*.gguf")]
        assert served == [root.models / model.digest for model in models] and not ledger.pending()
        assert not any(root.staging.iterdir()) and not any(root.drop.iterdir())
        return tuple(model.digest for model in models), ledger.counts()["held"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "operation",
    [
        "import",
        *(
            pytest.param(name, marks=pytest.mark.extended)
            for name in ("approve", "upgrade", "remove", "rollback")
        ),
    ],
)
def test_every_case_recovers(box, signer, tmp_path, in_process, operation):
    command, trace = prepare(operation, box, signer, tmp_path), tmp_path / "trace"
    subprocess.run(["cp", "-a", box.root, tmp_path / "before"], check=True)

    def run(*options):
        remove_tree(box.root)
        subprocess.run(["cp", "-a", tmp_path / "before", box.root], check=True)
        return traced(box, command, trace, *options)

    before = recovered(box)
    assert run() == 0
    writes, after = writes_in(trace), recovered(box)
    assert (before != after or operation == "import") and writes["fsync"] and writes["fdatasync"]
    seen = set()
    for case, status in swept(run, trace, writes, (*FAULTS, "error=EIO")):
        seen.add(state := recovered(box))
        assert state in ((after,) if status == 0 else (before, after)), case
    assert seen == {before, after}


@pytest.mark.slow
def test_recover_names_no_file_that_is_not_whole(box, tmp_path):
    box.policy(**QUICK)
    source, out, trace = tiny.safetensors(tmp_path / "m"), tmp_path / "out", tmp_path / "trace"
    box.run("import", source, expect=0)
    whole = {path.name: path.read_bytes() for path in source.iterdir()}

    def run(*options):
        remove_tree(out)
        return traced(box, ["recover", 1, out], trace, *options)

    assert run() == 0
    statuses = set()
    for case, status in swept(run, trace, writes_in(trace)):
        statuses.add(status)
        left = {path.name: path.read_bytes() for path in out.glob("*")}
        named = {name: data for name, data in left.items() if not name.endswith(".incomplete")}
        assert left == whole if status == 0 else named.items() <= whole.items(), case
        assert status <= 0 or not left, case
        with Store(Root.at(box.root), "test") as store:
            assert not any(left.values()) or store.ledger.chain.last().event.kind == "recover", case
            assert not list(ledger_problems(store.ledger, [])), case
            store.record("verify")
    assert statuses >= {-signal.SIGKILL, 2} and run() == 0
    box.run("verify", expect=0)


@contextmanager
def under_way(box, *command):
    """Another intake, which stands still in its copy during the block, and must then succeed."""
    if (pid := os.fork()) == 0:
        try:
            event, path = A_FILE_IS_COPIED
            stop = cache(lambda: os.kill(os.getpid(), signal.SIGSTOP))
            sys.addaudithook(lambda name, arguments: name == event and path in repr(arguments) and stop())
            sys.argv = ["modelintake", "--root", str(box.root), *map(str, command)]
            main()
        except SystemExit as exit:
            os._exit(exit.code)
        finally:
            os._exit(99)
    assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
        status = os.waitpid(pid, 0)[1]
    assert status == 0


@pytest.mark.slow
def test_an_intake_outlives_another_that_shares_its_files(box, tmp_path, in_process):
    box.policy(**QUICK)
    model, trace = tiny.gguf(tmp_path / "source/a.gguf"), tmp_path / "trace"
    subprocess.run(["cp", "-a", box.root, tmp_path / "before"], check=True)

    def run(*options):
        remove_tree(box.root)
        subprocess.run(["cp", "-a", tmp_path / "before", box.root], check=True)
        with under_way(box, "import", model, "--name", "b"):
            return traced(box, ["import", model], trace, *options)

    assert run() == 0
    seen = set()
    for case, status in swept(run, trace, writes_in(trace)):
        digests, held = recovered(box)
        seen.add(len(digests))
        assert len(digests) in ((2,) if status == 0 else (1, 2)) and not held, case
        assert Claims.on_disk(Root.at(box.root)).total() == 0, case
    assert seen == {1, 2}


@pytest.mark.slow
def test_a_delivery_that_kills_the_daemon_twice_is_put_aside(box):
    model = tiny.gguf(box.drop / "a.gguf")
    staging = box.state / "private/staging"
    killer = [program("strace"), "-o", os.devnull, "--inject=?link,linkat:signal=KILL"]
    for _ in range(2):
        box.run("run", "--once", prefix=killer, expect=-9)
    result = box.one("run", "--once", prefix=killer, expect=2)
    assert "put aside" in result["findings"][0]["message"] and model.exists() and not any(staging.iterdir())
    box.run("import", model, expect=0)


@pytest.mark.slow
def test_a_disk_that_really_is_full(tmp_path):
    with small_disk(tmp_path, "12M") as fill:
        box = Box(tmp_path / "root")
        box.policy(min_free_space="0 B")
        box.run("import", tiny.gguf(tmp_path / "a.gguf"), expect=0)
        model = tiny.gguf(box.drop / "b.gguf", seed=1)
        fill()
        assert codes(box.one("run", "--once", expect=2)) == {"no-space"} and model.exists()
        box.run("status", expect=0)
        assert "No space left" not in box.run("recover", "a", tmp_path / "out", expect=2).stderr
        assert not (tmp_path / "out").exists()
        box.run("remove", "a", expect=0)
        (tmp_path / "filler").unlink()
        assert box.one("run", "--once", expect=0)["name"] == "b"
        box.run("verify", expect=0)
