"""Opening the state for a command, as the service user."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from modelintake.core.errors import PolicyError
from modelintake.core.evidence import Trust
from modelintake.core.results import Result
from modelintake.store.chain import Link
from modelintake.store.store import Store
from modelintake.system.privilege import as_service_user, become_service_user, real_user
from modelintake.system.root import Root

if TYPE_CHECKING:
    from modelintake.intake import Intake


def open_store(root: Root) -> Store:
    """Gives up root for good."""
    actor = real_user()
    become_service_user(root)
    return Store(root, actor, _witness if root.is_system else None)


@contextmanager
def open_intake(root: Root, *, check_policy: bool = True) -> Iterator["Intake"]:
    """With a progress bar. The policy is read afresh for each decision."""
    from modelintake.cli.progress import progress_bar
    from modelintake.intake import Intake
    from modelintake.policy.load import load_policy
    from modelintake.system.hook import run_hook

    def announce(result: Result) -> None:
        with suppress(PolicyError):
            if (command := load_policy(root.policy).on_verdict) and (fault := run_hook(command, result)):
                click.echo(fault, err=True)

    with open_store(root) as store, progress_bar() as progress:
        intake = Intake(store, lambda: load_policy(root.policy), progress, announce)
        if check_policy:
            intake.policy()
        store.recover()
        yield intake


def trust_changed(root: Root, changes: Sequence[str]) -> list[Result]:
    """Record changes to the trust store, and return the models that they withdraw. Stays root."""
    from modelintake.upkeep.enforce import enforce_trust

    def work() -> list[Result]:
        with open_intake(root, check_policy=False) as intake:
            if changes:
                with intake.store.change():
                    intake.store.note("trust", detail={"changes": list(changes)})
            return enforce_trust(intake)

    return as_service_user(root, work, list[Result])


def would_withdraw(root: Root, trust: Trust) -> list[Result]:
    """The models that this trust would withdraw. Stays root."""
    from modelintake.upkeep.enforce import revoked

    def work() -> list[Result]:
        with open_store(root) as store:
            return [store.ledger.view(record) for _, record, _ in revoked(store.ledger, trust)]

    return as_service_user(root, work, list[Result])


def _witness(link: Link) -> None:
    from modelintake.system import systemd

    if os.path.exists(systemd.JOURNAL_SOCKET):
        event = link.event
        message = f"Ledger head {link.head} ({event.kind} by {event.actor})"
        systemd.journal_send(message, 6, {"MODELINTAKE_KIND": "ledger", "MODELINTAKE_HEAD": link.head})
