"""The ledger's SQLite file: its tables, its version, and transactions."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from modelintake.core.errors import Failure, UsageError

# The version of everything under the state folder. Each later one adds a script that upgrades the last.
_MIGRATIONS = (
    """
    CREATE TABLE events (
        seq INTEGER PRIMARY KEY, kind TEXT NOT NULL, intake INTEGER, body TEXT NOT NULL, hash TEXT NOT NULL);
    CREATE INDEX events_by_intake ON events (intake);
    CREATE INDEX events_by_kind ON events (kind);
    CREATE TRIGGER events_stay BEFORE DELETE ON events BEGIN SELECT RAISE(ABORT, 'append only'); END;
    CREATE TRIGGER events_hold BEFORE UPDATE ON events BEGIN SELECT RAISE(ABORT, 'append only'); END;

    -- `mark` sums up the files, the policy and the trust. It is set once every model has a verdict.
    CREATE TABLE deliveries (id INTEGER PRIMARY KEY, time TEXT NOT NULL, source TEXT NOT NULL, mark TEXT);
    CREATE INDEX deliveries_by_mark ON deliveries (mark);

    -- The latest decision on each intake. The earlier ones are events.
    CREATE TABLE intakes (
        id INTEGER PRIMARY KEY, delivery INTEGER NOT NULL REFERENCES deliveries, digest TEXT,
        verdict TEXT NOT NULL, waiting INTEGER NOT NULL, release TEXT, result TEXT NOT NULL, facts TEXT);
    CREATE INDEX intakes_by_delivery ON intakes (delivery);
    CREATE INDEX intakes_by_digest ON intakes (digest);
    CREATE INDEX intakes_by_verdict ON intakes (waiting, verdict);

    CREATE TABLE models (digest TEXT PRIMARY KEY, damaged INTEGER NOT NULL, model TEXT NOT NULL);
    CREATE TABLE model_files (
        digest TEXT NOT NULL REFERENCES models ON DELETE CASCADE, path TEXT NOT NULL, sha256 TEXT NOT NULL,
        PRIMARY KEY (digest, path));
    CREATE INDEX model_files_by_hash ON model_files (sha256);
    CREATE TABLE names (
        name TEXT PRIMARY KEY COLLATE NOCASE,
        current INTEGER REFERENCES intakes, previous INTEGER REFERENCES intakes);

    -- These three outlive a removal, so that an old or revoked model cannot come back as a stranger.
    CREATE TABLE serials (
        name TEXT COLLATE NOCASE, key TEXT, serial TEXT NOT NULL, digest TEXT NOT NULL,
        PRIMARY KEY (name, key));
    CREATE TABLE vouchers (digest TEXT, key TEXT, PRIMARY KEY (digest, key));
    CREATE TABLE withdrawn (digest TEXT PRIMARY KEY);

    CREATE TABLE kept (
        intake INTEGER REFERENCES intakes, area TEXT, sha256 TEXT, size INTEGER NOT NULL,
        PRIMARY KEY (intake, area, sha256));
    CREATE INDEX kept_by_hash ON kept (area, sha256, size);
    -- Files that may have no owner. Only these are ever deleted, so a lost ledger deletes nothing.
    CREATE TABLE strays (area TEXT, name TEXT, PRIMARY KEY (area, name));

    CREATE TABLE registrations (
        runtime TEXT, target TEXT, name TEXT COLLATE NOCASE, registration TEXT NOT NULL,
        PRIMARY KEY (name, runtime, target));
    CREATE TABLE attempts (candidate TEXT PRIMARY KEY, count INTEGER NOT NULL);
    """,
)
VERSION = len(_MIGRATIONS)
_BUSY_SECONDS = 60


class Database:
    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self._path = path
        with self._translated():
            address = f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
            self._connection = sqlite3.connect(address, _BUSY_SECONDS, isolation_level=None, uri=True)
        try:
            self._prepare(read_only)
        except BaseException:
            self.close()
            raise

    def _prepare(self, read_only: bool) -> None:
        if (version := self.value("PRAGMA user_version")) > VERSION:
            raise UsageError(
                f"{self._path} was written by a newer release (format {version}; this one knows {VERSION}). "
                "It was left untouched. Install the newer modelintake."
            )
        # A rollback journal and not WAL, because WAL needs room even to read, and disks fill up.
        self.run("PRAGMA synchronous = EXTRA")
        self.run("PRAGMA foreign_keys = ON")
        if version < VERSION and not read_only:
            with self.transaction():
                for script in _MIGRATIONS[self.value("PRAGMA user_version") :]:
                    for statement in script.split(";\n"):
                        self.run(statement)
                self.run(f"PRAGMA user_version = {VERSION}")

    def close(self) -> None:
        self._connection.close()

    def run(self, statement: str, *values: object) -> list[Any]:
        with self._translated():
            return self._connection.execute(statement, values).fetchall()

    def column(self, statement: str, *values: object) -> list[Any]:
        return [row[0] for row in self.run(statement, *values)]

    def value(self, statement: str, *values: object) -> Any:
        return next(iter(self.column(statement, *values)), None)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. One inside another joins it."""
        if self._connection.in_transaction:
            yield
            return
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.run("COMMIT")
        finally:
            with self._translated():
                self._connection.rollback()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                raise OSError(errno.ENOSPC, "No space left on device", str(self._path)) from error
            raise Failure(
                "internal-error",
                f"the ledger {self._path} could not be used: {error}",
                fix="Check the disk and its free space, then run `modelintake verify`.",
            ) from error
