"""OpenPGP revocations and weak self-signatures. The real gpg makes every key and signature."""

import base64

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from fixtures import tiny
from modelintake.core.errors import UsageError
from modelintake.core.evidence import Trust
from modelintake.signatures.packets import unarmour
from modelintake.trust import keys
from tests.provenance.keyring import (
    COMPROMISED,
    LONG_AGO,
    NO_LONGER_USED,
    NO_REASON,
    SHA1,
    SUPERSEDED,
)
from tests.provenance.staging import flip, found, trusting
from tests.trust.key_files import read, ssh_key, states, vouch


def as_first_release_stored(key):
    return replace(key, state="active", revoked_subkeys=(), retired_subkeys=())


# OpenPGP revocations


@pytest.mark.parametrize(
    "algorithm", ["ed25519", "rsa2048", "dsa2048", "nistp256", "nistp521", "brainpoolP256r1", "secp256k1"]
)
def test_a_revocation_counts_only_if_it_verifies(ring, tmp_path, algorithm):
    key = ring.key(algorithm=algorithm)
    known = read(ring.export(key, tmp_path / "key"))
    certificate = ring.certificate(key, tmp_path / "certificate")
    binary = tiny.write(tmp_path / "binary", unarmour(certificate.read_text()))
    assert known.state == "active" and keys.remarks(known) == []
    assert read(certificate, known).state == read(binary, known).state == "revoked"

    flip(binary)
    with pytest.raises(UsageError, match=f"does not verify.*trust revoke {key}"):
        read(binary, known)
    appended = read(tiny.write(tmp_path / "both", (tmp_path / "key").read_bytes() + binary.read_bytes()))
    assert appended.state == "active" and "could not be verified" in keys.remarks(appended)[0]


def test_a_certificate_finds_its_key_however_it_comes(ring, tmp_path):
    key, other = ring.key(algorithm="rsa2048"), ring.key()
    ring.subkey(key)
    export = ring.export(key, tmp_path / "key.asc", "--armor").read_bytes()
    bystander = read(ring.export(other, tmp_path / "other"))
    certificate = ring.certificate(key, tmp_path / "certificate", *SHA1).read_bytes()
    binary = unarmour(export.decode()) + unarmour(certificate.decode())
    windows = b"\xef\xbb\xbf" + (export + certificate).replace(b"\n", b"\r\n")
    for data in (export + certificate, certificate + export, binary, windows):
        assert read(tiny.write(tmp_path / "both", data), bystander).state == "revoked"

    known = replace(read(tmp_path / "key.asc"), signer="first")
    revoked = read(tmp_path / "certificate", bystander, known)
    assert (revoked.signer, revoked.fingerprint, revoked.state) == ("first", key, "revoked")
    with pytest.raises(UsageError, match=f"revocation certificate for the key {key}"):
        read(tmp_path / "certificate", bystander)


def test_an_appended_certificate_revokes_its_own_key_and_not_the_last(ring, tmp_path):
    key, last = ring.key(), ring.key()
    known = read(ring.export(key, tmp_path / "key"))
    certificate = unarmour(ring.certificate(key, tmp_path / "certificate").read_text())
    for export, stored in ((ring.gpg("--export", key, last), ()), (ring.gpg("--export", last), (known,))):
        got = {k.fingerprint: k for k in keys.read_keys("acme", export + certificate, "file", known=stored)}
        assert (got[key].state, got[last].state, keys.remarks(got[last])) == ("revoked", "active", [])


def test_the_spare_certificate_revokes_nothing_until_its_colon_is_removed(ring, tmp_path):
    key = ring.key()
    known, spare = read(ring.export(key, tmp_path / "key")), ring.home / f"openpgp-revocs.d/{key}.rev"
    with pytest.raises(UsageError, match="remove the colon"):
        read(spare, known)
    spare.write_text(spare.read_text().replace(":-----BEGIN", "-----BEGIN"))
    assert read(spare, known).state == "revoked"


def test_a_designated_revoker(ring, tmp_path):
    key, revoker = ring.key(), ring.key()
    ring.gpg("--edit-key", key, answers=["addrevoker", revoker, "y", "save"])
    revocation = ring.gpg("--desig-revoke", key, answers=["y", COMPROMISED, "", "y"])
    certificate = tiny.write(tmp_path / "certificate", revocation)
    assert read(certificate, read(ring.export(revoker, tmp_path / "revoker"))).state == "revoked"
    alone = read(certificate)
    assert alone.state == "active" and f"trust revoke {key}" in keys.remarks(alone)[0]


def test_a_detached_signature_is_not_a_certificate(ring, tmp_path):
    with pytest.raises(UsageError, match="is a signature"):
        read(ring.signed(tmp_path / "a", ring.key()) / "SHA256SUMS.sig")


