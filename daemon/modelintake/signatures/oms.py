"""The OpenSSF Model Signing statement: which files a bundle signs."""

import hashlib
import re
from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec import Struct

from modelintake.core.digests import Checksum, entry
from modelintake.signatures.attestation import Unreadable

PAYLOAD_TYPE = "application/vnd.in-toto+json"
ONLY_FILE = "."  # the reference library's name for a model that is one file

_STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
_PREDICATE_TYPE = "https://model_signing/signature/v1.0"
_DRAFT_PREDICATE_TYPE = "https://model_signing/Digests/v0.1"
_SHARD = re.compile(r"(.+):(\d{1,19}):(\d{1,19})", re.DOTALL)


class _Resource(Struct):
    name: str
    algorithm: str
    digest: str


class _Serialization(Struct):
    method: Literal["files", "shards"]
    hash_type: str
    allow_symlinks: bool = False
    ignore_paths: tuple[str, ...] = ()


class _Predicate(Struct):
    serialization: _Serialization
    resources: list[_Resource]


class _Subject(Struct):
    name: str
    digest: dict[str, str]


class _Statement(Struct, rename={"type": "_type", "predicate_type": "predicateType"}):
    type: str
    subject: list[_Subject]
    predicate_type: str
    predicate: msgspec.Raw


def _root_digest(resources: list[_Resource]) -> str:
    return hashlib.sha256(b"".join(bytes.fromhex(item.digest) for item in resources)).hexdigest()


def write_statement(label: str, digests: Mapping[str, str], ignored: tuple[str, ...]) -> bytes:
    """A statement over files, given by path and SHA-256."""
    order = sorted(digests)  # by code point, as the standard demands
    resources = [_Resource(path, "sha256", digests[path]) for path in order]
    predicate = _Predicate(_Serialization("files", "sha256", ignore_paths=ignored), resources)
    subject = _Subject(label, {"sha256": _root_digest(resources)})
    raw = msgspec.Raw(msgspec.json.encode(predicate))
    return msgspec.json.encode(_Statement(_STATEMENT_TYPE, [subject], _PREDICATE_TYPE, raw))


def refuse_draft(payload: bytes) -> None:
    """These signed other bytes than the standard says, and must not be taken for forgeries."""
    if f'"{_DRAFT_PREDICATE_TYPE}"'.encode() in payload:
        fix = "Ask the publisher to sign it again with model-signing 1.0 or later."
        raise Unreadable("it is too old: model-signing 0.2 made it, before the standard's format", fix)


def read_statement(payload_type: str, payload: bytes) -> list[Checksum]:
    """The signed files. `ignore_paths` is not read: a file that is not listed is not signed."""
    if payload_type != PAYLOAD_TYPE:
        raise Unreadable("it signs something other than a model")
    try:
        statement = msgspec.json.decode(payload, type=_Statement)
        if (statement.type, statement.predicate_type) != (_STATEMENT_TYPE, _PREDICATE_TYPE):
            raise Unreadable("it signs something other than a model")
        predicate = msgspec.json.decode(statement.predicate, type=_Predicate)
        if [subject.digest.get("sha256") for subject in statement.subject] != [
            _root_digest(predicate.resources)
        ]:
            raise Unreadable("its list of files does not add up to its own digest")
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"its list of files is damaged ({error})") from error
    return [_entry(item, predicate.serialization) for item in predicate.resources]


def _entry(resource: _Resource, serialization: _Serialization) -> Checksum:
    algorithm = resource.algorithm.partition("-sharded-")[0]
    found = entry(resource.digest, tag=algorithm) if algorithm in ("sha256", "blake2b", "blake3") else None
    if found is None:
        raise Unreadable(
            f"it uses the hash type '{algorithm}', and only sha256, blake2b and blake3 are known"
        )
    if serialization.method == "files":
        return found._replace(name=resource.name)
    shard = _SHARD.fullmatch(resource.name)
    if shard is None or int(shard[2]) > int(shard[3]):
        raise Unreadable("a shard in its list of files has no range")
    return found._replace(name=shard[1], span=(int(shard[2]), int(shard[3])))
