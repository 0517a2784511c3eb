"""The trust store as the ledger sees it: whether it is the one that was recorded, and what is new in it."""

import re
from typing import NamedTuple

from modelintake.core.evidence import KeyState
from modelintake.store.ledger import Ledger
from modelintake.trust.edits import differences
from modelintake.trust.store import EMPTY, INHERITED, Change, TrustStore, damaged, load_store

MARK = "trust"

_TAKEN_AWAY = re.compile(r"denied ([0-9a-f]{64})|(retired|revoked) (?:\S+: \S+|the key) ([^\s,]+).*")


class Recorded(NamedTuple):
    """What the ledger's events say that a trust store must not forget."""

    demoted: dict[str, KeyState]  # by fingerprint
    denied: set[str]
    serials: dict[str, int]  # by fingerprint: the highest of an update that was applied


def checked(ledger: Ledger) -> tuple[TrustStore, tuple[Change, ...]]:
    """The trust store, and the changes that the ledger has yet to record. Raises Damaged."""
    folder = ledger.root.trust
    mark = ledger.mark(MARK)  # first, because the store may be ahead of it and never behind
    store = load_store(folder)
    ids = [change.id for change in store.log]
    if not ids and (mark or ledger.chain.last_of("trust")):
        raise damaged(folder, "is gone")
    was_reset = bool(ids) and store.log[0].replaces == (mark or "")
    is_behind = bool(mark) and mark not in ids
    if mark in (None, INHERITED):  # format 1 had no log, so its events are compared
        demoted, denied, _ = recorded(ledger)
        revoked = {fingerprint for fingerprint, state in demoted.items() if state == "revoked"}
        is_behind |= not (revoked <= store.revoked and denied <= set(store.denied))
    if is_behind and not was_reset:
        raise damaged(folder, "lacks changes that the ledger has recorded")
    return store, store.log[ids.index(mark) + 1 if mark in ids else 0 :]


def unrecorded(ledger: Ledger, store: TrustStore) -> tuple[str, ...]:
    """The demotions that only the upgrade found in a store of format 1, as in a key's own revocation."""
    demoted, logged = recorded(ledger).demoted, {line for change in store.log for line in change.lines}
    lines = filter(None, map(_TAKEN_AWAY.fullmatch, differences(EMPTY, store)))
    return tuple(one[0] for one in lines if one[2] and demoted.get(one[3]) != one[2] and one[0] not in logged)


def recorded(ledger: Ledger) -> Recorded:
    known = Recorded({}, set(), {})
    for event in ledger.chain.of_kind("trust"):
        for found in filter(None, map(_TAKEN_AWAY.fullmatch, event.detail.get("changes", ()))):
            if found[1]:
                known.denied.add(found[1])
            else:
                known.demoted[found[3]] = "revoked" if found[2] == "revoked" else "retired"
        if update := event.detail.get("update"):
            known.serials[update["key"]] = max(update["serial"], known.serials.get(update["key"], -1))
    return known
