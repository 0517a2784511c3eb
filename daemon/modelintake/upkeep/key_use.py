"""What the ledger knows of each trusted key: when it came, and how many stored models rest on it."""

from collections import Counter

from modelintake.core.evidence import Trust
from modelintake.core.results import KeyUse
from modelintake.policy import vouching
from modelintake.store.ledger import Ledger
from modelintake.trust.store import TrustStore


def key_use(ledger: Ledger, store: TrustStore) -> dict[str, KeyUse]:
    """By fingerprint."""
    trust, installed, previous = store.trust, Counter[str](), Counter[str]()
    for binding in ledger.bindings():
        for counts, number in ((installed, binding.current), (previous, binding.previous)):
            counts.update(_keys_under(ledger, number, trust) if number else ())
    recorded = [(event.time, event.detail.get("changes", ())) for event in ledger.chain.of_kind("trust")]
    added: dict[str, str] = {}
    for time, lines in [*((change.time, change.lines) for change in store.log if change.time), *recorded]:
        for key in store.keys:
            if any(f": {key.kind} {key.fingerprint}" in line for line in lines):
                added[key.fingerprint] = min(time, added.get(key.fingerprint, time))
    marks = (key.fingerprint for key in store.keys)
    return {mark: KeyUse(added.get(mark), installed[mark], previous[mark]) for mark in marks}


def _keys_under(ledger: Ledger, number: int, trust: Trust) -> set[str]:
    """The keys that vouched for it. Where none did, those that signed it: a revocation takes it out too."""
    facts = ledger.facts(number)
    signed = facts.original or facts
    keys = [*vouching.standing_vouchers(signed, trust, ledger.history(facts)).values()] or [
        key for one in signed.vouching.signatures if (key := trust.key(one.key)) and key.state != "revoked"
    ]
    return {key.fingerprint for key in keys}
