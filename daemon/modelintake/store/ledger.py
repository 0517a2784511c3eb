"""What the ledger knows. Changes that involve files go through `store.py`."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from modelintake.core.findings import Verdict, finding, tidy
from modelintake.core.results import Model, Registered, Registration, Result
from modelintake.policy.facts import Facts, History, Release
from modelintake.store.chain import Chain
from modelintake.store.database import Database
from modelintake.system.root import Root

_PAGE = 200


class Record(NamedTuple):
    """An intake as it was last decided."""

    id: int
    delivery: int
    result: Result
    waiting: bool  # held or quarantined, with its copy still in the quarantine


class Binding(NamedTuple):
    name: str
    current: int | None  # None after a revocation, when only `rollback` has use for the name
    previous: int | None


def encode(value: object) -> str:
    return msgspec.json.encode(value).decode()


class Ledger:
    def __init__(self, root: Root, *, read_only: bool = False) -> None:
        self.root = root
        self.db = Database(root.ledger, read_only=read_only)
        self.chain = Chain(self.db)

    def close(self) -> None:
        self.db.close()

    # Intakes

    def record(self, number: int) -> Record | None:
        return next(self._records("id = ?", number), None) if 0 < number < 2**63 else None

    def records(self) -> Iterator[Record]:
        return self._records("1")

    def delivered(self, delivery: int) -> list[Record]:
        return list(self._records("delivery = ?", delivery))

    def waiting(self, verdict: Verdict) -> Iterator[Record]:
        return self._records("waiting = 1 AND verdict = ?", verdict.value)

    def latest(self, count: int, verdict: Verdict) -> list[Record]:
        """The newest intakes that are waiting with this verdict."""
        newest = "SELECT id FROM intakes WHERE waiting = 1 AND verdict = ? ORDER BY id DESC LIMIT ?"
        return list(self._records(f"id IN ({newest})", verdict.value, count))

    def last_named(self, name: str) -> Record | None:
        query = "SELECT max(id) FROM intakes WHERE json_extract(result, '$.name') = ? COLLATE NOCASE"
        return self.record(self.db.value(query, name) or 0)

    def counts(self) -> dict[str, int]:
        waiting = dict(
            self.db.run("SELECT verdict, count(*) FROM intakes WHERE waiting = 1 GROUP BY verdict")
        )
        return {
            "installed": self.db.value("SELECT count(current) FROM names"),
            "held": waiting.get(Verdict.HELD, 0),
            "quarantined": waiting.get(Verdict.QUARANTINED, 0),
            "damaged": self.db.value("SELECT count(*) FROM models WHERE damaged"),
        }

    def facts(self, number: int) -> Facts:
        return msgspec.json.decode(
            self.db.value("SELECT facts FROM intakes WHERE id = ?", number), type=Facts
        )

    def _records(self, condition: str, *values: object) -> Iterator[Record]:
        query = f"SELECT id, delivery, result, waiting FROM intakes WHERE id > ? AND {condition} ORDER BY id"
        after = 0
        while rows := self.db.run(f"{query} LIMIT {_PAGE}", after, *values):
            for number, delivery, result, waiting in rows:
                yield Record(number, delivery, msgspec.json.decode(result, type=Result), bool(waiting))
            after = rows[-1][0]

    def view(self, record: Record) -> Result:
        """The result as things stand now: where the model is, and which runtimes have it."""
        result = record.result
        if result.verdict is not Verdict.ACCEPTED or result.digest is None:
            return result
        if self.digest_under(result.name) != result.digest:
            gone = finding("uninstalled", f"it is no longer installed as {result.name}")
            files = tuple(replace(file, installed=False) for file in result.files)
            return replace(result, findings=(gone, *result.findings), files=files)
        if self.is_damaged(result.digest):
            return replace(
                result, findings=(finding("damaged", "its stored copy is damaged"), *result.findings)
            )
        ours = [r for r in self.registrations(result.name) if r.digest == result.digest]
        return replace(
            result,
            path=str(self.root.models / result.digest),
            registered=tuple(Registered(r.runtime, r.alias) for r in ours if r.state == "registered"),
            findings=tidy([*result.findings, *(item for r in ours for item in r.findings)]),
        )

    # Names and models

    def binding(self, name: str) -> Binding | None:
        rows = self.db.run("SELECT name, current, previous FROM names WHERE name = ?", name)
        return Binding(*rows[0]) if rows else None

    def bindings(self) -> list[Binding]:
        return [
            Binding(*row) for row in self.db.run("SELECT name, current, previous FROM names ORDER BY name")
        ]

    def current(self) -> list[Record]:
        """The intake that stands for each installed name."""
        return sorted(self._records("id IN (SELECT current FROM names)"), key=lambda r: r.result.name.lower())

    def untried(self) -> list[str]:
        """The installed names whose model never went through a trial."""
        return self.db.column(
            "SELECT name FROM names JOIN intakes ON id = current "
            "WHERE json_extract(result, '$.trial.outcome') = 'not-tried' ORDER BY name"
        )

    def digest_under(self, name: str) -> str | None:
        query = "SELECT digest FROM names JOIN intakes ON id = current WHERE name = ?"
        digest: str | None = self.db.value(query, name)
        return digest

    def model(self, digest: str) -> Model | None:
        stored = self.db.value("SELECT model FROM models WHERE digest = ?", digest)
        return self._model(stored) if stored else None

    def is_damaged(self, digest: str) -> bool:
        return bool(self.db.value("SELECT damaged FROM models WHERE digest = ?", digest))

    def installed(self) -> list[Model]:
        """What the runtimes should have."""
        rows = self.db.run(
            "SELECT name, model FROM names JOIN intakes ON id = current JOIN models USING (digest) "
            "WHERE NOT damaged ORDER BY name"
        )
        return [replace(self._model(stored), name=name) for name, stored in rows]

    def _model(self, stored: str) -> Model:
        model = msgspec.json.decode(stored, type=Model)
        return replace(model, path=str(self.root.models / model.digest))  # a root may be moved or restored

    def history(self, facts: Facts) -> History:
        signed = facts.original or facts
        serials = self.db.run("SELECT digest, key, serial FROM serials WHERE name = ?", facts.name)
        names = "SELECT name FROM names JOIN intakes ON id = current WHERE digest = ? ORDER BY name"
        vouchers = "SELECT key FROM vouchers WHERE digest = ?"
        binding = self.binding(facts.name)
        return History(
            current=self._release(binding.current) if binding and binding.current else None,
            highest=tuple(Release(digest, key, int(serial)) for digest, key, serial in serials),
            installed_as=tuple(self.db.column(names, facts.digest)),
            withdrawn=bool(self.db.value("SELECT 1 FROM withdrawn WHERE digest = ?", facts.digest)),
            digest_vouchers=frozenset(self.db.column(vouchers, signed.digest)),
            weights_vouchers=frozenset(self.db.column(vouchers, signed.weights_digest)),
        )

    def _release(self, number: int) -> Release:
        return msgspec.json.decode(
            self.db.value("SELECT release FROM intakes WHERE id = ?", number), type=Release
        )

    # Kept files

    def kept(self, number: int) -> dict[str, str]:
        """For each SHA-256 that this intake keeps, the area that it is in."""
        return dict(self.db.run("SELECT sha256, area FROM kept WHERE intake = ?", number))

    def area_size(self, area: str) -> int:
        query = "SELECT total(size) FROM (SELECT DISTINCT sha256, size FROM kept WHERE area = ?)"
        return int(self.db.value(query, area))

    def has_quarantined(self, number: int) -> bool:
        return bool(self.db.value("SELECT 1 FROM kept WHERE intake = ? AND area = 'quarantine'", number))

    def is_kept(self, area: str, sha256: str) -> bool:
        return bool(self.db.value("SELECT 1 FROM kept WHERE area = ? AND sha256 = ? LIMIT 1", area, sha256))

    # Registrations

    def registrations(self, name: str | None = None) -> list[Registration]:
        rows = (
            self.db.column("SELECT registration FROM registrations WHERE name = ? ORDER BY runtime", name)
            if name
            else self.db.column("SELECT registration FROM registrations ORDER BY name, runtime")
        )
        return [msgspec.json.decode(row, type=Registration) for row in rows]

    def pending(self) -> dict[tuple[str, str], list[str]]:
        """For each runtime and its address, the names that it has yet to add or to remove."""
        behind: dict[tuple[str, str], list[str]] = {}
        query = (
            "SELECT runtime, target, name FROM registrations WHERE json_extract(registration, '$.state') = ?"
        )
        for runtime, target, name in self.db.run(query, "pending"):
            behind.setdefault((runtime, target), []).append(name)
        return behind

    def put_registration(self, registration: Registration) -> None:
        key = (registration.runtime, registration.target, registration.name)
        self.db.run("INSERT OR REPLACE INTO registrations VALUES (?, ?, ?, ?)", *key, encode(registration))

    def drop_registration(self, registration: Registration) -> None:
        key = (registration.runtime, registration.target, registration.name)
        self.db.run("DELETE FROM registrations WHERE runtime = ? AND target = ? AND name = ?", *key)
