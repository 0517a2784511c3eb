"""Trust updates that come late, twice or not at all."""

import pytest

from tests.support import Signer
from tests.watching import release, served, update

ONE, TWO, THREE = "a1" * 32, "b2" * 32, "c3" * 32


@pytest.fixture(autouse=True)
def may_update(box):
    box.policy(signers={"it-team": {"trust_updates": True}})


def states(box):
    return [(key["signer"], key["state"]) for key in box.json("trust", "list")["keys"]]


@pytest.mark.parametrize("by", ["name", "file"])
@pytest.mark.slow
def test_a_late_update_still_revokes_a_stolen_key(box, signer, by):
    stolen = Signer(box, "stolen").trusted()
    box.run("import", release(stolen, 1), expect=0)
    first = update(signer, 1, "--revoke", "stolen" if by == "name" else stolen.public)
    box.run("trust", "apply", update(signer, 2, "--pin", ONE), expect=0)
    box.run("trust", "apply", first, expect=0)
    assert ("stolen", "revoked") in states(box) and served(box) == []
    box.run("trust", "apply", first, expect=1)


@pytest.mark.slow
def test_a_late_update_takes_trust_away_and_adds_none(box, signer):
    Signer(box, "old").trusted()
    added = ("--add", "new", Signer(box, "new").public, "--pin", ONE)
    box.run("trust", "apply", update(signer, 5, "--pin", TWO), expect=0)
    box.run("trust", "apply", update(signer, 3, *added), expect=1)
    box.run("trust", "apply", update(signer, 5, *added, "--retire", "old", "--deny", THREE), expect=0)
    box.run("trust", "apply", update(signer, 4, *added, "--deny", TWO), expect=0)
    trust = box.json("trust", "list")
    assert (trust["pins"], trust["denied"]) == ([], [TWO, THREE])
    assert states(box) == [("it-team", "active"), ("old", "retired")]


@pytest.mark.slow
def test_a_name_in_a_late_update_spares_the_keys_that_came_after_it(box, signer):
    Signer(box, "lab").trusted()
    first = update(signer, 1, "--revoke", "lab")
    box.run("trust", "apply", update(signer, 2, "--add", "lab", Signer(box, "lab-2").public), expect=0)
    box.run("trust", "add", "lab", Signer(box, "lab-3").public, expect=0)
    box.run("trust", "apply", first, expect=0)
    assert states(box)[1:] == [("lab", "revoked"), ("lab", "active"), ("lab", "active")]


@pytest.mark.parametrize("late", [False, True])
def test_a_key_that_one_update_both_adds_and_revokes_is_revoked(box, signer, late):
    lab = Signer(box, "lab").trusted()
    (fingerprint,) = (
        key["fingerprint"] for key in box.json("trust", "list")["keys"] if key["signer"] == "lab"
    )
    if late:
        box.run("trust", "apply", update(signer, 2, "--pin", ONE), expect=0)
    box.run(
        "trust", "apply", update(signer, 1, "--add", "lab", lab.public, "--revoke", fingerprint), expect=0
    )
    assert ("lab", "revoked") in states(box)


@pytest.mark.slow
def test_an_update_that_was_applied_changes_nothing_again(box, signer):
    Signer(box, "lab").trusted()
    once = update(signer, 1, "--revoke", "lab", "--pin", ONE)
    box.run("trust", "apply", once, expect=0)
    box.run("trust", "add", "lab", Signer(box, "lab-2").public, expect=0)
    box.run("trust", "unpin", ONE, expect=0)
    before = box.json("trust", "list")
    box.run("trust", "apply", once, expect=1)
    assert box.json("trust", "list") == before


def test_a_late_update_needs_an_authorised_signer_too(box, signer):
    box.run("trust", "apply", update(signer, 9, "--pin", ONE), expect=0)
    box.run("trust", "apply", update(Signer(box, "other").trusted(), 1, "--revoke", "it-team"), expect=1)
    assert states(box) == [("it-team", "active"), ("other", "active")]


@pytest.mark.slow
def test_an_update_that_was_skipped_is_reported(box, signer):
    def notes(folder):
        return box.json("trust", "apply", folder, expect=0)["notes"]

    first = update(signer, 101, "--pin", ONE)
    second = update(signer, 202, "--deny", TWO, "--after", first)
    third = update(signer, 303, "--deny", THREE, "--after", second)
    fourth = update(signer, 404, "--deny", ONE, "--after", third)
    notes(first)
    assert any("202" in note for note in notes(third))
    notes(second)
    assert not any("303" in note or "202" in note for note in notes(fourth))
