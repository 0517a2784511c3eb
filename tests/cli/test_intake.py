"""The life of a model, through the real command."""

import hashlib
import stat
from pathlib import Path

import pytest

from fixtures import broken, tiny
from tests.support import Signer, codes

CONTRACT = {"id", "name", "format", "digest", "verdict", "evidence", "signer", "path", "findings", "files"}


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def snapshot(folder):
    return {path: sha256(path) for path in folder.rglob("*") if path.is_file()}


def test_an_accepted_model_is_the_bytes_that_were_delivered(box, tmp_path):
    source = tiny.safetensors(tmp_path / "tiny")
    before = snapshot(source)
    result = box.one("import", source, "--name", "acme/tiny", expect=0)
    assert set(result) >= {*CONTRACT, "registered"}
    assert (result["name"], result["format"], result["verdict"]) == ("acme/tiny", "safetensors", "accepted")
    installed = Path(result["path"])
    assert {p.name: h for p, h in snapshot(installed).items()} == {p.name: h for p, h in before.items()}
    assert all(not path.stat().st_mode & 0o222 for path in (installed, *installed.iterdir()))
    assert snapshot(source) == before
    assert result["registered"] == [{"runtime": "hub-cache", "name": "acme/tiny"}]
    assert box.one("show", "ACME/Tiny") == box.one("show", result["id"]) == box.one("list") == result
    assert not any((box.state / "private" / "staging").iterdir())


def test_check_gives_the_verdicts_of_import_and_keeps_nothing(box, tmp_path):
    box.policy(require="checksum")
    tiny.checksums(tiny.safetensors(tmp_path / "stick" / "good"))
    tiny.gguf(tmp_path / "stick" / "bare.gguf")
    broken.remote_code(tmp_path / "stick" / "remote", seed=1)
    before = snapshot(box.root)
    checked = box.results("check", tmp_path / "stick", expect=1)
    assert snapshot(box.root) == before
    assert {(r["id"], r["path"]) for r in checked} == {(None, None)}
    imported = box.results("import", tmp_path / "stick", expect=1)
    verdicts = {"good": "accepted", "bare": "held", "remote": "quarantined"}
    assert (
        {r["name"]: r["verdict"] for r in checked} == {r["name"]: r["verdict"] for r in imported} == verdicts
    )
    assert [r["digest"] for r in checked] == [r["digest"] for r in imported]


def test_check_says_where_an_id_comes_from(box, tmp_path):
    model = tiny.gguf(tmp_path / "a.gguf")
    assert "`import` the model" not in box.run("check", model, expect=0).stderr
    box.policy(require="signed")
    held = box.run("check", model, expect=1)
    assert "approve ID" in held.stdout and "`import` the model" in held.stderr


def test_check_knows_the_names_that_are_taken(box, tmp_path):
    box.run("import", tiny.gguf(tmp_path / "one" / "a.gguf"), expect=0)
    assert codes(box.one("check", tiny.gguf(tmp_path / "two" / "a.gguf", seed=1)), "hold") == {"name-taken"}


def test_approval_is_recorded_and_checks_the_publishers_hash(box, tmp_path):
    box.policy(require="signed")
    source = tiny.safetensors(tmp_path / "tiny")
    held = box.one("import", source, expect=1)
    assert held["path"] is None and f"modelintake approve {held['id']} " in held["findings"][0]["fix"]
    assert f"approve {held['id']}" in box.run("status").stdout

    wrong = box.run("approve", held["id"], "--reason", "r", "--sha256", "0" * 64, expect=1)
    assert "stays held" in wrong.stderr and box.results("list") == []

    right = sha256(source / "model.safetensors").upper()
    result = box.one("approve", held["id"], "--reason", "ticket 7", "--sha256", right, expect=0)
    assert (result["verdict"], result["id"]) == ("accepted", held["id"])
    assert result["approval"]["reason"] == "ticket 7"
    assert "config.json" in [item["file"] for item in result["findings"] if item["code"] == "uncovered"]
    assert not any((box.state / "private" / "quarantine").iterdir())
    box.run("approve", held["id"], "--reason", "again", expect=1)


