"""Reading digests out of checksum files, in the shapes that tools and people write them."""

import csv
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from modelintake.core import limits
from modelintake.core.digests import LENGTHS, Checksum, entry

_NAMED_ALGORITHMS = {"b2sum": "blake2b", "blake2": "blake2b", "b3sum": "blake3", "blake3": "blake3"}

_HEX = r"[0-9A-Fa-f]"
_DIGEST = rf"(?P<digest>{_HEX}{{32,128}})"
_TAG = r"(?P<tag>[A-Za-z][A-Za-z0-9/-]{1,12})"
_LINES = [
    re.compile(pattern)
    for pattern in (
        rf"(?P<escaped>\\)?(?:(?i:sha256):)?{_DIGEST}[ \t]+\*?(?P<name>\S.*)",  # sha256sum
        rf"(?P<escaped>\\)?{_TAG} ?\((?P<name>.+)\) ?= ?{_DIGEST}",  # shasum --tag, openssl
        rf"{_TAG} +{_DIGEST} +(?P<name>\S.*)",  # PowerShell's table
        rf"(?P<name>[^\s:=,]+\.\w+)[ \t:=,]+(?:(?i:sha256):)?{_DIGEST}",  # typed by hand
    )
]
_SEVEN_ZIP = re.compile(rf"(?P<digest>{_HEX}{{8,128}}) +(?P<size>\d{{1,19}})  (?P<name>\S.*)")
_ANY_DIGEST = re.compile(rf"(?<![0-9A-Za-z]){_DIGEST}(?![0-9A-Za-z])")
_SPACED = re.compile(rf"{_HEX}{{2}}(?: {_HEX}{{2}}){{15,63}}")
_CUT = re.compile(rf"(?<![0-9A-Za-z]){_HEX}{{16,127}}(?:\.\.\.|\u2026)")
_TENSOR_HASH = re.compile(r"(?:xxh64|sha1|sha256|uuid) {4,6}[0-9a-f-]{16,64}  \S")
_FIELD = re.compile(r"(Algorithm|Hash|Path) +: (.*)")
_CLEAR_SIGNED = "-----BEGIN PGP SIGNED MESSAGE-----"

_JSON_NAMES = ("path", "rfilename", "filename", "file", "name")
_JSON_DIGESTS = {"lfs_sha256": "sha256", "sha256": "sha256", "sha512": "sha512", "md5": "md5"}
_JSON_BLOB_IDS = ("oid", "blobid", "blob_id")


class ChecksumList(NamedTuple):
    entries: list[Checksum]
    unusable: str | None = None  # why digests in it were passed over


def read_listing(text: str, name: str = "") -> ChecksumList:
    """Every digest in a file of any known shape. `name` tells BLAKE lists from SHA-2 ones."""
    lines = [line.strip() for line in _signed_part(text).replace("\0", "\n").splitlines()]
    lines = [line for line in lines if len(line) <= 2 * limits.PATH_BYTES and not line.startswith("#")]
    if any(_TENSOR_HASH.match(line) for line in lines):
        return ChecksumList([], "it is from llama-gguf-hash, which covers the tensors and not the file")
    default = next((value for mark, value in _NAMED_ALGORITHMS.items() if mark in name.lower()), None)
    entries = _from_json(text) or _from_csv(lines) or _from_fields(lines) or list(_from_lines(lines, default))
    if not entries and any(_CUT.search(line) for line in lines):
        return ChecksumList([], "the tool that wrote it cut the hash short")
    return ChecksumList(entries)


def _signed_part(text: str) -> str:
    """Lines outside a clear-signed block are anybody's."""
    if _CLEAR_SIGNED not in text:
        return text
    return text.partition(_CLEAR_SIGNED)[2].partition("-----BEGIN PGP SIGNATURE-----")[0]


def _from_lines(lines: list[str], default: str | None) -> Iterator[Checksum]:
    has_crc = any(line.startswith("CRC32") for line in lines)
    for before, line in zip(["", *lines], lines, strict=False):
        if _SPACED.fullmatch(line):
            line = line.replace(" ", "")
        if row := _SEVEN_ZIP.fullmatch(line):
            tag = "crc32" if has_crc and len(row["digest"]) == LENGTHS["crc32"] else None
            found = [entry(row["digest"], row["name"], tag, int(row["size"]))]
        elif shaped := next(filter(None, (shape.fullmatch(line) for shape in _LINES)), None):
            found = [_shaped(shaped.groupdict(), default)]
        elif _ANY_DIGEST.fullmatch(line) and before.endswith(":"):  # certutil, in any language
            found = [entry(line, before.removesuffix(":").rpartition(" ")[2])]
        else:
            found = [entry(digest, tag=default) for digest in _ANY_DIGEST.findall(line)]
        yield from filter(None, found)


def _shaped(parts: dict[str, str], default: str | None) -> Checksum | None:
    name = parts["name"]
    if parts.get("escaped"):
        name = re.sub(r"\\(.)", lambda mark: {"n": "\n", "r": "\r"}.get(mark[1], mark[1]), name)
    return entry(parts["digest"], name, parts.get("tag") or default)


def _from_fields(lines: list[str]) -> list[Checksum]:
    """PowerShell's `Format-List`, which wraps long values."""
    records: list[dict[str, list[str]]] = []
    value: list[str] = []
    for line in lines:
        if field := _FIELD.fullmatch(line):
            if not records or field[1].lower() in records[-1]:
                records.append({})
            value = records[-1][field[1].lower()] = [field[2]]
        elif line:
            value.append(line)
        else:
            value = []
    joined = ({key: "".join(parts) for key, parts in record.items()} for record in records)
    return list(filter(None, map(_from_record, joined)))


def _from_csv(lines: list[str]) -> list[Checksum]:
    rows = list(filter(None, lines))
    for delimiter in ",;\t" if rows else "":
        heads = [head.strip('" ').lower() for head in rows[0].split(delimiter)]
        if {"hash", "sha256", "sha512"}.intersection(heads) and len(heads) > 1:
            try:
                return list(
                    filter(None, map(_from_record, csv.DictReader(rows[1:], heads, delimiter=delimiter)))
                )
            except csv.Error:
                break
    return []


def _from_json(text: str) -> list[Checksum]:
    if not text.lstrip().startswith(("{", "[")):
        return []
    try:
        return list(filter(None, _walk(json.loads(text), None)))
    except (ValueError, RecursionError):
        return []


def _walk(node: object, key: str | None) -> Iterator[Checksum | None]:
    if isinstance(node, list):
        for item in node:
            yield from _walk(item, None)
    elif isinstance(node, dict):
        if found := _from_record({field.lower(): value for field, value in node.items()}, key):
            yield found
        else:
            for field, value in node.items():
                yield from _walk(value, field)
    else:
        yield entry(node, key)


def _from_record(record: dict[str, Any], key: str | None = None) -> Checksum | None:
    name = next((record[field] for field in _JSON_NAMES if record.get(field)), key)
    size = record.get("size")
    # Beside an LFS entry, the blob id is the pointer's and not the file's.
    if isinstance(lfs := record.get("lfs"), dict):
        return entry(lfs.get("sha256") or lfs.get("oid"), name, "sha256", size)
    for field, algorithm in _JSON_DIGESTS.items():
        if record.get(field):
            return entry(record[field], name, algorithm, size)
    if blob_id := next((record[field] for field in _JSON_BLOB_IDS if field in record), None):
        return entry(blob_id, name, "git", size)
    return entry(record.get("hash"), name, record.get("algorithm"), size)
