"""OpenPGP and SSH keys through the commands, of this release and of the first."""

import json
import re

import pytest

from fixtures import tiny
from tests.provenance.keyring import LONG_AGO, SHA1, SUPERSEDED
from tests.support import Signer, codes
from tests.trust.key_files import allowed_signers, ssh_key, ssh_signed

pytestmark = pytest.mark.slow


def installed(box):
    return {result["name"] for result in box.results("list") if result["path"]}


def test_allowed_signers_on_a_box(box, tmp_path):
    box.policy(require="signed")
    key, authority = ssh_key(tmp_path / "id"), ssh_key(tmp_path / "ca")
    lines = allowed_signers(authority, "cert-authority").read_text()
    lines += allowed_signers(key, 'valid-before="20200101"', 'Namespaces="model*"', names='"a b"').read_text()
    saved = tiny.write(tmp_path / "saved", f"\ufeff# Ours\n\n{lines}".replace("\n", "\r\n").encode())
    box.run("trust", "add", "acme", saved, expect=0)
    assert len(box.json("trust", "list")["keys"]) == 1
    dated = box.one("check", ssh_signed(tmp_path / "a", key, "file"), expect=0)
    assert dated["evidence"] == "signed" and "signature-expired" in codes(dated)
    assert "signature-expired" not in codes(
        box.one("check", ssh_signed(tmp_path / "b", key, "models"), expect=0)
    )
    box.run("check", ssh_signed(tmp_path / "c", key, "git"), expect=1)
    box.run("check", ssh_signed(tmp_path / "d", authority, "file"), expect=1)


@pytest.mark.parametrize("news", ["export", "certificate"])
def test_trust_add_revokes_an_expired_key_for_good(box, ring, tmp_path, news):
    key = ring.key(*LONG_AGO, expires="1y")
    then = ("--faked-system-time", "20150201T000000")
    first, second = (ring.signed(tmp_path / f"m{n}", key, options=then, seed=n) for n in (1, 2))
    old = ring.export(key, tmp_path / "old.gpg")
    box.run("trust", "add", "acme", old, expect=0)
    assert box.one("import", first, expect=0)["evidence"] == "signed"

    file = ring.certificate(key, tmp_path / "news")
    if news == "export":
        ring.gpg("--import", file)
        ring.export(key, file)
    assert "revoked" in box.run("trust", "add", "acme", file, expect=0).stdout
    assert not installed(box)
    box.run("trust", "add", "acme", old)
    assert [key["state"] for key in box.json("trust", "list")["keys"]] == ["revoked"]
    assert "revoked" in codes(box.one("import", second, expect=1))


def test_trust_add_withdraws_what_a_compromised_subkey_signed(box, ring, tmp_path):
    box.policy(require="signed")
    key = ring.key()
    subkeys = {name: ring.subkey(key) for name in ("stolen", "superseded", "current")}
    old = ring.export(key, tmp_path / "old.gpg")
    box.run("trust", "add", "acme", old, expect=0)
    later = {}
    for seed, (name, subkey) in enumerate(subkeys.items()):
        box.run("import", ring.signed(tmp_path / name, subkey, seed=seed), expect=0)
        later[name] = ring.signed(tmp_path / f"{name}-later", subkey, seed=10 + seed)
    ring.revoke_subkey(key, subkeys["stolen"])
    ring.revoke_subkey(key, subkeys["superseded"], SUPERSEDED)

    said = box.run("trust", "add", "acme", ring.export(key, tmp_path / "new.gpg"), expect=0)
    assert subkeys["stolen"] in said.stdout + said.stderr
    assert installed(box) == {"superseded", "current"}
    box.run("trust", "add", "acme", old, expect=0)
    assert "revoked" in codes(box.one("import", later["stolen"], expect=1))
    assert "signer-retired" in codes(box.one("import", later["superseded"], expect=1))
    box.run("import", later["current"], expect=0)


def test_trust_add_says_that_a_key_needs_renewing(box, ring, tmp_path):
    export = ring.export(ring.key(*SHA1, algorithm="rsa2048"), tmp_path / "key.gpg")
    said = box.run("trust", "add", "acme", export, expect=0)
    assert "needs renewing" in said.stdout + said.stderr


def test_a_revocation_that_the_first_release_stored_is_honoured(old_box, ring, tmp_path):
    key = ring.key(*LONG_AGO, expires="1y")
    folder = ring.signed(tmp_path / "a", key, options=("--faked-system-time", "20150201T000000"))
    ring.revoke(key)
    old_box.run("trust", "add", "acme", ring.export(key, tmp_path / "key.gpg"), expect=0)
    assert old_box.one("check", folder, expect=0)["evidence"] == "signed"
    assert "revoked" in codes(old_box.upgraded().one("import", folder, expect=1))