def test_an_approval_does_not_cover_a_hold_that_came_later(box, tmp_path):
    box.policy(require="signed")
    number = box.one("import", tiny.gguf(tmp_path / "a.gguf"))["id"]
    box.policy(require="signed", formats=["safetensors"])
    assert "against-policy" in codes(box.one("approve", number, "--reason", "r", expect=1), "hold")
    box.policy(require="signed", approvals=False)
    assert "no approvals" in box.run("approve", number, "--reason", "r", expect=1).stderr
    box.policy()
    assert box.one("retry", number, expect=0)["verdict"] == "accepted"


def test_a_held_copy_that_was_changed_is_not_installed(box, tmp_path):
    box.policy(require="signed")
    number = box.one("import", tiny.gguf(tmp_path / "a.gguf"))["id"]
    (kept,) = (box.state / "private" / "quarantine").iterdir()
    kept.chmod(0o600)
    tiny.gguf(kept, seed=9)
    assert "missing or damaged" in box.run("approve", number, "--reason", "r", expect=2).stderr
    assert box.results("list") == []


def test_the_quarantine_is_private_and_inert_until_it_is_purged(box, tmp_path):
    source = broken.remote_code(tmp_path / "remote")
    (source / "modeling_tiny.py").chmod(0o4755)
    result = box.one("import", source, expect=1)
    assert all(item["message"] and item["fix"] for item in result["findings"])
    assert "nobody can approve" in box.run("approve", result["id"], "--reason", "r", expect=1).stderr
    quarantine = box.state / "private" / "quarantine"
    assert stat.S_IMODE(quarantine.stat().st_mode) == 0o700
    assert {path.lstat().st_mode for path in quarantine.iterdir()} == {stat.S_IFREG | 0o400}
    assert set(snapshot(quarantine).values()) == set(snapshot(source).values())

    box.run("purge", result["id"], 99, expect=2)
    assert any(quarantine.iterdir())
    box.run("purge", result["id"], expect=0)
    assert not any(quarantine.iterdir()) and box.json("status")["counts"]["quarantined"] == 0
    assert box.one("list", "--all")["verdict"] == "quarantined"


@pytest.mark.slow
def test_a_full_quarantine_takes_no_more_and_deletes_nothing(box, tmp_path):
    first = tiny.gguf(tmp_path / "a.gguf")
    box.policy(require="signed", max_quarantine_size=first.stat().st_size + 100)
    number = box.one("import", first, expect=1)["id"]
    second = box.one("import", tiny.gguf(tmp_path / "b.gguf", seed=1), expect=2)
    assert codes(second) == {"no-space"} and "modelintake purge" in second["findings"][0]["fix"]
    box.run("approve", number, "--reason", "r", expect=0)
    box.run("import", tmp_path / "b.gguf", expect=1)


@pytest.mark.slow
def test_a_name_is_replaced_by_approval_and_comes_back_by_rollback(box, tmp_path):
    old = box.one("import", tiny.gguf(tmp_path / "1" / "a.gguf"))
    assert "already-installed" in codes(box.one("import", tmp_path / "1" / "a.gguf", expect=0))
    box.run("rollback", "a", expect=1)
    new = box.one("import", tiny.gguf(tmp_path / "2" / "A.gguf", seed=1), expect=1)
    assert codes(new, "hold") == {"name-taken"}
    box.run("approve", new["id"], "--reason", "newer", expect=0)
    assert box.one("list")["digest"] == new["digest"]
    assert box.one("rollback", "a", expect=0)["digest"] == box.one("list")["digest"] == old["digest"]
    (served,) = (box.state / "runtimes" / "llama").rglob("*.gguf")
    assert sha256(served) == sha256(tmp_path / "1" / "a.gguf")

    box.run("remove", "a", expect=0)
    assert box.results("list") == [] and not list(box.state.rglob("*.gguf"))
    assert not any((box.state / "private" / "blobs").iterdir())
    assert {result["path"] for result in box.results("list", "--all")} == {None}
    box.run("verify", expect=0)


