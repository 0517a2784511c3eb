"""The trust store: one file that only root writes, with a log of who changed it.

The service user cannot write it and root does not touch the ledger, so the log is how a change gets into
the ledger in the right name, whoever opens the box next.
"""

import errno
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from modelintake.core import limits, text
from modelintake.core.errors import Damaged, UsageError
from modelintake.core.evidence import KeyState, Trust, TrustedKey, Versioned, primary_of
from modelintake.core.stored import keep_unknown
from modelintake.system.files import keep_reserve, read_bounded, write_durably

FORMAT = 2
STORE_FILE = "trust.json"
INHERITED = "format-1"  # the id of the change that stands for all that a store of format 1 held

_RESERVE_BYTES = 256 * limits.KIB  # and as much again as the store itself takes


class UpdateMark(Struct, frozen=True):
    """A trust update that was applied."""

    signer: str
    key: str
    serial: int
    sha256: str


class Change(Struct, frozen=True, kw_only=True):
    id: str
    time: str = ""
    actor: str = ""
    reason: str | None = None
    lines: tuple[str, ...] = ()
    revoked: tuple[str, ...] = ()  # fingerprints, or PRIMARY/SUBKEY
    denied: tuple[str, ...] = ()
    update: UpdateMark | None = None
    serials: dict[str, int] = {}  # where the log begins late: the last update that each key had signed
    keys_before: int = 0  # keys are only ever appended, so this says which the store had
    replaces: str | None = None  # in a reset: the last change that the ledger had of the lost store
    checksum: str = ""  # of the store after this change


class TrustStore(Struct, frozen=True):
    format: int
    keys: tuple[TrustedKey, ...]
    pins: tuple[str, ...]
    denied: tuple[str, ...]
    updates: dict[str, int]  # by fingerprint: the highest serial of a trust update that the key signed
    barred: dict[str, KeyState] = {}  # fingerprints, in lower case, of demoted keys that the box never had
    other_forms: dict[str, str] = {}  # after a reset, the ledger may name a key by its other fingerprint
    former: dict[str, list[str]] = {}  # the keys that the box had before a reset, with their signers
    log: tuple[Change, ...] = ()

    @property
    def trust(self) -> Trust:
        barred = frozenset(mark for mark, state in self.barred.items() if state == "revoked")
        return Trust(self.keys, frozenset(self.pins), frozenset(self.denied), barred, self.other_forms)

    @property
    def revoked(self) -> set[str]:
        """Each revoked key's fingerprint, and PRIMARY/SUBKEY for each revoked subkey."""
        whole = {key.fingerprint for key in self.keys if key.state == "revoked"} | self.trust.barred
        return whole | {f"{key.fingerprint}/{sub}" for key in self.keys for sub in key.revoked_subkeys}

    @property
    def checksum(self) -> str:
        keys = [(k.fingerprint, k.signer, k.state, k.material, k.revoked_subkeys) for k in self.keys]
        content = (keys, self.pins, self.denied, self.updates, self.barred)
        whole = (*content, self.former) if self.former else content
        return hashlib.sha256(msgspec.json.encode(whole, order="deterministic")).hexdigest()

    @property
    def lost(self) -> dict[str, list[str]]:
        """The former keys that are neither back nor revoked, with their signers."""
        trust = self.trust
        marks = (mark for mark in self.former if mark == primary_of(mark))
        return {mark: self.former[mark] for mark in marks if not (trust.key(mark) or trust.is_barred(mark))}

    def trust_without(self, changes: Sequence[Change]) -> Trust:
        """The trust as it would be if these changes had revoked and denied nothing."""
        marks = {mark for change in changes for mark in change.revoked}
        keys = tuple(
            replace(
                key,
                state="active" if key.fingerprint in marks else key.state,
                revoked_subkeys=tuple(
                    s for s in key.revoked_subkeys if f"{key.fingerprint}/{s}" not in marks
                ),
            )
            for key in self.keys
        )
        denied = frozenset(self.denied).difference(*(change.denied for change in changes))
        return replace(self.trust, keys=keys, denied=denied, barred=self.trust.barred - marks)


EMPTY = TrustStore(FORMAT, (), (), (), {})


def damaged(folder: Path, cause: str) -> Damaged:
    return Damaged(
        "the trust store",
        f"The trust store {folder / STORE_FILE} {cause}, so this box admits no model and changes no trust.",
        "Restore it from a backup, or start afresh on purpose with `modelintake trust reset --reason TEXT`. "
        "To take a model out of the runtimes meanwhile, run `modelintake remove NAME`.",
    )


def load_trust(folder: Path) -> Trust:
    return load_store(folder).trust


def load_store(folder: Path) -> TrustStore:
    """A missing file gives `EMPTY`: only the ledger can tell whether there should be one."""
    try:
        return _parse(read_bounded(folder / STORE_FILE, limits.TRUST_BYTES), folder)
    except FileNotFoundError:
        return EMPTY


@lru_cache(maxsize=1)
def _parse(data: bytes, folder: Path) -> TrustStore:
    try:
        if (found := msgspec.json.decode(data, type=Versioned).format) > FORMAT:
            raise UsageError(
                f"{folder / STORE_FILE} was written by a newer modelintake (format {found}; this one reads "
                f"{FORMAT}). Install that release again."
            )
        store = msgspec.json.decode(data, type=TrustStore)
        if found < FORMAT:
            return _upgraded(store)
        if not store.log or store.log[-1].checksum != store.checksum:
            raise ValueError("it is not as its last change left it")
    except (ValueError, RecursionError) as error:
        raise damaged(folder, f"is damaged ({text.printable(str(error))})") from error
    return store


def _upgraded(store: TrustStore) -> TrustStore:
    if any(key.kind in ("openpgp", "ssh") for key in store.keys):
        from modelintake.trust.keys import in_one_state, with_own_revocations

        store = replace(store, keys=in_one_state(list(map(with_own_revocations, store.keys))))
    inherited = Change(
        id=INHERITED, revoked=tuple(sorted(store.revoked)), denied=store.denied, serials=store.updates
    )
    return replace(store, format=FORMAT, log=(inherited,))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Held from reading the store to saving it."""
    from modelintake.system import locks  # not on every system that only reads the store

    if not folder.is_dir():
        folder.mkdir()
        os.chmod(folder, 0o755)
    with locks.hold(folder / ".lock"):
        yield


def save_store(folder: Path, store: TrustStore, make_room: Callable[[], object]) -> None:
    """Replace the file in one step. On a full disk the reserve is spent, and `make_room` is called."""
    path, reserve = folder / STORE_FILE, folder / ".reserve"
    keeps_fields = len(store.log) > 1 and path.exists()
    old = msgspec.json.decode(read_bounded(path, limits.TRUST_BYTES)) if keeps_fields else None
    data = msgspec.json.format(msgspec.json.encode(keep_unknown(store, old))) + b"\n"
    if len(data) > limits.TRUST_BYTES:
        raise UsageError(f"This would take the trust store past {text.size(limits.TRUST_BYTES)}.")
    try:
        write_durably(path, data)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        reserve.unlink(missing_ok=True)
        make_room()
        write_durably(path, data)
    keep_reserve(reserve, _RESERVE_BYTES + len(data))
