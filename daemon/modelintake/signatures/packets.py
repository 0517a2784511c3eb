"""OpenPGP packets, and the keys that they make up (RFC 9580, sections 4, 5 and 10.1).

Nothing here verifies a signature. Damaged data raises ValueError or IndexError.
"""

import base64
import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

SIGNATURE, PRIMARY_KEY, SUBKEY = 2, 6, 14
SECRET_KEYS = (5, 7)
SUBKEY_BINDING, DIRECT_KEY, KEY_REVOCATION, SUBKEY_REVOCATION = 0x18, 0x1F, 0x20, 0x28
WEAK_HASHES = (1, 2)  # MD5 and SHA-1

_IGNORED = (10, 12, 21)  # a marker, gpg's local trust, padding
_SELF_SIGNATURES = (0x10, 0x11, 0x12, 0x13, DIRECT_KEY)
_ISSUER_ID, _KEY_FLAGS, _ISSUER_FINGERPRINT = 16, 27, 33
_MAY_SIGN = 0x02


def unarmour(text: str) -> bytes:
    """The bytes in one ASCII-armoured block, without its markers, headers and check line."""
    lines = (line.strip() for line in text.splitlines())
    body = "".join(line for line in lines if not line.startswith(("-----", "=")) and ":" not in line)
    return base64.b64decode(body + "==")


@dataclass(frozen=True)
class Packet:
    """Two packets are equal if they differ only in how their length is written."""

    tag: int
    body: bytes
    whole: bytes = field(compare=False)

    @property
    def as_hashed(self) -> bytes:
        """A key or subkey, as its fingerprint and the signatures over it take it in."""
        if self.body[0] <= 4:
            return b"\x99" + (len(self.body) & 0xFFFF).to_bytes(2) + self.body
        return (b"\x9a" if self.body[0] == 5 else b"\x9b") + len(self.body).to_bytes(4) + self.body

    @property
    def fingerprint(self) -> str:
        algorithm = "sha1" if self.body[0] == 4 else "sha256"
        return hashlib.new(algorithm, self.as_hashed, usedforsecurity=False).hexdigest().upper()


def read_packets(data: bytes) -> Iterator[Packet]:
    at = 0
    while at < len(data):
        first, second = data[at], data[at + 1]
        if not first & 0x40:
            tag, start = first >> 2 & 0xF, at + 1 + (1 << (first & 3))
            length = int.from_bytes(data[at + 1 : start])
        elif second < 192:
            tag, start, length = first & 0x3F, at + 2, second
        elif second < 224:
            tag, start, length = first & 0x3F, at + 3, ((second - 192) << 8) + data[at + 2] + 192
        else:
            tag, start, length = first & 0x3F, at + 6, int.from_bytes(data[at + 2 : at + 6])
        if not first & 0x80 or start + length > len(data):
            raise ValueError("not a whole packet")
        if tag not in _IGNORED:
            yield Packet(tag, data[start : start + length], data[at : start + length])
        at = start + length


class SignatureFields(NamedTuple):
    type: int
    hash_algorithm: int
    issuer: str  # the fingerprint or key id that it claims, if any
    subpackets: tuple[tuple[int, bytes], ...]  # the signed ones: type and content
    before: bytes  # what is hashed before the signed data
    after: bytes  # and after it
    value: bytes

    def values(self, subpacket: int) -> list[bytes]:
        return [content for kind, content in self.subpackets if kind == subpacket]

    def claims(self, fingerprint: str) -> bool:
        """Whether it names this key as its issuer."""
        return bool(self.issuer) and self.issuer in (fingerprint, fingerprint[:16], fingerprint[-16:])


def read_signature(packet: Packet) -> SignatureFields | None:
    """None for a packet that is damaged or of an unknown version, which gpg passes over too."""
    body = packet.body
    try:
        if (version := body[0]) in (2, 3):
            return SignatureFields(body[2], body[16], body[7:15].hex().upper(), (), b"", body[2:7], body[19:])
        if version not in (4, 5, 6):
            return None
        width = 4 if version == 6 else 2
        signed_end = 4 + width + int.from_bytes(body[4 : 4 + width])
        end = signed_end + width + int.from_bytes(body[signed_end : signed_end + width])
        signed = tuple(_subpackets(body[4 + width : signed_end]))
        every = dict((*_subpackets(body[signed_end + width : end]), *signed))
        salt, value = b"", body[end + 2 :]
        if version == 6:
            salt, value = value[1 : 1 + value[0]], value[1 + value[0] :]
    except IndexError:
        return None
    issuer = every.get(_ISSUER_FINGERPRINT, b"")[1:] or every.get(_ISSUER_ID, b"")
    trailer = bytes([version, 0xFF]) + signed_end.to_bytes(8 if version == 5 else 4)
    return SignatureFields(
        body[1], body[3], issuer.hex().upper(), signed, salt, body[:signed_end] + trailer, value
    )


