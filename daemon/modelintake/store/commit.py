"""Recording a decision: the files first, then one transaction. Called under the commit lock."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from modelintake.core import text
from modelintake.core.errors import Declined
from modelintake.core.findings import Verdict
from modelintake.core.results import Model, Result
from modelintake.policy.approving import numbered
from modelintake.policy.decide import Decision
from modelintake.policy.facts import Facts, fingerprint
from modelintake.policy.schema import Policy
from modelintake.store import aliases, lineage, ownership, records
from modelintake.store.blobs import BLOBS, MODELS, QUARANTINE
from modelintake.store.ledger import Binding, Ledger, Record
from modelintake.store.placement import Placement, place
from modelintake.store.store import Store


class Action(NamedTuple):
    """Why a decision is being made, and how the ledger stood when the work on it began."""

    kind: str  # "intake", "approve", "retry", "strip-code", "rollback" or "late-evidence"
    delivery: int
    since: int  # the last event before it began
    record: Record | None = None  # the kept copy that is judged, as it was found
    binding: Binding | None = None  # the name that is rolled back, as it was found
    reason: str | None = None

    @property
    def intake(self) -> int | None:
        """The record that is decided again. None makes a new one."""
        return self.record.id if self.record and self.kind not in ("strip-code", "rollback") else None

    def require_unchanged(self, ledger: Ledger) -> None:
        """Raise Declined if another command has got to the record or the name since they were found."""
        if self.binding and ledger.binding(self.binding.name) != self.binding:
            name = self.binding.name
            raise Declined(
                f"{name} was changed or removed meanwhile, so it was not rolled back. See `modelintake show "
                f"{name}`."
            )
        if self.record and ledger.record(self.record.id) != self.record:
            number = self.record.id
            raise Declined(
                f"Intake {number} was purged or decided meanwhile, so nothing was done. See `modelintake "
                f"show {number}`."
            )


def commit_failure(store: Store, result: Result, delivery: int, trace: str | None) -> Result:
    """`trace` says where a bug struck."""
    with store.change():
        result = _stamped(result, _new_intake(store, delivery))
        lines = [text.printable(line) for line in (trace or "").splitlines()]
        ownership.write_result(store, result, "intake", detail={"trace": lines} if lines else {})
    return result


def commit(
    store: Store, facts: Facts, folder: Path, decision: Decision, policy: Policy, why: Action
) -> Record:
    """Keep the staged files where the verdict says, and return the intake's record."""
    db = store.ledger.db
    placed = place(store, facts, decision, policy, why.intake)
    _shelve(store, facts, folder, placed)
    shared = ownership.shelve_drops(store, decision.outgrown, facts)
    sizes = {file.sha256: file.size for file in facts.staged.with_records}
    with store.change():
        number = why.intake or _new_intake(store, why.delivery)
        for area, sha256 in placed.areas:
            db.run("INSERT OR IGNORE INTO kept VALUES (?, ?, ?, ?)", number, area, sha256, sizes[sha256])
        ownership.release_stored(store, number, number)
        old = db.value("SELECT facts FROM intakes WHERE id = ?", number)
        release = records.dump(decision.release) if decision.release else None
        values = (records.dump(facts, old), release, placed.model.tree if placed.model else None, number)
        db.run("UPDATE intakes SET facts = ?, release = ?, tree = ? WHERE id = ?", *values)
        lineage.learn(db, facts)
        result = _stamped(placed.result, number)
        ownership.write_result(store, result, why.kind, policy=fingerprint(policy), reason=why.reason)
        if placed.model:
            for model in {model.tree: model for model in (*placed.builds, placed.model)}.values():
                _record_model(store, model)
            lineage.add_vouchers(db, placed.model.digest, (signature.key for signature in decision.vouchers))
            lineage.raise_serials(db, decision.serials)
        if decision.binds:
            _bind(store, facts, decision, number, why)
        _close_earlier_parts(store, facts, decision, number)
        ownership.keep_shelved(store, shared)
    return Record(number, why.delivery, result, result.verdict is not Verdict.ACCEPTED)


def _shelve(store: Store, facts: Facts, folder: Path, placed: Placement) -> None:
    """A tree that is in use and gets other documents is left to the sweep, after the transaction."""
    trees = {model.tree for model in (*placed.builds, placed.model) if model}
    store.add_strays([*placed.areas, *((MODELS, tree) for tree in trees)])
    staged = {file.sha256: folder / file.blob for file in facts.staged.with_records if file.blob}
    for area in (QUARANTINE, BLOBS):
        store.blobs.put(area, {sha256: staged[sha256] for place, sha256 in placed.areas if place == area})
    for model in placed.builds:
        store.blobs.install_tree(model.tree, {file.path: file.sha256 or "" for file in model.files})
    query = (
        "SELECT tree, path, sha256 FROM model_files JOIN models USING (tree) WHERE sha256 = ? AND NOT "
        "(damaged AND digest = ?)"
    )
    stored = (sha256 for area, sha256 in placed.areas if area == BLOBS)
    store.blobs.refresh(row for sha256 in stored for row in store.ledger.db.run(query, sha256, facts.digest))


