"""One ECDSA key, given as PEM and as an SSH key: neither form may undo what was done to the other."""

import msgspec
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.structs import replace

from fixtures import tiny
from modelintake.signatures import bundle
from modelintake.trust import edits, keys, store, updates
from tests.support import codes

SECRET = ec.derive_private_key(2**200 + 1, ec.SECP256R1())


def ssh_line(public):
    return public.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)


def as_ssh(options=b""):
    return keys.read_keys("it-team", options + ssh_line(SECRET.public_key()), "a key")[0]


def as_pem():
    return keys.read_keys("it-team", bundle.public_pem(SECRET.public_key()), "a key")[0]


def attested(held):
    return bundle.Bundle(bundle.sign(SECRET, "type", b"payload")).verify(held)


@pytest.mark.parametrize("state", ["retired", "revoked"])
@pytest.mark.parametrize(("demoted", "other"), [(as_pem, as_ssh), (as_ssh, as_pem)])
def test_the_first_release_demoted_one_form(tmp_path, state, demoted, other):
    held = [replace(demoted(), state=state), replace(other(), signer="alice")]
    document = {"format": 1, "keys": held, "pins": [], "denied": [], "updates": {}}
    (tmp_path / store.STORE_FILE).write_bytes(msgspec.json.encode(document))
    found = store.load_store(tmp_path)
    assert attested(found.keys).key.state == state
    assert [key.state for key in found.keys] == [state, state]


@pytest.mark.parametrize(("first", "second"), [(as_pem, as_ssh), (as_ssh, as_pem)])
def test_a_form_that_comes_revoked_keeps_the_keys_signer(first, second):
    revoked = replace(second(), signer="named-after-its-file", state="revoked")
    after = edits.add_keys(edits.add_keys(store.EMPTY, [first()]), [revoked])
    assert [(key.signer, key.state) for key in after.keys] == [("it-team", "revoked")] * 2


@pytest.mark.parametrize(("first", "second"), [(as_pem, as_ssh), (as_ssh, as_pem)])
def test_no_update_is_played_again_after_a_reset(first, second):
    reset = replace(store.EMPTY, updates={first().fingerprint: 9})
    reset = edits.logged(store.EMPTY, edits.Edit(reset), "root", None, replaces="")
    mark = store.UpdateMark("it-team", second().fingerprint, 4, "00" * 32)
    update = updates.Update(serial=4, pin=("ab" * 32,), deny=("cd" * 32,))
    after = updates.apply_update(edits.add_keys(reset, [second()]), update, mark).store
    assert (after.pins, after.denied) == ((), ("cd" * 32,))


@pytest.mark.parametrize(("year", "expired"), [(b"2020", True), (b"2999", False)])
def test_an_ssh_keys_dates_give_a_note(year, expired):
    assert attested([as_ssh(b'a valid-before="%b0101" ' % year)]).expired is expired


@pytest.mark.slow
def test_a_key_that_returns_in_its_other_form_answers_for_its_models(box, signer, tmp_path):
    older, newer = (
        signer.pack(tiny.gguf(tmp_path / "a.gguf", seed=n), tmp_path / str(n), "--serial", n) for n in (1, 2)
    )
    box.run("import", newer, expect=0)
    (box.root / "trust/trust.json").unlink()
    box.run("trust", "reset", "--reason", "no backup", expect=0)
    line = ssh_line(serialization.load_pem_public_key(signer.public.read_bytes()))
    box.run("trust", "add", "it-team", tiny.write(tmp_path / "id.pub", line), expect=0)
    assert "rollback" in codes(box.one("import", older))
    assert "Withdrew a" in box.run("trust", "revoke", "it-team", expect=0).stdout
    assert box.results("list") == []