def _subpackets(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        if data[at] < 192:
            start, length = at + 1, data[at]
        elif data[at] < 255:
            start, length = at + 2, ((data[at] - 192) << 8) + data[at + 1] + 192
        else:
            start, length = at + 5, int.from_bytes(data[at + 1 : at + 5])
        yield data[start] & 0x7F, data[start + 1 : start + length]
        at = start + length


class OpenPgpKey:
    """A primary key with its user IDs and subkeys, each with the signatures that follow it."""

    def __init__(self, primary: Packet) -> None:
        self.primary, self.fingerprint = primary, primary.fingerprint
        self._parts: dict[Packet, dict[Packet, None]] = {primary: {}}

    @classmethod
    def stored(cls, material: str) -> "OpenPgpKey":
        """From `TrustedKey.material`, which must hold one key and nothing else."""
        try:
            keys, loose = read_keyring([base64.b64decode(material)])
        except IndexError:
            raise ValueError("not a whole packet") from None
        if len(keys) != 1 or loose or any(part.tag in SECRET_KEYS for part in keys[0]._parts):
            raise ValueError("not one OpenPGP key")
        return keys[0]

    @property
    def material(self) -> str:
        parts = sorted(self._parts, key=lambda part: part.tag == SUBKEY)  # user IDs come before subkeys
        packets = (packet.whole for part in parts for packet in (part, *self._parts[part]))
        return base64.b64encode(b"".join(packets)).decode()

    @property
    def subkeys(self) -> list[Packet]:
        return [part for part in self._parts if part.tag == SUBKEY]

    def add(self, part: Packet, signatures: Iterable[Packet] = ()) -> None:
        self._parts.setdefault(part, {}).update(dict.fromkeys(signatures))

    def merge(self, other: "OpenPgpKey") -> None:
        """Take in every packet of another export of the same key, as `gpg --import` does."""
        for part, signatures in other._parts.items():
            self.add(part, signatures)

    def take_revocations(self, belongs_elsewhere: Callable[[SignatureFields], bool]) -> list[Packet]:
        """Remove and give these of the revocations that follow the primary key."""
        held = self._parts[self.primary]
        taken = [
            p for p in held if (s := read_signature(p)) and s.type == KEY_REVOCATION and belongs_elsewhere(s)
        ]
        for packet in taken:
            del held[packet]
        return taken

    def signatures(self, part: Packet, *types: int) -> list[SignatureFields]:
        found = filter(None, map(read_signature, self._parts[part]))
        return [signature for signature in found if signature.type in types]

    def weakly_signed(self) -> set[str]:
        """Fingerprints of the key and its signing subkeys, if all their self-signatures use a weak hash."""
        identities = (part for part in self._parts if part.tag != SUBKEY)
        own = {self.primary: [s for part in identities for s in self.signatures(part, *_SELF_SIGNATURES)]}
        for subkey in self.subkeys:
            bindings = self.signatures(subkey, SUBKEY_BINDING)
            flags = [flag[0] for binding in bindings for flag in binding.values(_KEY_FLAGS) if flag]
            if not flags or any(flag & _MAY_SIGN for flag in flags):
                own[subkey] = bindings
        weak = set()
        for part, signatures in own.items():
            hashes = {s.hash_algorithm for s in signatures if s.claims(self.fingerprint)}
            if hashes and hashes <= set(WEAK_HASHES):
                weak.add(part.fingerprint)
        return weak


def read_keyring(blocks: Iterable[bytes]) -> tuple[list[OpenPgpKey], list[Packet]]:
    """The keys in these blocks, each once, and the signatures that follow no key."""
    keys: dict[Packet, OpenPgpKey] = {}
    loose = []
    for block in blocks:
        key, part = None, None
        for packet in read_packets(block):
            if packet.tag in (PRIMARY_KEY, SUBKEY) and not packet.body:
                raise ValueError("an empty key")
            if packet.tag == PRIMARY_KEY:
                key = keys.setdefault(packet, OpenPgpKey(packet))
            if key is None:
                if packet.tag != SIGNATURE:
                    raise ValueError("it does not start with a key")
                loose.append(packet)
            elif packet.tag != SIGNATURE:
                key.add(part := packet)
            else:
                # A revocation certificate that was appended to an export follows the last subkey.
                revokes_key = (fields := read_signature(packet)) and fields.type == KEY_REVOCATION
                key.add(key.primary if revokes_key or part is None else part, [packet])
    return list(keys.values()), loose


def renewal(fingerprint: str) -> str:
    """What to do about a key that `OpenPgpKey.weakly_signed` names."""
    return (
        f"Have its owner run `gpg --cert-digest-algo SHA256 --quick-set-expire {fingerprint} 2y`, and the "
        "same with '*' at the end for the subkeys. Then add the new export with "
        "`modelintake trust add NAME FILE`."
    )
