"""Upgrades, key rotation and revocation."""

import fcntl
import shutil
import subprocess

import pytest

from fixtures import tiny
from tests.support import COMMAND, Signer, codes, wait_for


@pytest.fixture
def release(tmp_path, signer):
    def make(serial, by=signer, name="acme/a"):
        source = tiny.gguf(tmp_path / f"source-{serial}/a.gguf", seed=serial)
        return by.pack(source, tmp_path / f"release-{serial}", "--name", name, "--serial", serial)

    return make


@pytest.mark.slow
def test_only_a_newer_package_from_the_same_signer_replaces_a_model(box, release):
    old, first, second = release(1), box.one("import", release(2)), box.one("import", release(3), expect=0)
    assert "replaced" in codes(second) and box.one("list")["digest"] == second["digest"]
    assert codes(box.one("import", release(9, Signer(box, "other").trusted())), "hold") == {"name-taken"}
    assert box.one("rollback", "acme/a", expect=0)["digest"] == first["digest"]
    box.run("remove", "acme/a", expect=0)
    assert codes(box.one("import", old, expect=1), "hold") == {"rollback"}


@pytest.mark.slow
def test_a_signers_scope(box, release):
    box.policy(signers={"it-team": {"names": ["acme/*"]}})
    box.run("import", release(1), expect=0)
    assert codes(box.one("import", release(2, name="other/a")), "hold") == {"against-policy"}


@pytest.mark.slow
def test_a_key_is_rotated_by_one_update(box, tmp_path, signer, release):
    def update(name, by, serial, *changes):
        box.run("trust", "pack", tmp_path / name, "--key", by.key, "--serial", serial, *changes, expect=0)
        return tmp_path / name

    box.policy(require="signed", signers={"it-team": {"trust_updates": True}})
    box.run("import", release(1), expect=0)
    new, other = Signer(box, "new"), Signer(box, "other").trusted()
    older = update("older", new, 1, "--pin", "ab" * 32)
    rotation = update("rotation", signer, 2, "--add", "it-team", new.public, "--retire", "it-team")
    shutil.copytree(rotation, box.drop / "rotation")
    before = box.json("trust", "list")
    assert "trust apply" in box.run("run", "--once").stderr and box.json("trust", "list") == before

    box.run("trust", "apply", box.drop / "rotation", expect=0)
    assert box.one("list")["path"]
    assert {"signer-retired", "unverified"} <= codes(box.one("import", release(2), expect=1))
    box.run("import", release(3, new), expect=0)

    before = box.json("trust", "list")
    forged = update("forged", new, 5, "--pin", "ab" * 32)
    document = forged / "modelintake-trust.json"
    document.write_text(document.read_text().replace("abab", "cdcd"))
    for refused in (older, rotation, forged, update("unauthorised", other, 9, "--pin", "cd" * 32)):
        box.run("trust", "apply", refused, expect=1)
    assert box.json("trust", "list") == before


@pytest.mark.slow
def test_a_revoked_signers_model_does_not_come_back(box, tmp_path, release):
    packages = release(1), release(2)
    numbers = [box.one("import", package, expect=0)["id"] for package in packages]
    box.policy(formats=["safetensors"])
    held = box.one("import", release(3, name="acme/b"), expect=1)["id"]
    box.policy()
    assert [one["id"] for one in box.results("trust", "revoke", "it-team", "--dry-run")] == numbers[::-1]
    assert box.one("list")["path"]
    assert "Withdrew acme/a" in box.run("trust", "revoke", "it-team", expect=0).stdout
    assert not list((box.state / "runtimes").rglob("*.gguf")) and not any((box.state / "models").iterdir())
    for number in (*numbers, held):
        box.run("approve", number, "--reason", "r", expect=1)
        assert "revoked" in codes(box.one("retry", number, expect=1))
    assert box.run("rollback", "acme/a").returncode
    (packages[1] / "model.sig").unlink()
    assert "revoked" in codes(box.one("import", packages[1], expect=1))
    assert box.results("list") == []


