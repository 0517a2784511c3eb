"""Recording a decision: the files first, then one transaction. Called under the commit lock."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from modelintake.core import text
from modelintake.core.errors import Failure
from modelintake.core.findings import Verdict, finding
from modelintake.core.model import Role
from modelintake.core.results import Model, Result
from modelintake.policy.decide import Decision, numbered
from modelintake.policy.evidence_level import vouchers
from modelintake.policy.facts import Facts, fingerprint
from modelintake.policy.schema import Policy
from modelintake.store import ownership
from modelintake.store.blobs import BLOBS, MODELS, QUARANTINE
from modelintake.store.chain import now
from modelintake.store.ledger import encode
from modelintake.store.store import Store


class Action(NamedTuple):
    """Why a decision is being made, and which record it belongs to."""

    action: str  # "intake", "approve", "retry", "strip-code", "rollback" or "late-evidence"
    delivery: int
    intake: int | None = None  # None makes a new record
    withdraws: str | None = None  # the digest that a rollback turns its back on


def commit_failure(store: Store, result: Result, delivery: int, trace: str | None) -> Result:
    """`trace` says where a bug struck."""
    with store.change():
        result = _stamped(result, _new_intake(store, delivery))
        lines = [text.printable(line) for line in (trace or "").splitlines()]
        ownership.write_result(store, result, "intake", detail={"trace": lines} if lines else {})
    return result


def commit(store: Store, facts: Facts, folder: Path, decision: Decision, policy: Policy, why: Action) -> int:
    """Keep the staged files where the verdict says, and return the intake's number."""
    ledger, result = store.ledger, decision.result
    accepted = result.verdict is Verdict.ACCEPTED
    areas, result = _areas(store, facts, result, policy)
    tree = result.digest if accepted else None
    damaged = tree and ledger.is_damaged(tree)
    installs = tree and (damaged or not ledger.model(tree) or not store.blobs.path(MODELS, tree).is_dir())
    if damaged:
        result = replace(
            result, findings=(*result.findings, finding("repaired", "the damaged copy is replaced"))
        )

    store.add_strays([*areas, *([(MODELS, tree)] if tree else [])])
    staged = {file.sha256: file for file in facts.staged.files if file.blob}
    for area in (QUARANTINE, BLOBS):
        store.blobs.put(area, {sha: folder / str(staged[sha].blob) for place, sha in areas if place == area})
    installed = tuple(file for file in result.files if file.installed)
    if tree and installs:
        store.blobs.install_tree(tree, {file.path: file.sha256 or "" for file in installed})
    query = "SELECT digest, path, sha256 FROM model_files WHERE sha256 = ?"
    store.blobs.refresh(row for area, sha in areas if area == BLOBS for row in ledger.db.run(query, sha))

    with store.change():
        number = why.intake or _new_intake(store, why.delivery)
        ownership.forget_files(store, number)
        for area, sha256 in areas:
            ledger.db.run("INSERT INTO kept VALUES (?, ?, ?, ?)", number, area, sha256, staged[sha256].size)
        for pair in vouchers(facts):
            ledger.db.run("INSERT OR IGNORE INTO vouchers VALUES (?, ?)", *pair)
        values = (encode(facts), encode(decision.release), number)
        ledger.db.run("UPDATE intakes SET facts = ?, release = ? WHERE id = ?", *values)
        ownership.write_result(store, _stamped(result, number), why.action, policy=fingerprint(policy))
        if tree and installs:
            _record_model(store, Model(result.name, tree, "", installed, facts.inspection))
        if decision.binds:
            _bind(store, decision, number, why)
    return number


def _stamped(result: Result, number: int) -> Result:
    return replace(numbered(result, number), time=now())


def _new_intake(store: Store, delivery: int) -> int:
    query = "INSERT INTO intakes (delivery, verdict, waiting, result) VALUES (?, '', 0, '') RETURNING id"
    number: int = store.ledger.db.value(query, delivery)
    return number


def _areas(store: Store, facts: Facts, result: Result, policy: Policy) -> tuple[set[tuple[str, str]], Result]:
    """Where each staged file goes. The evidence of an accepted model stays with it in the store."""
    accepted = result.verdict is Verdict.ACCEPTED
    installed = {file.path for file in result.files if file.installed}
    areas, sizes = set(), {}
    for file in facts.staged.files:
        if file.blob and file.sha256:
            stays = accepted and (file.path in installed or file.role is Role.EVIDENCE)
            areas.add((BLOBS if stays else QUARANTINE, file.sha256))
            sizes[file.sha256] = file.size
    new = {(area, sha) for area, sha in areas if area == QUARANTINE and not store.ledger.is_kept(area, sha)}
    needed = sum(sizes[sha256] for _, sha256 in new)
    if not needed or (used := store.ledger.area_size(QUARANTINE)) + needed <= policy.max_quarantine_size:
        return areas, result
    full = (
        f"the quarantine holds {text.size(used)} of its {text.size(policy.max_quarantine_size)}, "
        f"and cannot take {text.size(needed)} more"
    )
    fix = "Make room with `modelintake purge`, or raise `max_quarantine_size` in the policy."
    if not accepted:
        why = text.some(dict.fromkeys(item.code for item in result.findings if item.effect != "note"))
        raise Failure("no-space", f"{full}. The model would be {result.verdict} ({why})", fix=fix)
    note = finding("left-in-place", f"the set-aside files were not kept: {full}", fix=fix)
    return areas - new, replace(result, findings=(*result.findings, note))


def _record_model(store: Store, model: Model) -> None:
    db = store.ledger.db
    db.run("DELETE FROM models WHERE digest = ?", model.digest)
    db.run("INSERT INTO models VALUES (?, 0, ?)", model.digest, encode(model))
    for file in model.files:
        db.run("INSERT INTO model_files VALUES (?, ?, ?)", model.digest, file.path, file.sha256)


def _bind(store: Store, decision: Decision, number: int, why: Action) -> None:
    ledger, name, release = store.ledger, decision.result.name, decision.release
    assert release
    old = ledger.binding(name)
    previous = None if old is None else old.current if decision.is_new and old.current else old.previous
    if previous and (record := ledger.record(previous)) and record.result.digest == release.digest:
        previous = None
    ownership.set_binding(store, old.name if old else name, number, previous)
    ledger.db.run("DELETE FROM withdrawn WHERE digest = ?", release.digest)
    if why.withdraws:
        ledger.db.run("INSERT OR IGNORE INTO withdrawn VALUES (?)", why.withdraws)
    if release.key and release.serial is not None:
        highest = ledger.db.value("SELECT serial FROM serials WHERE name = ? AND key = ?", name, release.key)
        if highest is None or release.serial > int(highest):
            row = (name, release.key, str(release.serial), release.digest)
            ledger.db.run("INSERT OR REPLACE INTO serials VALUES (?, ?, ?, ?)", *row)
    # Earlier deliveries of this model need no approval any more.
    query = "SELECT id FROM intakes WHERE digest = ? AND waiting AND verdict = 'held'"
    for earlier in map(ledger.record, ledger.db.column(query, release.digest)):
        if earlier and earlier.result.name.lower() == name.lower():
            ownership.supersede(store, earlier, number)
