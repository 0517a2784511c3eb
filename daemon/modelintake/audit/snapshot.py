"""The ledger at one moment, which every file of an export is made from."""

import socket
from typing import NamedTuple

from modelintake.core.results import Result
from modelintake.core.text import now
from modelintake.store.chain import Link
from modelintake.store.ledger import Ledger


class Snapshot(NamedTuple):
    host: str
    time: str
    head: str
    links: list[Link]
    installed: list[Result]
    waiting: frozenset[int]  # the intakes that are still in the quarantine


def take(ledger: Ledger) -> Snapshot:
    with ledger.consistent():
        return Snapshot(
            socket.gethostname(),
            now(),
            ledger.chain.last().head,
            list(ledger.chain.links()),
            [ledger.view(record) for record in ledger.current()],
            ledger.waiting_ids(),
        )
