"""Files that real tools wrote."""

import base64
import json
import shutil
from importlib.resources import files

import pytest
from cryptography import x509

from modelintake.signatures import keyless, oms
from modelintake.signatures.attestation import Forged, UnknownSigner, Unreadable
from modelintake.signatures.bundle import Bundle
from tests.provenance.staging import covered, flip, found, trusting, vouch_for
from tests.support import corpus

TINY = {"tiny.gguf": "weights"}
LISTS = "7zip bare bsd-tag certutil checklist-* gnu-* hub-api llama-* modelscope openssl powershell* signify"
NOT_EVIDENCE = {
    "checklist-md5/checklist.chk": {"weak-checksum"},
    "7zip/7z-h-default-crc32.txt": {"weak-checksum"},
    "llama-gguf-hash/tiny.gguf.manifest": {"weak-checksum"},
    "hub-api/siblings-no-hashes.json": set(),
    "hub-api/real-resnet18-tree.json": set(),
}
# These name no file, or cut its name short, so a changed file is only unmatched.
NAMELESS = {"table-80.txt", "table-120.txt", "table-utf16.txt", "table.txt", "tiny.gguf.pointer"}


def samples():
    top = corpus("checksums")
    paths = [path for pattern in LISTS.split() for path in sorted(top.glob(f"{pattern}/*"))]
    paths += [top / "lfs-pointer/tiny.gguf.pointer", top / "gpg/SHA256SUMS.clear.asc"]
    return [path for path in paths if path.name not in ("tiny.gguf", "config.json", "sample.pub")]


def alone(folder, *paths):
    folder.mkdir()
    for path in (corpus("checksums", "gnu-text", "tiny.gguf"), *paths):
        shutil.copyfile(path, folder / path.name)
    return folder


def test_each_checksum_file_alone(tmp_path):
    assert len(samples()) > 40
    for number, sample in enumerate(samples()):
        label = f"{sample.parent.name}/{sample.name}"
        folder = alone(tmp_path / str(number), sample)
        good = vouch_for(folder, TINY)
        assert good.checksummed == (() if label in NOT_EVIDENCE else ("tiny.gguf",)), label
        assert found(good) - {"signer-unknown"} == NOT_EVIDENCE.get(label, set()), label

        flip(folder / "tiny.gguf")
        changed = vouch_for(folder, TINY)
        assert changed.checksummed == (), label
        silent = sample.name in NAMELESS or (label in NOT_EVIDENCE and label.startswith(("hub", "llama")))
        assert ("checksum-mismatch" in found(changed)) != silent, label


@pytest.mark.parametrize("kept", ["download", "trees"])
def test_what_hf_download_leaves(tmp_path, kept):
    folder = shutil.copytree(corpus("checksums", "hf-local-dir"), tmp_path / "model")
    shutil.rmtree(folder / ".cache/huggingface" / ({"download", "trees"} - {kept}).pop())
    uses = TINY | {"config.json": "companion"}
    assert vouch_for(folder, uses).checksummed == ("config.json", "tiny.gguf")
    flip(folder / "config.json")
    assert [(item.code, item.file) for item in vouch_for(folder, uses).findings] == [
        ("checksum-mismatch", "config.json")
    ]


def test_hub_records_of_other_files(tmp_path):
    folder = shutil.copytree(corpus("checksums", "hf-real-metadata"), tmp_path / "model")
    shutil.copyfile(corpus("checksums", "gnu-text", "tiny.gguf"), folder / "tiny.gguf")
    result = vouch_for(folder, TINY)
    assert (result.checksummed, result.findings, result.used) == ((), (), ())


@pytest.mark.parametrize(
    ("key", "evidence"),
    [
        ("gpg/publisher.asc", "gpg/SHA256SUMS gpg/SHA256SUMS.asc"),
        ("gpg/publisher.gpg", "gpg/SHA256SUMS gpg/SHA256SUMS.gpg"),
        ("gpg/publisher.asc", "gpg/SHA256SUMS.clear.asc"),
        ("gpg/publisher.asc", "gpg/SHA256SUMS.line-added-after.asc"),
        ("minisign/minisign.pub", "minisign/SHA256SUMS minisign/SHA256SUMS.minisig"),
        ("minisign/minisign.pub", "minisign/tiny.gguf.minisig"),
        ("ssh-sig/allowed_signers", "ssh-sig/SHA256SUMS ssh-sig/SHA256SUMS.sig"),
        ("oms/key.pub", "oms/model/model.sig"),
    ],
)
def test_signed_samples(tmp_path, key, evidence):
    folder = alone(tmp_path / "model", *(corpus("checksums", name) for name in evidence.split()))
    trust = trusting(corpus("checksums", key))
    good = vouch_for(folder, TINY, trust)
    assert (covered(good), found(good)) == ({"tiny.gguf"}, set())
    stranger = vouch_for(folder, TINY)
    assert (stranger.signatures, found(stranger)) == ((), {"signer-unknown"})
    flip(folder / "tiny.gguf")
    changed = vouch_for(folder, TINY, trust)
    assert not covered(changed) and not changed.checksummed
    assert ["changed after it was signed" in item.message for item in changed.findings] == [True]


def trust_for(bundle):
    material = json.loads(bundle.read_bytes() or "{}").get("verificationMaterial", {})
    if "certificate" not in material:
        name = "ca-cert.pem" if "x509CertificateChain" in material else "signing-key-pub.pem"
        return trusting(corpus("oms", "keys", "certificate", name))
    leaf = x509.load_der_x509_certificate(base64.b64decode(material["certificate"]["rawBytes"]))
    identity = keyless.identity_of(leaf)
    (root,) = (item for item in files("sigstore._store").iterdir() if item.name.endswith("sigstore.dev"))
    return trusting(root / "trusted_root.json", subject=identity.subject, issuer=identity.issuer)


def test_bundles_of_every_release(tmp_path):
    vectors = sorted(corpus("oms").glob("v*"))
    assert len(vectors) == 13
    for vector in vectors:
        folder = shutil.copytree(vector, tmp_path / vector.name)
        uses = {path.name: "weights" for path in folder.glob("signme-*")}
        trust = trust_for(folder / "model.sig")
        result = vouch_for(folder, uses, trust)
        if vector.name.startswith("v0.2"):
            assert ["too old" in item.message for item in result.findings] == [True]
            continue
        assert (covered(result), found(result)) == (set(uses), set()), vector.name
        assert found(vouch_for(folder, uses)) == {"signer-unknown"}, vector.name
        if (folder / "ignore-me").exists():
            assert covered(vouch_for(folder, uses | {"ignore-me": "companion"}, trust)) == set(uses)
        flip(folder / "signme-1")
        assert "signme-1" not in covered(vouch_for(folder, uses, trust)), vector.name


def test_the_specifications_vectors():
    vectors = sorted(corpus("oms", "spec-test-vectors").glob("*/*/*.json"))
    assert len(vectors) == 8
    for vector in vectors:
        try:
            bundle = Bundle(vector.read_bytes())
            signed = oms.read_statement(bundle.payload_type, bundle.verify(trust_for(vector).keys).content)
        except (Unreadable, Forged, UnknownSigner):
            signed = []
        assert len(signed) == (2 if vector.parent.name == "valid" else 0), vector.name
