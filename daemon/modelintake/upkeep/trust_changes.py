"""Changing the trust store. Root writes it, and the service user then records and enforces the change.

The store is written first, so that no intake that is under way can still install a revoked model. Taking
trust away needs no policy and no room. Adding it needs a box that could admit a model.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from modelintake.core import text
from modelintake.core.errors import Damaged, Declined, Failure, PolicyError, Refusal, Stopping, UsageError
from modelintake.core.evidence import KeyState
from modelintake.core.results import KeyUse, Lingering, TrustOutcome, Withdrawal
from modelintake.policy.schema import Policy
from modelintake.store import signers, trust_log
from modelintake.store.store import Store
from modelintake.store.views import view
from modelintake.system.privilege import as_service_user
from modelintake.system.root import Root
from modelintake.trust import edits, naming
from modelintake.trust.edits import Edit
from modelintake.trust.store import EMPTY, STORE_FILE, TrustStore, load_store, locked, save_store
from modelintake.upkeep import enforce, reach
from modelintake.upkeep.key_use import key_use

T = TypeVar("T")


class Service(Protocol):
    """The box, as the service user has it."""

    @property
    def store(self) -> Store: ...
    def policy(self) -> Policy: ...
    def catch_up(self) -> list[Withdrawal]: ...
    def register(self, *, uploads: bool = True) -> list[Lingering]: ...


class Delegate(Protocol):
    def __call__(self, work: Callable[[Service], T], answer: Any, *, quietly: bool = False) -> T:
        """Do `work` as the service user."""


class _Recorded(Struct):
    """What the ledger knows of the trust store."""

    seq: int = 0
    mark: str = ""
    damage: str | None = None
    kept: trust_log.Recorded | None = None  # only where there is damage


class TrustChanges:
    def __init__(self, root: Root, actor: str, delegate: Delegate) -> None:
        self._root, self._actor, self._delegate = root, actor, delegate

    def read(self) -> TrustStore:
        """Raises UsageError if the store is damaged, or a ledger that can be read says that it is."""
        return self._sound()[0]

    def use(self, store: TrustStore) -> dict[str, KeyUse]:
        """Empty where this user cannot read the ledger."""
        with suppress(UsageError, Failure, OSError):
            return self._delegate(lambda box: key_use(box.store.ledger, store), dict[str, KeyUse])
        return {}

    def change(
        self, make: Callable[[TrustStore], Edit], reason: str | None, *, dry_run: bool = False
    ) -> TrustOutcome:
        """`make` is called more than once, and must have no other effect."""
        if not os.path.isdir(self._root.config):
            raise UsageError(f"There is no {self._root.config}. Run `modelintake init` first.")
        try:
            before, recorded = self._sound()
        except UsageError as error:
            undone = (
                "Nothing was changed, and no model was withdrawn. Run this again after mending the store."
            )
            raise UsageError(f"{error}\n{undone}") from error
        edit = make(before)
        if dry_run:
            return self._rehearse(before, edit)
        with self._writing():
            pass  # so that a lack of privilege is what the admin hears first
        if adds := edits.adds_trust(before, edit.store):
            self._delegate(lambda box: bool(box.policy()), bool)
        with self._writing():
            edit = make(before := load_store(self._root.trust))
            if edits.adds_trust(before, edit.store) and not adds:
                raise UsageError("The trust store changed meanwhile, so nothing was done. Try again.")
            if edit.before_saving:  # first, because an update that is saved cannot be applied again
                edit.before_saving()
            if edit.store != before:
                self._save(edits.logged(before, edit, self._actor, reason))
        return self._enforce(before, edit.store, edit.notes, recorded.seq)

    def demote(
        self, which: str, state: KeyState, reason: str | None, *, dry_run: bool = False
    ) -> TrustOutcome:
        """Retire or revoke the signer or key that an admin typed."""
        known: dict[str, list[str]] = {}
        with suppress(UsageError, Failure, OSError):
            known = self._known_keys()
        return self.change(
            lambda store: Edit(naming.demoted(store, which, state, known)), reason, dry_run=dry_run
        )

    def apply(self, path: Path, reason: str | None, *, dry_run: bool = False) -> TrustOutcome:
        """Verify and apply a trust update. One that is refused is an event too."""
        from modelintake.trust import updates
        from modelintake.upkeep.updating import Updating

        files = updates.read_folder(path)
        about: dict[str, Any] = {"sha256": files.sha256}

        def record_refusal(cause: str) -> None:
            detail = {"update": about, "cause": text.printable(cause)}
            with suppress(UsageError, Failure, OSError):
                if not dry_run:
                    self._delegate(
                        lambda box: box.store.record("trust-refused", reason=reason, detail=detail), None
                    )

        try:
            updating = Updating(self._root, files, about)
            try:
                outcome = self.change(updating.make, reason, dry_run=dry_run)
            except OSError as error:  # a full disk must not keep trust from being taken away
                if error is not updating.unwritable:
                    raise
                outcome = self.change(updating.make, reason)
        except (Declined, PolicyError, Refusal) as error:
            record_refusal(str(error))
            raise
        if refusal := updating.refusal:
            record_refusal(refusal)
        elif updating.policy_lines and not dry_run:
            try:
                self._delegate(
                    lambda box: bool(box.policy()), bool
                )  # the daemon loads it, and it is an event
            except (UsageError, Failure, OSError) as error:
                refusal = f"The new policy is in {self._root.policy}, and is not in force yet. {error}"
        return replace(outcome, changes=(*outcome.changes, *updating.policy_lines), refusal=refusal)

    def reset(self, reason: str) -> TrustOutcome:
        """Replace a lost trust store by one that trusts nobody, and has what the ledger says of the past."""
        path = self._root.trust / STORE_FILE
        with self._writing():
            recorded = self._delegate(_recorded, _Recorded)
            if (kept := recorded.kept) is None:
                raise Declined(
                    "The trust store is sound, so nothing was changed. To take trust away, revoke or unpin."
                )
            store, notes = edits.deny(EMPTY, kept.denied), []
            store = replace(store, updates=kept.serials, former=self._known_keys())
            for fingerprint, state in kept.demoted.items():
                store = edits.bar(store, fingerprint, state)
            store = edits.logged(EMPTY, Edit(store), self._actor, reason, replaces=recorded.mark)
            if path.exists():
                os.link(path, aside := path.with_name(f"damaged-{store.log[0].id}.json"))
                notes.append(f"The damaged file is kept as {aside}.")
            self._save(store)
        notes.append(
            "No signer or pin is trusted now, and installed models stay. Add each key again with "
            "`modelintake trust add NAME FILE`."
        )
        return self._enforce(EMPTY, store, tuple(notes), recorded.seq)

    def _known_keys(self) -> dict[str, list[str]]:
        return self._delegate(lambda box: signers.known_keys(box.store.ledger.db), dict[str, list[str]])

    def _sound(self) -> tuple[TrustStore, _Recorded]:
        recorded = _Recorded()
        with suppress(
            UsageError, Failure, OSError
        ):  # a lost ledger must not keep trust from being taken away
            recorded = self._delegate(_recorded, _Recorded)
        if recorded.damage:
            raise UsageError(recorded.damage)
        return load_store(self._root.trust), recorded

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with locked(self._root.trust):
                yield
        except PermissionError:
            raise UsageError(
                f"Only the owner of {self._root.trust} can change it. Run this command with sudo."
            ) from None

    def _save(self, store: TrustStore) -> None:
        root = self._root
        save_store(
            root.trust, store, lambda: as_service_user(root, lambda: root.reserve.unlink(missing_ok=True))
        )

    def _rehearse(self, before: TrustStore, edit: Edit) -> TrustOutcome:
        def affected(box: Service) -> TrustOutcome:
            ledger, denied = box.store.ledger, sorted(set(edit.store.denied) - set(before.denied))
            cases = list(enforce.revoked(ledger, edit.store.trust, denied))
            withdrawn = tuple(Withdrawal(view(ledger, case.record), case.previous) for case in cases)
            return TrustOutcome((), withdrawn, notes=reach.shortfalls(ledger, before, edit.store, cases))

        planned = self._delegate(affected, TrustOutcome)
        changes = edits.differences(before, edit.store)
        return replace(planned, changes=tuple(changes), notes=(*edit.notes, *planned.notes))

    def _enforce(
        self, before: TrustStore, after: TrustStore, notes: tuple[str, ...], since: int
    ) -> TrustOutcome:
        changes = edits.differences(before, after)

        def work(box: Service) -> TrustOutcome:
            ledger = box.store.ledger
            start = since or ledger.chain.last().seq
            told = box.catch_up()
            # Read back, because the daemon may have been first.
            withdrawn = enforce.withdrawn_since(ledger, start)
            lingering = (
                box.register(uploads=False)
                if not told and (withdrawn or ledger.lingering())
                else ledger.lingering()
            )
            uncovered = reach.shortfalls(ledger, before, after)
            return TrustOutcome((), tuple(withdrawn), tuple(lingering), uncovered)

        try:
            done = self._delegate(work, TrustOutcome, quietly=True)
        except Stopping as stop:
            for line in (*changes, "The change is in the trust store. `modelintake verify` finishes it."):
                stop.add_note(line)
            raise
        except (UsageError, Failure, OSError) as error:
            stored = (
                "The change is in the trust store, but it is not yet recorded, and no model was withdrawn "
                "for it."
            )
            raise UsageError(
                "\n".join([*changes, *notes, stored, str(error), "`modelintake verify` finishes it."])
            ) from error
        return replace(done, changes=tuple(changes), notes=(*notes, *done.notes))


def _recorded(box: Service) -> _Recorded:
    ledger = box.store.ledger
    recorded = _Recorded(ledger.chain.last().seq, ledger.mark(trust_log.MARK) or "")
    try:
        trust_log.checked(ledger)
    except Damaged as error:
        recorded.damage = str(error)
        recorded.kept = trust_log.recorded(ledger)
    return recorded
