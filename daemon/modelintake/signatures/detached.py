"""OpenPGP, SSH and minisign signatures, each checked by its makers' own program."""

import base64
import binascii
import hashlib
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from modelintake.core import limits
from modelintake.core.evidence import TrustedKey
from modelintake.signatures import programs
from modelintake.signatures.attestation import Attestation, Forged, UnknownSigner, Unreadable

SSH_NAMESPACE = "file"

_SSH_MAGIC = b"SSHSIG\0\0\0\1"
_ENVIRONMENT = {"LC_ALL": "C"}  # their words are read, and nothing of ours may steer them
_MINISIGN_ID = slice(2, 10)
_PGP_BINARY_DOCUMENT = "00"


def unarmour(text: str) -> bytes:
    """The bytes in one ASCII-armoured block, without its markers, headers and check line."""
    lines = (line.strip() for line in text.splitlines())
    body = "".join(line for line in lines if not line.startswith(("-----", "=")) and ":" not in line)
    return base64.b64decode(body + "==")


def ssh_fingerprint(blob: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")


def _program(kind: str) -> str:
    found = programs.verifier(kind)
    if found is None:
        fix = f"Install the {programs.PACKAGES[kind]} package, then run `modelintake retry ID`."
        raise Unreadable(f"{programs.PROGRAMS[kind]} is not installed", fix)
    return str(found)


def _last_words(done: subprocess.CompletedProcess[bytes]) -> str:
    return done.stderr.decode(errors="replace").strip().rpartition("\n")[2]


def verify_ssh(signature: Path, subject: Path, keys: Sequence[TrustedKey], scratch: Path) -> Attestation:
    try:
        blob = unarmour(signature.read_text(errors="replace"))
    except ValueError as error:
        raise Unreadable("it is damaged") from error
    if not blob.startswith(_SSH_MAGIC):
        raise Unreadable("it is damaged")
    public, rest = _ssh_string(blob[len(_SSH_MAGIC) :])
    namespace = _ssh_string(rest)[0].decode(errors="replace")
    key = next((key for key in keys if key.fingerprint == ssh_fingerprint(public)), None)
    if key is None:
        raise UnknownSigner(f"the SSH key {ssh_fingerprint(public)}")
    # The same key may sign commits and e-mail. Those signatures must not vouch for models.
    allowed = (key.subject or SSH_NAMESPACE).split(",")
    if namespace not in allowed:
        fix = f"Sign it with `ssh-keygen -Y sign -n {allowed[0]}`."
        raise Unreadable(f"it was made for the namespace '{namespace}', not '{allowed[0]}'", fix)
    signers, clean = scratch / "allowed_signers", scratch / "ssh.sig"
    signers.write_text(f"signer {key.material}\n")
    clean.write_bytes(signature.read_bytes().replace(b"\r\n", b"\n"))
    command = [_program("ssh"), "-Y", "verify", "-I", "signer", "-n", namespace, "-f", signers, "-s", clean]
    with subject.open("rb") as stream:
        done = subprocess.run(
            list(map(str, command)), stdin=stream, capture_output=True, env=_ENVIRONMENT, check=False
        )
    if done.returncode == 0:
        return Attestation(key)
    if b"verification failed" in done.stderr:
        raise Forged(key)
    raise Unreadable(f"ssh-keygen says: {_last_words(done)}")


def _ssh_string(data: bytes) -> tuple[bytes, bytes]:
    end = 4 + int.from_bytes(data[:4])
    return data[4:end], data[end:]


def verify_minisign(signature: Path, subject: Path, keys: Sequence[TrustedKey]) -> Attestation:
    try:
        key_id = base64.b64decode(signature.read_bytes().splitlines()[1])[_MINISIGN_ID]
    except (IndexError, binascii.Error) as error:
        raise Unreadable("it is damaged") from error
    ours = (key for key in keys if key.kind == "minisign")
    key = next((key for key in ours if base64.b64decode(key.material)[_MINISIGN_ID] == key_id), None)
    if key is None:
        raise UnknownSigner(f"the minisign key {key_id[::-1].hex().upper()}")
    command = [_program("minisign"), "-V", "-P", key.material, "-x", str(signature), "-m", str(subject)]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, env=_ENVIRONMENT, check=False
    )
    if done.returncode == 0:
        return Attestation(key)
    if b"verification failed" in done.stderr:
        raise Forged(key)
    raise Unreadable(f"minisign says: {_last_words(done)}")


