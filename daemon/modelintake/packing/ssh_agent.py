"""Signing with an ECDSA key that `ssh-agent` holds. It uses the same hash as OMS for each curve."""

import base64
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from modelintake.core import limits, text
from modelintake.core.errors import UsageError
from modelintake.signatures.detached import ssh_fingerprint

PREFIX = "ssh-agent"

_LIST, _LISTED, _SIGN, _SIGNED = 11, 12, 13, 14
_KINDS = (b"ecdsa-sha2-nistp256", b"ecdsa-sha2-nistp384", b"ecdsa-sha2-nistp521")
_ONLY_ECDSA = (
    "Model signatures need a plain ECDSA key. Make one with `ssh-keygen -t ecdsa`, and `ssh-add` it."
)


class AgentKey(NamedTuple):
    blob: bytes
    comment: str

    @property
    def kind(self) -> bytes:
        return next(_strings(self.blob), b"")

    def public_key(self) -> ec.EllipticCurvePublicKey:
        key = serialization.load_ssh_public_key(self.kind + b" " + base64.b64encode(self.blob))
        assert isinstance(key, ec.EllipticCurvePublicKey)
        return key

    def sign(self, data: bytes, _: ec.EllipticCurveSignatureAlgorithm, /) -> bytes:
        request = bytes([_SIGN]) + _string(self.blob) + _string(data) + bytes(4)
        if len(request) > limits.AGENT_MESSAGE_BYTES:
            raise UsageError(
                f"ssh-agent signs at most {text.size(limits.AGENT_MESSAGE_BYTES)}, and this list of files is "
                "longer. Sign it with a key file or a pkcs11: key."
            )
        if (answer := _ask(request))[:1] == bytes([_SIGNED]):
            with suppress(ValueError):
                (signature,) = _strings(answer[1:])
                _kind, numbers = _strings(signature)
                r, s = map(int.from_bytes, _strings(numbers))
                return utils.encode_dss_signature(r, s)
        raise UsageError(
            f"ssh-agent would not sign with {ssh_fingerprint(self.blob)}. If the key needs a touch or a "
            "confirmation, give it. A key that was added with `ssh-add -h` signs only logins."
        )


def find(selector: str = "") -> AgentKey:
    """The key with this fingerprint or comment. With neither, the agent's only ECDSA key."""
    held = _keys()
    named = [key for key in held if selector in ("", key.comment, ssh_fingerprint(key.blob))]
    usable = [key for key in named if key.kind in _KINDS]
    if len(usable) == 1:
        return usable[0]
    if usable:
        choices = (f"  --key {PREFIX}:{ssh_fingerprint(key.blob)}  ({key.comment})" for key in usable)
        raise UsageError("\n".join([f"ssh-agent has {len(usable)} such keys. Name one:", *choices]))
    if named:
        kinds = text.some(sorted({key.kind.decode(errors="replace") for key in named}))
        raise UsageError(f"The key in ssh-agent is {kinds}. {_ONLY_ECDSA}")
    what = f"the key {selector}" if selector else "any key"
    raise UsageError(
        f"ssh-agent does not hold {what}. Add it with `ssh-add`; `ssh-add -l` lists what it has."
    )


def holder_of(line: bytes) -> AgentKey:
    """The agent's key for a line of a `.pub` file."""
    try:
        return find(ssh_fingerprint(base64.b64decode(line.split()[1])))
    except (ValueError, IndexError):
        raise UsageError("That SSH public key is damaged. `ssh-add -L` prints it again.") from None


def _keys() -> list[AgentKey]:
    if (answer := _ask(bytes([_LIST])))[:1] != bytes([_LISTED]):
        raise UsageError("What listens at SSH_AUTH_SOCK would not list its keys. Check it with `ssh-add -l`.")
    fields = _strings(answer[5:])
    return [AgentKey(blob, name.decode(errors="replace")) for blob, name in zip(fields, fields, strict=False)]


def _ask(request: bytes) -> bytes:
    start = 'Start one with `eval "$(ssh-agent)"`, and add the key with `ssh-add`.'
    if not (address := os.environ.get("SSH_AUTH_SOCK")) or not hasattr(socket, "AF_UNIX"):
        raise UsageError(f"There is no ssh-agent, as SSH_AUTH_SOCK is not set. {start}")
    try:
        with socket.socket(socket.AF_UNIX) as channel:
            channel.settimeout(limits.AGENT_SECONDS)
            channel.connect(address)
            channel.sendall(_string(request))
            with channel.makefile("rb") as answer:
                return answer.read(min(int.from_bytes(answer.read(4)), limits.AGENT_MESSAGE_BYTES))
    except OSError as error:
        raise UsageError(
            f"ssh-agent does not answer at {address}: {error.strerror or error}. {start}"
        ) from error


def _string(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def _strings(data: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(data):
        start, at = at + 4, at + 4 + int.from_bytes(data[at : at + 4])
        yield data[start:at]
