"""A root that the real first release made opens in today's, and that release takes what today's makes."""

import json
import os
import re
import shutil
import subprocess
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from fixtures import broken, tiny
from tests.releases import OldBox, ledger, stored_format
from tests.support import Box, Signer, codes, program

pytestmark = pytest.mark.slow

WRITES = "pwrite64,write,ftruncate,fsync,fdatasync,?rename,?renameat,renameat2,?unlink,unlinkat,?link,linkat"
PIN = "ab" * 32


def events(box):
    with ledger(box) as database:
        return database.execute("SELECT seq, CAST(body AS BLOB), hash FROM events ORDER BY seq").fetchall()


def migrations(box):
    return [body.decode() for _, body, _ in events(box) if json.loads(body)["kind"] == "migrate"]


def standing(box):
    keys = "id", "name", "digest", "path", "verdict", "evidence", "signer", "serial", "registered"
    return [{key: result[key] for key in keys} for result in box.results("list", "--all")]


def names(box):
    return {result["name"] for result in box.results("list")}


def served(box):
    return {path.parent.name: path.resolve() for path in (box.state / "runtimes/llama").glob("*/*.gguf")}


def trust_format(box):
    return json.loads((box.root / "trust/trust.json").read_text())["format"]


@contextmanager
def put_back(box):
    """Whatever the block does to the root is undone. Paths and hard links stay as they were."""
    saved = box.root.with_name("saved")
    subprocess.run(["cp", "-a", box.root, saved], check=True)
    try:
        yield
    finally:
        subprocess.run(["chmod", "-R", "u+w", box.root], check=True)
        shutil.rmtree(box.root)
        saved.rename(box.root)


class History(NamedTuple):
    box: OldBox
    standing: list
    ids: dict  # the latest for each name


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    place = tmp_path_factory.mktemp("history")
    box = OldBox(place / "root")
    box.policy(require="pinned")
    signer, former = Signer(box, "it-team").trusted(), Signer(box, "former").trusted()
    for seed, (name, serial) in enumerate([("signed", 1), ("signed", 2), ("back", 1), ("back", 2)]):
        model = tiny.gguf(place / f"{name}.gguf", seed=seed)
        box.run("import", signer.pack(model, place / f"{name}-{serial}", "--serial", serial), expect=0)
    box.run("rollback", "back", expect=0)
    box.run("import", former.pack(tiny.gguf(place / "revoked.gguf", seed=4), place / "revoked"), expect=0)
    box.run("trust", "revoke", "former", expect=0)
    pinned = tiny.gguf(place / "pinned.gguf", seed=5)
    box.run("trust", "pin", box.one("check", pinned)["digest"], expect=0)
    box.run("import", pinned, expect=0)
    held = box.one("import", tiny.safetensors(place / "approved", seed=6), expect=1)
    box.run("approve", held["id"], "--reason", "ticket 1", expect=0)
    box.run("import", tiny.gguf(place / "held.gguf", seed=7), expect=1)
    box.run("import", broken.remote_code(place / "quarantined", seed=8), expect=1)
    box.run("audit", "export", place / "audit", expect=0)
    assert names(box) == {"signed", "back", "pinned", "approved"} and stored_format(box) == 1
    rows = standing(box)
    return History(box, rows, {row["name"]: row["id"] for row in rows})


@pytest.fixture
def opened(history):
    """That root, before today's command has touched it."""
    with put_back(history.box):
        yield history.box.upgraded()


def test_ids_digests_paths_and_events_stay(history, opened):
    before, links, trusted = events(opened), served(opened), history.box.json("trust", "list")
    assert opened.run("list", expect=0).stderr == "" and stored_format(opened) == 2
    assert standing(opened) == history.standing
    assert served(opened) == links and all(path.is_file() for path in links.values())
    assert events(opened)[: len(before)] == before
    now = opened.json("trust", "list")
    assert (now["pins"], now["denied"]) == (trusted["pins"], trusted["denied"])
    assert all(old.items() <= new.items() for old, new in zip(trusted["keys"], now["keys"], strict=True))
    approval = opened.one("show", "approved")["approval"]
    assert (approval["reason"], approval["waived"]) == ("ticket 1", ["unverified"])
    assert len(migrations(opened)) == 1