def verify_openpgp(
    signature: Path, subject: Path | None, keys: Sequence[TrustedKey], scratch: Path, *, is_text: bool
) -> list[Attestation]:
    """With no `subject`, the signed text is inside the signature, and only what gpgv outputs is read."""
    ours = {key.fingerprint: key for key in keys if key.kind == "openpgp"}
    if not ours and programs.verifier("openpgp") is None:
        raise UnknownSigner("an OpenPGP key")
    content, status = _run_gpgv(signature, subject, list(ours.values()), scratch)
    words = [line[0] for line in status]
    if subject is None and (words.count("PLAINTEXT") != 1 or "ERROR" in words):
        raise Unreadable("it does not hold exactly one signed text, and what it signs is not beside it")
    found = []
    for before, line in zip([[""], *_verdicts(status)], _verdicts(status), strict=False):
        if line[0] == "BADSIG":
            raise Forged(_owner(line[1], status, ours))
        if line[0] == "REVKEYSIG":
            raise Unreadable("its owner has revoked the key", "Run `modelintake trust revoke` for that key.")
        if line[0] == "VALIDSIG" and line[-1] in ours:
            if not is_text and line[9] != _PGP_BINARY_DOCUMENT:
                raise Unreadable("it was made in text mode, which does not sign every byte")
            found.append(Attestation(ours[line[-1]], content, expired=before[0] != "GOODSIG"))
    if found:
        return found
    if unknown := next((line[1] for line in status if line[0] == "NO_PUBKEY"), None):
        raise UnknownSigner(f"the OpenPGP key {unknown}")
    raise Unreadable("it is damaged, or uses a hash as weak as SHA-1")


def _verdicts(status: list[list[str]]) -> list[list[str]]:
    return [line for line in status if line[0].endswith("SIG") and line[0] != "NEWSIG"]


def _owner(key_id: str, status: list[list[str]], ours: dict[str, TrustedKey]) -> TrustedKey:
    """The primary key behind a key id, which may be a subkey's."""
    considered = [line[1] for line in status if line[0] == "KEY_CONSIDERED" and line[1] in ours]
    return ours[next((name for name in ours if name.endswith(key_id)), (considered or list(ours))[-1])]


def _run_gpgv(
    signature: Path, subject: Path | None, keys: list[TrustedKey], scratch: Path
) -> tuple[bytes, list[list[str]]]:
    keyring, report = scratch / "keyring.gpg", scratch / "status"
    keyring.write_bytes(b"".join(base64.b64decode(key.material) for key in keys))
    command = [_program("openpgp"), "--homedir", str(scratch), "--keyring", str(keyring)]
    # The log quotes the signature, so it must not share a stream with the status lines.
    command += ["--status-fd", "2", "--log-file", os.devnull]
    command += ["--ignore-time-conflict", "--weak-digest", "SHA1"]
    command += [str(signature), str(subject)] if subject else ["--output", "-", str(signature)]
    with (
        report.open("wb") as stream,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stream, env=_ENVIRONMENT
        ) as gpgv,
    ):
        assert gpgv.stdout
        content = gpgv.stdout.read(limits.CHECKSUM_FILE_BYTES + 1)
        if len(content) > limits.CHECKSUM_FILE_BYTES:
            gpgv.kill()
            raise Unreadable("the text inside it is larger than any checksum list")
    lines = (line.decode(errors="replace").split(" ") for line in report.read_bytes().split(b"\n"))
    return content, [line[1:] for line in lines if line[0] == "[GNUPG:]" and len(line) > 1]
