"""A dropped entry that grew after it was judged: which intakes were of an earlier part of it."""

from modelintake.core.model import Staged
from modelintake.policy.facts import Facts, Outgrown
from modelintake.store.ledger import Ledger


def latest_intake(ledger: Ledger) -> int:
    number: int = ledger.db.value("SELECT coalesce(max(id), 0) FROM intakes")
    return number


def earlier_parts(ledger: Ledger, facts: Facts, folder: str, after: int, delivery: int) -> tuple[int, ...]:
    """The intakes since `after`, from the drop folder `folder`, whose files are now in this model."""
    query = (
        "SELECT id, json_extract(facts, '$.source.location'), json_extract(facts, '$.staged.origin') "
        "FROM intakes WHERE id > ? AND delivery != ? AND json_extract(facts, '$.source.kind') = 'drop' "
        "AND json_extract(facts, '$.original') IS NULL"
    )
    return tuple(
        number
        for number, location, origin in ledger.db.run(query, after, delivery)
        if location in (folder, f"{folder}/{origin.partition('/')[0]}") and _includes(facts.staged, origin)
    )


def _includes(staged: Staged, origin: str) -> bool:
    """Whether what was found at `origin` is this model, one of its files or one of its sub-folders."""
    if origin == staged.origin or any(file.origin == origin for file in staged.files):
        return True
    is_inside = staged.origin == "." or origin.startswith(f"{staged.origin}/")
    return is_inside and any(file.origin.startswith(f"{origin}/") for file in staged.files)


def outgrown(ledger: Ledger, facts: Facts) -> tuple[Outgrown, ...]:
    """The names that an earlier part holds, unless it was accepted on a signature, pin or approval."""
    query = (
        "SELECT name, digest, name IN (SELECT model FROM aliases WHERE kind = 'typed') "
        "FROM names JOIN intakes ON id = current WHERE id = ? "
        "AND json_extract(result, '$.evidence') IN ('none', 'checksum') "
        "AND json_extract(result, '$.approval') IS NULL AND digest NOT IN (SELECT digest FROM vouchers)"
    )
    return tuple(
        Outgrown(name, digest, ledger.facts(number), bool(has_typed_alias))
        for number in facts.earlier
        for name, digest, has_typed_alias in ledger.db.run(query, number)
    )
