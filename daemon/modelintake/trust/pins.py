"""Digests as an admin gives them: typed, pasted or in a checksum list."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from modelintake.core import limits, text
from modelintake.core.digests import entry
from modelintake.core.errors import UsageError
from modelintake.provenance.checksums import read_listing
from modelintake.system.files import decode, read_bounded

_HASH_LIKE = re.compile(r"(?i:sha256[:-])?([0-9A-Fa-f]{32,})\b")


def read_digests(arguments: Iterable[str]) -> list[str]:
    """The SHA-256 values that the arguments give. Says what is wrong with each one that gives none."""
    digests: list[str] = []
    problems = []
    for argument in arguments:
        try:
            digests += _from_file(Path(argument)) if os.path.isfile(argument) else _from_text(argument)
        except UsageError as error:
            problems.append(str(error))
    if problems:
        raise UsageError("\n".join(problems))
    return list(dict.fromkeys(digests))


def _from_text(typed: str) -> list[str]:
    bare = re.sub(r"(?i)^(?:sha-?256[:=-]|0x)|[\s:\ufeff]", "", typed.strip())
    found = [entry(bare)] if entry(bare) else list(read_listing(typed).entries)
    if digests := [item.digest for item in found if item and item.algorithm == "sha256"]:
        return digests
    shown = text.printable(text.shorten(typed, 140))
    if re.fullmatch(r"[0-9A-Fa-f]+", bare):
        raise UsageError(f"{shown} has {len(bare)} hex digits, and a SHA-256 has 64. Copy the whole SHA-256.")
    raise UsageError(f"'{shown}' is neither a SHA-256 nor a file. Give 64 hex digits, or a checksum list.")


def _from_file(path: Path) -> list[str]:
    content = decode(read_bounded(path, limits.CHECKSUM_FILE_BYTES))
    entries, unusable = read_listing(content, path.name)
    digests = [item.digest for item in entries if item.algorithm == "sha256"]
    if not digests:
        kinds = text.some(sorted({item.algorithm for item in entries}))
        why = unusable or (f"it has only {kinds}" if entries else "no line has 64 hex digits")
        raise UsageError(f"{path} holds no SHA-256: {why}. Make a list with `sha256sum FILE...`.")
    # A digest that lost a digit must not be passed over in silence, least of all in a list of denials.
    known = {item.digest for item in entries}
    cut = [
        f"{path}: line {number}: this has {len(found[1])} hex digits, and a SHA-256 has 64."
        for number, line in enumerate(content.splitlines(), 1)
        if (found := _HASH_LIKE.match(line.lstrip(" \t") if len(line.split()) > 1 else line))
        and found[1].lower() not in known
        and len(found[1]) != 64
    ]
    if cut:
        raise UsageError("\n".join(cut[: limits.FINDINGS_PER_CODE]))
    return digests