def _stamped(result: Result, number: int) -> Result:
    return replace(numbered(result, number), time=text.now())


def _new_intake(store: Store, delivery: int) -> int:
    query = "INSERT INTO intakes (delivery, verdict, waiting, result) VALUES (?, '', 0, '') RETURNING id"
    number: int = store.ledger.db.value(query, delivery)
    return number


def _record_model(store: Store, model: Model) -> None:
    db = store.ledger.db
    old = db.value("DELETE FROM models WHERE tree = ? RETURNING model", model.tree)
    db.run(
        "INSERT INTO models VALUES (?, 0, ?, ?)",
        model.tree,
        records.dump(replace(model, path=""), old),
        model.digest,
    )
    for file in model.files:
        db.run("INSERT INTO model_files VALUES (?, ?, ?)", model.tree, file.path, file.sha256)


def _bind(store: Store, facts: Facts, decision: Decision, number: int, why: Action) -> None:
    ledger, name, identity = store.ledger, decision.result.name, facts.identity
    assert identity
    old = ledger.binding(name) or Binding(name, None, None)
    replaced = ledger.digest_under(name)
    rolls_back = why.binding or _finishes_rollback(ledger, why, old)
    # An earlier part of this very entry is no version, and must not push out one that is.
    steps_back = decision.is_new and old.current
    if steps_back and old.previous and old.name in decision.outgrown:
        steps_back = False
        store.note("superseded", intake=old.current, detail={"by": number})
    previous = ledger.record((old.current if steps_back else old.previous) or 0)
    if previous and previous.result.digest == identity.digest:
        previous = None
    ownership.set_binding(store, old.name, number, previous.id if previous else None)
    _bind_aliases(store, decision, old.name, number)
    if (dropped := ledger.record(old.previous or 0)) and not ledger.models_of(dropped.result.digest or ""):
        store.note("expire", intake=dropped.id, detail={"name": old.name, "digest": dropped.result.digest})
    if decision.is_new:
        lineage.restore(ledger.db, identity)
    if rolls_back and replaced:
        lineage.withdraw(ledger.db, replaced)
    # Earlier deliveries of this model need no approval any more.
    query = "SELECT id FROM intakes WHERE digest = ? AND waiting AND verdict = 'held'"
    for earlier in map(ledger.record, ledger.db.column(query, identity.digest)):
        if earlier and earlier.result.name.lower() == name.lower():
            ownership.supersede(store, earlier, number)


def _finishes_rollback(ledger: Ledger, why: Action, old: Binding) -> bool:
    """Whether this is a rollback that was held, and its version is still the name's previous one."""
    previous = ledger.record(old.previous or 0)
    if not (why.intake and why.record and previous and previous.result.digest == why.record.result.digest):
        return False
    return ledger.chain.first_about(why.intake).kind == "rollback"


def _close_earlier_parts(store: Store, facts: Facts, decision: Decision, number: int) -> None:
    """What was judged of a dropped entry before it grew can no longer be approved, or stay under its name."""
    ledger, is_accepted = store.ledger, decision.result.verdict is Verdict.ACCEPTED
    for earlier in filter(None, map(ledger.record, facts.earlier)):
        if earlier.waiting:
            ownership.supersede(store, earlier, number, "more of it came, and it was judged again")
    for binding in filter(None, map(ledger.binding, decision.outgrown)):
        if binding.current != number:
            # Until the whole is accepted, the part is kept for `rollback`, unless an older version is.
            previous = binding.previous or (None if is_accepted else binding.current)
            ownership.set_binding(store, binding.name, None, previous)
            store.note("superseded", intake=binding.current, detail={"by": number, "name": binding.name})


def _bind_aliases(store: Store, decision: Decision, name: str, number: int) -> None:
    """An alias that a delivery claimed lasts as long as the files that showed it."""
    ledger = store.ledger
    for use in decision.displaced:
        aliases.free(ledger.db, use.name)
        owner = ledger.binding(use.model)
        detail = {"name": use.model, "alias": use.name, "by": number}
        store.note("unalias", intake=owner and owner.current, reason=f"it yielded to {name}", detail=detail)
    aliases.free(ledger.db, name)
    if decision.is_new or decision.adds_files:
        aliases.forget(ledger.db, name, only_claimed=True)
    for alias in decision.result.aliases:
        aliases.put(ledger.db, name, alias)
