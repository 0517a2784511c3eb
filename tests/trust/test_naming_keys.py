"""However a key is named and whatever its kind, taking trust away reaches it, and the reports say so."""

import pytest

from fixtures import tiny
from tests.provenance import signers
from tests.support import Box, codes
from tests.trust.key_files import allowed_signers, ssh_key, ssh_signed
from tests.watching import concerns, reset, update

pytestmark = pytest.mark.slow

SUBJECT = ("--subject", "CN=Models")


@pytest.fixture
def apply(box, signer):
    box.policy(signers={"it-team": {"trust_updates": True}})
    serials = iter(range(1, 9))
    return lambda *changes: box.run("trust", "apply", update(signer, next(serials), *changes), expect=0)


@pytest.fixture
def certified(tmp_path):
    """A root certificate, and a model that is signed under it."""
    root, sign = signers.oms_certificate(tmp_path)
    sign(folder := tiny.gguf(tmp_path / "model/a.gguf").parent)
    return root, folder


def test_an_update_reaches_an_ssh_key_in_its_own_namespace(box, apply, tmp_path):
    key, unseen = ssh_key(tmp_path / "id"), ssh_key(tmp_path / "unseen")
    box.run("trust", "add", "lab", allowed_signers(key, 'namespaces="models"'), expect=0)
    folder = ssh_signed(tmp_path / "a", key, "models")
    apply("--retire", tmp_path / "id.pub")
    assert codes(box.one("check", folder)) == {"signer-retired"}
    apply("--revoke", tmp_path / "id.pub", "--revoke", tmp_path / "unseen.pub")
    for delivery in (folder, ssh_signed(tmp_path / "b", unseen, "models")):
        assert codes(box.one("check", delivery, expect=1)) == {"revoked"}


@pytest.mark.parametrize("way", ["typed", "update"])
def test_a_certificates_file_names_the_subjects_under_it(box, apply, certified, way):
    root, folder = certified
    box.run("trust", "add", "acme", root, *SUBJECT, expect=0)
    box.run("import", folder, expect=0)
    assert len(box.results("list", "--signer", root, expect=0)) == 1
    for verb, code, left in (("retire", "signer-retired", 1), ("revoke", "revoked", 0)):
        apply(f"--{verb}", root) if way == "update" else box.run("trust", verb, root, expect=0)
        assert code in codes(box.one("check", folder))
        assert len(box.results("list")) == left


def test_a_certificate_is_narrowed_by_retiring_it_and_not_by_revoking_it(box, certified):
    root, folder = certified
    box.run("trust", "add", "acme", root, expect=0)
    box.run("trust", "add", "acme", root, *SUBJECT, expect=0)
    box.run("trust", "retire", root, expect=0)
    assert box.one("import", folder, expect=0)["evidence"] == "signed"
    box.run("trust", "revoke", root, expect=0)
    assert box.results("list") == []
    assert "is revoked" in box.run("trust", "add", "acme", root, "--subject", "CN=Other", expect=2).stderr


def test_a_lost_certificate_is_narrowed_and_revoked_by_its_signers_name(box, certified):
    root, folder = certified
    box.run("trust", "add", "shared", root, expect=0)
    reset(box)
    box.run("trust", "add", "acme", root, *SUBJECT, expect=0)
    box.run("trust", "retire", "shared", expect=0)
    assert box.one("import", folder, expect=0)["evidence"] == "signed"
    box.run("trust", "revoke", "shared", expect=0)
    assert box.results("list") == []


@pytest.mark.parametrize("way", ["typed", "update"])
def test_a_subkey_alone_is_revoked_after_a_reset(box, signer, apply, ring, tmp_path, way):
    key, other = ring.key(), ring.key()
    subkey = ring.subkey(key)
    box.run("trust", "add", "acme", ring.export(key, tmp_path / "acme.gpg"), expect=0)
    box.run("trust", "add", "other", ring.export(other, tmp_path / "other.gpg"), expect=0)
    box.run("import", ring.signed(tmp_path / "alone", subkey), expect=0)
    for folder, signing in (("1/both", subkey), ("2/both", other)):
        box.run("import", ring.signed(tmp_path / folder, signing, seed=1), expect=0)
    reset(box)
    signer.trusted()
    box.run("trust", "add", "other", tmp_path / "other.gpg", expect=0)
    apply("--revoke", subkey) if way == "update" else box.run("trust", "revoke", subkey, expect=0)
    assert [(one["name"], one["signer"]) for one in box.results("list")] == [("both", "other")]


