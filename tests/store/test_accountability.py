"""The ledger says who acted, why, and under what."""

import json
import os
import pwd
from pathlib import Path

import pytest

from fixtures import tiny
from tests.support import Signer
from tests.watching import drop, ledger, logged_in_as, release, sha256, update

NO_LOGIN = 2**32 - 1


def of_kind(events, kind):
    return [event for event in events if event["kind"] == kind]


def test_the_environment_does_not_say_who_acted(box, tmp_path):
    login = Path("/proc/self/loginuid")
    uid = int(login.read_text()) if login.exists() else NO_LOGIN
    user = pwd.getpwuid(os.getuid() if uid == NO_LOGIN else uid).pw_name
    env = os.environ | dict.fromkeys(["SUDO_USER", "DOAS_USER", "USER", "LOGNAME"], "somebody-else")
    box.policy(require="signed")
    box.run("import", tiny.gguf(tmp_path / "a.gguf"), expect=1, env=env)
    assert box.one("approve", 1, "--reason", "r", expect=0, env=env)["approval"]["by"] == user
    box.run("trust", "pin", "ab" * 32, expect=0, env=env)
    assert {event["actor"] for event in ledger(box)} == {user}


def test_the_login_id_says_who_acted(box, tmp_path):
    user = next(user for user in pwd.getpwall() if user.pw_uid != os.getuid())
    options = {"prefix": logged_in_as(user.pw_uid), "env": os.environ | {"SUDO_USER": "somebody-else"}}
    box.run("import", tiny.gguf(tmp_path / "a.gguf"), expect=0, **options)
    assert [event["actor"] for event in of_kind(ledger(box), "intake")] == [user.pw_name]


@pytest.mark.slow
def test_an_intake_records_the_key_and_the_owner_of_the_dropped_files(box, signer):
    drop(box, release(signer, 1))
    (key,) = box.json("trust", "list")["keys"]
    (event,) = of_kind(ledger(box), "intake")
    assert event["result"]["key"] == key["fingerprint"]
    assert event["result"]["source"]["owner"] == pwd.getpwuid(os.getuid()).pw_name


@pytest.mark.slow
def test_an_intake_records_the_repository_and_commit_only_if_they_are_signed(box, tmp_path, signer):
    commit = "c0" * 20
    manifest = {"format": 1, "name": "acme/tiny", "serial": 1, "repo": "acme/tiny", "commit": commit}
    source = tiny.safetensors(tmp_path / "tiny", files={"modelintake.json": manifest})
    package = signer.pack(source, tmp_path / "package", "--name", "acme/tiny")
    assert commit in (package / "modelintake.json").read_text()
    box.run("import", package, expect=0)
    box.run("remove", "acme/tiny", expect=0)
    (package / "model.sig").unlink()
    box.run("import", package, expect=0)
    results = [event["result"] for event in of_kind(ledger(box), "intake")]
    assert [(one["repo"], one["commit"]) for one in results] == [("acme/tiny", commit), (None, None)]


@pytest.mark.slow
def test_an_update_is_recorded_whether_it_is_applied_or_refused(box, signer):
    folder = update(signer, 7, "--pin", "ab" * 32)
    box.run("trust", "apply", folder, expect=1)
    box.policy(signers={"it-team": {"trust_updates": True}})
    box.run("trust", "apply", folder, "--dry-run", expect=0)
    box.run("trust", "apply", folder, expect=0)
    box.run("trust", "apply", folder, expect=1)
    box.run("trust", "apply", update(Signer(box, "stranger"), 8, "--pin", "cd" * 32), expect=1)
    (key,) = box.json("trust", "list")["keys"]
    events = [event for event in ledger(box) if event["kind"].startswith("trust")][1:]
    assert [event["kind"] for event in events] == ["trust-refused", "trust", "trust-refused", "trust-refused"]
    expected = {"signer": "it-team", "key": key["fingerprint"], "serial": 7}
    assert events[1]["detail"]["update"] == expected | {"sha256": sha256(folder / "modelintake-trust.json")}


@pytest.mark.slow
def test_a_change_of_policy_is_recorded_once_and_before_what_it_decides(box, tmp_path):
    def take(name, seed):
        box.run("import", tiny.gguf(tmp_path / f"{name}.gguf", seed=seed), expect=0)

    take("a", 0)
    box.policy(formats=["gguf"])
    take("b", 1)
    take("c", 2)
    box.start()
    box.policy(formats=["safetensors"])
    box.run("reload", expect=0)
    box.stop()
    events = [event for event in ledger(box) if event["kind"] in ("policy", "intake")]
    assert [event["kind"] for event in events[-5:]] == ["intake", "policy", "intake", "intake", "policy"]
    first, changed, second, third, reloaded = (event["policy"] for event in events[-5:])
    assert changed == second == third and len({first, changed, reloaded}) == 3


def test_an_approval_with_a_wrong_hash_is_recorded(box, tmp_path):
    box.policy(require="signed")
    box.run("import", tiny.gguf(tmp_path / "a.gguf"), expect=1)
    box.run("approve", 1, "--reason", "ticket 7", "--sha256", "ab" * 32, expect=1)
    (event,) = of_kind(ledger(box), "approve-failed")
    assert (event["intake"], event["reason"]) == (1, "ticket 7") and "ab" * 32 in json.dumps(event)


@pytest.mark.slow
def test_each_change_takes_a_reason(box, tmp_path, signer):
    box.policy(signers={"it-team": {"trust_updates": True}})
    for serial in (1, 2):
        box.run("import", release(signer, serial), expect=0)
    held = box.one("import", tiny.gguf(tmp_path / "a.gguf", seed=9), "--name", "acme/a", expect=1)
    commands = [
        ("rollback", "acme/a"),
        ("purge", held["id"]),
        ("remove", "acme/a"),
        ("trust", "add", "other", Signer(box, "other").public),
        ("trust", "retire", "other"),
        ("trust", "revoke", "other"),
        ("trust", "pin", "ab" * 32),
        ("trust", "unpin", "ab" * 32),
        ("trust", "deny", "ab" * 32),
        ("trust", "apply", update(signer, 1, "--pin", "cd" * 32)),
    ]
    for number, command in enumerate(commands):
        box.run(*command, "--reason", f"ticket {number}", expect=0)
    recorded = {(event["kind"], event.get("reason")) for event in ledger(box)}
    assert recorded >= {(command[0], f"ticket {number}") for number, command in enumerate(commands)}
