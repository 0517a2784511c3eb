"""A reset of the trust store changes neither what a signer's name means, nor the order of its updates."""

import pytest

from fixtures import tiny
from tests.support import Signer
from tests.watching import reset, update

pytestmark = pytest.mark.slow


@pytest.fixture
def office(box):
    box.policy(signers={"office": {"trust_updates": True}})
    return Signer(box, "office").trusted()


@pytest.fixture
def lab(box, tmp_path):
    """Its key's file has another name, and it signed the model `a`."""
    key = Signer(box, "lab-2025")
    box.run("trust", "add", "lab", key.public, expect=0)
    box.run("import", key.pack(tiny.gguf(tmp_path / "a.gguf"), tmp_path / "a"), expect=0)
    return key


def start_afresh(office):
    reset(office.box)
    office.trusted()


def installed(box):
    return [one["name"] for one in box.results("list")]


def revoke(office, serial, name, way="update"):
    words = ("revoke", name) if way == "typed" else ("apply", update(office, serial, "--revoke", name))
    return office.box.json("trust", *words, expect=0)


@pytest.mark.parametrize("way", ["typed", "update"])
def test_a_signers_name_reaches_each_key_that_was_lost_in_a_reset(cosigned, way):
    box, _ = cosigned
    box.run("verify", expect=0)
    reset(box)
    box.policy(signers={"office": {"trust_updates": True}})
    office = Signer(box, "office").trusted()
    for serial, (name, left) in enumerate((("LAB", ["both"]), ("acme", [])), 1):
        (line,) = revoke(office, serial, name, way)["changes"]
        assert line.endswith(f"(once of {name.lower()})") and installed(box) == left


@pytest.mark.parametrize("way", ["typed", "update"])
@pytest.mark.parametrize("back", ["retired by its file", "added under another name", "after a second reset"])
def test_a_name_reaches_a_key_that_came_back_under_another(box, office, lab, back, way):
    start_afresh(office)
    if back == "retired by its file":
        box.run("trust", "apply", update(office, 1, "--retire", lab.public), expect=0)
    else:
        box.run("trust", "add", "acme", lab.public, expect=0)
    if back == "after a second reset":
        start_afresh(office)
    revoke(office, 2, "lab", way)
    assert installed(box) == []


def test_a_lost_key_that_vouched_for_nothing_cannot_come_back_once_its_signer_is_revoked(box, office):
    idle = Signer(box, "idle").trusted()
    start_afresh(office)
    revoke(office, 1, "idle")
    assert "is revoked" in box.run("trust", "add", "idle", idle.public, expect=2).stderr


def test_an_update_spares_a_lost_key_that_it_brings(box, office, lab):
    start_afresh(office)
    done = box.json("trust", "apply", update(office, 1, "--revoke", "lab", "--add", "lab", lab.public))
    assert installed(box) == ["a"] and "No key of lab is revoked by it" in done["notes"][0]


def test_a_late_update_reaches_a_key_that_was_added_again_and_not_its_successor(box, office, lab, tmp_path):
    start_afresh(office)
    successor = Signer(box, "lab-2026")
    box.run("trust", "apply", update(office, 2, "--add", "lab", successor.public), expect=0)
    box.run("import", successor.pack(tiny.gguf(tmp_path / "b.gguf", seed=1), tmp_path / "b"), expect=0)
    box.run("trust", "add", "lab", lab.public, expect=0)
    revoke(office, 1, "lab")
    assert installed(box) == ["b"]


@pytest.mark.parametrize("sender", ["the same key", "a key that is not back yet"])
def test_an_update_from_before_a_reset_only_lists_the_keys(box, office, lab, tmp_path, sender):
    later = office if sender == "the same key" else Signer(box, "office-2")
    box.run("trust", "add", "office", later.public, expect=0)
    successor = Signer(box, "lab-2026")
    box.run("trust", "apply", update(later, 2, "--add", "lab", successor.public), expect=0)
    box.run("import", successor.pack(tiny.gguf(tmp_path / "b.gguf", seed=1), tmp_path / "b"), expect=0)
    start_afresh(office)
    said = box.json("trust", "apply", update(office, 1, "--revoke", "lab"), expect=1)["error"]
    keys = [one["key"] for one in box.results("list")]
    assert len(keys) == 2 and f"Before the reset, lab had {', '.join(sorted(keys))}." in said
    box.run("trust", "revoke", keys[0], expect=0)
    assert installed(box) == ["b"]


def test_a_lost_keys_serial_counts_until_it_is_revoked(box, office):
    stolen = Signer(box, "office-2")
    box.run("trust", "add", "office", stolen.public, expect=0)
    box.run("trust", "apply", update(stolen, 999, "--deny", "ab" * 32), expect=0)
    start_afresh(office)
    pins = update(office, 1, "--pin", "cd" * 32)
    box.run("trust", "apply", pins, expect=1)
    box.run("trust", "revoke", stolen.public, expect=0)
    box.run("trust", "apply", pins, expect=0)


def test_an_update_needs_no_ledger_to_reach_a_lost_key(box, office, lab):
    start_afresh(office)
    ledger = box.state / "private/ledger.db"
    kept = ledger.read_bytes()
    ledger.write_text("junk")
    said = box.json("trust", "apply", update(office, 1, "--revoke", "lab"), expect=2)["error"]
    assert "This is update 1" in said and "`modelintake verify` finishes it" in said
    ledger.write_bytes(kept)
    box.run("verify", expect=0)
    assert installed(box) == []