@pytest.mark.parametrize("way", ["typed", "export"])
def test_revoking_a_subkey_names_what_the_first_release_let_it_sign(old_box, ring, tmp_path, way):
    key, other = ring.key(), ring.key()
    stolen, current = ring.subkey(key), ring.subkey(key)
    for signer, primary in (("acme", key), ("other", other)):
        old_box.run("trust", "add", signer, ring.export(primary, tmp_path / "key.gpg"), expect=0)
    first = old_box.one("import", ring.signed(tmp_path / "v1/old", stolen, seed=1), expect=0)
    second = old_box.one("import", ring.signed(tmp_path / "v2/old", stolen, seed=2), expect=1)
    old_box.run("approve", second["id"], "--reason", "the next version", expect=0)
    old_box.run("import", ring.signed(tmp_path / "unrelated", other, seed=3), expect=0)
    box = old_box.upgraded()
    for seed, (name, signing) in enumerate({"by-key": key, "by-subkey": current, "new": stolen}.items(), 4):
        box.run("import", ring.signed(tmp_path / name, signing, seed=seed), expect=0)
    ring.revoke_subkey(key, stolen)
    change = ("revoke", stolen) if way == "typed" else ("add", "acme", ring.export(key, tmp_path / "key.gpg"))

    planned = box.json("trust", *change, "--dry-run", expect=0)["notes"] if way == "typed" else None
    said = box.run("trust", *change, expect=0).stdout
    assert re.findall(r"^(.*) stays, and", said, re.MULTILINE) == ["old", "The previous version of old"]
    assert planned is None or (len(planned) == 2 and all(note in said for note in planned))
    assert installed(box) == {"old", "unrelated", "by-key", "by-subkey"}
    assert "stays" not in box.run("trust", *change, expect=0).stdout
    digests = re.findall(r"`sudo modelintake trust deny (\S+)`", said)
    assert digests == [second["digest"], first["digest"]]
    box.run("trust", "deny", digests[0], expect=0)
    assert "old" not in installed(box)


def test_the_first_release_applies_an_update_with_these_keys(box, old_box, ring, tmp_path):
    admin = Signer(old_box, "admin").trusted()
    old_box.policy(signers={"admin": {"trust_updates": True}})
    key, ssh = ring.key(), ssh_key(tmp_path / "id")
    ring.revoke_subkey(key, ring.subkey(key))
    allowed = allowed_signers(ssh, 'namespaces="models"', 'valid-before="20990101"')
    changes = ["--add", "pgp", ring.export(key, tmp_path / "key.gpg"), "--add", "ssh", allowed]
    box.run("trust", "pack", tmp_path / "update", "--key", admin.key, "--serial", 1, *changes, expect=0)
    carried = json.loads((tmp_path / "update/modelintake-trust.json").read_text())["keys"]
    assert carried[0]["revoked_subkeys"] and carried[1]["options"]

    old_box.run("trust", "apply", tmp_path / "update", expect=0)
    for folder in (ring.signed(tmp_path / "a", key), ssh_signed(tmp_path / "b", ssh, "models")):
        assert old_box.one("check", folder, expect=0)["evidence"] == "signed"


@pytest.fixture
def admin(box):
    box.policy(require="signed", signers={"admin": {"trust_updates": True}})
    return Signer(box, "admin").trusted()


def packed(workstation, admin, folder, serial, key_file):
    arguments = ["--key", admin.key, "--serial", serial, "--add", "acme", key_file]
    workstation.run("trust", "pack", folder, *arguments, expect=0)
    return folder


@pytest.mark.parametrize(
    ("part", "way"),
    [("subkey", "in order"), ("subkey", "late"), ("key", "late"), ("key", "packed by the first release")],
)
def test_an_update_carries_the_owners_revocation(box, admin, ring, tmp_path, request, part, way):
    key = ring.key()
    subkey = ring.subkey(key)
    first, second = (ring.signed(tmp_path / f"m{n}", subkey, seed=n) for n in (1, 2))
    old = ring.export(key, tmp_path / "old.gpg")
    box.run("trust", "add", "acme", old, expect=0)
    box.run("import", first, expect=0)
    if part == "key":
        ring.revoke(key)
    else:
        ring.revoke_subkey(key, subkey)
    workstation = request.getfixturevalue("old_box") if "first release" in way else box
    updates = [
        packed(workstation, admin, tmp_path / "one", 1, ring.export(key, tmp_path / "new.gpg")),
        packed(box, admin, tmp_path / "two", 2, old),
    ]
    for update in reversed(updates) if way == "late" else updates:
        box.run("trust", "apply", update, expect=0)
    assert not installed(box)
    assert "revoked" in codes(box.one("import", second, expect=1))


