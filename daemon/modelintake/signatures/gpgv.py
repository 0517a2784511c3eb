"""OpenPGP signatures. gpgv verifies them, and each one in a file is judged by itself.

The status lines are described in GnuPG's doc/DETAILS.
"""

import base64
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from modelintake.core import limits
from modelintake.core.evidence import TrustedKey
from modelintake.signatures import detached, packets, programs
from modelintake.signatures.attestation import Attestation, Forged, UnknownSigner, Unreadable
from modelintake.signatures.packets import OpenPgpKey

Status = dict[str, list[str]]  # of one signature: each line's arguments, by its keyword

_BINARY_DOCUMENT = "00"
_ARMOUR = re.compile(r"^-----BEGIN PGP SIGNATURE-----\s*?$", re.MULTILINE)
_CLEAR_SIGNED = b"-----BEGIN PGP SIGNED MESSAGE-----"


def verify(
    signature: Path, subject: Path | None, keys: Sequence[TrustedKey], scratch: Path, *, is_text: bool
) -> list[Attestation]:
    """Each signature in the file that a key in the store made, whatever that key's state.

    With no `subject`, the signed text is inside the file, and only what gpgv outputs is read. Raises Forged
    if any signature is, and otherwise Unreadable or UnknownSigner if none counts.
    """
    ours = {key.fingerprint: key for key in keys if key.kind == "openpgp"}
    if not ours and programs.verifier("openpgp") is None:
        raise UnknownSigner("an OpenPGP key")
    found: list[Attestation] = []
    faults: list[Unreadable | UnknownSigner] = []
    for content, status in _statuses(signature, subject, list(ours.values()), scratch):
        try:
            found.append(_judge(status, ours, is_text=is_text)._replace(content=content))
        except (Unreadable, UnknownSigner) as fault:
            faults.append(fault)
    if found:
        return found
    raise min(faults, key=lambda fault: isinstance(fault, UnknownSigner), default=Unreadable("it is damaged"))


def _judge(status: Status, ours: dict[str, TrustedKey], *, is_text: bool) -> Attestation:
    if "BADSIG" in status:
        raise Forged(_owner(status["BADSIG"][0], status, ours))
    if "NO_PUBKEY" in status:
        raise UnknownSigner(f"the OpenPGP key {status['NO_PUBKEY'][0]}")
    valid = status.get("VALIDSIG")
    if not valid or valid[-1] not in ours:
        raise Unreadable("it is damaged, or uses an algorithm that gpgv refuses")
    signing, hash_algorithm, signature_type, primary = valid[0], int(valid[7]), valid[8], valid[-1]
    key = ours[primary].through(signing)
    expired = "EXPKEYSIG" in status or "EXPSIG" in status
    attestation = Attestation(key, expired=expired, subkey=signing if signing != primary else None)
    if key.state == "revoked":  # no other fault may hide that
        return attestation
    material = OpenPgpKey.stored(key.material)
    if key.state == "active" and ("REVKEYSIG" in status or _is_revoked(material, signing)):
        fix = "To record that, add the owner's export of the key with `modelintake trust add NAME FILE`."
        raise Unreadable("its owner has revoked the key that made it", fix)
    if hash_algorithm in packets.WEAK_HASHES:
        raise Unreadable("it uses a hash as weak as SHA-1", "Sign it again with `gpg --digest-algo SHA256`.")
    if material.weakly_signed() & {primary, signing}:
        message = f"the key of {key.signer} needs renewing: its self-signatures use a hash as weak as SHA-1"
        raise Unreadable(message, packets.renewal(primary))
    if not is_text and signature_type != _BINARY_DOCUMENT:
        raise Unreadable("it was made in text mode, which does not sign every byte")
    return attestation


def _is_revoked(material: OpenPgpKey, signing: str) -> bool:
    """gpgv does not report the revocation of a key that has also expired."""
    from modelintake.signatures.revocations import read_revocations  # brings in cryptography

    own = read_revocations(material)
    return own.whole_key or signing in own.revoked_subkeys | own.retired_subkeys


