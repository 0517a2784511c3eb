import os
import subprocess
import sys

import pytest

from fixtures import broken, tiny
from tests.delivery.sticks import installed
from tests.provenance.signers import run
from tests.support import codes

# What Windows and macOS lack, made to fail on import.
NOT_LINUX = """
import sys
sys.modules.update(dict.fromkeys(["fcntl", "pwd", "grp", "resource", "pyudev", "pyseccomp", "watchdog"]))
from modelintake.cli import check, keygen, pack, audit, trust_updates
"""


@pytest.mark.parametrize("options", [[], ["--split", "20kB"]])
@pytest.mark.slow
def test_the_reference_verifier_accepts_a_package(box, tmp_path, signer, options):
    source = tiny.safetensors(tmp_path / "tiny", files={"1_Pooling/config.json": {}, "README.md": "A card"})
    package = signer.pack(source, tmp_path / "package", *options)
    run(
        "model_signing",
        "verify",
        "key",
        package,
        "--signature",
        package / "model.sig",
        "--public_key",
        signer.public,
    )
    result = box.one("import", package, expect=0)
    assert (result["signer"], result["digest"]) == ("it-team", box.one("check", source)["digest"])


@pytest.mark.slow
def test_what_the_box_would_refuse_is_not_signed(box, tmp_path, signer):
    source, out = broken.remote_code(tmp_path / "remote"), tmp_path / "package"
    assert "remote-code" in box.run("pack", source, out, "--key", signer.key, expect=1).stdout
    assert not out.exists()
    result = box.one("import", signer.pack(source, out, "--strip-code"), expect=0)
    assert result["evidence"] == "signed" and "auto_map" not in (out / "config.json").read_text()
    assert not list(out.glob("*.py")) and len(installed(result)) == 4


def test_a_missing_piece(box, tmp_path, signer):
    package = signer.pack(tiny.gguf(tmp_path / "a.gguf"), tmp_path / "package", "--split", "20kB")
    max(package.glob("a.gguf.*")).unlink()
    assert codes(box.one("import", package, expect=1), "refuse") == {"incomplete"}


def test_a_key_has_a_passphrase_unless_told_otherwise(box, tmp_path):
    def env(passphrase):
        return {**os.environ, "MODELINTAKE_PASSPHRASE": passphrase}

    box.run("keygen", tmp_path / "k", input="", expect=2)
    box.run("keygen", tmp_path / "k", env=env("right"), expect=0)
    assert (
        "ENCRYPTED" in (tmp_path / "k.key").read_text() and (tmp_path / "k.key").stat().st_mode & 0o077 == 0
    )
    pack = ["pack", tiny.gguf(tmp_path / "a.gguf"), tmp_path / "out", "--key", tmp_path / "k.key"]
    assert "passphrase" in box.run(*pack, env=env("wrong"), expect=2).stderr
    box.run(*pack, env=env("right"), expect=0)
    assert "never overwritten" in box.run("keygen", tmp_path / "k", "--no-passphrase", expect=2).stderr


def test_the_workstations_commands_import_nothing_that_is_linux_only():
    subprocess.run([sys.executable, "-c", NOT_LINUX], check=True)


@pytest.mark.slow
def test_what_the_boxs_policy_would_hold_is_not_packed(box, tmp_path, signer):
    source, out = tiny.safetensors(tmp_path / "tiny"), tmp_path / "package"
    rules = "version: 1\nrequire: signed\nsigners: {it-team: {names: [acme/*]}, lab: {names: [lab/*]}}\n"
    policy = tiny.write(tmp_path / "copy.yaml", rules + "formats: [gguf]\n")
    pack = ["pack", source, out, "--key", signer.key, "--policy", policy, "--name"]
    assert "would hold acme/tiny" in box.run(*pack, "acme/tiny", expect=1).stdout
    tiny.write(policy, rules)
    assert "it-team may sign acme/*" in box.run(*pack, "lab/tiny", expect=1).stdout
    assert not out.exists()
    box.run(*pack, "lab/tiny", "--signer", "lab", expect=0)
