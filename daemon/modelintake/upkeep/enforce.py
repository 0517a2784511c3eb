"""Keeping what is installed in line with the trust store, after a revocation or a denial."""

from collections.abc import Iterator

from msgspec.structs import replace

from modelintake.core.evidence import Level, Trust
from modelintake.core.findings import Finding, Verdict, tidy
from modelintake.core.results import Result
from modelintake.intake import Intake
from modelintake.policy.decide import numbered
from modelintake.policy.evidence_level import revocations
from modelintake.store import ownership
from modelintake.store.blobs import BLOBS, QUARANTINE
from modelintake.store.chain import now
from modelintake.store.ledger import Ledger, Record
from modelintake.store.store import Store


def enforce_trust(intake: Intake) -> list[Result]:
    """Move each revoked model, installed or kept for `rollback`, to the quarantine. Safe to repeat."""
    store = intake.store
    with store.commit_lock():
        withdrawn = [_withdraw(store, *case) for case in revoked(store.ledger, intake.trust())]
    if withdrawn:
        intake.register()
    for result in withdrawn:
        intake.announce(result)
    return withdrawn


def revoked(ledger: Ledger, trust: Trust) -> Iterator[tuple[str, Record, list[Finding]]]:
    """Each stored model that this trust does not allow, with its name and the reasons."""
    if not trust.denied and all(key.state != "revoked" for key in trust.keys):
        return
    for name, *numbers in ledger.bindings():
        for record in filter(None, (ledger.record(number or 0) for number in numbers)):
            facts = ledger.facts(record.id)
            if reasons := revocations(facts, trust, ledger.history(facts)):
                yield name, record, reasons


def _withdraw(store: Store, name: str, record: Record, reasons: list[Finding]) -> Result:
    ledger, old = store.ledger, record.result
    blobs = [sha256 for sha256, area in ledger.kept(record.id).items() if area == BLOBS]
    store.spend_reserve()
    store.add_strays((QUARANTINE, sha256) for sha256 in blobs)
    paths = {sha256: store.blobs.path(BLOBS, sha256) for sha256 in blobs}
    store.blobs.put(QUARANTINE, {sha256: path for sha256, path in paths.items() if path.exists()})
    result = replace(
        old,
        verdict=Verdict.QUARANTINED,
        evidence=Level.NONE if old.evidence is Level.SIGNED else old.evidence,
        findings=tidy([*reasons, *old.findings]),
        files=tuple(replace(file, installed=False) for file in old.files),
        time=now(),
    )
    result = numbered(result, record.id)
    with store.change():
        query = "SELECT intake, ?, sha256, size FROM kept WHERE intake = ? AND area = ?"
        ledger.db.run(f"INSERT OR IGNORE INTO kept {query}", QUARANTINE, record.id, BLOBS)
        ownership.forget_files(store, record.id, BLOBS)
        binding = ledger.binding(name)
        assert binding
        current, previous = (None if number == record.id else number for number in binding[1:])
        ownership.set_binding(store, name, current, previous)
        ownership.write_result(store, result, "revoke")
    return result
