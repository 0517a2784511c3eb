"""Recording each change of trust, and taking out what it no longer allows."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from msgspec.structs import replace

from modelintake.core import text
from modelintake.core.evidence import Level, Trust
from modelintake.core.findings import Finding, Verdict, tidy
from modelintake.core.results import Withdrawal
from modelintake.policy import vouching
from modelintake.policy.approving import numbered
from modelintake.policy.facts import Release
from modelintake.runtimes.rows import whereabouts
from modelintake.store import aliases, ownership, trust_log
from modelintake.store.blobs import BLOBS, QUARANTINE
from modelintake.store.ledger import Ledger, Record
from modelintake.store.store import Store
from modelintake.trust.store import INHERITED, Change


class Revoked(NamedTuple):
    name: str
    record: Record
    previous: bool  # it is only kept for `rollback`
    reasons: list[Finding]


def enforce(store: Store) -> list[Withdrawal]:
    """Record each new change of trust in its maker's name, in one transaction with its withdrawals.

    The runtimes are not told here.
    """
    ledger = store.ledger
    with ExitStack() as stack, store.commit_lock():
        since = ledger.chain.last().seq
        trust_store, changes = trust_log.checked(ledger)
        if any(change.revoked or change.denied for change in changes):
            stack.enter_context(store.on_reserve())
        for number, change in enumerate(changes, 1):
            if change.id == INHERITED:
                change = replace(change, lines=trust_log.unrecorded(ledger, trust_store))
            _enforce(store, change, trust_store.trust_without(changes[number:]))
    store.keep_reserve()
    return withdrawn_since(ledger, since)


def revoked(ledger: Ledger, trust: Trust, newly_denied: Sequence[str]) -> Iterator[Revoked]:
    """Each stored model that this trust does not allow."""
    if not (trust.denied or trust.has_revocations):
        return
    for name, record, previous in _bound(ledger):
        facts = ledger.facts(record.id)
        if reasons := vouching.withdrawals(facts, trust, ledger.history(facts), frozenset(newly_denied)):
            yield Revoked(name, record, previous, reasons)


def withdrawn_since(ledger: Ledger, seq: int) -> list[Withdrawal]:
    """What was revoked after this event, whichever process did it."""
    emptied = {name for name, current, previous in ledger.bindings() if previous and not current}
    return [
        Withdrawal(
            e.result,
            e.detail["previous"],
            tuple(e.detail["runtimes"]),
            tuple(e.detail["unseen"]),
            aliases=tuple(e.detail.get("aliases", ())),
            can_roll_back=e.result.name in emptied,
        )
        for e in ledger.chain.of_kind("revoke", seq)
        if e.result and e.detail
    ]


def _bound(ledger: Ledger) -> Iterator[tuple[str, Record, bool]]:
    for name, current, previous in ledger.bindings():
        for record in filter(None, (ledger.record(current or 0), ledger.record(previous or 0))):
            yield name, record, record.id != current


def _enforce(store: Store, change: Change, trust: Trust) -> None:
    ledger, takes_away = store.ledger, bool(change.revoked or change.denied)
    cases = list(revoked(ledger, trust, change.denied)) if takes_away else []
    blobs = {sha256 for case in cases for sha256 in ownership.stored_files(store, case.record)}
    store.add_strays((QUARANTINE, sha256) for sha256 in blobs)
    paths = {sha256: store.blobs.path(BLOBS, sha256) for sha256 in blobs}
    store.blobs.put(QUARANTINE, {sha256: path for sha256, path in paths.items() if path.exists()})
    with store.change():
        if change.actor or change.lines:  # most of a store of format 1 is in the ledger already
            detail = {
                "changes": change.lines,
                "made": change.time,
                "update": change.update,
                "reset": change.replaces is not None,
                "other_forms": _other_forms(change, trust),
            }
            detail = {key: value for key, value in detail.items() if value or key == "changes"}
            store.note("trust", actor=change.actor, reason=change.reason, detail=detail)
        for case in cases:
            ownership.quarantine(store, case.record)
        for case in cases:
            _withdraw(store, case, change)
        for _, record, _ in list(_bound(ledger)) if change.revoked else ():
            _restate(store, record, trust, change)
        ledger.set_mark(trust_log.MARK, change.id)


def _other_forms(change: Change, trust: Trust) -> dict[str, str]:
    """Another box may know a revoked ECDSA key by its other fingerprint."""
    if not (keys := [key for key in trust.keys if key.fingerprint in change.revoked]):
        return {}
    from modelintake.signatures.bundle import other_fingerprint  # brings in cryptography

    return {key.fingerprint: other for key in keys if (other := other_fingerprint(key))}


def _withdraw(store: Store, case: Revoked, change: Change) -> None:
    ledger, record, old = store.ledger, case.record, case.record.result
    result = replace(
        old,
        verdict=Verdict.QUARANTINED,
        evidence=Level.NONE if old.evidence is Level.SIGNED else old.evidence,
        findings=tidy([*case.reasons, *old.findings]),
        files=tuple(replace(file, installed=False) for file in old.files),
        time=text.now(),
    )
    rows = (row for name in aliases.names_of(ledger.db, case.name) for row in ledger.registrations(name))
    runtimes, unseen = whereabouts(rows, old.digest)
    lapsed = [] if case.previous else [alias.name for _, alias in aliases.serving(ledger.db, case.name)]
    ownership.forget_files(store, record.id, BLOBS)
    binding = ledger.binding(case.name)
    assert binding
    current, previous = (None if number == record.id else number for number in binding[1:])
    ownership.set_binding(store, case.name, current, previous)
    detail = {"previous": case.previous, "runtimes": runtimes, "unseen": unseen, "aliases": lapsed}
    result = numbered(result, record.id)
    ownership.write_result(store, result, "revoke", actor=change.actor, reason=change.reason, detail=detail)


def _restate(store: Store, record: Record, trust: Trust, change: Change) -> None:
    """A model that outlives its signer's key is put down to a key that still vouches for it."""
    ledger, result = store.ledger, record.result
    if not trust.is_revoked(ledger.release(record.id).key or ""):
        return
    facts = ledger.facts(record.id)
    for mark, other in list(vouching.standing_vouchers(facts, trust, ledger.history(facts)).items())[:1]:
        result = replace(result, signer=other.signer, key=mark, serial=None, repo=None, commit=None)
        result = replace(result, aliases=(), revisions=())
        if record.id in (binding.current for binding in ledger.bindings()):
            aliases.forget(ledger.db, result.name, only_claimed=True)
        ownership.set_release(store, record.id, Release(result.digest or "", mark))
        ownership.write_result(store, result, "vouch", actor=change.actor, reason=change.reason)
