"""What the ledger knows of each trusted key: when it came, and how many installed models rest on it."""

from collections import Counter

from modelintake.core.results import KeyUse
from modelintake.policy import vouching
from modelintake.store.ledger import Ledger
from modelintake.trust.store import TrustStore


def key_use(ledger: Ledger, store: TrustStore) -> dict[str, KeyUse]:
    """By fingerprint. A model rests on each key that vouched for it and is not revoked."""
    trust, models = store.trust, Counter[str]()
    for record in ledger.current():
        facts = ledger.facts(record.id)
        vouchers = vouching.standing_vouchers(facts, trust, ledger.history(facts))
        models.update({key.fingerprint for key in vouchers.values()})
    recorded = [(event.time, event.detail.get("changes", ())) for event in ledger.chain.of_kind("trust")]
    added: dict[str, str] = {}
    for time, lines in [*((change.time, change.lines) for change in store.log if change.time), *recorded]:
        for key in store.keys:
            if any(f": {key.kind} {key.fingerprint}" in line for line in lines):
                added[key.fingerprint] = min(time, added.get(key.fingerprint, time))
    return {
        key.fingerprint: KeyUse(added.get(key.fingerprint), models[key.fingerprint]) for key in store.keys
    }
