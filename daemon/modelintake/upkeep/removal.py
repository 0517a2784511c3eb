"""Taking things off the box: `remove` and `purge`."""

from collections.abc import Sequence

from modelintake.core.errors import Declined, UsageError
from modelintake.core.results import OnlyCopy, Result, Withdrawal
from modelintake.runtimes.rows import whereabouts
from modelintake.store import aliases, ownership
from modelintake.store.blobs import QUARANTINE
from modelintake.store.store import Store
from modelintake.store.views import view


def remove(store: Store, name: str, reason: str | None) -> Withdrawal:
    """Uninstall a model, with the version that was kept for `rollback`. The runtimes are not told here.

    It may be repeated for as long as a runtime has the name.
    """
    ledger = store.ledger
    with store.commit_lock():
        if model := aliases.model_of(ledger.db, name):
            raise UsageError(
                f"{name} is an alias of {model}. Run `modelintake alias {model} {name} --remove`, or "
                f"`modelintake remove {model}`."
            )
        binding = ledger.binding(name)
        rows = [row for one in aliases.names_of(ledger.db, name) for row in ledger.registrations(one)]
        record = (
            ledger.record(binding.current or binding.previous or 0) if binding else ledger.last_named(name)
        )
        if not (record and (binding or rows)):
            raise UsageError(f"No model is installed as {name}. `modelintake list` shows the names.")
        lost: tuple[OnlyCopy, ...] = ()
        if binding:
            with store.change():
                ownership.uninstall(store, binding)
                lost = ownership.only_copies(store)
                detail = {"name": binding.name, "digest": record.result.digest}
                store.note("remove", intake=record.id, reason=reason, detail=detail)
    others = tuple(m.name for m in ledger.installed() if m.digest == record.result.digest and not m.alias)
    return Withdrawal(
        view(ledger, record), bool(binding and not binding.current), *whereabouts(rows), others, lost
    )


def purge(
    store: Store, numbers: Sequence[int], reason: str | None
) -> tuple[list[Result], tuple[OnlyCopy, ...]]:
    """Delete what these intakes have in the quarantine. Their records stay, without any private name."""
    ledger = store.ledger
    with store.commit_lock():
        records = []
        for number in dict.fromkeys(numbers):
            if (record := ledger.record(number)) is None:
                raise UsageError(f"There is no intake {number}, so nothing was purged.")
            if not record.waiting and not ledger.has_quarantined(number):
                raise Declined(
                    f"Intake {number} has nothing in the quarantine, so nothing was purged. "
                    "To uninstall a model, use `modelintake remove NAME`."
                )
            records.append(record)
        with store.change():
            for record in records:
                ownership.forget_files(store, record.id, QUARANTINE)
                ownership.forget_name(store, record.id)
                ownership.close(store, record, f"purged by {store.actor}")
                store.note("purge", intake=record.id, reason=reason, detail={"name": record.result.name})
            lost = ownership.only_copies(store)
        return [view(ledger, ledger.record(record.id) or record) for record in records], lost