def test_status_and_doctor_only_read(history, opened):
    before = content(opened)
    assert opened.json("status", expect=0)["counts"] == history.box.json("status", expect=0)["counts"]
    assert opened.json("doctor")["checks"]
    assert content(opened) == before and trust_format(opened) == 1


def test_it_verifies_and_so_do_its_exports(opened, tmp_path):
    key = "--key", opened.root / "audit.pub"
    head = opened.json("audit", "verify", opened.root.parent / "audit", *key, expect=0)["head"]
    assert opened.json("verify", "--head", head, expect=0)["problems"] == []
    opened.run("audit", "export", tmp_path / "audit", expect=0)
    opened.run("audit", "verify", tmp_path / "audit", *key, "--head", head, expect=0)
    old = (opened.root.parent / "audit/ledger.jsonl").read_bytes()
    assert (tmp_path / "audit/ledger.jsonl").read_bytes().startswith(old)


def test_rollback_and_approve_work(history, opened):
    first = opened.one("rollback", "signed", expect=0)
    assert (first["digest"], first["signer"]) == (history.standing[0]["digest"], "it-team")
    assert opened.one("approve", history.ids["held"], "--reason", "later", expect=0)["path"]
    assert served(opened).keys() == {"signed", "back", "pinned", "held"}
    assert served(opened)["signed"].parent.name == first["digest"]
    opened.run("verify", expect=0)


def test_what_was_refused_stays_refused(history, opened):
    place = opened.root.parent
    for name in "revoked", "quarantined":
        opened.run("approve", history.ids[name], "--reason", "r", expect=1)
    assert "revoked" in codes(opened.one("import", place / "revoked.gguf", expect=1))
    assert "rollback" in codes(opened.one("import", place / "signed-1", expect=1))
    shutil.copytree(place / "back-2", opened.drop / "back-2")
    assert "withdrawn" in codes(opened.one("run", "--once", expect=1))
    assert names(opened) == {"signed", "back", "pinned", "approved"}


def test_an_old_signature_can_still_be_revoked(opened):
    opened.run("list", expect=0)
    assert trust_format(opened) == 1
    opened.run("trust", "revoke", "it-team", expect=0)
    assert trust_format(opened) == 2
    assert names(opened) == {"pinned", "approved"} and served(opened).keys() == {"pinned"}
    assert opened.run("rollback", "signed").returncode
    opened.run("verify", expect=0)


def test_the_first_release_leaves_a_migrated_root_alone(history, opened):
    opened.run("list", expect=0)
    before = events(opened)
    assert "newer release" in history.box.run("remove", "signed", expect=2).stderr
    assert events(opened) == before


# Vouchers that never should have counted.


def vouched_twice(old_box, tmp_path, second):
    """The model `a`, signed by `it-team`, and then by a key that is `retired`, `out-of-scope` or `good`."""
    first, other = Signer(old_box, "it-team").trusted(), Signer(old_box, "other").trusted()
    model = tiny.gguf(tmp_path / "a.gguf")
    old_box.policy(require="signed", signers={"other": {"names": ["b" if second == "out-of-scope" else "*"]}})
    old_box.run("import", first.pack(model, tmp_path / "first", "--serial", 1), expect=0)
    again = other.pack(model, tmp_path / "second", "--serial", 1)
    if second == "retired":
        old_box.run("trust", "retire", "other", expect=0)
    old_box.run("import", again)


@pytest.mark.parametrize("second", ["retired", "out-of-scope"])
def test_a_model_that_dodged_a_revocation_is_withdrawn_and_that_is_reported(old_box, tmp_path, second):
    vouched_twice(old_box, tmp_path, second)
    old_box.run("trust", "revoke", "it-team", expect=0)
    assert names(old_box) == served(old_box).keys() == {"a"}
    box = old_box.upgraded()
    done = box.run("list", "--json")
    assert re.search(r"\ba\b.*intake 1|intake 1.*\ba\b", done.stderr), done.stderr
    assert json.loads(done.stdout)["results"] == [] and served(box) == {}
    (event,) = map(json.loads, migrations(box))
    assert [voucher["names"] for voucher in event["detail"]["dropped_vouchers"]] == [["a"]]
    assert "revoked" in codes(box.one("show", 1))
    assert box.run("list", expect=0).stderr == ""
    box.run("verify", expect=0)


