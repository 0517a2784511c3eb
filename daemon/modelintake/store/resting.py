"""How many stored models rest on each key."""

from collections import Counter
from typing import NamedTuple

from modelintake.core.evidence import Trust
from modelintake.policy import vouching
from modelintake.store.ledger import Ledger
from modelintake.store.misfits import known_trust


class Resting(NamedTuple):
    """Each by the key's fingerprint."""

    installed: Counter[str]
    previous: Counter[str]  # the versions that are kept for `rollback`


def resting(ledger: Ledger) -> Resting:
    found, trust = Resting(Counter(), Counter()), known_trust(ledger)
    for binding in ledger.bindings():
        for counts, number in ((found.installed, binding.current), (found.previous, binding.previous)):
            counts.update(_keys_under(ledger, number, trust) if number else ())
    return found


def _keys_under(ledger: Ledger, number: int, trust: Trust) -> set[str]:
    """The keys that vouched for it. Where none did, those that signed it: a revocation takes it out too."""
    facts = ledger.facts(number)
    signed = facts.original or facts
    keys = [*vouching.standing_vouchers(signed, trust, ledger.history(facts)).values()] or [
        key for one in signed.vouching.signatures if (key := trust.key(one.key)) and key.state != "revoked"
    ]
    return {key.fingerprint for key in keys}