@pytest.mark.parametrize("expired", [False, True])
@pytest.mark.parametrize(
    ("reason", "state"),
    [(NO_REASON, "revoked"), (COMPROMISED, "revoked"), (SUPERSEDED, "retired"), (NO_LONGER_USED, "retired")],
)
def test_a_subkeys_revocation_touches_only_that_subkey(ring, tmp_path, reason, state, expired):
    key = ring.key(*LONG_AGO)
    old, new = ring.subkey(key, *LONG_AGO, expires="1y" if expired else "never"), ring.subkey(key)
    by_old = ring.signed(tmp_path / "old", old, options=("--faked-system-time", "20150201T000000"))
    ring.revoke_subkey(key, old, reason)
    trust = trusting(ring.export(key, tmp_path / "key"))
    assert [signature.key for signature in vouch(by_old, trust).signatures] == [f"{key}/{old}"]
    assert states(by_old, trust) == [state] and trust.has_revocations == (state == "revoked")
    assert states(ring.signed(tmp_path / "new", new), trust) == ["active"]
    assert states(ring.signed(tmp_path / "primary", key), trust) == ["active"]
    (remark,) = keys.remarks(trust.keys[0])
    assert old in remark and "trust revoke" not in remark

    # Even where the store has not recorded the revocation, the signature does not count.
    unrecorded = as_first_release_stored(trust.keys[0])
    result = vouch(by_old, Trust((unrecorded,)))
    assert not result.signatures and found(result) == {"signature-unreadable"}
    assert keys.with_own_revocations(unrecorded) == trust.keys[0]


def test_a_superseded_subkey_can_still_be_revoked_as_compromised(ring, tmp_path):
    key = ring.key()
    subkey = ring.subkey(key)
    backup = tiny.write(tmp_path / "backup", ring.gpg("--export-secret-keys", key))
    exports = []
    for reason in (SUPERSEDED, COMPROMISED):  # gpg revokes a subkey only once, so each starts from the backup
        ring.gpg("--delete-secret-and-public-key", key)
        ring.gpg("--import", backup)
        ring.revoke_subkey(key, subkey, reason)
        exports.append(read(ring.export(key, tmp_path / "key")))
    assert exports[0].retired_subkeys == (subkey,)
    for held in (keys.merged(*exports), keys.merged(*reversed(exports))):
        assert (held.state, held.revoked_subkeys, held.retired_subkeys) == ("active", (subkey,), ())


def test_exports_merge_in_any_order(ring, tmp_path):
    key = ring.key()
    exports = [read(ring.export(key, tmp_path / "key"))]
    first, second = ring.subkey(key), ring.subkey(key)
    by_first, by_second = ring.signed(tmp_path / "a", first), ring.signed(tmp_path / "b", second)
    exports.append(read(ring.export(key, tmp_path / "key")))
    ring.gpg("--quick-add-uid", key, "Another name")
    ring.revoke_subkey(key, first)
    exports.append(read(ring.export(key, tmp_path / "key")))
    ring.revoke(key)
    revoked = read(ring.export(key, tmp_path / "key"))

    @settings(max_examples=6)
    @given(st.permutations(exports))
    def check(order):
        held = keys.merged(keys.merged(*order[:2]), order[2])
        keys.check_carried(held)
        assert all(keys.merged(held, export) == held for export in exports)
        assert states(by_first, Trust((held,))) + states(by_second, Trust((held,))) == ["revoked", "active"]
        assert keys.merged(replace(held, state="retired"), order[0]).state == "retired"
        for known in (revoked, as_first_release_stored(revoked)):
            assert keys.merged(known, held).state == keys.merged(held, known).state == "revoked"

    check()


@pytest.mark.parametrize("how", ["--detach-sign", "--clear-sign", "--sign"])
@pytest.mark.parametrize("revoked_first", [False, True])
def test_each_cosignature_is_judged_by_itself(ring, tmp_path, how, revoked_first):
    good, revoked, stranger = ring.key(), ring.key(), ring.key()
    order = [revoked, stranger, good] if revoked_first else [good, stranger, revoked]
    folder = ring.signed(tmp_path / "a", *order, how=how)
    ring.revoke(revoked)
    trust = trusting(ring.export(good, tmp_path / "good"), ring.export(revoked, tmp_path / "revoked"))
    assert states(folder, trust) == ["active", "revoked"] and not found(vouch(folder, trust))


@pytest.mark.parametrize("algorithm", ["ed25519", "rsa2048", "nistp256"])
@pytest.mark.parametrize("how", ["--detach-sign", "--clear-sign"])
def test_an_expired_signature_does_not_hide_the_next(ring, tmp_path, how, algorithm):
    signers = [ring.key(*LONG_AGO, algorithm=algorithm) for _ in range(3)]
    options = ("--faked-system-time", "20150201T000000", "--default-sig-expire", "1d")
    folder = ring.signed(tmp_path / "a", *signers, how=how, options=options)
    ring.revoke(signers[1])
    trust = trusting(*(ring.export(key, tmp_path / key) for key in signers))
    assert states(folder, trust) == ["active", "active", "revoked"]


