"""Finding intakes by a name or a digest."""

from modelintake.store.ledger import Ledger, Record


def standing(ledger: Ledger, name: str) -> list[Record]:
    """The installed model with this name, and each intake that waits under it."""
    binding = ledger.binding(name)
    query = (
        "SELECT id FROM intakes WHERE id = ? "
        "OR (waiting = 1 AND json_extract(result, '$.name') = ? COLLATE NOCASE) ORDER BY id"
    )
    return [*filter(None, map(ledger.record, ledger.db.column(query, binding and binding.current, name)))]


def with_facts(ledger: Ledger, digest: str | None, first: int) -> list[int]:
    """The intakes of this model whose facts are kept: `first`, and then the newest first."""
    query = "SELECT id FROM intakes WHERE digest = ? AND facts IS NOT NULL ORDER BY id != ?, id DESC"
    return ledger.db.column(query, digest, first)
