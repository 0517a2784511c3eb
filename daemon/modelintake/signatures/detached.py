"""SSH and minisign signatures, each checked by its makers' own program."""

import base64
import binascii
import hashlib
import subprocess
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from modelintake.core.evidence import SignerOptions, TrustedKey
from modelintake.signatures import programs
from modelintake.signatures.attestation import Attestation, Forged, UnknownSigner, Unreadable
from modelintake.signatures.packets import unarmour

ENVIRONMENT = {"LC_ALL": "C"}  # the verifiers' words are read, and nothing of ours may steer them

_SSH_MAGIC = b"SSHSIG\0\0\0\1"
_MINISIGN_ID = slice(2, 10)


def ssh_fingerprint(blob: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")


def program(kind: str) -> str:
    """The path of the verifier for this kind of key. Raises Unreadable if it is not installed."""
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
    options = ssh_options(key)
    allowing = [option for option in options if _fits(namespace, option.namespaces)]
    if not allowing and key.state != "revoked":
        raise _wrong_namespace(namespace, options)
    signers, clean = scratch / "allowed_signers", scratch / "ssh.sig"
    signers.write_text(f"signer {key.material}\n")
    clean.write_bytes(signature.read_bytes().replace(b"\r\n", b"\n"))
    command = [program("ssh"), "-Y", "verify", "-I", "signer", "-n", namespace, "-f", signers, "-s", clean]
    with subject.open("rb") as stream:
        done = subprocess.run(
            list(map(str, command)), stdin=stream, capture_output=True, env=ENVIRONMENT, check=False
        )
    if done.returncode == 0:
        return Attestation(key, expired=not any(map(_is_in_date, allowing or options)))
    if b"verification failed" in done.stderr:
        raise Forged(key)
    raise Unreadable(f"ssh-keygen says: {_last_words(done)}")


def ssh_options(key: TrustedKey) -> tuple[SignerOptions, ...]:
    """The first release kept only the namespaces, in `subject`."""
    return key.options or (SignerOptions(key.subject) if key.subject else SignerOptions(),)


def signs_files(key: TrustedKey) -> bool:
    return bool(_for_files(key))


def is_expired_for_files(key: TrustedKey) -> bool:
    allowing = _for_files(key)
    return bool(allowing) and not any(map(_is_in_date, allowing))


def _for_files(key: TrustedKey) -> list[SignerOptions]:
    return [option for option in ssh_options(key) if _fits(SignerOptions().namespaces, option.namespaces)]


def _fits(namespace: str, patterns: str) -> bool:
    """An OpenSSH pattern list: `*` and `?` are wildcards, and a match after `!` outweighs any other."""
    matching = [
        pattern
        for pattern in patterns.split(",")
        if fnmatchcase(namespace, pattern.removeprefix("!").replace("[", "[[]"))
    ]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def _is_in_date(option: SignerOptions) -> bool:
    now = time.time()
    return (option.valid_after or 0) <= now and (option.valid_before is None or now <= option.valid_before)


def _wrong_namespace(namespace: str, options: Sequence[SignerOptions]) -> Unreadable:
    lists, usual = [option.namespaces for option in options], SignerOptions().namespaces
    examples = [usual, *",".join(lists).replace("*", usual).replace("?", "x").split(",")]
    good = (name for name in examples if name[:1] not in "!" and any(_fits(name, p) for p in lists))
    if example := next(good, None):
        fix = f"Sign it with `ssh-keygen -Y sign -n {example}`."
    else:
        fix = f'Add the key again with namespaces="{usual}", and sign with `ssh-keygen -Y sign -n {usual}`.'
    allowed = "' or '".join(dict.fromkeys(lists))
    return Unreadable(f"it was made for the namespace '{namespace}', not '{allowed}'", fix)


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
    command = [program("minisign"), "-V", "-P", key.material, "-x", str(signature), "-m", str(subject)]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, env=ENVIRONMENT, check=False
    )
    if done.returncode == 0:
        return Attestation(key)
    if b"verification failed" in done.stderr:
        raise Forged(key)
    raise Unreadable(f"minisign says: {_last_words(done)}")