def test_signatures_that_were_made_apart_and_joined(ring, tmp_path):
    good, revoked = ring.key(), ring.key()
    folder = ring.signed(tmp_path / "a", good, options=["--armor"])
    second = ["--armor", "--textmode", "--digest-algo=SHA512", "-u", revoked, "-o-", "-b"]
    with (folder / "SHA256SUMS.asc").open("ab") as stream:
        stream.write(ring.gpg(*second, folder / "SHA256SUMS"))
    ring.revoke(revoked)
    trust = trusting(ring.export(good, tmp_path / "good"), ring.export(revoked, tmp_path / "revoked"))
    assert states(folder, trust) == ["active", "revoked"]


def test_a_subkey_from_the_future_signs_and_is_revoked(ring, tmp_path):
    """This is what a box sees whose clock is years behind."""
    later = ("--faked-system-time", "20600101T000000")
    key = ring.key(*later)
    subkey = ring.subkey(key, *later)
    folder = ring.signed(tmp_path / "a", subkey, options=("--faked-system-time", "20600201T000000"))
    known = read(ring.export(key, tmp_path / "key"))
    assert states(folder, Trust((known,))) == ["active"]
    certificate = ring.certificate(key, tmp_path / "certificate", "--faked-system-time", "20600301T000000")
    assert states(folder, Trust((read(certificate, known),))) == ["revoked"]


def test_a_carried_key_must_match_its_fingerprint(ring, tmp_path):
    key, other = (read(ring.export(ring.key(), tmp_path / "key")) for _ in range(2))
    both = base64.b64encode(base64.b64decode(key.material) + base64.b64decode(other.material)).decode()
    ssh = read(ssh_key(tmp_path / "id").with_suffix(".pub"))
    for wrong in (
        replace(key, fingerprint=other.fingerprint),
        replace(key, material=both),
        replace(key, material=key.material[:-8]),
        replace(key, material="mQ=="),
        replace(key, subject="CN=a"),
        replace(ssh, fingerprint=key.fingerprint),
        replace(ssh, revoked_subkeys=("A",)),
    ):
        with pytest.raises((ValueError, UsageError)):
            keys.check_carried(wrong)


def test_a_damaged_export_is_read_or_refused(ring, tmp_path):
    key = ring.key()
    ring.revoke_subkey(key, ring.subkey(key))
    ring.revoke(key)
    sound = ring.export(key, tmp_path / "key").read_bytes()
    outcomes = set()
    for at in range(0, len(sound), 3):
        for data in (sound[:at], *(sound[:at] + byte + sound[at + 1 :] for byte in (b"\0", b"\xff"))):
            try:
                for entry in keys.read_keys("acme", data, "key"):
                    keys.remarks(keys.merged(entry, entry))
                    outcomes.add(entry.state)
            except UsageError:
                outcomes.add("refused")
    assert outcomes == {"active", "revoked", "refused"}


# SHA-1


@pytest.mark.parametrize("weak", ["key", "subkey"])
def test_a_key_with_sha1_self_signatures_counts_once_it_is_renewed(ring, tmp_path, weak):
    key = ring.key(*LONG_AGO, *(SHA1 if weak == "key" else ()), algorithm="rsa2048")
    ring.subkey(key, *LONG_AGO, *SHA1, algorithm="rsa2048", usage="encr")
    signing = key if weak == "key" else ring.subkey(key, *LONG_AGO, *SHA1, algorithm="rsa2048")
    folder = ring.signed(tmp_path / "a", signing, options=["--digest-algo", "SHA256"])
    old = read(ring.export(key, tmp_path / "old"))
    (remark,), (finding,) = keys.remarks(old), vouch(folder, Trust((old,))).findings
    assert f"The {weak} {signing} needs renewing" in remark and "needs renewing" in finding.message
    assert states(folder, Trust((old,))) == []
    assert states(folder, Trust((replace(old, state="revoked"),))) == ["revoked"]

    advice = finding.fix.split("`")[1].split()[1:]
    ring.gpg(*advice)
    if weak == "subkey":
        ring.gpg(*advice, "*")
    renewed = keys.merged(old, read(ring.export(key, tmp_path / "new")))
    assert keys.remarks(renewed) == [] and states(folder, Trust((renewed,))) == ["active"]


def test_a_sha1_signature_never_counts(ring, tmp_path):
    key = ring.key(algorithm="rsa2048")
    folder = ring.signed(tmp_path / "a", key, options=["--digest-algo", "SHA1"])
    result = vouch(folder, trusting(ring.export(key, tmp_path / "key")))
    assert not result.signatures and "--digest-algo SHA256" in result.findings[0].fix