def _owner(key_id: str, status: Status, ours: dict[str, TrustedKey]) -> TrustedKey:
    """The primary key behind a key id, which may be a subkey's."""
    considered = [name for name in status.get("KEY_CONSIDERED", []) if name in ours]
    return ours[next((name for name in ours if name.endswith(key_id)), (considered or list(ours))[-1])]


def _statuses(
    signature: Path, subject: Path | None, keys: list[TrustedKey], scratch: Path
) -> Iterator[tuple[bytes, Status]]:
    """The signed text, if it is inside the file, and the status of each signature.

    gpgv stops after a signature that has expired, so it is given those that it did not reach one by one.
    """
    content, statuses = _run_once(signature, subject, keys, scratch)
    yield from ((content, status) for status in statuses)
    single = scratch / "one-signature"
    for data in islice(
        _singles(signature.read_bytes()), len(statuses) or limits.SIGNATURES, limits.SIGNATURES
    ):
        single.write_bytes(data)
        content, statuses = _run_once(single, subject, keys, scratch)
        yield from ((content, status) for status in statuses)


def _singles(data: bytes) -> Iterator[bytes]:
    """For each signature in a detached or clear-signed file, a file that holds only that one."""
    text, *blocks = _ARMOUR.split(data.decode("latin-1"))
    before = text.encode("latin-1")
    try:
        for block in [packets.unarmour(block.partition("-----END")[0]) for block in blocks] or [data]:
            for packet in packets.read_packets(block):
                if packet.tag != packets.SIGNATURE:
                    return
                yield before + _armoured(packet.whole) if blocks and _CLEAR_SIGNED in before else packet.whole
    except (ValueError, IndexError):
        return


def _armoured(packet: bytes) -> bytes:
    # With no check line, gpgv finds the end only by the padding. A marker, which it skips, forces some.
    padded = packet if len(packet) % 3 else b"\xca\x03PGP" + packet
    return b"-----BEGIN PGP SIGNATURE-----\n\n%s-----END PGP SIGNATURE-----\n" % base64.encodebytes(padded)


def _run_once(
    signature: Path, subject: Path | None, keys: list[TrustedKey], scratch: Path
) -> tuple[bytes, list[Status]]:
    content, lines = _run(signature, subject, keys, scratch)
    words = [line[0] for line in lines]
    if subject is None and (words.count("PLAINTEXT") != 1 or "ERROR" in words):
        raise Unreadable("it does not hold exactly one signed text, and what it signs is not beside it")
    statuses: list[Status] = []
    for word, *arguments in lines:
        if word == "NEWSIG":
            statuses.append({})
        elif statuses:
            statuses[-1][word] = arguments
    return content, statuses


def _run(
    signature: Path, subject: Path | None, keys: list[TrustedKey], scratch: Path
) -> tuple[bytes, list[list[str]]]:
    keyring, report = scratch / "keyring.gpg", scratch / "status"
    keyring.write_bytes(b"".join(base64.b64decode(key.material) for key in keys))
    command = [detached.program("openpgp"), "--homedir", str(scratch), "--keyring", str(keyring)]
    # The log quotes the signature, so it must not share a stream with the status lines.
    command += ["--status-fd", "2", "--log-file", os.devnull]
    command += ["--ignore-time-conflict"]
    command += [str(signature), str(subject)] if subject else ["--output", "-", str(signature)]
    with (
        report.open("wb") as stream,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stream, env=detached.ENVIRONMENT
        ) as gpgv,
    ):
        assert gpgv.stdout
        content = gpgv.stdout.read(limits.CHECKSUM_FILE_BYTES + 1)
        if len(content) > limits.CHECKSUM_FILE_BYTES:
            gpgv.kill()
            raise Unreadable("the text inside it is larger than any checksum list")
    lines = (line.decode(errors="replace").split(" ") for line in report.read_bytes().split(b"\n"))
    return content, [line[1:] for line in lines if line[0] == "[GNUPG:]" and len(line) > 1]