def test_an_update_carries_ssh_options(box, admin, tmp_path):
    key = ssh_key(tmp_path / "id")
    allowed = allowed_signers(key, 'namespaces="*,!git",valid-before="20200101"')
    box.run("trust", "apply", packed(box, admin, tmp_path / "update", 1, allowed), expect=0)
    assert "signature-expired" in codes(box.one("check", ssh_signed(tmp_path / "a", key, "models"), expect=0))
    box.run("check", ssh_signed(tmp_path / "b", key, "git"), expect=1)


def test_a_retired_key_still_takes_its_owners_revocations(box, ring, tmp_path):
    key = ring.key()
    subkey = ring.subkey(key)
    box.run("trust", "add", "acme", ring.export(key, tmp_path / "key.gpg"), expect=0)
    for seed, (name, signing) in enumerate({"by-key": key, "by-subkey": subkey}.items()):
        box.run("import", ring.signed(tmp_path / name, signing, seed=seed), expect=0)
    box.run("trust", "retire", "acme", expect=0)

    ring.revoke_subkey(key, subkey)
    box.run("trust", "add", "acme", ring.export(key, tmp_path / "key.gpg"), expect=0)
    assert installed(box) == {"by-key"}
    box.run("trust", "add", "another-name", ring.certificate(key, tmp_path / "certificate"), expect=0)
    assert not installed(box)
    assert [(one["signer"], one["state"]) for one in box.json("trust", "list")["keys"]] == [
        ("acme", "revoked")
    ]


def test_a_revocation_is_added_while_the_policy_is_broken(box, ring, tmp_path):
    key = ring.key()
    box.run("trust", "add", "acme", ring.export(key, tmp_path / "key.gpg"), expect=0)
    box.run("import", ring.signed(tmp_path / "a", key), expect=0)
    box.policy(requier="signed")
    box.run("trust", "add", "acme", ring.certificate(key, tmp_path / "certificate"), expect=0)
    box.policy()
    assert not installed(box)


@pytest.mark.parametrize("way", ["typed", "typed with its primary", "in an update"])
def test_an_admin_revokes_one_subkey(box, admin, ring, tmp_path, way):
    key = ring.key()
    stolen, current = ring.subkey(key), ring.subkey(key)
    box.run("trust", "add", "acme", ring.export(key, tmp_path / "key.gpg"), expect=0)
    shown = box.one("import", ring.signed(tmp_path / "stolen", stolen, seed=1), expect=0)["key"]
    box.run("import", ring.signed(tmp_path / "current", current, seed=2), expect=0)
    if way == "in an update":
        box.run("trust", "pack", tmp_path / "update", "--key", admin.key, "--revoke", stolen, expect=0)
        done = box.json("trust", "apply", tmp_path / "update", expect=0)
    else:
        done = box.json("trust", "revoke", stolen.lower() if way == "typed" else shown, expect=0)
    assert done["changes"] == [f"revoked acme: subkey {key}/{stolen}"]
    assert installed(box) == {"current"}


@pytest.mark.parametrize("way", ["reset", "late update"])
def test_a_subkeys_revocation_waits_for_its_key(box, admin, ring, tmp_path, way):
    key = ring.key()
    subkey = ring.subkey(key)
    folder, old = ring.signed(tmp_path / "a", subkey), ring.export(key, tmp_path / "old.gpg")
    ring.revoke_subkey(key, subkey)
    new = ring.export(key, tmp_path / "new.gpg")
    if way == "reset":
        box.run("trust", "add", "acme", new, expect=0)
        next(box.root.rglob("trust.json")).unlink()
        box.run("trust", "reset", "--reason", "lost", expect=0)
    else:
        other = ring.export(ring.key(), tmp_path / "other.gpg")
        box.run("trust", "apply", packed(box, admin, tmp_path / "two", 2, other), expect=0)
        box.run("trust", "apply", packed(box, admin, tmp_path / "one", 1, new), expect=0)
    box.run("trust", "add", "acme", old, expect=0)
    assert "revoked" in codes(box.one("import", folder, expect=1))
    box.run("check", ring.signed(tmp_path / "b", key, seed=1), expect=0)