@pytest.mark.slow
def test_a_revocation_overtakes_an_intake_that_is_running(box, release):
    with open(box.state / "private/commit.lock", "w") as lock:
        box.start()
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.copytree(release(1), box.drop / "a")
        wait_for(lambda: any(event["step"] == "checking" for event in box.events("step")))
        revoke = subprocess.Popen([COMMAND, "--root", box.root, "trust", "revoke", "it-team"])
        wait_for(lambda: box.json("trust", "list")["keys"][0]["state"] == "revoked")
        assert box.events("verdict") == []
    assert revoke.wait() == 0
    assert wait_for(lambda: box.events("verdict"))[0]["codes"] == ["revoked"]


def test_a_denied_digest_is_withdrawn_whoever_signed_it(box, release):
    result = box.one("import", release(1), expect=0)
    box.run("trust", "deny", result["digest"].upper(), expect=0)
    assert box.results("list") == [] and "revoked" in codes(box.one("show", result["id"]))


@pytest.mark.parametrize("require", ["none", "signed"])
@pytest.mark.slow
def test_rollback_restores_the_version_that_a_stolen_key_replaced(box, tmp_path, signer, require):
    honest = tiny.safetensors(tmp_path / "honest")
    edited = tiny.safetensors(tmp_path / "edited", config={"rope_theta": 5.0})
    first = box.one("import", honest, "--name", "acme/a", expect=0)
    held = box.one("import", signer.pack(edited, tmp_path / "package", "--name", "acme/a"), expect=1)
    box.run("approve", held["id"], "--reason", "newer", expect=0)
    box.run("trust", "revoke", "it-team", expect=0)
    box.policy(require=require)
    back = box.one("rollback", "acme/a")
    if require == "signed":
        back = box.one("approve", back["id"], "--reason", "the last good one")
    assert (back["verdict"], back["digest"]) == ("accepted", first["digest"])
    assert "revoked" in codes(box.one("import", edited, expect=1), "refuse")


@pytest.mark.slow
def test_a_revocation_outlives_a_reset_of_the_trust_store(box, release):
    package, other = release(1), Signer(box, "other").trusted()
    box.run("import", package, expect=0)
    box.run("import", release(2, other, "other/b"), expect=0)
    box.run("trust", "revoke", "it-team", expect=0)
    (box.root / "trust/trust.json").unlink()
    box.run("trust", "reset", "--reason", "no backup", expect=0)
    assert "revoked" in codes(box.one("import", package, expect=1), "refuse")
    assert box.one("list")["name"] == "other/b"


@pytest.mark.slow
def test_an_update_revokes_a_key_that_was_lost_in_a_reset(box, tmp_path, signer, release):
    key = box.one("import", release(1), expect=0)["key"]
    (box.root / "trust/trust.json").unlink()
    box.run("trust", "reset", "--reason", "no backup", expect=0)
    box.policy(signers={"office": {"trust_updates": True}})
    office = Signer(box, "office").trusted()
    box.run("trust", "pack", tmp_path / "update", "--key", office.key, "--revoke", key, expect=0)
    assert "Withdrew acme/a" in box.run("trust", "apply", tmp_path / "update", expect=0).stdout
    assert box.results("list") == []


@pytest.mark.slow
def test_an_admin_revokes_a_key_that_was_lost_in_a_reset(box, signer, release):
    box.run("import", release(1), expect=0)
    (box.root / "trust/trust.json").unlink()
    said = box.json("trust", "revoke", signer.name, expect=2)["error"]
    assert "no model was withdrawn. Run this again" in said and "modelintake trust reset" in said
    box.run("trust", "reset", "--reason", "no backup", expect=0)
    assert "is no signer" in box.run("trust", "revoke", "0" * 64, expect=2).stderr
    key = box.one("list")["key"]
    for which in (key, signer.public, signer.name):
        assert "would withdraw acme/a" in box.run("trust", "revoke", which, "--dry-run", expect=0).stdout
    box.run("trust", "add", signer.name, Signer(box, "successor").public, expect=0)
    done = box.json("trust", "revoke", signer.name, expect=0)
    assert len(done["changes"]) == 2 and [result["name"] for result in done["results"]] == ["acme/a"]
    box.run("trust", "add", signer.name, signer.public, expect=2)