@pytest.mark.parametrize(("second", "left"), [("retired", set()), ("out-of-scope", set()), ("good", {"a"})])
def test_only_a_good_second_signature_outlasts_a_later_revocation(old_box, tmp_path, second, left):
    vouched_twice(old_box, tmp_path, second)
    box = old_box.upgraded()
    assert names(box) == {"a"}
    box.run("trust", "revoke", "it-team", expect=0)
    assert names(box) == served(box).keys() == left


def test_a_revoked_keys_signature_no_longer_condemns_a_pinned_model(old_box, tmp_path):
    thief, model = Signer(old_box, "stolen").trusted(), tiny.gguf(tmp_path / "a.gguf")
    package = thief.pack(model, tmp_path / "package")
    old_box.policy(require="pinned")
    old_box.run("trust", "revoke", "stolen", expect=0)
    old_box.run("trust", "pin", old_box.one("check", model)["digest"], expect=0)
    old_box.run("import", model, expect=0)
    old_box.run("import", package, expect=1)
    assert [result["id"] for result in old_box.results("trust", "deny", PIN, "--dry-run")] == [1]
    box = old_box.upgraded()
    assert box.results("trust", "deny", PIN, expect=0) == []
    assert names(box) == served(box).keys() == {"a"}
    box.run("verify", expect=0)


# Kills.


def content(box):
    """The ledger's format and rows. A copy is read, so that the next command meets what the kill left."""
    aside = SimpleNamespace(state=box.root.with_name("aside"))
    (aside.state / "private").mkdir(parents=True)
    for path in (box.state / "private").glob("ledger.db*"):
        shutil.copy(path, aside.state / "private")
    with ledger(aside) as database:
        found = database.execute("PRAGMA user_version").fetchone()[0], list(database.iterdump())
    shutil.rmtree(aside.state)
    return found


@pytest.mark.parametrize("command", [["list"], ["trust", "pin", PIN]], ids=["ledger", "trust-store"])
@pytest.mark.extended
def test_a_kill_at_any_write_leaves_it_whole_in_one_format(history, tmp_path, command):
    old, box, trace = history.box, history.box.upgraded(), tmp_path / "trace"
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}

    def run(*options, expect):
        strace = [program("strace"), "-o", trace, f"--trace={WRITES}", *options]
        box.run(*command, prefix=strace, env=environment, expect=expect)

    before, chain, seen = content(box), events(box), set()
    with put_back(box):
        run(expect=0)
        writes, told = Counter(re.findall(r"^(\w+)\(", trace.read_text(), re.M)), len(migrations(box))
    if command != ["list"]:
        del writes["pwrite64"]  # SQLite's pages, each of which the other case tries
    for call, number in ((call, n) for call, count in writes.items() for n in range(1, count + 1)):
        with put_back(box):
            run(f"--inject={call}:signal=KILL:when={number}", expect=-9)
            version, rows = content(box)
            assert version == 2 or (version, rows) == before, (call, number)
            trust = json.loads((box.root / "trust/trust.json").read_text())
            assert (PIN in trust["pins"]) == (trust["format"] == 2), (call, number)
            # Most kills fall between two pages of one transaction. One of each such run is followed up.
            state = version, trust_format(box), len(rows), call, 0 if call == "pwrite64" else number
            if state in seen:
                continue
            seen.add(state)
            if version == 1:
                assert standing(old) == history.standing, state
                old.run("retry", history.ids["held"], expect=1)
                old.run("verify", expect=0)
            assert standing(box) == history.standing, state
            box.run("verify", expect=0)
            assert events(box)[: len(chain)] == chain and len(migrations(box)) == told, state
    assert {version for version, *_ in seen} == {1, 2}
    assert {trust for _, trust, *_ in seen} == ({1} if command == ["list"] else {1, 2})


