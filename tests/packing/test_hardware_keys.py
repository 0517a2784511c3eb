"""Keys in real SoftHSM and in a real ssh-agent, each private to the test."""

import subprocess
import tempfile
from pathlib import Path

import pytest

from fixtures import tiny
from tests.provenance.signers import run
from tests.support import codes, missing, program, wait_for

pytestmark = pytest.mark.slow
PIN = "135790"


@pytest.fixture
def token(tmp_path, monkeypatch):
    """The URI of a key, and its public half as `pkcs11-tool` exports it."""
    module = next(Path("/usr/lib").glob("**/softhsm/libsofthsm2.so"), None) or missing("SoftHSM")
    (tmp_path / "tokens").mkdir()
    settings = tiny.write(tmp_path / "softhsm.conf", f"directories.tokendir = {tmp_path}/tokens\n")
    monkeypatch.setenv("SOFTHSM2_CONF", str(settings))
    monkeypatch.setenv("MODELINTAKE_PASSPHRASE", PIN)
    run("softhsm2-util", "--init-token", "--free", "--label", "IT team", "--pin", PIN, "--so-pin", PIN)
    tool = ["pkcs11-tool", "--module", module, "--token-label", "IT team", "--pin", PIN, "--label", "models"]
    run(*tool, "--keypairgen", "--key-type", "EC:prime256v1", "--id", "01")
    run(*tool, "--read-object", "--type", "pubkey", "--output-file", public := tmp_path / "token.der")
    pem = tiny.write(
        tmp_path / "token.pem", run("openssl", "pkey", "-pubin", "-inform", "DER", "-in", public)
    )
    return f"pkcs11:token=IT%20team;object=models?module-path={module}", public, pem


@pytest.fixture
def agent(tmp_path, monkeypatch):
    with tempfile.TemporaryDirectory(prefix="agent-") as home:  # a socket's path must be short
        address = Path(home, "socket")
        with subprocess.Popen(
            [program("ssh-agent"), "-D", "-a", address], stdout=subprocess.DEVNULL
        ) as process:
            try:
                wait_for(address.exists)
                monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
                yield "ssh-agent", *add_key(tmp_path / "id_ecdsa", 384)
            finally:
                process.terminate()


def add_key(private, bits):
    run("ssh-keygen", "-t", "ecdsa", "-b", bits, "-N", "", "-C", private.name, "-f", private)
    run("ssh-add", private)
    private.unlink()
    public = private.with_suffix(".pub")
    return public, tiny.write(
        private.with_suffix(".pem"), run("ssh-keygen", "-e", "-m", "PKCS8", "-f", public)
    )


@pytest.mark.parametrize("holder", ["token", "agent"])
def test_packages_and_updates(request, box, old_box, tmp_path, holder):
    key, public, pem = request.getfixturevalue(holder)
    package, update = tmp_path / "package", tmp_path / "update"
    box.run("pack", tiny.safetensors(tmp_path / "tiny"), package, "--key", key, expect=0)
    box.run("trust", "pack", update, "--key", key, "--pin", "ab" * 32, expect=0)
    run("model_signing", "verify", "key", package, "--signature", package / "model.sig", "--public_key", pem)
    for one, form in ((box, public), (old_box, pem)):
        one.policy(require="signed", signers={"it-team": {"trust_updates": True}})
        one.run("trust", "add", "it-team", form, expect=0)
        assert one.one("import", package, expect=0)["signer"] == "it-team"
        one.run("trust", "apply", update, expect=0)


def test_mistakes_in_a_uri(box, tmp_path, token):
    uri, source = token[0], tiny.gguf(tmp_path / "a.gguf")
    for wrong, said in (
        (f"{uri}&pin-value=246802", "refused that PIN"),
        (uri.replace("object=", "objekt="), "Did you mean `object`"),
        (uri.replace("=models", "=other"), "object=models;id=%01"),
        (uri.replace("IT%20team", "other"), "IT team"),
    ):
        error = box.run("pack", source, tmp_path / "out", "--key", wrong, expect=2).stderr
        assert said in error and "246802" not in error and not (tmp_path / "out").exists()


def test_choosing_among_an_agents_keys(box, tmp_path, agent):
    public, _ = add_key(tmp_path / "second", 521)
    source = tiny.gguf(tmp_path / "a.gguf")
    assert "(second)" in box.run("pack", source, tmp_path / "out", "--key", "ssh-agent", expect=2).stderr
    marks = {
        box.json("pack", source, tmp_path / str(number), "--key", key, expect=0)["key"]
        for number, key in enumerate(("ssh-agent:second", public))
    }
    assert len(marks) == 1


def test_a_key_is_one_key_in_both_its_forms(box, tmp_path, agent):
    key, public, pem = agent
    package = tmp_path / "package"
    mark = box.json("pack", tiny.gguf(tmp_path / "a.gguf"), package, "--key", key, expect=0)["key"]
    only_git = tiny.write(tmp_path / "allowed_signers", f'a namespaces="git" {public.read_text()}')
    box.run("trust", "add", "it-team", only_git, expect=0)
    assert box.one("check", package)["signer"] is None
    box.run("trust", "add", "it-team", public, expect=0)
    assert box.one("import", package, expect=0)["signer"] == "it-team"
    box.run("trust", "revoke", mark, expect=0)
    assert "revoked" in codes(box.one("import", package, expect=1))
    assert "is revoked" in box.run("trust", "add", "other", pem, expect=2).stderr
