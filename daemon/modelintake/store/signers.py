"""The keys behind a result. It names only one, and in format 1 it named a signer and no key."""

import re

import msgspec
from msgspec.structs import replace

from modelintake.core.evidence import primary_of
from modelintake.core.results import Result
from modelintake.store.chain import Chain
from modelintake.store.database import Database

KEY_LINE = re.compile(r"(added|refreshed|retired|revoked) (\S+): \S+ (\S+).*")


class _Signature(msgspec.Struct):
    key: str


def with_key(db: Database, result: Result) -> Result:
    """A result of format 1 gains the key of its signer."""
    if result.key or not result.signer:
        return result
    marks = _signed_by(db, result)
    names = _names(db) if len(marks) > 1 else {}
    own = (mark for mark in marks if names.get(primary_of(mark), result.signer) == result.signer)
    return replace(result, key=next(own, None))


def keys_of(db: Database, result: Result) -> dict[str, str]:
    """The result's own key, and each other that signed the same delivery and vouched, with their signers."""
    if not (result.signer and (own := with_key(db, result).key)):
        return {}
    keys = {own: result.signer}
    if others := db.column("SELECT key FROM vouchers WHERE digest = ? AND key != ?", result.digest, own):
        for mark in (mark for mark in _signed_by(db, result) if mark in others):
            keys[mark] = _names(db).get(primary_of(mark), "")
    return keys


def known_keys(db: Database) -> dict[str, list[str]]:
    """Each key that the box ever had, and each PRIMARY/SUBKEY that vouched, with every signer it was of."""
    query = "SELECT DISTINCT json_extract(result, '$.key'), json_extract(result, '$.signer') FROM intakes"
    named: dict[str, set[str]] = {}
    for mark, signer in (*_namings(db), *db.run(query)):
        if mark and signer:
            named.setdefault(primary_of(mark), set()).add(signer)
    marks = {*named, *db.column("SELECT DISTINCT key FROM vouchers")}
    return {mark: sorted(named.get(primary_of(mark), ())) for mark in sorted(marks)}


def _signed_by(db: Database, result: Result) -> list[str]:
    found = db.value(
        "SELECT json_extract(facts, '$.vouching.signatures') FROM intakes WHERE id = ?", result.id
    )
    return [one.key for one in msgspec.json.decode(found or "[]", type=list[_Signature])]


def _names(db: Database) -> dict[str, str]:
    """The signer that each key first had, which outlasts a reset of the trust store."""
    return dict(reversed(_namings(db)))


def _namings(db: Database) -> list[tuple[str, str]]:
    """The key and the signer of each change of trust, oldest first."""
    lines = (line for event in Chain(db).of_kind("trust") for line in event.detail.get("changes", ()))
    return [(found[3], found[2]) for found in map(KEY_LINE.fullmatch, lines) if found]
