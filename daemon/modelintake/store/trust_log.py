"""The trust store as the ledger sees it: whether it is the one that was recorded, and what is new in it."""

import re
from typing import NamedTuple

from modelintake.store.ledger import Ledger
from modelintake.trust.store import INHERITED, Change, TrustStore, damaged, load_store

MARK = "trust"

_TAKEN_AWAY = re.compile(r"denied (?P<digest>[0-9a-f]{64})|revoked (?:\S+: \S+|the key) (?P<key>[^\s,]+).*")


class TakenAway(NamedTuple):
    revoked: set[str]
    denied: set[str]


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
        revoked, denied = taken_away(ledger)
        is_behind |= not (revoked <= store.revoked and denied <= set(store.denied))
    if is_behind and not was_reset:
        raise damaged(folder, "lacks changes that the ledger has recorded")
    return store, store.log[ids.index(mark) + 1 if mark in ids else 0 :]


def taken_away(ledger: Ledger) -> TakenAway:
    """Every revocation and denial that the ledger has recorded."""
    lines = (line for event in ledger.chain.of_kind("trust") for line in event.detail.get("changes", ()))
    found = list(filter(None, map(_TAKEN_AWAY.fullmatch, lines)))
    return TakenAway(
        {one["key"] for one in found if one["key"]}, {one["digest"] for one in found if one["digest"]}
    )
