"""What the ledger knows. Changes that involve files go through `store.py`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from modelintake.core import revisions
from modelintake.core.errors import Damaged, Failure, UsageError
from modelintake.core.evidence import Level
from modelintake.core.findings import Verdict
from modelintake.core.model import Staged
from modelintake.core.results import Lingering, Model, Registration, Result
from modelintake.policy.facts import Facts, History, Release
from modelintake.store import aliases, lineage, published, records, schema
from modelintake.store.chain import Chain
from modelintake.store.database import Database
from modelintake.system.root import Root

_PAGE = 200
_TRIED_ON = "json_extract(result, '$.trial.task')"
# Of an intake, as a JSON list. A record of format 1 has at most a signed commit, among its facts.
_REVISIONS = (
    "coalesce(json_extract(result, '$.revisions'), "
    "(SELECT json_array(json_extract(value, '$.package.commit')) "
    "FROM json_each(facts, '$.vouching.signatures') "
    "WHERE json_extract(value, '$.key') = json_extract(release, '$.key')))"
)
_UNTOLD = "It has not been told yet."
_TELL = "Start the daemon, or run `modelintake verify`."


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


class KeptFile(NamedTuple):
    area: str
    sha256: str
    size: int
    intake: int  # the first that keeps it


def was_used(root: Root) -> bool:
    """Whether this state folder has had a ledger."""
    with suppress(OSError):
        if root.ledger.exists() or root.reserve.exists():
            return True
    return any(
        folder.is_dir() and any(folder.iterdir()) for folder in (root.blobs, root.quarantine, root.models)
    )


def lost(root: Root, cause: str) -> Damaged:
    folders = "`systemd-tmpfiles --create modelintake.conf` and " * root.is_system
    return Damaged(
        "the ledger",
        f"The ledger {root.ledger} {cause}, so this box admits no model and adds no trust.",
        f"Restore it from a backup, with the daemon stopped. To start afresh on purpose, move {root.state} "
        f"away, run {folders}`modelintake init`, and take the old models out of each runtime.",
    )


def _read_revisions(stored: str | None) -> tuple[str, ...]:
    found = msgspec.json.decode(stored or "[]", type=list[str | None])
    return revisions.usable(*revisions.split(filter(None, found))) if found else ()


class Ledger:
    def __init__(self, root: Root, actor: str | None = None) -> None:
        """An older format is migrated in the actor's name. With no actor, nothing is ever written.

        Raises Damaged if the ledger is lost.
        """
        self.root = root
        if not root.ledger.exists():
            if was_used(root):
                raise lost(root, "is gone")
            raise UsageError(f"{root.config} is not set up. Run `modelintake init` first.")
        try:
            self.db = Database(root.ledger)
            self.chain = Chain(self.db)
            version = self.db.version
            self._require_whole(version)
        except Failure as error:
            raise lost(root, f"cannot be read ({error.__cause__})") from error
        if version < schema.VERSION:
            from modelintake.store.migration import migrate

            if actor is None:
                self.db.detach()
            migrate(self.db, root, actor or "")
        if actor is None:
            self.db.run("PRAGMA query_only = ON")

    def require_present(self) -> None:
        """Raise Damaged if the file was lost after it was opened."""
        if not self.root.ledger.exists():
            raise lost(self.root, "is gone")
        try:
            self._require_whole(self.db.version)
        except Failure as error:
            raise lost(self.root, f"cannot be read ({error.__cause__})") from error

    def _require_whole(self, version: int) -> None:
        if version > schema.VERSION:
            raise UsageError(
                f"{self.root.ledger} was written by a newer release (format {version}; this one knows "
                f"{schema.VERSION}). It was left untouched. Install the newer modelintake."
            )
        # Format 1 could be made with no event, by a command that ran before `init`.
        if not version or not (
            self.chain.last().seq or (version == 1 and not self.db.value("SELECT 1 FROM intakes"))
        ):
            raise lost(self.root, "is empty")

    def consistent(self) -> AbstractContextManager[None]:
        """No commit falls between the reads in this block."""
        return self.db.transaction(write=False)

    def integrity(self) -> str | None:
        """What SQLite finds wrong with the file."""
        found = str(self.db.value("PRAGMA quick_check"))
        return None if found == "ok" else found

    def mark(self, name: str) -> str | None:
        value: str | None = self.db.value("SELECT value FROM marks WHERE name = ?", name)
        return value

    def set_mark(self, name: str, value: str) -> None:
        self.db.run("INSERT OR REPLACE INTO marks VALUES (?, ?)", name, value)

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
            "damaged": self.db.value("SELECT count(DISTINCT digest) FROM models WHERE damaged"),
        }

    def verdict_counts(self) -> dict[str, int]:
        return dict(self.db.run("SELECT verdict, count(*) FROM intakes GROUP BY verdict"))

    def waiting_ids(self) -> frozenset[int]:
        return frozenset(self.db.column("SELECT id FROM intakes WHERE waiting"))

    def facts(self, number: int) -> Facts:
        return records.load(self.db.value("SELECT facts FROM intakes WHERE id = ?", number), Facts)

    def staged(self, number: int) -> Staged | None:
        """The files that came. An intake that failed has none."""
        stored = self.db.value("SELECT facts FROM intakes WHERE id = ?", number)
        return records.load(stored, Facts).staged if stored else None

    def release(self, number: int) -> Release:
        """Of an intake that was accepted."""
        return records.load(self.db.value("SELECT release FROM intakes WHERE id = ?", number), Release)

    def approval_of(self, result: Result) -> Result | None:
        """The result of the `approve` that this result's approval goes back to."""
        approved = (event.result for event in reversed(self.chain.of_kind("approve")))
        wanted = result.approval and (result.digest, result.approval.by, result.approval.reason)
        return next(
            (
                r
                for r in approved
                if r and r.approval and (r.digest, r.approval.by, r.approval.reason) == wanted
            ),
            None,
        )

    def _records(self, condition: str, *values: object) -> Iterator[Record]:
        query = f"SELECT id, delivery, result, waiting FROM intakes WHERE id > ? AND {condition} ORDER BY id"
        after = 0
        while rows := self.db.run(f"{query} LIMIT {_PAGE}", after, *values):
            for number, delivery, result, waiting in rows:
                yield Record(number, delivery, records.load(result, Result), bool(waiting))
            after = rows[-1][0]

    def revisions_of(self, name: str) -> tuple[str, ...]:
        query = f"SELECT {_REVISIONS} FROM names JOIN intakes ON id = current WHERE name = ?"
        return _read_revisions(self.db.value(query, name))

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
        """Of the model that has this name or alias."""
        query = "SELECT digest FROM names JOIN intakes ON id = current WHERE name = ?"
        digest: str | None = self.db.value(query, aliases.model_of(self.db, name) or name)
        return digest

    def model(self, tree: str) -> Model | None:
        return next(iter(self._models("tree = ?", tree)), None)

    def model_under(self, name: str) -> Model | None:
        """The model that the name holds, damaged or not."""
        held = "tree = (SELECT tree FROM names JOIN intakes ON id = current WHERE name = ?)"
        return next(iter(self._models(held, name)), None)

    def models_of(self, digest: str) -> list[Model]:
        return self._models("digest = ?", digest)

    def trees(self) -> list[str]:
        return self.db.column("SELECT tree FROM models")

    def is_damaged(self, tree: str) -> bool:
        return bool(self.db.value("SELECT damaged FROM models WHERE tree = ?", tree))

    def installed(self) -> list[Model]:
        """What the runtimes should have: each model under its own name, and then under each alias."""
        with self.consistent():
            others = aliases.serving(self.db)
            rows = self.db.run(
                f"SELECT name, tree, model, {_REVISIONS}, {_TRIED_ON} FROM names "
                "JOIN intakes ON id = current JOIN models USING (tree) WHERE NOT damaged ORDER BY name"
            )
        own = {
            name.lower(): replace(
                self._model(tree, stored), name=name, revisions=_read_revisions(asked_as), tried_on=task
            )
            for name, tree, stored, asked_as, task in rows
        }
        found = ((own.get(of.lower()), alias) for of, alias in others)
        return [*own.values(), *(replace(m, name=a.name, alias=a, alias_of=m.name) for m, a in found if m)]

    def _models(self, condition: str, value: str) -> list[Model]:
        rows = self.db.run(f"SELECT tree, model FROM models WHERE {condition} ORDER BY tree", value)
        return [self._model(*row) for row in rows]

    def _model(self, tree: str, stored: str) -> Model:
        return records.load_model(stored, self.root, tree)

    def history(self, facts: Facts) -> History:
        names = "SELECT name FROM names JOIN intakes ON id = current WHERE digest = ? ORDER BY name"
        previous = "SELECT 1 FROM names JOIN intakes ON id = previous WHERE digest = ?"
        query = "SELECT release, result FROM names JOIN intakes ON id = current WHERE name = ?"
        current = self.db.run(query, facts.name)
        result = records.load(current[0][1], Result) if current else None
        return History(
            current=records.load(current[0][0], Release) if current else None,
            evidence=result.evidence if result else Level.NONE,
            current_result=result,
            serials=lineage.serials(self.db, facts),
            installed_as=tuple(self.db.column(names, facts.digest)),
            relatives=lineage.relatives(self.db, facts),
            revisions=self.revisions_of(facts.name),
            names=aliases.uses(
                self.db, [facts.name, *(one.name for one in facts.inspection.mentions)], [facts.name]
            ),
            served=aliases.every_name(self.db) if facts.inspection.needs else (),
            is_previous=bool(self.db.value(previous, facts.digest)),
        )

    def has_earlier_edition(self, digest: str) -> bool:
        """Whether the box has this model, made of other files than today's rules would take."""
        return any(model.inspection.edition != "current" for model in self.models_of(digest))

    def has_seen(self, sha256: str) -> bool:
        return lineage.has_seen(self.db, sha256)

    # Kept files

    def kept(self, number: int) -> dict[str, str]:
        """For each SHA-256 that this intake keeps, the area that it is in."""
        return dict(self.db.run("SELECT sha256, area FROM kept WHERE intake = ?", number))

    def kept_files(self) -> list[KeptFile]:
        query = "SELECT area, sha256, size, min(intake) FROM kept GROUP BY area, sha256"
        return list(map(KeptFile._make, self.db.run(query)))

    def is_in_a_tree(self, sha256: str) -> bool:
        return bool(self.db.value("SELECT 1 FROM model_files WHERE sha256 = ?", sha256))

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
        return [records.load(row, Registration) for row in rows]

    def pending(self) -> dict[tuple[str, str], list[Registration]]:
        """For each runtime and its address, what it has yet to add or to remove."""
        behind: dict[tuple[str, str], list[Registration]] = {}
        query = (
            "SELECT registration FROM registrations WHERE json_extract(registration, '$.state') = 'pending'"
        )
        for row in (records.load(stored, Registration) for stored in self.db.column(query)):
            behind.setdefault((row.runtime, row.target), []).append(row)
        return behind

    def lingering(self) -> list[Lingering]:
        """Each model that a runtime may still serve, though it is removed, revoked, replaced or damaged."""
        query = (
            f"SELECT lower(name), models.digest FROM {aliases.EVERY_NAME} JOIN intakes ON id = current "
            "JOIN models USING (tree)"
        )
        with self.db.transaction(write=False):
            allowed, rows = dict(self.db.run(f"{query} WHERE NOT damaged")), self.registrations()
        found, anywhere = [], set(allowed.values())
        for row in rows:
            gone = [digest for digest in row.holds if digest != allowed.get(row.name.lower())]
            gone += [digest for digest in row.bases if digest not in anywhere]
            if gone:
                fix = row.findings[0].fix if row.cause and row.findings else _TELL
                found.append(
                    Lingering(row.runtime, row.target, row.name, tuple(gone), row.cause or _UNTOLD, fix)
                )
        return [*found, *published.lingering(self.root, allowed)]

    def put_registration(self, registration: Registration) -> None:
        key = (registration.runtime, registration.target, registration.name)
        old = self.db.value(
            "SELECT registration FROM registrations WHERE runtime = ? AND target = ? AND name = ?", *key
        )
        self.db.run(
            "INSERT OR REPLACE INTO registrations VALUES (?, ?, ?, ?)", *key, records.dump(registration, old)
        )

    def add_registration(self, registration: Registration) -> None:
        """Unless the name has one with that runtime already."""
        key = (registration.runtime, registration.target, registration.name)
        self.db.run(
            "INSERT OR IGNORE INTO registrations VALUES (?, ?, ?, ?)", *key, records.dump(registration)
        )

    def drop_registration(self, registration: Registration) -> None:
        key = (registration.runtime, registration.target, registration.name)
        self.db.run("DELETE FROM registrations WHERE runtime = ? AND target = ? AND name = ?", *key)
