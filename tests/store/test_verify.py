import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fixtures import tiny
from modelintake import __version__
from modelintake.store.chain import START, link_hash
from tests.support import codes


def sql(box, script):
    with closing(sqlite3.connect(box.state / "private" / "ledger.db")) as ledger:
        ledger.executescript(
            "DROP TRIGGER IF EXISTS events_stay; DROP TRIGGER IF EXISTS events_hold;" + script
        )


def events(box):
    with closing(sqlite3.connect(box.state / "private" / "ledger.db")) as ledger:
        return ledger.execute("SELECT body, hash FROM events ORDER BY seq").fetchall()


@pytest.fixture
def model(box, tmp_path):
    return box.one("import", tiny.gguf(tmp_path / "a.gguf"), expect=0)


def test_each_event_is_chained_and_says_who_what_and_under_which_policy(box, model):
    previous = START
    for body, digest in events(box):
        previous = link_hash(previous, body)
        assert digest == previous
    event = json.loads(body)
    assert (event["kind"], event["version"]) == ("intake", __version__) and event["actor"]
    assert event["policy"] == box.json("policy", "check")["hash"]
    assert all(event["result"][key] == model[key] for key in ("source", "files", "evidence", "digest"))


def flip(file):
    file.chmod(0o644)
    file.write_bytes(file.read_bytes()[:-1] + b"\x55")


@pytest.mark.parametrize("damage", [flip, Path.unlink, lambda file: file.with_name("x.py").touch()])
def test_a_damaged_model_leaves_the_runtimes_until_it_is_delivered_again(box, model, tmp_path, damage):
    Path(model["path"]).chmod(0o755)
    damage(Path(model["path"], "a.gguf"))
    assert box.json("verify", expect=1)["problems"][0]["subject"] == "a"
    assert not list((box.state / "runtimes").rglob("*.gguf"))
    assert "damaged" in codes(box.one("list")) and box.json("status")["counts"]["damaged"] == 1

    assert "repaired" in codes(box.one("import", tmp_path / "a.gguf", expect=0))
    box.run("verify", expect=0)
    (served,) = (box.state / "runtimes").rglob("*.gguf")
    assert served.read_bytes() == (tmp_path / "a.gguf").read_bytes()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("UPDATE events SET body = replace(body, 'import', 'usb')", "breaks at event 3"),
        ("DELETE FROM events WHERE seq = 1", "breaks at event 1"),
        ("UPDATE intakes SET result = replace(result, '\"none\"', '\"signed\"')", "no event accounts"),
    ],
)
def test_an_edited_ledger_shows(box, model, change, words):
    sql(box, change)
    assert words in box.run("verify", expect=1).stdout


def test_a_shortened_ledger_shows_against_an_earlier_head(box, model):
    box.run("remove", "a")
    head = box.json("verify", expect=0)["head"]
    sql(box, "DELETE FROM events WHERE seq > 3")
    assert "shortened" in box.run("verify", "--head", head, expect=1).stdout
    box.run("verify")
    assert "rewritten" in box.run("verify", "--head", head, expect=1).stdout


@pytest.mark.parametrize(("command", "status"), [("list", 2), ("init", 2), ("verify", 2), ("run", 78)])
def test_a_root_from_a_newer_release_is_refused_untouched(box, model, command, status):
    sql(box, "PRAGMA user_version = 999")
    before = {path: path.lstat().st_mtime_ns for path in box.root.rglob("*")}
    assert "newer release" in box.run(command, expect=status).stderr
    assert {path: path.lstat().st_mtime_ns for path in box.root.rglob("*")} == before


def test_a_lost_ledger_deletes_no_model(box, model):
    (box.state / "private" / "ledger.db").unlink()
    assert "Restore it" in box.run("verify", expect=1).stdout
    assert Path(model["path"], "a.gguf").exists()
