"""The one way in, under every command and the daemon.

A `Box` owns the policy in force, the locks, and each change of trust with its enforcement. Opening its
store gives up root for good, so what only root may do has the rest done in a child process.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from modelintake.core import wording
from modelintake.core.errors import Damaged, Failure, PolicyError, Stopping, UsageError
from modelintake.core.results import Lingering, OnlyCopy, Progress, Result, Withdrawal, no_progress
from modelintake.policy.schema import Policy
from modelintake.store import aliases, lineage, signers, trust_log
from modelintake.store.blobs import QUARANTINE
from modelintake.store.chain import Link
from modelintake.store.store import Store, create
from modelintake.store.witness import to_journal
from modelintake.system import control, patience
from modelintake.system.privilege import as_service_user, become_service_user, real_user, streamed
from modelintake.system.root import Root

if TYPE_CHECKING:  # each command imports only what it uses
    from modelintake.core.comparison import Side
    from modelintake.core.findings import Verdict
    from modelintake.core.portrait import Review, Tryout
    from modelintake.core.results import LeftBehind, Misfit, Overview, Version
    from modelintake.intake import Intake
    from modelintake.publishing.publish import Publication
    from modelintake.upkeep.lookup import Details
    from modelintake.upkeep.recovery import Recovery
    from modelintake.upkeep.trust_changes import TrustChanges
    from modelintake.upkeep.verify import Verification

T = TypeVar("T")


def _ignore(_: object) -> None:
    pass


class Listener(NamedTuple):
    """What is told of things as they happen."""

    progress: Progress = no_progress
    verdict: Callable[[Result], None] = _ignore
    remark: Callable[[str], None] = _ignore  # of a withdrawal that somebody else began
    hook_fault: Callable[[str], None] = _ignore
    witness: Callable[[Link], None] | None = None  # by default, the journal


class Box:
    def __init__(self, root: Root, listener: Listener | None = None, actor: str | None = None) -> None:
        self.root, self.listener, self.actor = root, listener or Listener(), actor or real_user()
        self.loaded: Policy | None = None  # the daemon's, which only a reload replaces
        self.pending = False  # whether a runtime had yet to catch up, when they were last told
        self._recorded: list[int] = []  # the events that were added through this box
        # The daemon's, which uploads on another thread. It is told whether to give that a moment.
        self.uploader: Callable[[bool], None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if store := self.__dict__.pop("store", None):
            with closing(store.ledger):
                if isinstance(error, Stopping):
                    from modelintake.upkeep.cut_short import account

                    account(error, store.ledger, self._recorded)

    @cached_property
    def store(self) -> Store:
        """Gives up root. Raises Damaged if the ledger is lost."""
        become_service_user(self.root)
        return Store(self.root, self.actor, self._witness)

    @cached_property
    def intake(self) -> "Intake":
        """Raises UsageError unless the box may admit a model."""
        from modelintake.intake import Intake

        self.policy()
        return Intake(
            self.store,
            self.policy,
            lambda own: self.register(own=own),
            self.listener.progress,
            self._announce,
        )

    # The policy and the trust in force

    def policy(self) -> Policy:
        """The policy to admit by, with every change of trust enforced. Raises UsageError if there is none."""
        from modelintake.upkeep import policies

        self.catch_up()
        policy = self.loaded or policies.agreed(self.root)
        policies.record(self.store, policy)
        return policy

    def load_policy(self) -> None:
        """For the daemon: keep to the policy that is in the file now, until this is called again."""
        from modelintake.upkeep import policies

        self.loaded = policies.usable_policy(self.root)

    def catch_up(self) -> list[Withdrawal]:
        """Record and enforce each change of trust that is new, whoever made it. Raises Damaged."""
        self.store.ledger.require_present()
        if not trust_log.checked(self.store.ledger)[1]:
            return []
        from modelintake.upkeep.enforce import enforce

        if withdrawn := enforce(self.store):
            self.register(uploads=False)
            behind = self.store.ledger.lingering()
            for done in withdrawn:
                self._announce(done.result)
                for line in wording.withdrawal(done, behind):
                    self.listener.remark(line)
        return withdrawn

    def register(self, *, uploads: bool = True, own: str | None = None) -> list[Lingering]:
        """Make each runtime match the ledger, and give what they may still serve that they should not.

        Without `uploads`, no runtime is sent a copy. `own` was just accepted, and only it and its aliases are
        sent where a daemon can send the rest. With no policy, models are only taken out. A fault is retried.
        """
        from modelintake.runtimes.reconcile import reconcile

        store, self.pending = self.store, True
        with suppress(OSError, Failure):
            names = None if uploads and not self.uploader else set[str]()
            if own and names is None and control.daemon_runs(self.root):
                names = set(aliases.names_of(store.ledger.db, own))
            try:
                self.pending = reconcile(self.root, self._in_force(), store.ledger, names, own)
            except (OSError, Failure):
                if not (store.is_full() and store.ledger.lingering()):
                    raise
                with store.on_reserve():
                    self.pending = reconcile(self.root, None, store.ledger)
        if self.uploader and (self.pending or patience.current().silent):
            self.uploader(bool(own) and not patience.current().silent)
        return store.ledger.lingering()

    def reload(self) -> None:
        """Have the daemon read its policy again. Raises PolicyError if it keeps the old one."""
        become_service_user(self.root)
        if problems := control.reload_daemon(self.root):
            raise PolicyError([*problems, "The old policy stays in force."])
        with suppress(Damaged):
            self._in_force()

    @property
    def trust(self) -> "TrustChanges":
        """Stays root."""
        from modelintake.upkeep.trust_changes import TrustChanges

        return TrustChanges(self.root, self.actor, self._delegate)

    # Looking

    def overview(self) -> "Overview":
        from modelintake.upkeep.overview import overview

        become_service_user(self.root)
        return overview(self.root)

    def results(self, *, everything: bool, verdict: "Verdict | None", advised: bool) -> list[Result]:
        from modelintake.upkeep.lookup import results

        return results(self._caught_up(), everything=everything, verdict=verdict, advised=advised)

    def counts(self) -> dict[str, int]:
        return self.store.ledger.counts()

    def number_of(self, which: str) -> int:
        from modelintake.upkeep.lookup import number_of

        return number_of(self.store.ledger, which)

    def versions(self) -> "list[Version]":
        """Each model that was ever installed, under each name that it had."""
        from modelintake.audit.versions import versions

        return versions((link.event for link in self._caught_up().ledger.chain.links()), keys_of=self.keys_of)

    def keys_of(self, result: Result) -> dict[str, str]:
        """The keys that an intake came in under, with their signers."""
        return signers.keys_of(self.store.ledger.db, result)

    def misfits(self, policy: Policy | None = None) -> "list[Misfit]":
        """The installed models that this policy, or else the box's, would not admit. Writes nothing."""
        from modelintake.upkeep.overview import outside_policy

        become_service_user(self.root)
        return outside_policy(self.root, policy)

    def details(self, which: str) -> "Details":
        from modelintake.upkeep.lookup import details

        return details(self._caught_up(), which)

    def side(self, which: str) -> "Side":
        """An installed model or an intake, for comparing."""
        from modelintake.upkeep.sides import kept_side

        return kept_side(self._caught_up(), which)

    def review(self, which: str, *, weights: bool = True) -> "Review":
        from modelintake.upkeep.briefing import review

        return review(self._caught_up(), which, self.listener.progress, weights=weights)

    def try_out(self, which: str, questions: Sequence[str] = ()) -> "Tryout":
        from modelintake.upkeep.tryout import try_out

        return try_out(self.intake, which, questions)

    def metrics(self) -> bytes:
        from modelintake.audit.metrics import as_text

        return as_text(self.store.ledger)

    def ask(self, name: str, prompt: str) -> tuple[str, str]:
        """The model's name and its answer, from the trial's sandbox."""
        from modelintake.upkeep.tryout import answer

        return answer(self.intake, name, prompt)

    # Changing

    def set_up(self, preset: str) -> bool:
        """Make what a box needs and does not have. Says whether the policy was written."""
        from modelintake.packing import keypair
        from modelintake.runtimes.target import lay_out
        from modelintake.upkeep import policies
        from modelintake.upkeep.setup import set_up

        root = self.root
        wrote = set_up(root, preset)
        if not os.path.lexists(root.audit_key):
            public = root.audit_key.with_suffix(".pub")
            public.unlink(missing_ok=True)  # of a key that is gone; each export has a copy
            keypair.generate(root.audit_key, public, None)
        become_service_user(root)
        create(root, self.actor)
        self._caught_up().keep_reserve()
        lay_out(root, policies.in_force(root))
        return wrote

    def approve(self, number: int, reason: str, hashes: Sequence[str]) -> Result:
        from modelintake.upkeep.review import approve

        return approve(self.intake, number, reason, hashes)

    def retry(self, number: int, *, strip: bool, name: str | None) -> Result:
        from modelintake.upkeep.review import retry

        return retry(self.intake, number, strip=strip, name=name)

    def rollback(self, name: str, reason: str | None) -> Result:
        from modelintake.upkeep.review import rollback

        return rollback(self.intake, name, reason)

    def left_behind(self, results: Sequence[Result]) -> "LeftBehind":
        from modelintake.upkeep.replacing import left_behind

        return left_behind(self.store.ledger, results)

    def remove(self, name: str, reason: str | None = None) -> tuple[Withdrawal, list[Lingering]]:
        """Needs no policy and no trust store."""
        from modelintake.upkeep.removal import remove

        with self._caught_up().on_reserve():
            gone = set(map(str.lower, aliases.names_of(self.store.ledger.db, name)))
            done = remove(self.store, name, reason)
            behind = self.register(uploads=False)
        versions = lineage.digests_named(self.store.ledger.db, name)
        return done, [one for one in behind if one.may_be(gone, versions)]

    def rename(self, old: str, new: str, reason: str | None = None) -> tuple[Result, list[Lingering]]:
        """The model as it now stands, and where it may still be served under the old name."""
        from modelintake.upkeep.naming import rename

        return self._named(rename(self.store, self.policy(), old, new, reason), gone=old)

    def alias(self, name: str, alias: str, reason: str | None = None) -> tuple[Result, list[Lingering]]:
        from modelintake.upkeep.naming import add_alias

        return self._named(add_alias(self.store, self.policy(), name, alias, reason))

    def unalias(self, name: str, alias: str, reason: str | None = None) -> tuple[Result, list[Lingering]]:
        """Needs no policy and no trust store."""
        from modelintake.upkeep.naming import remove_alias

        return self._named(remove_alias(self._caught_up(), name, alias, reason), gone=alias)

    def _named(self, intake: int, gone: str = "") -> tuple[Result, list[Lingering]]:
        lingering = [item for item in self.register() if gone and item.may_be([gone.lower()])]
        self.store.keep_reserve()
        return self.details(str(intake)).result, lingering

    def purge(
        self, numbers: Sequence[int], reason: str | None
    ) -> tuple[list[Result], int, tuple[OnlyCopy, ...]]:
        """The intakes, the bytes that are left in the quarantine, and what was dropped and is now gone."""
        from modelintake.upkeep.removal import purge

        with self._caught_up().on_reserve():
            results, lost = purge(self.store, numbers, reason)
        return results, self.store.ledger.area_size(QUARANTINE), lost

    def recover(self, which: str, folder: Path) -> "Recovery":
        """Write an intake's files into `folder`, under the names that they came with. Stays root."""
        from modelintake.packing.target import require_room
        from modelintake.upkeep import recovery

        plan = self._delegate(lambda box: recovery.plan(box._caught_up(), which), recovery.Plan)
        place = recovery.destination(self.root, plan, folder)
        require_room(place, (file.size for file in plan.kept), "Name a folder on a disk with more room.")
        with self._streamed(lambda box: recovery.read(box.store, plan, place)) as pieces:
            return recovery.write(plan, place, pieces, self.listener.progress)

    # Proving

    def verify(self, heads: Sequence[str] = (), since: str | None = None) -> "Verification":
        """Check the store, the ledger, the trust store and the runtimes.

        A damaged model leaves the runtimes.
        """
        from modelintake.upkeep import health, verify

        heads = [*heads, *verify.journal_heads(self.root, since)]
        try:
            store = self._caught_up()
        except Damaged as error:
            return verify.Verification(problems=(health.as_problem(error),))
        report = verify.examine(store, heads, self.listener.progress)
        self.register(uploads=not control.daemon_runs(self.root))
        return verify.conclude(store, report)

    def export(self, folder: Path) -> tuple[list[str], str]:
        """Write a signed audit export. Gives its files' names and the key's fingerprint. Stays root."""
        from modelintake.audit import export, snapshot
        from modelintake.packing import keypair, target
        from modelintake.signatures import bundle

        def render(box: Box) -> Iterator[bytes]:
            store = box._caught_up()
            box._in_force()  # so that the export has an edit that no command has acted on yet
            store.record("export")
            return export.render(snapshot.take(box.store.ledger))

        key = keypair.box_key(self.root)
        target.require_empty(folder)
        with self._streamed(render) as pieces, target.writing(folder) as writer:
            files = export.write_signed(pieces, key, writer.write)
        return files, bundle.fingerprint(key.public_key())

    def publish(self, forget: Sequence[str]) -> "Publication":
        """Only reads the store."""
        from modelintake.packing import keypair
        from modelintake.publishing.publish import publish

        return publish(self.root, keypair.box_key(self.root), forget, self.listener.progress)

    def _delegate(self, work: Callable[["Box"], T], answer: Any, *, quietly: bool = False) -> T:
        """Do `work` on this box as the service user, and stay root here."""

        def run() -> T:
            with Box(
                self.root, self.listener._replace(remark=_ignore) if quietly else self.listener, self.actor
            ) as box:
                return work(box)

        return as_service_user(self.root, run, answer)

    def _streamed(self, work: Callable[["Box"], Iterable[bytes]]) -> AbstractContextManager[Iterator[bytes]]:
        """Like `_delegate`, for an answer that is too large to hold."""

        def run() -> Iterator[bytes]:
            with Box(self.root, self.listener, self.actor) as box:
                yield from work(box)

        return streamed(self.root, run)

    def _caught_up(self) -> Store:
        """The store, for work that goes on when the trust store is lost or the disk is full."""
        store = self.store
        with suppress(UsageError, OSError):
            self.catch_up()
        return store

    def _witness(self, link: Link) -> None:
        if not self.uploader:  # the daemon's log is its account
            self._recorded.append(link.seq)
        if witness := self.listener.witness or (to_journal if self.root.is_system else None):
            witness(link)

    def _in_force(self) -> Policy | None:
        from modelintake.upkeep import policies

        if policy := self.loaded or policies.in_force(self.root):
            policies.record(self.store, policy)
        return policy

    def _announce(self, result: Result) -> None:
        from modelintake.system.hook import run_hook

        self.listener.verdict(result)
        with suppress(OSError, Failure):
            if (
                (policy := self._in_force())
                and policy.on_verdict
                and (fault := run_hook(policy.on_verdict, result))
            ):
                self.listener.hook_fault(fault)
