"""Aliases and renames from the command to the runtimes' folders, through a model's whole life."""

import json
import re
import shlex

import pytest

from fixtures import tiny
from tests.delivery import sticks
from tests.delivery.sticks import said
from tests.support import Signer, codes
from tests.watching import release

pytestmark = pytest.mark.slow

CARD = {"README.md": 'Use `from_pretrained("acme/tiny")`.'}


def served(box):
    """The digest under each name in the Hub cache."""
    return {
        repo.name.removeprefix("models--").replace("--", "/"): (
            (repo / "snapshots" / (repo / "refs/main").read_text()).resolve(strict=True).name
        )
        for repo in (box.state / "runtimes/hub").iterdir()
    }


def run_the_advice(box, words):
    return box.run(*shlex.split(re.search(r"`modelintake ([^`]+)`", words)[1]), expect=0)


def test_a_claimed_alias_is_served_shown_and_yields(box, stick, tmp_path):
    sticks.local_dir(stick / "tiny", files=CARD)
    assert box.one("check", stick)["aliases"] == [{"name": "acme/tiny", "file": "README.md", "by": None}]
    first = box.one("import", stick, expect=0)
    assert [entry["name"] for entry in first["registered"]] == ["tiny", "acme/tiny"]
    assert served(box) == dict.fromkeys(["tiny", "acme/tiny"], first["digest"])
    assert (box.state / "runtimes/hub/models--acme--tiny/snapshots" / sticks.COMMIT / "config.json").exists()
    assert re.search(r"acme/tiny +tiny", box.run("list").stdout)
    assert "acme/tiny (from README.md)" in box.run("show", "acme/tiny").stdout

    sticks.hub_cache(tmp_path / "hub", seed=1)
    second = box.one("import", tmp_path / "hub", expect=0)
    assert served(box) == {"tiny": first["digest"], "acme/tiny": second["digest"]}
    shown = box.json("show", "tiny")
    assert shown["results"][0]["aliases"] == [] and "alias" not in codes(shown["results"][0])
    assert shown["history"][-1]["reason"] == "it yielded to acme/tiny"
    box.run("verify", expect=0)


def test_a_claim_leaves_a_runtimes_own_model_alone(box, stick):
    sticks.hub_cache(box.state / "runtimes/hub", seed=1)
    result = box.one("import", tiny.safetensors(stick / "tiny", files=CARD), expect=0)
    assert "did not come through" in said(result, "no-alias") and "registration-pending" not in codes(result)
    assert "did not come through" in box.run("alias", "tiny", "acme/tiny", expect=1).stderr


def test_a_typed_alias_follows_its_model_and_goes_with_it(box, stick, signer, tmp_path):
    def package(serial):
        source = tiny.safetensors(stick / str(serial) / "tiny", seed=serial, files=CARD)
        return signer.pack(source, tmp_path / f"package-{serial}", "--serial", serial)

    first = box.one("import", package(1), expect=0)
    run_the_advice(box, said(first, "alias"))
    box.run("alias", "tiny", "office/chat", "--reason", "ticket 7", expect=0)
    second = box.one("import", package(2), expect=0)
    assert served(box) == dict.fromkeys(["tiny", "office/chat"], second["digest"])

    sticks.hub_cache(tmp_path / "hub", "office/chat", seed=9)
    assert codes(box.one("import", tmp_path / "hub", expect=1), "hold") == {"name-taken"}
    assert "alias of tiny" in box.run("remove", "office/chat", expect=2).stderr

    box.run("rename", "tiny", "small", expect=0)
    assert box.one("rollback", "small", expect=0)["name"] == "small"
    assert served(box) == dict.fromkeys(["small", "office/chat"], first["digest"])
    box.run("verify", expect=0)
    box.run("audit", "export", tmp_path / "audit", expect=0)
    texts = {path.suffix: path.read_text() for path in (tmp_path / "audit").iterdir()}
    assert all(
        words in texts[".html"] for words in ("office/chat, given by", "Renamed from tiny", "ticket 7")
    )
    assert "office/chat" in texts[".csv"]
    assert any("modelintake:aliases" in path.read_text() for path in (tmp_path / "audit").glob("*.json"))

    box.run("trust", "revoke", "it-team", expect=0)
    assert served(box) == {}
    box.run("import", tmp_path / "hub", expect=0)


