"""A box that has lost its trust store or its ledger admits nothing, and says how to go on."""

import shutil

import pytest

from fixtures import tiny
from tests.support import Signer, codes, wait_for
from tests.watching import served, sha256, update

TRUST, LEDGER = "trust/trust.json", "state/private/ledger.db"

DAMAGE = {
    "trust store deleted": lambda root: (root / TRUST).unlink(),
    "trust folder deleted": lambda root: shutil.rmtree(root / "trust"),
    "trust store cut short": lambda root: (root / TRUST).write_bytes((root / TRUST).read_bytes()[:40]),
    "trust store outdated": lambda root: shutil.copy(root.parent / "backup.json", root / TRUST),
    "ledger emptied": lambda root: (root / LEDGER).write_bytes(b""),
    "ledger deleted": lambda root: (root / LEDGER).unlink(),
    "ledger overwritten": lambda root: (root / LEDGER).write_bytes(b"not a database\n" * 1000),
}


@pytest.fixture
def denied(box, tmp_path):
    """A denied model's file, on a box where `a` is installed, intake 2 is held, and `backup.json` is old."""
    model, denied = tiny.gguf(tmp_path / "a.gguf"), tiny.gguf(tmp_path / "denied.gguf", seed=2)
    box.policy(require="pinned")
    box.run("trust", "pin", sha256(model), expect=0)
    shutil.copy(box.root / TRUST, tmp_path / "backup.json")
    box.run("import", model, expect=0)
    box.run("import", tiny.gguf(tmp_path / "held.gguf", seed=1), expect=1)
    box.run("trust", "deny", sha256(denied), expect=0)
    box.policy()
    return denied


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.slow
def test_a_damaged_box_admits_nothing_and_says_so(box, denied, damage):
    new, part = Signer(box, "new"), damage.split()[0]
    DAMAGE[damage](box.root)
    box.run("verify", expect=1)
    refusal = box.run("import", denied, expect=2)
    said = (refusal.stdout + refusal.stderr).lower()
    assert "restore" in said and ("trust reset" if part == "trust" else "init") in said
    box.run("approve", 2, "--reason", "r", expect=2)
    box.run("trust", "add", "new", new.public, expect=2)
    shutil.copy(denied, box.drop)
    assert box.run("run", "--once").returncode and (box.drop / denied.name).exists()
    assert any(part in warning.lower() for warning in box.json("status")["warnings"])
    box.run("doctor", expect=1)
    assert served(box) == ["a"]


@pytest.mark.parametrize("path", [TRUST, LEDGER])
@pytest.mark.slow
def test_restoring_what_was_lost_mends_the_box(box, denied, path):
    backup = (box.root / path).read_bytes()
    (box.root / path).unlink()
    box.run("verify", expect=1)
    (box.root / path).write_bytes(backup)
    box.run("verify", expect=0)
    assert codes(box.one("import", denied, expect=1), "refuse") == {"revoked"} and served(box) == ["a"]


@pytest.mark.slow
def test_without_a_trust_store_a_model_can_be_removed_and_trust_started_afresh(box, tmp_path, denied):
    (box.root / TRUST).unlink()
    box.run("remove", "a", expect=0)
    assert served(box) == []
    box.run("init")
    box.run("trust", "deny", "ab" * 32)
    box.run("import", denied, expect=2)
    box.run("trust", "reset", "--reason", "no backup", expect=0)
    box.run("import", tmp_path / "held.gguf", expect=0)
    box.run("verify", expect=0)


@pytest.mark.slow
def test_without_a_ledger_the_box_starts_afresh_and_keeps_its_denials(box, tmp_path, denied):
    (box.root / LEDGER).write_bytes(b"")
    box.run("init")
    box.run("import", tmp_path / "held.gguf", expect=2)
    box.state.rename(tmp_path / "old-state")
    box.run("init", expect=0)
    box.run("import", tmp_path / "held.gguf", expect=0)
    assert codes(box.one("import", denied, expect=1), "refuse") == {"revoked"}
    box.run("verify", expect=0)


@pytest.mark.slow
def test_a_running_daemon_admits_nothing_once_the_trust_store_is_gone(box, denied):
    daemon = box.start()
    (box.root / TRUST).unlink()
    shutil.copy(denied, box.drop)
    wait_for(lambda: box.events("verdict") or box.events("fault"), 30)
    assert daemon.poll() is None
    box.stop()
    assert served(box) == ["a"] and (box.drop / denied.name).exists()


@pytest.mark.slow
def test_a_reset_forgets_no_retirement_and_lets_no_update_be_played_again(box, signer):
    box.policy(signers={"it-team": {"trust_updates": True}})
    old = Signer(box, "old").trusted()
    applied = update(signer, 4, "--pin", "ab" * 32, "--retire", "old")
    box.run("trust", "apply", applied, expect=0)
    (box.root / TRUST).write_text("{")
    box.run("trust", "reset", "--reason", "no backup", expect=0)
    signer.trusted()
    assert "retired" in box.run("trust", "add", "old", old.public, expect=2).stderr
    box.run("trust", "apply", applied, expect=1)
    assert box.json("trust", "list")["pins"] == []
