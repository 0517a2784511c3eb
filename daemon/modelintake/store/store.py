"""An open root: its folders, its ledger, its locks, and the one way to change what it keeps.

A change has three steps. The files that it will add are listed as strays. They are made durable. Then one
transaction gives them an owner. Whatever is killed and when, sweeping the strays that have no owner leaves
the files and the ledger in agreement.
"""

import errno
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Self

from modelintake.core import limits
from modelintake.core.errors import Failure
from modelintake.store.blobs import MODELS, BlobStore
from modelintake.store.chain import Link
from modelintake.store.database import Database
from modelintake.store.ledger import Ledger, was_used
from modelintake.system import locks, pulse
from modelintake.system.claims import Claims
from modelintake.system.files import keep_reserve, remove_tree, rename_durably, sync_folder
from modelintake.system.root import Root

_RESERVE_BYTES = 4 * limits.MIB
_CLEARING = "another modelintake process to clear up in staging"


def lay_out(root: Root) -> None:
    """Make the state's folders. Those that exist keep the owner and mode that they were given."""
    modes = {root.state: 0o755, root.models: 0o750, root.runtimes: 0o750}
    modes |= dict.fromkeys((root.private, root.blobs, root.quarantine, root.staging), 0o700)
    for folder, mode in modes.items():
        if not folder.is_dir():
            folder.mkdir(mode, exist_ok=True)
            folder.chmod(mode)
            sync_folder(folder.parent)


def create(root: Root, actor: str) -> None:
    """Give a new state folder its ledger, whole or not at all. One that has had a ledger is left alone."""
    from modelintake.store import migration

    if was_used(root):
        return
    lay_out(root)
    draft = root.private / "new-ledger.db"
    for leftover in root.private.glob(f"{draft.name}*"):
        leftover.unlink()
    draft.touch()
    with closing(Database(draft)) as db:
        migration.create(db, actor)
    rename_durably(draft, root.ledger)


class Store:
    def __init__(self, root: Root, actor: str, witness: Callable[[Link], None] | None = None) -> None:
        """`witness` is shown each event once it is durable, so that a copy of the head lives elsewhere."""
        self.root, self.actor, self._witness = root, actor, witness
        try:
            self.ledger = Ledger(root, actor)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            self.spend_reserve()  # on the migration
            self.ledger = Ledger(root, actor)
        self.blobs = BlobStore(root)
        lay_out(root)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.ledger.close()

    def lock(self, name: str, what: str) -> AbstractContextManager[None]:
        """A wait for it is said to be for `what`."""
        return locks.hold(self.root.private / f"{name}.lock", what)

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        """A folder in staging that is this intake's alone, and is gone afterwards."""
        self._clear_staging()
        self.keep_reserve()
        with ExitStack() as stack:
            with self.lock("staging", _CLEARING):
                folder = Path(tempfile.mkdtemp(prefix="intake-", dir=self.root.staging))
                stack.enter_context(locks.attempt(folder))
            stack.callback(remove_tree, folder)
            yield folder

    @contextmanager
    def commit_lock(self) -> Iterator[None]:
        """Held for a decision and its transaction, never for a copy."""
        with self.lock("commit", "another modelintake process to finish recording a decision"):
            try:
                yield
            finally:
                with suppress(OSError, Failure):  # the strays stay listed, and the next commit tries again
                    self._sweep()

    @contextmanager
    def change(self) -> Iterator[None]:
        """One transaction, whose events go to the witness."""
        with pulse.uninterrupted():
            with self.ledger.db.transaction():
                before = self.ledger.chain.last().seq
                yield
                added = list(self.ledger.chain.links(before)) if self._witness else []
            for link in added:
                assert self._witness
                self._witness(link)

    def note(self, kind: str, *, actor: str | None = None, **fields: Any) -> None:
        """Add an event inside a change.

        The actor is the one who opened the store, unless another is named.
        """
        self.ledger.chain.append(kind, actor or self.actor, **fields)

    def record(self, kind: str, **fields: Any) -> None:
        """Add an event that changes nothing else."""
        with self.change():
            self.note(kind, **fields)

    def add_strays(self, strays: Iterable[tuple[str, str]]) -> None:
        with self.ledger.db.transaction():
            for area, name in strays:
                self.ledger.db.run("INSERT OR IGNORE INTO strays VALUES (?, ?)", area, name)

    def recover(self) -> None:
        """Clear up after a crash. Safe at any time: it leaves a running intake's staging alone."""
        self._clear_staging()
        with self.room_to_record(), self.commit_lock():
            pass

    def spend_reserve(self) -> None:
        """Deleting has to be recorded first, and on a full disk that takes room that was put by."""
        self.root.reserve.unlink(missing_ok=True)

    @contextmanager
    def on_reserve(self) -> Iterator[None]:
        """The room that was put by is free in this block, and is put by again after it."""
        try:
            with locks.attempt(self.root.private / "reserve.lock"):
                self.spend_reserve()
                yield
        finally:
            self.keep_reserve()

    def free_space(self) -> int:
        """What is free on the state's disk, less what running intakes have yet to write."""
        claimed = 0
        with suppress(OSError):  # on a full disk there may be no folder for claims, and then no claim
            claimed = Claims.on_disk(self.root).total()
        return shutil.disk_usage(self.root.private).free - claimed

    def is_full(self) -> bool:
        return shutil.disk_usage(self.root.private).free < _RESERVE_BYTES // 4

    def room_to_record(self) -> AbstractContextManager[None]:
        """`on_reserve` if the disk is full."""
        return self.on_reserve() if self.is_full() else nullcontext()

    def keep_reserve(self) -> None:
        """Put room by, unless somebody is drawing on it."""
        with suppress(OSError), locks.attempt(self.root.private / "reserve.lock") as idle:
            if idle:
                keep_reserve(self.root.reserve, _RESERVE_BYTES)

    def _clear_staging(self) -> None:
        """A workspace that nobody has locked belongs to an intake that died."""
        with self.lock("staging", _CLEARING):
            for leftover in self.root.staging.iterdir():
                with suppress(FileNotFoundError), locks.attempt(leftover) as abandoned:
                    if abandoned:
                        remove_tree(leftover)

    def _sweep(self) -> None:
        ledger = self.ledger
        self.blobs.tidy()
        if strays := ledger.db.run("SELECT area, name FROM strays"):
            trees = {name: ledger.model(name) for area, name in strays if area == MODELS}
            for tree, model in trees.items():
                if model and not ledger.is_damaged(tree):
                    self.blobs.align_tree(tree, {file.path: file.sha256 or "" for file in model.files})
            self.blobs.discard(
                (area, name)
                for area, name in strays
                if not (trees[name] if area == MODELS else ledger.is_kept(area, name))
            )
            ledger.db.run("DELETE FROM strays")
