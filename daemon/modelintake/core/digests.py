"""One digest of one file, as a checksum list or a signature states it."""

import re
from typing import NamedTuple

# Hex digits of each algorithm. `git` is a blob id: SHA-1 over a header and the bytes.
LENGTHS = {
    "sha256": 64, "sha512": 128, "sha384": 96, "sha224": 56, "sha3_256": 64, "sha3_512": 128,
    "blake2b": 128, "blake3": 64, "git": 40, "sha1": 40, "md5": 32, "crc32": 8,
}  # fmt: skip
GIT_HASHES = {"git": "sha1", "git-sha256": "sha256"}  # the hash under each form of blob id
WEAK = frozenset({"sha1", "md5", "crc32"})

_BY_LENGTH = {64: "sha256", 128: "sha512", 96: "sha384", 56: "sha224", 40: "sha1", 32: "md5"}
_TAGS = {name.replace("_", ""): name for name in LENGTHS} | {
    "sha2256": "sha256", "sha2512": "sha512", "sha2384": "sha384", "sha2224": "sha224",
    "blake2b512": "blake2b",
}  # fmt: skip


class Checksum(NamedTuple):
    """One digest. Its name is text to compare, and is never opened."""

    algorithm: str
    digest: str
    name: str | None = None
    size: int | None = None
    span: tuple[int, int] | None = None  # the bytes of the file that it covers, if not all


def entry(digest: object, name: object = None, tag: object = None, size: object = None) -> Checksum | None:
    """An entry, if the digest is one of the tag's algorithm, or with no tag, of a usual length."""
    if not isinstance(digest, str):
        return None
    digest = digest.strip().lower().removeprefix("sha256:")
    algorithm = _TAGS.get(re.sub(r"[-_]", "", str(tag).lower())) if tag else _BY_LENGTH.get(len(digest))
    if algorithm is None or len(digest) != LENGTHS[algorithm] or not re.fullmatch(r"[0-9a-f]+", digest):
        return None
    return Checksum(
        algorithm,
        digest,
        name if isinstance(name, str) and name not in ("", "-", "stdin") else None,
        size if isinstance(size, int) else None,
    )
