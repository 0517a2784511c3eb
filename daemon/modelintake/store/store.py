"""An open root: its folders, its ledger, its locks, and the one way to change what it keeps.

A change has three steps. The files that it will add are listed as strays. They are made durable. Then one
transaction gives them an owner. Whatever is killed and when, sweeping the strays that have no owner leaves
the files and the ledger in agreement.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Self

from modelintake.core import limits
from modelintake.core.errors import Failure, UsageError
from modelintake.store.blobs import MODELS, BlobStore
from modelintake.store.chain import Link
from modelintake.store.ledger import Ledger
from modelintake.system import locks
from modelintake.system.files import remove_tree, sync_folder
from modelintake.system.root import Root

_RESERVE_BYTES = 4 * limits.MIB


def lay_out(root: Root) -> None:
    """Make the state's folders. Those that exist keep the owner and mode that they were given."""
    modes = {root.state: 0o755, root.models: 0o750, root.runtimes: 0o750}
    modes |= dict.fromkeys((root.private, root.blobs, root.quarantine, root.staging), 0o700)
    for folder, mode in modes.items():
        if not folder.is_dir():
            folder.mkdir(mode, exist_ok=True)
            folder.chmod(mode)
            sync_folder(folder.parent)


class Store:
    def __init__(self, root: Root, actor: str, witness: Callable[[Link], None] | None = None) -> None:
        """`witness` is shown each event once it is durable, so that a copy of the head lives elsewhere."""
        if not root.state.is_dir():
            raise UsageError(f"{root.config} is not set up. Run `modelintake init` first.")
        if not root.ledger.exists():
            lay_out(root)
            if any(root.blobs.iterdir()) or any(root.quarantine.iterdir()):
                raise UsageError(
                    f"The ledger {root.ledger} is gone, and models are still stored. Restore it from a "
                    f"backup, or move {root.state} away to start afresh."
                )
        self.root, self.actor, self._witness = root, actor, witness
        self.ledger = Ledger(root)
        self.blobs = BlobStore(root)
        lay_out(root)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.ledger.close()

    def lock(self, name: str, waiting: Callable[[], None] | None = None) -> AbstractContextManager[None]:
        return locks.hold(self.root.private / f"{name}.lock", waiting)

    @contextmanager
    def intake_lock(self, waiting: Callable[[], None] | None = None) -> Iterator[None]:
        """Intakes never interleave, and each starts with empty staging."""
        with self.lock("intake", waiting):
            self._clear_staging()
            self._keep_reserve()
            yield

    @contextmanager
    def commit_lock(self) -> Iterator[None]:
        """Held for a decision and its transaction, never for a copy."""
        with self.lock("commit"):
            try:
                yield
            finally:
                with suppress(OSError, Failure):  # the strays stay listed, and the next commit tries again
                    self._sweep()

    @contextmanager
    def change(self) -> Iterator[None]:
        """One transaction, whose events go to the witness."""
        with self.ledger.db.transaction():
            before = self.ledger.chain.last().seq
            yield
            added = list(self.ledger.chain.links(before)) if self._witness else []
        for link in added:
            assert self._witness
            self._witness(link)

    def note(self, kind: str, **fields: Any) -> None:
        """Add an event inside a change."""
        self.ledger.chain.append(kind, self.actor, **fields)

    def add_strays(self, strays: Iterable[tuple[str, str]]) -> None:
        with self.ledger.db.transaction():
            for area, name in strays:
                self.ledger.db.run("INSERT OR IGNORE INTO strays VALUES (?, ?)", area, name)

    def recover(self) -> None:
        """Clear up after a crash. Safe at any time: it leaves a running intake's staging alone."""
        with locks.attempt(self.root.private / "intake.lock") as idle:
            if idle:
                self._clear_staging()
        with self.commit_lock():
            pass

    def spend_reserve(self) -> None:
        """Deleting has to be recorded first, and on a full disk that takes room that was put by."""
        (self.root.private / "reserve").unlink(missing_ok=True)

    def _keep_reserve(self) -> None:
        reserve = self.root.private / "reserve"
        if not reserve.exists() or reserve.stat().st_size < _RESERVE_BYTES:
            with suppress(OSError), reserve.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)

    def _clear_staging(self) -> None:
        for leftover in self.root.staging.iterdir():
            remove_tree(leftover)

    def _sweep(self) -> None:
        ledger = self.ledger
        self.blobs.tidy()
        if strays := ledger.db.run("SELECT area, name FROM strays"):
            self.blobs.discard(
                (area, name)
                for area, name in strays
                if not (ledger.model(name) if area == MODELS else ledger.is_kept(area, name))
            )
            ledger.db.run("DELETE FROM strays")
