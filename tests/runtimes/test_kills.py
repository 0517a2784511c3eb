"""Registration is killed at each of its steps in turn. Run again, it must give what an unbroken run gives."""

import itertools
import os
import signal
import sys
import traceback

import pytest

from fixtures import tiny
from modelintake.store.ledger import Ledger

pytestmark = pytest.mark.slow

STEPS = {"os.mkdir", "os.chmod", "os.symlink", "os.rename", "os.remove", "os.rmdir", "http.client.send"}


def killed_at(step, depot):
    """Reconcile in a process that dies just before its nth change. False if it has fewer than that."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)
    count = itertools.count()

    def watch(event, arguments):
        sends = event == "http.client.send"
        if event in STEPS and not (sends and not arguments[1].startswith((b"POST /", b"DELETE /"))):
            advance()

    def advance():
        if next(count) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def counted(write):
        return lambda *arguments: (advance(), write(*arguments))

    try:
        Ledger.put_registration = counted(Ledger.put_registration)
        Ledger.drop_registration = counted(Ledger.drop_registration)
        sys.addaudithook(watch)
        depot.reconcile()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def check_every_kill(depot, before, during, after, look):
    """The ledger says `before`, then `during` for the run that is killed, then `after` for the next."""

    def settle(models):
        depot.models = models
        assert not depot.reconcile()
        return look(), {key: (row.state, row.digest) for key, row in depot.rows().items()}

    settle(before)
    expected = settle(after)
    for step in itertools.count():
        settle({})
        settle(before)
        depot.models = during
        if not killed_at(step, depot):
            break
        assert settle(after) == expected, f"killed at step {step}"
    assert step > 1


# The last column is for an admin who changes their mind before the daemon is back.
CHANGES = [
    ("none", "old", "old"),
    ("none", "old", "none"),
    ("old", "new", "new"),
    ("old", "new", "old"),
    ("old", "new", "none"),
    ("old", "none", "none"),
    ("old", "none", "old"),
]


@pytest.mark.parametrize("change", CHANGES, ids="-".join)
def test_the_folders_recover(depot, change):
    states = {"none": {}}
    for seed, state in enumerate(("old", "new")):
        depot.install("acme/tiny", lambda folder, seed=seed: tiny.gguf_shards(folder, count=2, seed=seed))
        depot.safetensors("acme/plain", seed=seed)
        states[state] = dict(depot.models)
    check_every_kill(depot, *map(states.get, change), depot.picture)


@pytest.mark.real
@pytest.mark.parametrize("change", [CHANGES[n] for n in (0, 1, 2, 4, 5)], ids="-".join)
def test_ollama_recovers(depot, ollama, change):
    depot.serve({"kind": "ollama", "url": ollama.url})
    states = {"none": {}}
    states |= {state: {"acme/tiny": depot.safetensors(seed=n)} for n, state in enumerate(("old", "new"))}

    def look():
        return {model["name"]: model["digest"] for model in ollama.call("/api/tags")["models"]}

    check_every_kill(depot, *map(states.get, change), look)


def test_a_merge_that_was_killed_is_cleared_away_even_while_ollama_is_down(depot, closed_url):
    depot.serve({"kind": "ollama", "url": closed_url})
    leftover = tiny.write(depot.root.private / "merging/merged.gguf", "half")
    depot.reconcile()
    assert not leftover.parent.exists()


def test_a_restored_ledger_adopts_the_links_that_are_there(depot):
    backup = depot.root.ledger.read_bytes()
    depot.gguf(), depot.safetensors("acme/plain")
    depot.reconcile()
    whole = depot.picture()
    depot.root.ledger.write_bytes(backup)
    assert not depot.reconcile()
    assert depot.picture() == whole
