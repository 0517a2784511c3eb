"""The same probe runs in the real sandbox and outside it, so each refusal is known to be the sandbox's."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from modelintake.system import processes
from modelintake.system.child import Child, ChildError, ChildOutOfMemory, ChildTimeout, Jail
from tests.support import missing
from tests.trial import probe

MEMORY = 128 * 2**20
TRUE = shutil.which("true")


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("code")
    shutil.copy(probe.__file__, folder)
    return folder


@pytest.fixture(params=["forked", "spawned"])
def place(tmp_path, monkeypatch, code, request):
    monkeypatch.setattr(processes, "_FORKS", request.param == "forked")
    for folder in ("model", "scratch", "outside"):
        (tmp_path / folder).mkdir()
    (tmp_path / "model/weights").write_text("weights")
    (tmp_path / "outside/secret").write_text("secret")
    monkeypatch.setenv("PYTHONPATH", str(code))
    return tmp_path


def confined(place, **changes):
    jail = Jail([place / "model"], [place / "scratch"], memory=MEMORY)
    child = Child("probe", jail._replace(**changes))
    if child.unconfined:
        child.close()
        missing(f"confinement ({child.unconfined})")
    return child


@pytest.fixture
def targets(place):
    """A server of each kind and a process, all the test's own."""
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as short,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(f"{short}/socket", family=socket.AF_UNIX) as unix,
    ):
        yield {
            "place": place,
            "port": tcp.getsockname()[1],
            "socket": unix.getsockname(),
            "parent": os.getpid(),
        }


@pytest.mark.parametrize(
    ("what", "target"),
    [
        ("read", "{place}/outside/secret"),
        ("list", "{place}/outside"),
        ("write", "{place}/outside/new"),
        ("write", "{place}/model/new"),
        ("connect", "{port}"),
        ("connect unix", "{socket}"),
        *((what, "{parent}") for what in ("signal", "signal by handle", "read environment")),
        *(
            (what, "{place}/model/weights")
            for what in [
                "append",
                "truncate",
                "truncate by open",
                "map and write",
                "chmod",
                "chmod when open",
                "touch",
            ]
        ),
        *((what, "{place}/model/weights") for what in ("link", "move", "unlink")),
        *((what, "x") for what in ("fork", "shared memory", "stack memory", "memory file", "set a limit")),
        ("run", TRUE),
    ],
)
def test_what_works_outside_fails_in_the_sandbox(place, targets, what, target):
    target, before = target.format(**targets), (place / "model/weights").stat()
    with confined(place) as child:
        assert child.call("attempt", (what, target), bool) is False
    after = (place / "model/weights").stat()
    assert (after.st_size, after.st_mode, after.st_ctime_ns) == (
        before.st_size,
        before.st_mode,
        before.st_ctime_ns,
    )
    free = subprocess.run([sys.executable, probe.__file__, what, target], capture_output=True, text=True)
    assert free.stdout == "True\n", free.stderr


def test_the_model_the_scratch_folder_and_threads_are_allowed(place):
    with confined(place) as child:
        assert child.call("attempt", ("read", f"{place}/model/weights"), bool)
        assert child.call("attempt", ("write", f"{place}/scratch/new"), bool)
        assert child.call("use_a_thread", None, bool)


def test_only_the_given_programs_run(place):
    with confined(place, programs=[Path(TRUE)]) as child:
        assert child.call("attempt", ("run", TRUE), bool)
        assert not child.call("attempt", ("run", shutil.which("date")), bool)


@pytest.mark.parametrize("entry", ["", "."])
def test_a_loose_search_path_opens_no_folder(place, code, monkeypatch, entry):
    monkeypatch.chdir(place / "outside")
    monkeypatch.setenv("PYTHONPATH", f"{os.path.relpath(code)}{os.pathsep}{entry}")
    with confined(place) as child:
        assert not child.call("attempt", ("read", f"{place}/outside/secret"), bool)


@pytest.mark.parametrize(
    ("way", "argument"), [("allocate", None), ("hoard", None), ("spread", (4, MEMORY // 2))]
)
def test_there_is_no_way_around_the_memory_cap(place, way, argument):
    with confined(place, programs=[Path(TRUE)]) as child, pytest.raises(ChildOutOfMemory):
        child.call(way, argument, type(None))


def test_a_flood_of_processes_is_ended(place):
    with (
        confined(place, programs=[Path(TRUE)], memory=2**30) as child,
        pytest.raises(ChildError, match="limit on processes"),
    ):
        child.call("spread", (20, 0), type(None))


def test_the_scratch_folder_cannot_fill_the_disk(place):
    with confined(place, disk=2**20) as child, pytest.raises(ChildError, match="limit on disk space"):
        child.call("litter", (f"{place}/scratch", 32), type(None))


def test_a_child_that_stops_reading_runs_into_its_time_out(place):
    with confined(place) as child:
        child.call("stop_reading", None, type(None))
        with pytest.raises(ChildTimeout):
            child.call("attempt", ("read", "x" * 2**22), bool, seconds=0.3)
        assert not Path(f"/proc/{child.pid}").exists()
