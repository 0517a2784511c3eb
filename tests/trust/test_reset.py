"""A reset of the trust store changes neither what a signer's name means, nor the order of its updates."""

import shutil

import pytest

from fixtures import tiny
from tests.support import Box, Signer
from tests.watching import concerns, reset, update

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
    assert len(keys) == 2 and f"which keys that meant: {', '.join(sorted(keys))}. Run" in said
    box.run("trust", "revoke", keys[0], expect=0)
    assert installed(box) == ["b"]


def test_a_lost_keys_serial_counts_until_it_is_revoked(box, office):
    stolen = Signer(box, "office-2")
    box.run("trust", "add", "office", stolen.public, expect=0)
    box.run("trust", "apply", update(stolen, 999, "--deny", "ab" * 32), expect=0)
    start_afresh(office)
    pins = update(office, 1, "--pin", "cd" * 32)
    ((mark, signers),) = box.json("trust", "list")["lost"].items()
    assert signers == ["office"] and f"lost office: {mark}" in box.run("trust", "list").stdout
    assert f"`modelintake trust revoke {mark}`" in box.json("trust", "apply", pins, expect=1)["error"]
    assert "needs its whole fingerprint" in box.run("trust", "revoke", mark[:8], expect=2).stderr
    box.run("trust", "revoke", mark, expect=0)
    box.run("trust", "apply", pins, expect=0)
    assert box.json("trust", "list")["lost"] == {}


def test_a_key_that_changed_hands_orders_only_its_new_signers_updates(box, office):
    reset(box)
    box.policy(signers={name: {"trust_updates": True} for name in ("office", "hq")})
    box.run("trust", "add", "hq", office.public, expect=0)
    successor = Signer(box, "office-2")
    box.run("trust", "add", "office", successor.public, expect=0)
    box.run("trust", "apply", update(office, 1000, "--pin", "ab" * 32), expect=0)
    box.run("trust", "apply", update(successor, 10, "--pin", "cd" * 32), expect=0)


def test_a_rotation_that_is_played_again_casts_no_doubt_on_its_new_key(box, office, lab):
    rotation = update(office, 1, "--revoke", "lab", "--add", "lab", Signer(box, "lab-2026").public)
    box.run("trust", "apply", rotation, expect=0)
    start_afresh(office)
    assert "trust revoke" not in box.json("trust", "apply", rotation, expect=1)["error"]


def test_a_lost_signers_name_comes_before_a_file_of_that_name(box, office, lab, tmp_path):
    start_afresh(office)
    shutil.copy(office.public, tmp_path / "lab")
    box.run("trust", "revoke", "lab", cwd=tmp_path, expect=0)
    assert installed(box) == [] and [key["state"] for key in box.json("trust", "list")["keys"]] == ["active"]


def test_the_former_keys_are_under_the_stores_checksum(box, office, lab):
    start_afresh(office)
    path = box.root / "trust/trust.json"
    path.write_text(path.read_text().replace('"lab"', '"lob"'))
    assert "not as its last change left it" in box.run("verify", expect=1).stdout


@pytest.mark.parametrize("state", ["lost", "retired"])
def test_the_inventory_names_a_lost_key_that_another_box_revoked(box, office, lab, tmp_path, state):
    other = Box(tmp_path / "other-root")
    other.run("trust", "add", "lab", lab.public, expect=0)
    other.run("trust", "revoke", "lab", expect=0)
    key = box.one("list")["key"]
    if state == "retired":
        box.run("trust", "retire", "lab", expect=0)
    start_afresh(office)
    said = f"It keeps what was signed by the {state} key {key} of lab, which ahead revoked."
    assert concerns(tmp_path / "1", ahead=other, behind=box) == [("behind", said)]
    revoke(office, 1, "lab")
    assert concerns(tmp_path / "2", ahead=other, behind=box) == []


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
