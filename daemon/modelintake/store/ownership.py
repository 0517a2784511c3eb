"""The steps that changes are made of: who keeps which file, and which intake has which name.

All of them run inside `Store.change`. A file that loses its owner becomes a stray, and goes at the sweep.
"""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any

from msgspec.structs import replace

from modelintake.core import private_names
from modelintake.core.findings import Verdict, finding
from modelintake.core.results import OnlyCopy, Result
from modelintake.policy.facts import Facts, Release
from modelintake.store import aliases, lineage, records
from modelintake.store.blobs import BLOBS, MODELS, QUARANTINE
from modelintake.store.ledger import Binding, Record
from modelintake.store.store import Store

KeptFile = tuple[int, str, int]  # the intake, the SHA-256 and the size


def write_result(store: Store, result: Result, kind: str, **fields: Any) -> None:
    """Make this the intake's result, with an event of this kind."""
    waiting = result.verdict in (Verdict.HELD, Verdict.QUARANTINED)
    _rewrite(store, result, waiting)
    store.note(kind, intake=result.id, result=result, **fields)


def _rewrite(store: Store, result: Result, waiting: bool) -> None:
    db = store.ledger.db
    stored = records.dump(result, db.value("SELECT result FROM intakes WHERE id = ?", result.id))
    values = (result.digest, result.verdict.value, waiting, stored, result.id)
    db.run("UPDATE intakes SET digest = ?, verdict = ?, waiting = ?, result = ? WHERE id = ?", *values)


def forget_files(store: Store, intake: int, area: str | None = None) -> None:
    query = "DELETE FROM kept WHERE intake = ? AND area = coalesce(?, area) RETURNING area, sha256"
    store.add_strays(store.ledger.db.run(query, intake, area))


def close(store: Store, record: Record, why: str) -> None:
    """The intake keeps its verdict, and no longer waits for anyone."""
    if record.waiting:
        findings = (finding("closed", why), *record.result.findings)
        _rewrite(store, replace(record.result, findings=findings, pending_approvals=()), waiting=False)


def release_stored(store: Store, intake: int, by: int) -> None:
    """Let go of an intake's quarantined files that intake `by` has in the store.

    Others stay until a purge.
    """
    query = (
        "DELETE FROM kept WHERE intake = ? AND area = ? "
        "AND sha256 IN (SELECT sha256 FROM kept WHERE intake = ? AND area = ?) RETURNING area, sha256"
    )
    store.add_strays(store.ledger.db.run(query, intake, QUARANTINE, by, BLOBS))


def supersede(store: Store, earlier: Record, by: int, why: str = "the same model was accepted") -> None:
    release_stored(store, earlier.id, by)
    close(store, earlier, f"{why} as intake {by}")
    store.note("superseded", intake=earlier.id, detail={"by": by})


def set_binding(store: Store, name: str, current: int | None, previous: int | None) -> None:
    """Point a name at intakes, and let go of each tree and each model that no name needs after that."""
    db = store.ledger.db
    bound = "SELECT tree, digest FROM names JOIN intakes ON id IN (current, previous)"
    before = db.run(f"{bound} WHERE name = ?", name)
    db.run("DELETE FROM names WHERE name = ?", name)
    if current or previous:
        db.run("INSERT INTO names VALUES (?, ?, ?)", name, current, previous)
    if not current:
        aliases.forget(db, name)
    for tree, digest in before:
        if not db.run(f"{bound} WHERE tree = ?", tree):
            db.run("DELETE FROM models WHERE tree = ?", tree)
            store.add_strays([(MODELS, tree)])
        if not db.run(f"{bound} WHERE digest = ?", digest):
            for intake in db.column("SELECT id FROM intakes WHERE digest = ?", digest):
                forget_files(store, intake, BLOBS)


def stored_files(store: Store, record: Record) -> list[str]:
    """The SHA-256 of each file that any delivery of this model has in the store."""
    query = "SELECT DISTINCT sha256 FROM kept JOIN intakes ON id = intake WHERE digest = ? AND area = ?"
    return store.ledger.db.column(query, record.result.digest, BLOBS)


