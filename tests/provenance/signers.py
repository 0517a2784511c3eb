"""Each kind of signature, made by the real tool. A signer gives its public key, and signs a folder."""

import os
import subprocess

from fixtures import tiny
from tests.support import program


def run(name, *arguments, **options):
    done = subprocess.run([program(name), *map(str, arguments)], capture_output=True, **options)
    assert done.returncode == 0, (done.stdout, done.stderr)
    return done.stdout


def _ec_key(path):
    run("openssl", "ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", path)
    return path


def oms_key(home):
    key = _ec_key(home / "key.pem")
    public = tiny.write(home / "key.pub", run("openssl", "pkey", "-in", key, "-pubout"))

    def sign(folder):
        run("model_signing", "sign", "key", folder, "--private_key", key, "--signature", folder / "model.sig")

    return public, sign


def oms_certificate(home):
    root, leaf, root_key, key = (
        home / "ca.pem",
        home / "leaf.pem",
        _ec_key(home / "ca.key"),
        _ec_key(home / "key"),
    )
    request = ["req", "-x509", "-new", "-days", "30"]
    run(
        "openssl",
        *request,
        "-key",
        root_key,
        "-subj",
        "/CN=Root",
        "-addext",
        "keyUsage=keyCertSign",
        "-out",
        root,
    )
    usages = ["basicConstraints=CA:FALSE", "keyUsage=digitalSignature", "extendedKeyUsage=codeSigning"]
    extensions = [f"-addext={usage}" for usage in usages]
    run(
        "openssl",
        *request,
        "-key",
        key,
        "-subj",
        "/CN=Models",
        "-CA",
        root,
        "-CAkey",
        root_key,
        *extensions,
        "-out",
        leaf,
    )

    def sign(folder):
        chain = ["--private_key", key, "--signing_certificate", leaf, "--certificate_chain", root]
        run("model_signing", "sign", "certificate", folder, *chain, "--signature", folder / "model.sig")

    return root, sign


def _gpg(home, *how):
    def gpg(*arguments):
        try:
            return run("gpg", "--batch", "--passphrase", "", *arguments, env=env)
        finally:
            run("gpgconf", "--kill", "gpg-agent", env=env)

    home.chmod(0o700)
    env = {**os.environ, "GNUPGHOME": str(home)}
    gpg("--quick-generate-key", "Publisher", "ed25519", "sign", "1y")
    return tiny.write(home / "key.asc", gpg("--armor", "--export")), lambda folder: gpg(
        *how, tiny.checksums(folder)
    )


def gpg_detached(home):
    return _gpg(home, "--armor", "--detach-sign")


def gpg_clear(home):
    public, sign = _gpg(home, "--clear-sign")
    return public, lambda folder: (sign(folder), (folder / "SHA256SUMS").unlink())


def ssh(home):
    run("ssh-keygen", "-t", "ed25519", "-N", "", "-f", key := home / "id")
    return home / "id.pub", lambda to: run(
        "ssh-keygen", "-Y", "sign", "-f", key, "-n", "file", tiny.checksums(to)
    )


def minisign(home):
    run("minisign", "-G", "-W", "-p", public := home / "minisign.pub", "-s", key := home / "minisign.key")
    return public, lambda folder: run("minisign", "-S", "-s", key, "-m", tiny.checksums(folder))


KINDS = [oms_key, oms_certificate, gpg_detached, gpg_clear, ssh, minisign]
