"""Signatures by the real tools, and each way to change a model after it was signed."""

import hashlib
import shutil

import pytest

from fixtures import tiny
from modelintake.signatures import detached
from tests.provenance import signers
from tests.provenance.staging import covered, flip, found, trusting, vouch_for
from tests.support import codes, program

FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))


def swap(folder):
    one, other = folder / "generation_config.json", folder / "preprocessor_config.json"
    first, second = one.read_bytes(), other.read_bytes()
    one.write_bytes(second), other.write_bytes(first)


def add_with_a_line(folder):
    added = tiny.write(folder / "added_tokens.json", {"x": 1})
    for path in folder.glob("SHA256SUMS*"):
        if path.suffix == "" or b"SIGNED MESSAGE" in path.read_bytes():
            with path.open("a") as file:
                file.write(f"{hashlib.sha256(added.read_bytes()).hexdigest()}  {added.name}\n")


CHANGES = {
    "changed-byte": lambda folder: flip(folder / FIRST, -3),
    "removed-file": lambda folder: (folder / "generation_config.json").unlink(),
    "added-file": lambda folder: tiny.write(folder / "added_tokens.json", {"x": 1}),
    "swapped": swap,
    "added-line": add_with_a_line,
}


def model(folder, seed=0):
    more = {"generation_config.json": {"top_k": 1}, "preprocessor_config.json": {"size": 2}}
    return tiny.safetensors(folder, seed=seed, shards=2, files=more)


@pytest.mark.parametrize("kind", signers.KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.slow
def test_only_the_signed_model_is_signed_whatever_the_clock_says(box, tmp_path, tmp_path_factory, kind):
    stick = tmp_path / "stick"
    public, sign = kind(tmp_path_factory.mktemp("key"))
    assert "publisher" in box.run("trust", "add", "publisher", public, expect=0).stdout
    sign(model(stick / "good"))
    for name, change in CHANGES.items():
        change(shutil.copytree(stick / "good", stick / name))
    own_key, own_sign = kind(tmp_path_factory.mktemp("key"))
    own_sign(model(stick / "own-key", seed=1))
    shutil.copy(own_key, stick / "own-key")
    box.policy(require="signed")

    def judged(**options):
        results = box.results("check", stick, expect=1, **options)
        return {r["name"]: (r["verdict"], r["evidence"], codes(r) - {"signature-expired"}) for r in results}

    today = judged()
    assert today.pop("good")[:2] == ("accepted", "signed")
    assert today.keys() == {*CHANGES, "own-key"} and "accepted" not in {one[0] for one in today.values()}
    assert "signer-unknown" in today["own-key"][2]
    for year in (2001, 2040):
        then = judged(prefix=[program("faketime"), f"{year}-01-01"])
        assert then.pop("good")[:2] == ("accepted", "signed") and then == today


@pytest.mark.parametrize("year", [2001, 2040])
def test_gpgv_itself_passes_a_key_that_is_not_yet_valid_or_has_expired(
    tmp_path, tmp_path_factory, monkeypatch, year
):
    """Verifiers get a clean environment, so the test above leaves their clock alone."""
    public, sign = signers.gpg_detached(tmp_path_factory.mktemp("key"))
    sign(tiny.gguf(tmp_path / "a.gguf").parent)
    library = signers.run("faketime", "now", "printenv", "LD_PRELOAD").decode().strip()
    monkeypatch.setattr(
        detached, "ENVIRONMENT", {"LD_PRELOAD": library, "FAKETIME": f"@{year}-01-01 00:00:00"}
    )
    result = vouch_for(tmp_path, {"a.gguf": "weights"}, trusting(public))
    assert covered(result) == {"a.gguf"} and (year == 2001 or found(result) == {"signature-expired"})


def test_a_signed_list_that_names_an_archive_signs_all_in_it(box, tmp_path, tmp_path_factory):
    public, sign = signers.ssh(tmp_path_factory.mktemp("key"))
    box.run("trust", "add", "publisher", public, expect=0)
    shutil.make_archive(tmp_path / "stick/tiny", "gztar", model(tmp_path / "tiny"))
    sign(tmp_path / "stick")
    assert box.one("check", tmp_path / "stick", expect=0)["evidence"] == "signed"
    shutil.make_archive(tmp_path / "stick/tiny", "gztar", model(tmp_path / "tiny", seed=1))
    result = box.one("check", tmp_path / "stick", expect=1)
    assert result["evidence"] == "none" and "checksum-mismatch" in codes(result)


def test_a_private_key_is_not_taken(box, tmp_path, signer):
    signers.ssh(tmp_path), signers.minisign(tmp_path)
    for private in (signer.key, tmp_path / "id", tmp_path / "minisign.key"):
        assert "private" in box.run("trust", "add", "oops", private, expect=2).stderr


def test_a_cosignature_is_not_passed_over_in_silence(tmp_path, tmp_path_factory):
    public, sign = signers.ssh(tmp_path_factory.mktemp("key"))
    sign(tiny.gguf(tmp_path / "model.gguf").parent)
    (tmp_path / "SHA256SUMS.sig").rename(tmp_path / "SHA256SUMS.second.sig")
    vouching = vouch_for(tmp_path, {"model.gguf": "weights"}, trusting(public))
    (note,) = vouching.findings
    assert not covered(vouching) and note.effect == "note" and "call it SHA256SUMS.sig" in note.fix