def test_retry_with_another_name_keeps_both(box, tmp_path):
    box.run("import", tiny.gguf(tmp_path / "1" / "a.gguf"))
    number = box.one("import", tiny.gguf(tmp_path / "2" / "a.gguf", seed=1))["id"]
    box.run("retry", number, "--name", "b", expect=0)
    assert [result["name"] for result in box.results("list")] == ["a", "b"]


def test_a_file_that_two_models_share_is_stored_once_and_outlives_one(box, tmp_path):
    one, two = (box.one("import", tiny.safetensors(tmp_path / f"m{n}", seed=n)) for n in (1, 2))
    assert Path(one["path"], "tokenizer.json").samefile(Path(two["path"], "tokenizer.json"))
    box.run("remove", "m1", expect=0)
    assert box.json("verify", expect=0)["models"] == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["import", "absent"], "Check the path"),
        (["import", ".", "--name", "../x"], "[namespace/]model[:variant]"),
        (["import", "two", "--name", "x"], "there are several"),
        (["approve", "9" * 30, "--reason", "r"], "There is no intake"),
        (["approve", "1", "--reason", " "], "say why"),
        (["show", "\udcff\x1b"], "list --all"),
        (["remove", "\udcff"], "modelintake list"),
        (["explain", "pickel"], "Did you mean pickle?"),
        (["improt"], "Did you mean 'import'?"),
        (["reload"], "not running"),
        (["policy", "check", "two"], "cannot be read"),
    ],
)
def test_a_wrong_call_exits_2_and_says_why_in_json_too(box, tmp_path, arguments, words):
    for name in "ab":
        tiny.gguf(tmp_path / "two" / f"{name}.gguf")
    document = box.json(*arguments, expect=2, cwd=tmp_path)
    assert (document["schema"], document["results"]) == (1, []) and words in document["error"]


def test_a_delivery_with_no_model_exits_2(box, tmp_path):
    tiny.write(tmp_path / "papers" / "notes.txt", "nothing here")
    document = box.json("import", tmp_path / "papers", expect=2)
    assert document["results"] == [] and document["notices"][0]["code"] == "no-model"


def test_a_bad_policy_stops_an_import_and_shows_in_status(box, tmp_path):
    (box.root / "policy.yaml").write_text("version: 1\nrequire: singed\n")
    assert "line 2" in box.run("import", tiny.gguf(tmp_path / "a.gguf"), expect=2).stderr
    assert "line 2" in box.run("status").stdout
    assert box.results("list", "--all") == []


def test_init_overwrites_nothing(box):
    before = snapshot(box.root)
    assert "is kept" in box.run("init", "--policy", "strict", expect=0).stdout
    assert snapshot(box.root) == before


def test_status_and_list_say_what_was_not_tried_and_that_nothing_reads_it(box, tmp_path):
    box.run("import", tiny.gguf(tmp_path / "a.gguf"))
    assert "not-tried" in box.run("list").stdout
    unread, untried = box.json("status")["warnings"]
    assert "No runtime is known" in unread and "not-tried" in untried
    box.policy(runtimes=[{"kind": "hub-cache", "dir": str(tmp_path / "hub")}])
    assert box.json("status")["warnings"] == [untried]


@pytest.mark.slow
def test_each_next_step_is_one_that_can_work(box, tmp_path):
    def next_step(source):
        return next(
            item["fix"] for item in box.one("import", source)["findings"] if item["code"] == "unverified"
        )

    box.policy(require="pinned")
    assert "trust pin" in next_step(tiny.gguf(tmp_path / "a.gguf"))
    assert "trust add" in next_step(Signer(box, "stranger").pack(tmp_path / "a.gguf", tmp_path / "package"))
    assert "modelintake" not in next_step(broken.cut_short(tmp_path / "a.gguf"))
