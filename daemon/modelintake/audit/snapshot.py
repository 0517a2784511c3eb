"""The ledger at one moment, which every file of an export is made from.

Events never change, so they are read when they are needed, and the ledger stays open to others meanwhile.
"""

import socket
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from modelintake.audit.versions import KeysOf
from modelintake.core.results import Result
from modelintake.core.text import now
from modelintake.store import signers
from modelintake.store.chain import Chain, Event, Link
from modelintake.store.ledger import Ledger
from modelintake.store.views import view


class Events:
    """The events up to one of them. It can be gone through any number of times."""

    def __init__(self, chain: Chain, last: int) -> None:
        self._chain, self._last = chain, last

    def links(self) -> Iterator[Link]:
        return takewhile(lambda link: link.seq <= self._last, self._chain.links())

    def at(self, numbers: Sequence[int]) -> Iterator[Event]:
        return self._chain.events(numbers)

    def __iter__(self) -> Iterator[Event]:
        return (link.event for link in self.links())


class Snapshot(NamedTuple):
    host: str
    time: str
    head: str
    events: Events
    installed: list[Result]
    waiting: frozenset[int]  # the intakes that are still in the quarantine
    keys_of: KeysOf


def take(ledger: Ledger) -> Snapshot:
    with ledger.consistent():
        last = ledger.chain.last()
        return Snapshot(
            socket.gethostname(),
            now(),
            last.head,
            Events(ledger.chain, last.seq),
            [view(ledger, record) for record in ledger.current()],
            ledger.waiting_ids(),
            partial(signers.keys_of, ledger.db),
        )
