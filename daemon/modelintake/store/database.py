"""The ledger's SQLite file: the connection, transactions, and errors in the product's terms."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from modelintake.core.errors import Failure

_BUSY_SECONDS = 60


class Database:
    def __init__(self, path: Path) -> None:
        """The file must exist."""
        self._path = path
        with self._translated():
            address = f"{path.absolute().as_uri()}?mode=rw"
            self._connection = sqlite3.connect(address, _BUSY_SECONDS, isolation_level=None, uri=True)
        try:
            # A rollback journal and not WAL, because WAL needs room even to read, and disks fill up.
            self.run("PRAGMA synchronous = EXTRA")
            self.run("PRAGMA foreign_keys = ON")
            self.run("PRAGMA secure_delete = ON")  # a name that is purged stays in no free page
        except BaseException:
            self.close()
            raise

    @property
    def version(self) -> int:
        found: int = self.value("PRAGMA user_version")
        return found

    def detach(self) -> None:
        """Go on with a copy in memory, so that nothing is written to the file."""
        copy = sqlite3.connect(":memory:", isolation_level=None)
        with self._translated():
            self._connection.backup(copy)
        self._connection.close()
        self._connection = copy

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
    def transaction(self, *, write: bool = True) -> Iterator[None]:
        """All or nothing. One inside another joins it."""
        if self._connection.in_transaction:
            yield
            return
        self.run("BEGIN IMMEDIATE" if write else "BEGIN")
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
