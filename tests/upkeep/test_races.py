"""One command overtakes another, or the policy changes under them."""

import json

import pytest

from fixtures import tiny
from tests.support import wait_for
from tests.watching import A_PARSER_HAS_STARTED, THE_TREE_IS_IN_PLACE, release, resume, served, stopped


@pytest.mark.slow
def test_a_removal_wins_over_a_rollback_that_is_under_way(box, signer):
    for serial in (1, 2):
        box.run("import", release(signer, serial), expect=0)
    with stopped(box, A_PARSER_HAS_STARTED, "rollback", "acme/a") as rollback:
        box.run("remove", "acme/a", expect=0, timeout=60)
        assert resume(rollback).returncode == 1
    assert served(box) == [] and box.results("list") == []
    box.run("verify", expect=0)


@pytest.mark.parametrize("command", [["approve", 1, "--reason", "r"], ["retry", 1]], ids=lambda c: c[0])
def test_a_purge_wins_over_a_review_that_is_under_way(box, tmp_path, command):
    box.policy(require="signed")
    box.run("import", tiny.gguf(tmp_path / "a.gguf"), expect=1)
    if command[0] == "retry":
        box.policy()
    with stopped(box, A_PARSER_HAS_STARTED, *command) as review:
        box.run("purge", 1, expect=0, timeout=60)
        assert resume(review).returncode == 1
    assert served(box) == [] and not any((box.state / "private/quarantine").iterdir())
    box.run("verify", expect=0)


def test_a_policy_that_breaks_after_the_decision_does_not_fail_the_intake(box, tmp_path):
    with stopped(box, THE_TREE_IS_IN_PLACE, "import", tiny.gguf(tmp_path / "a.gguf"), "--json") as intake:
        (box.root / "policy.yaml").write_text("version: 1\nrequier: none\n")
        done = resume(intake)
    assert [one["verdict"] for one in json.loads(done.stdout)["results"]] == ["accepted"]
    assert done.returncode == 0 and box.one("list", "--all")["path"]


def test_the_daemon_keeps_what_an_import_registered_under_an_edited_policy(box, tmp_path):
    folder = tmp_path / "elsewhere"
    box.start()
    box.policy(runtimes=[{"kind": "llama-server", "dir": str(folder)}])
    assert box.one("import", tiny.gguf(tmp_path / "a.gguf"), expect=0)["registered"]
    tiny.gguf(box.drop / "b.gguf", seed=1)
    wait_for(lambda: box.events("verdict"))
    assert sorted(path.name for path in folder.glob("*/*.gguf")) == ["a.gguf", "b.gguf"]
    assert served(box) == []


def test_a_policy_that_the_daemon_rejects_admits_nothing_and_stops_no_removal(box, tmp_path):
    box.run("import", tiny.gguf(tmp_path / "a.gguf"), expect=0)
    box.start()
    box.policy(drop={"folders": [str(tmp_path / "absent")]})
    assert "absent" in box.run("import", tiny.gguf(tmp_path / "b.gguf", seed=1), expect=2).stderr
    box.run("trust", "pin", "ab" * 32, expect=2)
    box.run("remove", "a", expect=0)
    assert served(box) == []
