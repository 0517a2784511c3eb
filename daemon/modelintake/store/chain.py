"""The ledger's events. Each one's hash covers the one before, so the last hash stands for them all."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from modelintake import __version__
from modelintake.core.results import Result
from modelintake.core.text import now
from modelintake.store import records
from modelintake.store.database import Database

START = "0" * 64
_PAGE = 500


class Event(Struct, frozen=True, kw_only=True):
    seq: int
    time: str  # by the box's clock, for people; order comes from `seq`
    kind: str
    actor: str
    version: str
    policy: str | None = None  # a hash of the policy that was in force
    intake: int | None = None
    reason: str | None = None  # in the actor's own words
    result: Result | None = None
    detail: dict[str, Any] = {}


class Link(NamedTuple):
    """An event as it is stored. The hash is of these exact bytes."""

    seq: int
    body: str
    hash: str

    @property
    def event(self) -> Event:
        return msgspec.json.decode(self.body, type=Event)

    @property
    def head(self) -> str:
        return f"{self.seq}:{self.hash}"


def link_hash(previous: str, body: str) -> str:
    return hashlib.sha256(f"{previous}\n{body}".encode()).hexdigest()


def first_break(links: Iterable[Link]) -> int | None:
    """The number of the first event that is missing or does not follow from the one before."""
    previous = START
    for expected, link in enumerate(links, 1):
        if link.seq != expected or link.hash != link_hash(previous, link.body):
            return expected
        previous = link.hash
    return None


class Chain:
    def __init__(self, database: Database) -> None:
        self._db = database

    def last(self) -> Link:
        rows = self._db.run("SELECT seq, body, hash FROM events ORDER BY seq DESC LIMIT 1")
        return Link(*rows[0]) if rows else Link(0, "", START)

    def append(self, kind: str, actor: str, **fields: Any) -> None:
        with self._db.transaction():
            last = self.last()
            if fields.get("result"):
                fields["result"] = records.stored(fields["result"])
            event = Event(seq=last.seq + 1, time=now(), kind=kind, actor=actor, version=__version__, **fields)
            body = msgspec.json.encode(event).decode()
            row = (event.seq, kind, event.intake, body, link_hash(last.hash, body))
            self._db.run("INSERT INTO events VALUES (?, ?, ?, ?, ?)", *row)

    def links(self, after: int = 0) -> Iterator[Link]:
        """A page at a time, so that a long walk never holds up a commit."""
        query = "SELECT seq, body, hash FROM events WHERE seq > ? ORDER BY seq LIMIT ?"
        while rows := self._db.run(query, after, _PAGE):
            yield from map(Link._make, rows)
            after = rows[-1][0]

    def event(self, seq: int) -> Event:
        return Link(*self._db.run("SELECT seq, body, hash FROM events WHERE seq = ?", seq)[0]).event

    def events(self, numbers: Sequence[int]) -> Iterator[Event]:
        """In the order given, and a page at a time."""
        query = "SELECT seq, body, hash FROM json_each(?) JOIN events ON seq = value ORDER BY key"
        for start in range(0, len(numbers), _PAGE):
            page = msgspec.json.encode(numbers[start : start + _PAGE]).decode()
            yield from (Link(*row).event for row in self._db.run(query, page))

    def about(self, intake: int) -> list[Event]:
        rows = self._db.run("SELECT seq, body, hash FROM events WHERE intake = ? ORDER BY seq", intake)
        return [Link(*row).event for row in rows]

    def first_about(self, intake: int) -> Event:
        """The event that made this intake."""
        return self.event(self._db.value("SELECT min(seq) FROM events WHERE intake = ?", intake))

    def of_kind(self, kind: str, after: int = 0) -> list[Event]:
        rows = self._db.run(
            "SELECT seq, body, hash FROM events WHERE kind = ? AND seq > ? ORDER BY seq", kind, after
        )
        return [Link(*row).event for row in rows]

    def last_of(self, kind: str) -> Event | None:
        rows = self._db.run(
            "SELECT seq, body, hash FROM events WHERE kind = ? ORDER BY seq DESC LIMIT 1", kind
        )
        return Link(*rows[0]).event if rows else None

    def hash_at(self, seq: int) -> str | None:
        found: str | None = self._db.value("SELECT hash FROM events WHERE seq = ?", seq)
        return found