def quarantine(store: Store, record: Record) -> None:
    """Make the intake the owner, in the quarantine, of its `stored_files`. They must be linked there."""
    query = "SELECT ?, ?, sha256, size FROM kept JOIN intakes ON id = intake WHERE digest = ? AND area = ?"
    store.ledger.db.run(
        f"INSERT OR IGNORE INTO kept {query}", record.id, QUARANTINE, record.result.digest, BLOBS
    )


def shelve_drops(store: Store, names: Iterable[str], facts: Facts) -> list[KeptFile]:
    """Link into the quarantine what drops have of the models under these names, whose originals may be gone.

    What an earlier part of this entry shares with the whole is left out, because the whole keeps it.
    """
    query = (
        "SELECT id, sha256, size FROM kept JOIN intakes ON id = intake "
        "WHERE digest = ? AND area = ? AND json_extract(result, '$.source.kind') = 'drop'"
    )
    ledger = store.ledger
    rows = (row for name in names for row in ledger.db.run(query, ledger.digest_under(name), BLOBS))
    whole = {file.sha256 for file in facts.staged.with_records}
    files = [
        (one, sha256, size) for one, sha256, size in rows if one not in facts.earlier or sha256 not in whole
    ]
    paths = {sha256: path for _, sha256, _ in files if (path := store.blobs.path(BLOBS, sha256)).exists()}
    if paths:
        store.add_strays((QUARANTINE, sha256) for sha256 in paths)
        store.blobs.put(QUARANTINE, paths)
    return [file for file in files if file[1] in paths]


def keep_shelved(store: Store, files: Iterable[KeptFile]) -> None:
    """Those that their intake has just lost from the store are its own in the quarantine, until a purge."""
    for intake, sha256, size in files:
        if sha256 not in store.ledger.kept(intake):
            store.ledger.db.run("INSERT INTO kept VALUES (?, ?, ?, ?)", intake, QUARANTINE, sha256, size)


def set_release(store: Store, intake: int, release: Release) -> None:
    store.ledger.db.run("UPDATE intakes SET release = ? WHERE id = ?", records.dump(release), intake)


def set_facts(store: Store, intake: int, facts: Facts) -> None:
    db = store.ledger.db
    stored = records.dump(facts, db.value("SELECT facts FROM intakes WHERE id = ?", intake))
    db.run("UPDATE intakes SET facts = ? WHERE id = ?", stored, intake)


def forget_name(store: Store, intake: int) -> None:
    """Of a private file."""
    facts = store.ledger.facts(intake) if store.ledger.staged(intake) else None
    if facts and facts.staged.private:
        set_facts(store, intake, replace(facts, staged=private_names.forgotten(facts.staged)))


def only_copies(store: Store) -> tuple[OnlyCopy, ...]:
    """The dropped files that this change has left with no owner, so that the sweep deletes them."""
    query = """
        WITH lost AS (
            SELECT name FROM strays WHERE area != ?1
            AND NOT EXISTS (SELECT 1 FROM kept WHERE kept.area IN (?2, ?3) AND sha256 = name))
        SELECT max(intakes.id), json_extract(value, '$.path') FROM intakes, json_each(result, '$.files')
        WHERE json_extract(result, '$.source.kind') = 'drop' AND json_extract(value, '$.sha256') IN lost
        AND NOT EXISTS (SELECT 1 FROM events WHERE intake = intakes.id AND kind = 'rollback')
        GROUP BY json_extract(value, '$.sha256') ORDER BY 1, 2
        """
    rows = store.ledger.db.run(query, MODELS, BLOBS, QUARANTINE)
    return tuple(
        OnlyCopy(intake, tuple(path for _, path in own)) for intake, own in groupby(rows, itemgetter(0))
    )


def set_damaged(store: Store, tree: str, damaged: bool) -> None:
    store.ledger.db.run("UPDATE models SET damaged = ? WHERE tree = ?", damaged, tree)


def uninstall(store: Store, binding: Binding) -> None:
    """Take a name away, and remember that its versions were removed."""
    for record in map(store.ledger.record, filter(None, (binding.current, binding.previous))):
        assert record
        lineage.withdraw(store.ledger.db, record.result.digest)
    set_binding(store, binding.name, None, None)