def test_no_name_gets_round_rollback_protection(box, stick, signer, tmp_path):
    old, new = (
        signer.pack(
            tiny.gguf(stick / f"{n}.gguf", seed=n), tmp_path / str(n), "--name", "acme/a", "--serial", n
        )
        for n in (1, 2)
    )
    box.run("import", new, expect=0)
    box.run("rename", "acme/a", "office/a", expect=0)
    assert codes(box.one("import", old, expect=1), "hold") == {"rollback"}
    again = box.one("import", new, expect=0)
    assert again["name"] == "office/a" and "already-installed" in codes(again)
    box.run("import", old, "--name", "spare", expect=0)
    assert "rollback" in box.run("rename", "spare", "acme/a", expect=1).stderr
    assert "rollback" in box.run("alias", "spare", "ACME/a:latest", expect=1).stderr
    assert "Another model" in box.run("rename", "spare", "Office/A", expect=1).stderr
    box.run("rename", "office/a", "acme/a", expect=0)
    assert "rollback" in codes(box.one("import", old, expect=1), "hold")
    assert sorted(path.name for path in (box.state / "runtimes/llama").iterdir()) == ["acme--a", "spare"]


def test_a_name_that_was_typed_for_one_file_works_as_typed(box, stick):
    box.policy(runtimes=[{"kind": "llama-server"}, {"kind": "llama-cpp-python"}])
    one = tiny.gguf(stick / "one.gguf")
    tiny.gguf(stick / "two.gguf", seed=1)
    assert box.one("import", one, "--name", "office/chat", expect=0)["name"] == "office/chat"
    box.run("alias", "office/chat", "gpt-4", expect=0)
    config = json.loads((box.state / "runtimes/llama-cpp-python/config.json").read_text())
    assert {entry["model_alias"] for entry in config["models"]} == {"office/chat", "gpt-4"}
    box.run("remove", "office/chat", expect=0)
    assert not list((box.state / "runtimes/llama").iterdir())


def test_the_first_release_and_this_one_agree(old_box, stick, tmp_path):
    source = sticks.local_dir(stick / "tiny", files=CARD)
    before = old_box.one("import", source, expect=0)
    signer = Signer(old_box, "it-team").trusted()
    signer.box = old_box.upgraded()
    snapshot = sticks.hub_cache(tmp_path / "hub", "acme/pinned", seed=1)
    tiny.write(snapshot.parents[1] / "refs/v2", sticks.COMMIT)
    assert (
        old_box.one("import", signer.pack(snapshot, tmp_path / "package"), expect=0)["evidence"] == "signed"
    )

    box = signer.box
    again = box.one("import", source, expect=0)
    assert (again["name"], again["digest"]) == ("tiny", before["digest"])
    assert "already-installed" in codes(again)
    run_the_advice(box, said(again, "no-alias"))
    assert served(box)["acme/tiny"] == before["digest"]
    assert box.one("rename", "acme/pinned", "acme/kept", expect=0)["revisions"] == [sticks.COMMIT]
    box.run("verify", expect=0)


@pytest.mark.parametrize("command", ["rename", "alias"])
def test_one_person_cannot_put_a_model_outside_its_signers_names_where_two_must_approve(box, signer, command):
    box.policy(approvals=2, signers={"it-team": {"names": ["acme/*"]}})
    box.run("import", release(signer, 1), expect=0)
    assert "may not sign" in box.run(command, "acme/a", "office/chat", expect=1).stderr
    box.run(command, "acme/a", "acme/b", expect=0)
