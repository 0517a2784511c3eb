"""The options of `allowed_signers`, compared with what the real ssh-keygen makes of them."""

import subprocess

import pytest

from modelintake.core.errors import UsageError
from modelintake.core.evidence import Trust
from tests.provenance.staging import found, trusting
from tests.support import program
from tests.trust.key_files import allowed_signers, read, ssh_key, ssh_signed, states, vouch


def ssh_keygen_accepts(folder, allowed, namespace):
    command = ["-Y", "verify", "-I", "a", "-f", allowed, "-n", namespace, "-s", folder / "SHA256SUMS.sig"]
    listing = (folder / "SHA256SUMS").read_bytes()
    return not subprocess.run(
        [program("ssh-keygen"), *command], input=listing, capture_output=True
    ).returncode


@pytest.mark.parametrize("namespace", ["file", "git", "models@example.org", "[f]ile"])
def test_options_are_read_as_ssh_keygen_reads_them(tmp_path, namespace):
    key = ssh_key(tmp_path / "id")
    folder = ssh_signed(tmp_path / "a", key, namespace)
    for lines in (
        ['Namespaces="git"'],
        ['namespaces="*"'],
        ['namespaces="FILE"'],
        ['namespaces="*,!git"'],
        ['namespaces="!git"'],
        ['namespaces="f?le,*@example.org"'],
        ['namespaces="[f]ile"'],
        ['namespaces="git, file"'],
        ['namespaces="a b,file"'],
        ['namespaces=""'],
        ['namespaces="file"', 'namespaces="git"'],
        ['namespaces="*,!file"', 'namespaces="file"'],
        ['cert-authority,namespaces="*"', 'namespaces="git"'],
        ['namespaces="*",Cert-Authority', 'namespaces="file"'],
        ['namespaces="*",valid-before="20200101"'],
        ['VALID-AFTER="20990101Z",namespaces="*"'],
        ['valid-after="202001011200",valid-before="20990101120000Z",namespaces="file,git"'],
        ['namespaces="file",valid-before="20200101"', 'namespaces="git",valid-after="20200101"'],
    ):
        allowed = allowed_signers(key, *lines, names="cert-authority@example.org,a")
        result = vouch(folder, Trust((read(allowed),)))
        accepted = bool(result.signatures) and not found(result)
        assert accepted == ssh_keygen_accepts(folder, allowed, namespace), lines
        assert found(result) <= ({"signature-expired"} if result.signatures else {"signature-unreadable"})


@pytest.mark.parametrize(
    "options",
    [
        "namespaces=file",
        'namespace="git"',
        'namespaces="file',
        'namespaces="file",',
        'namespaces="file",namespaces="git"',
        'namespaces="file" valid-before="20990101"',
        'valid-before="2099-01-01"',
        'valid-before="20991301"',
        'valid-after="20200102",valid-before="20200101"',
    ],
)
def test_a_line_that_ssh_keygen_refuses_is_named(tmp_path, options):
    key = ssh_key(tmp_path / "id")
    assert not ssh_keygen_accepts(
        ssh_signed(tmp_path / "a", key, "file"), allowed_signers(key, options), "file"
    )
    with pytest.raises(UsageError, match="at line 2"):
        read(allowed_signers(key, "", options))


@pytest.mark.parametrize("options", ["", 'namespaces="*,!git"', 'namespaces="!git,m?dels-*"'])
def test_the_advice_names_a_namespace_that_works(tmp_path, options):
    key = ssh_key(tmp_path / "id")
    trust = trusting(allowed_signers(key, options))
    (finding,) = vouch(ssh_signed(tmp_path / "a", key, "git"), trust).findings
    advised = finding.fix.split("`")[1].split()[-1]
    assert "*" not in advised and states(ssh_signed(tmp_path / "b", key, advised), trust) == ["active"]


def test_a_file_of_authorities_alone_is_refused(tmp_path):
    with pytest.raises(UsageError, match="SSH certificates"):
        read(allowed_signers(ssh_key(tmp_path / "id"), "CERT-AUTHORITY"))
