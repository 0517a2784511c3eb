"""What outlives a model: what it was, who vouched for it, its serial, and that it was removed."""

from collections.abc import Iterable

from modelintake.core.model import Identity
from modelintake.policy.facts import Facts, Relative, Serial
from modelintake.store.database import Database


def learn(db: Database, facts: Facts) -> None:
    """An earlier edition is learned as what its own files make it, so that a delivery cannot colour it."""
    former = [one for one in facts.former_identities if one.digest != facts.digest]
    for identity in (*_identities(facts), *former):
        row = (identity.digest, identity.archive or "", identity.content)
        db.run("INSERT OR IGNORE INTO identities VALUES (?, ?, ?)", *row)
        for sha256 in identity.weights:
            db.run("INSERT OR IGNORE INTO weight_files VALUES (?, ?)", identity.digest, sha256)


def relatives(db: Database, facts: Facts) -> tuple[Relative, ...]:
    """The models seen so far that have this one's weights."""
    own = _identities(facts)
    hashes = {sha256 for identity in own for sha256 in identity.weights}
    digests = {
        d for one in hashes for d in db.column("SELECT digest FROM weight_files WHERE sha256 = ?", one)
    }
    found = []
    for digest in sorted(digests):
        weights = frozenset(db.column("SELECT sha256 FROM weight_files WHERE digest = ?", digest))
        vouchers = frozenset(db.column("SELECT key FROM vouchers WHERE digest = ?", digest))
        withdrawn = bool(db.value("SELECT 1 FROM withdrawn WHERE digest = ?", digest))
        for archive, content in db.run("SELECT archive, content FROM identities WHERE digest = ?", digest):
            identity = Identity(digest, content, weights, archive or None)
            if any(map(identity.shares_weights, own)):
                found.append(Relative(identity, vouchers, withdrawn))
    return tuple(found)


def has_seen(db: Database, sha256: str) -> bool:
    """Whether this is the digest of a model, an archive or a file that came in."""
    places = (
        "identities.digest",
        "identities.archive",
        "weight_files.sha256",
        "model_files.sha256",
        "kept.sha256",
    )
    return any(
        db.value(f"SELECT 1 FROM {place.partition('.')[0]} WHERE {place} = ?", sha256) for place in places
    )


def digests_named(db: Database, name: str) -> frozenset[str]:
    """Of each model that came in under this name, or was renamed to it."""
    query = "SELECT digest FROM intakes WHERE json_extract(result, '$.name') = ? COLLATE NOCASE"
    return frozenset(filter(None, db.column(query, name)))


def has_voucher(db: Database, digest: str, key: str) -> bool:
    return bool(db.value("SELECT 1 FROM vouchers WHERE digest = ? AND key = ?", digest, key))


def signed_in_format_1(db: Database, key: str) -> frozenset[str]:
    """The digests that came in before the ledger was migrated, with a signature by this key."""
    query = (
        "SELECT digest FROM events JOIN intakes ON id = intake "
        "WHERE seq < (SELECT min(seq) FROM events WHERE kind = 'migrate') "
        "AND ? IN (SELECT atom FROM json_tree(facts) WHERE key = 'key')"
    )
    return frozenset(db.column(query, key))


def add_vouchers(db: Database, digest: str, keys: Iterable[str]) -> None:
    for key in keys:
        db.run("INSERT OR IGNORE INTO vouchers VALUES (?, ?)", digest, key)


def serials(db: Database, facts: Facts) -> tuple[Serial, ...]:
    """The highest serials under each name that a signature gives this model."""
    packages = {
        signature.package.name.lower() for signature in facts.vouching.signatures if signature.package
    }
    query = "SELECT package, name, key, serial, digest FROM serials WHERE package = ? OR name = ?"
    rows = {row for package in packages for row in db.run(query, package, facts.name)}
    return tuple(
        Serial(package, name, key, int(serial), digest) for package, name, key, serial, digest in sorted(rows)
    )


def raise_serials(db: Database, accepted: Iterable[Serial]) -> None:
    for one in accepted:
        highest = db.value("SELECT serial FROM serials WHERE name = ? AND key = ?", one.name, one.key)
        if highest is None or one.serial > int(highest):
            row = (one.name, one.key, str(one.serial), one.digest, one.package)
            db.run("INSERT OR REPLACE INTO serials VALUES (?, ?, ?, ?, ?)", *row)


def withdraw(db: Database, digest: str | None) -> None:
    """Remember that an admin took this model away."""
    db.run("INSERT OR IGNORE INTO withdrawn VALUES (?)", digest)


def restore(db: Database, identity: Identity) -> None:
    """Forget that this content was taken away, under whichever file names."""
    query = "DELETE FROM withdrawn WHERE digest IN (SELECT digest FROM identities WHERE content = ?)"
    db.run(query, identity.content)


def _identities(facts: Facts) -> list[Identity]:
    return [identity for model in (facts, facts.original) if model and (identity := model.identity)]
