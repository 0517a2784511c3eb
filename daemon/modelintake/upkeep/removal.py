"""Taking things off the box: `remove` and `purge`."""

from collections.abc import Sequence

from modelintake.core.errors import Declined, UsageError
from modelintake.core.results import Result
from modelintake.intake import Intake
from modelintake.store import ownership
from modelintake.store.blobs import QUARANTINE
from modelintake.store.store import Store


def remove(intake: Intake, name: str) -> Result:
    """Uninstall a model, with the version that was kept for `rollback`."""
    store, ledger = intake.store, intake.store.ledger
    with store.commit_lock():
        if (binding := ledger.binding(name)) is None:
            raise UsageError(f"No model is installed as {name}. `modelintake list` shows the names.")
        record = ledger.record(binding.current or binding.previous or 0)
        assert record
        store.spend_reserve()
        with store.change():
            ownership.set_binding(store, binding.name, None, None)
            ledger.db.run("INSERT OR IGNORE INTO withdrawn VALUES (?)", record.result.digest)
            store.note(
                "remove", intake=record.id, detail={"name": binding.name, "digest": record.result.digest}
            )
    intake.register()
    return ledger.view(record)


def purge(store: Store, numbers: Sequence[int]) -> list[Result]:
    """Delete what these intakes have in the quarantine. Their records stay."""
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
        store.spend_reserve()
        with store.change():
            for record in records:
                ownership.forget_files(store, record.id, QUARANTINE)
                ownership.close(store, record, f"purged by {store.actor}")
                store.note("purge", intake=record.id, detail={"name": record.result.name})
        return [ledger.view(ledger.record(record.id) or record) for record in records]