def test_the_lists_know_an_openpgp_key_as_gpg_prints_it(box, apply, ring, tmp_path):
    key = ring.key()
    subkey = ring.subkey(key)
    box.run("trust", "add", "acme", ring.export(key, tmp_path / "acme.gpg"), expect=0)
    box.run("import", ring.signed(tmp_path / "a", subkey), expect=0)
    for mark in (key, subkey):
        spaced = " ".join(mark[at : at + 4] for at in range(0, len(mark), 4))
        assert len(box.results("list", "--signer", spaced)) == 1
    later = ring.key()
    apply("--revoke", subkey, "--revoke", later)
    apply("--revoke", ring.export(later, tmp_path / "later.gpg"))
    listed = box.run("trust", "list").stdout
    assert f"revoked acme: subkey {key}/{subkey}" in listed and "does not have" not in listed


def test_an_ecdsa_key_is_one_key_to_list_and_to_the_inventory(box, signer, tmp_path):
    line = tiny.write(tmp_path / "id.pub", signers.run("ssh-keygen", "-im", "PKCS8", "-f", signer.public))
    mark = signers.run("ssh-keygen", "-lf", line).split()[1].decode()
    box.run("import", signer.pack(tiny.gguf(tmp_path / "a.gguf"), tmp_path / "a"), expect=0)
    assert len(box.results("list", "--signer", mark)) == 1
    box.run("trust", "revoke", mark, expect=0)
    other = Box(tmp_path / "other-root")
    other.run("trust", "add", "it-team", line, expect=0)
    assert concerns(tmp_path, ahead=box, behind=other) == [
        ("behind", f"It still trusts the key {mark} of it-team, which ahead revoked.")
    ]


def test_revocations_that_the_first_release_stored_reach_the_ledger(box, old_box, ring, tmp_path):
    gone, kept = ring.key(), ring.key()
    subkey = ring.subkey(kept)
    before = ring.export(gone, tmp_path / "before.gpg")
    box.run("trust", "add", "kept", ring.export(kept, tmp_path / "kept.gpg"), expect=0)
    ring.revoke(gone)
    ring.revoke_subkey(kept, subkey)
    old_box.run("trust", "add", "kept", ring.export(kept, tmp_path / "kept.gpg"), expect=0)
    for one in (old_box, box):
        one.run("trust", "add", "gone", ring.export(gone, tmp_path / "after.gpg"), expect=0)
    upgraded = old_box.upgraded()
    assert concerns(tmp_path, old=upgraded, new=box) == [
        ("new", f"It still trusts the key {kept}/{subkey} of kept, which old revoked.")
    ]
    upgraded.run("verify", expect=0)
    reset(upgraded)
    assert "is revoked" in upgraded.run("trust", "add", "gone", before, expect=2).stderr


def test_a_model_is_listed_under_each_key_that_signed_it(cosigned, tmp_path):
    box, public = cosigned
    marks = {key["signer"]: key["fingerprint"] for key in box.json("trust", "list")["keys"]}
    assert all(one["key"] == marks[one["signer"]] for one in box.results("list"))
    for name, expected in (("lab", {"one", "both"}), ("acme", {"both"})):
        for typed in ([name], [public[name]], [marks[name], "--all"]):
            assert {one["name"] for one in box.results("list", "--signer", *typed)} == expected
    box.run("audit", "export", tmp_path / "audit", expect=0)
    page = (tmp_path / "audit/report.html").read_text()
    assert page.count(f"lab <code>{marks['lab']}") == 2 and "None (signed)" not in page
