"""Children are forks of one clean process, and share nothing else."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from modelintake.system.child import Child, ChildDied, Jail
from tests.support import wait_for

START = """
import os, sys
from modelintake.system.child import Child, Jail
def look():
    with Child("inmate", Jail()) as child:
        return child.call("surroundings", None, dict)
"""


@pytest.fixture(autouse=True)
def search_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))


def look():
    with Child("inmate", Jail()) as child:
        return child.call("surroundings", None, dict)


def has_ended(pid):
    try:
        return "(zombie)" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


def test_forks_of_one_server_share_no_memory_on_any_thread():
    def ask(word):
        with Child("inmate", Jail()) as child:
            return child.call("remember", word, list[str]), child.call("surroundings", None, dict)["parent"]

    with ThreadPoolExecutor(4) as threads:
        answers, parents = zip(*threads.map(ask, "abcdefgh"), strict=True)
    assert answers == tuple([word] for word in "abcdefgh")
    assert len({*parents, look()["parent"]}) == 1 and parents[0] != os.getpid()  # it outlives those threads


def test_a_child_has_its_own_descriptors_and_no_other_and_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hush")
    monkeypatch.setenv("TZ", "UTC0")  # so that a new server starts, with the token set
    (tmp_path / "a").write_text("given")
    with open(tmp_path / "a") as given, Child("inmate", Jail(), pass_fds=[given.fileno()]) as first:
        beside = look()
        assert first.call("read", given.fileno(), str) == "given"
    assert beside["descriptors"] == [0, 1, 2, 3]
    assert "TZ=UTC0" in beside["environment"] and "hush" not in beside["environment"]


def test_a_death_is_reported_with_its_status_and_last_words():
    with Child("inmate", Jail()) as child, pytest.raises(ChildDied, match="status 7: last words"):
        child.call("leave", 7, type(None))
    with Child("absent", Jail()) as child, pytest.raises(ChildDied, match="No module named 'absent'"):
        child.call("anything", None, type(None))


def test_a_killed_server_fails_its_children_and_is_replaced():
    with Child("inmate", Jail()) as child:
        server = child.call("surroundings", None, dict)["parent"]
        os.kill(server, signal.SIGKILL)
        wait_for(lambda: has_ended(child.pid))
        with pytest.raises(ChildDied, match="signal 9"):
            child.call("remember", "a", list[str])
    assert look()["parent"] != server


@pytest.mark.slow
def test_an_idle_server_ends_and_leaves_no_zombie():
    server = look()["parent"]
    wait_for(lambda: not os.path.exists(f"/proc/{server}"), 30)
    assert look()["parent"] != server


def test_nothing_outlives_a_command_that_is_killed():
    script = """
child = Child("inmate", Jail())
print(child.pid, child.call("surroundings", None, dict)["parent"], flush=True)
child.call("linger", None, type(None))
os.kill(os.getpid(), 9)
"""
    done = subprocess.run([sys.executable, "-c", START + script], stdout=subprocess.PIPE)
    child, server = map(int, done.stdout.split())
    wait_for(lambda: has_ended(child) and has_ended(server), 30)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_no_line_to_a_server_of_roots_is_left_once_root_is_given_up(tmp_path):
    script = """
from modelintake.system import privilege
from modelintake.system.root import Root
root = Root.at(sys.argv[1])
def sockets():
    links = (f"/proc/self/fd/{number}" for number in range(3, 64))
    return sum(os.readlink(link).startswith("socket") for link in links if os.path.lexists(link))
server = look()["parent"]
print(sockets(), privilege.as_service_user(root, sockets))
privilege.become_service_user(root)
print(sockets(), os.path.exists(f"/proc/{server}"))
"""
    (tmp_path / "state").mkdir()
    os.chown(tmp_path / "state", 54321, 54321)
    said = subprocess.check_output([sys.executable, "-c", START + script, tmp_path], text=True)
    assert said.split() == ["1", "0", "0", "False"]
