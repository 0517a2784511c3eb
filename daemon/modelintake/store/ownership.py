"""The steps that changes are made of: who keeps which file, and which intake has which name.

All of them run inside `Store.change`. A file that loses its owner becomes a stray, and goes at the sweep.
"""

from typing import Any

from msgspec.structs import replace

from modelintake.core.findings import Verdict, finding
from modelintake.core.results import Result
from modelintake.store.blobs import BLOBS, MODELS, QUARANTINE
from modelintake.store.ledger import Record, encode
from modelintake.store.store import Store


def write_result(store: Store, result: Result, action: str, **fields: Any) -> None:
    waiting = result.verdict in (Verdict.HELD, Verdict.QUARANTINED)
    values = (result.digest, result.verdict.value, waiting, encode(result), result.id)
    store.ledger.db.run(
        "UPDATE intakes SET digest = ?, verdict = ?, waiting = ?, result = ? WHERE id = ?", *values
    )
    store.note(action, intake=result.id, result=result, **fields)


def forget_files(store: Store, intake: int, area: str | None = None) -> None:
    query = "DELETE FROM kept WHERE intake = ? AND area = coalesce(?, area) RETURNING area, sha256"
    store.add_strays(store.ledger.db.run(query, intake, area))


def close(store: Store, record: Record, why: str) -> None:
    """The intake keeps its verdict, and no longer waits for anyone."""
    if record.waiting:
        findings = (finding("closed", why), *record.result.findings)
        result = encode(replace(record.result, findings=findings))
        store.ledger.db.run("UPDATE intakes SET waiting = 0, result = ? WHERE id = ?", result, record.id)


def supersede(store: Store, earlier: Record, by: int) -> None:
    """Let go of those of a held model's files that the store now has. Any others stay until a purge."""
    stored = [sha256 for sha256, area in store.ledger.kept(by).items() if area == BLOBS]
    query = "DELETE FROM kept WHERE intake = ? AND area = ? AND sha256 = ? RETURNING area, sha256"
    for sha256 in stored:
        store.add_strays(store.ledger.db.run(query, earlier.id, QUARANTINE, sha256))
    close(store, earlier, f"the same model was accepted as intake {by}")
    store.note("superseded", intake=earlier.id, detail={"by": by})


def set_binding(store: Store, name: str, current: int | None, previous: int | None) -> None:
    """Point a name at intakes, and let go of each model that no name needs after that."""
    db = store.ledger.db
    bound = "SELECT digest FROM names JOIN intakes ON id IN (current, previous)"
    before = db.column(f"{bound} WHERE name = ?", name)
    db.run("DELETE FROM names WHERE name = ?", name)
    if current or previous:
        db.run("INSERT INTO names VALUES (?, ?, ?)", name, current, previous)
    for digest in before:
        if not db.value(f"{bound} WHERE digest = ?", digest):
            db.run("DELETE FROM models WHERE digest = ?", digest)
            store.add_strays([(MODELS, digest)])
            for intake in db.column("SELECT id FROM intakes WHERE digest = ?", digest):
                forget_files(store, intake, BLOBS)