def test_no_kill_lets_a_change_of_standing_pass_in_silence(old_box, tmp_path):
    vouched_twice(old_box, tmp_path, "retired")
    old_box.run("trust", "revoke", "it-team", expect=0)
    box, trace = old_box.upgraded(), tmp_path / "trace"
    strace = [program("strace"), "-o", trace, "--trace=fsync,fdatasync"]
    with put_back(box):
        box.run("list", prefix=strace)
        writes, told = Counter(re.findall(r"^(\w+)\(", trace.read_text(), re.M)), len(migrations(box))
    assert told and writes
    for call, number in ((call, n) for call, count in writes.items() for n in range(1, count + 1)):
        with put_back(box):
            box.run("list", prefix=[*strace, f"--inject={call}:signal=KILL:when={number}"], expect=-9)
            box.run("verify", expect=0)
            assert served(box) == {} and len(migrations(box)) == told, (call, number)


# Records that a later release wrote.


@pytest.mark.parametrize("migrated", [False, True])
def test_a_record_keeps_a_code_and_a_field_that_are_not_known(history, opened, migrated):
    if migrated:
        opened.run("list", expect=0)
    numbers = history.ids["held"], history.ids["pinned"]
    strange = {
        "code": "not-yet",
        "effect": "note",
        "file": None,
        "message": "m",
        "fix": "f",
        "inner": "kept-1",
    }
    with ledger(opened) as database:
        for number in numbers:
            (stored,) = database.execute("SELECT result FROM intakes WHERE id = ?", [number]).fetchone()
            record = json.loads(stored)
            record |= {"findings": [*record.get("findings", ()), strange], "outer": "kept-2"}
            database.execute("UPDATE intakes SET result = ? WHERE id = ?", [json.dumps(record), number])
    for command in ["list"], ["list", "--all"], ["status"]:
        opened.run(*command, expect=0)
    for number in numbers:
        assert "not-yet" in opened.run("show", number, expect=0).stdout
    assert {"not-yet", "closed"} <= codes(opened.one("purge", numbers[0], expect=0))
    with ledger(opened) as database:
        (stored,) = database.execute("SELECT result FROM intakes WHERE id = ?", numbers[:1]).fetchone()
    record = json.loads(stored)
    assert record["outer"] == "kept-2" and strange in record["findings"]


# A site upgrades its workstation before its last box.


@pytest.fixture
def workstation(old_box, tmp_path):
    """Today's command, with a key that the old box trusts."""
    signer = Signer(Box(tmp_path / "workstation/root"), "it-team")
    old_box.run("trust", "add", "it-team", signer.public, expect=0)
    old_box.policy(require="signed", signers={"it-team": {"trust_updates": True}})
    return signer


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda place: tiny.gguf(place / "a.gguf"), ["--split", "200kB"]),
        (tiny.safetensors, []),
        (broken.remote_code, ["--strip-code"]),
    ],
    ids=["split", "folder", "stripped"],
)
def test_the_first_release_takes_todays_package(old_box, workstation, tmp_path, make, options):
    order = "--key", workstation.key, "--name", "acme/a", "--serial", 7, *options
    packed = workstation.box.one("pack", make(tmp_path / "model"), tmp_path / "package", *order, expect=0)
    result = old_box.one("import", tmp_path / "package", expect=0)
    assert (result["name"], result["serial"], result["signer"]) == ("acme/a", 7, "it-team")
    assert result["digest"] == packed["digest"]


def test_the_first_release_takes_todays_trust_updates(old_box, workstation, tmp_path):
    other = Signer(workstation.box, "other")
    for serial, changes in enumerate(
        [
            ["--add", "other", other.public, "--pin", PIN],
            ["--retire", "other", "--deny", "cd" * 32, "--after", tmp_path / "update-1"],
            ["--revoke", other.public, "--after", tmp_path / "update-2"],
        ],
        1,
    ):
        update = tmp_path / f"update-{serial}"
        order = "--key", workstation.key, "--serial", serial, *changes
        workstation.box.run("trust", "pack", update, *order, expect=0)
        assert old_box.json("trust", "apply", update, expect=0)["changes"]
    trusted = old_box.json("trust", "list")
    assert {key["signer"]: key["state"] for key in trusted["keys"]} == {
        "it-team": "active",
        "other": "revoked",
    }
    assert (trusted["pins"], trusted["denied"]) == ([PIN], ["cd" * 32])
