"""Making one change to the trust store, and saying what came of it."""

import os
from collections.abc import Callable, Sequence

import click

from modelintake.cli.common import emit
from modelintake.cli.display import say
from modelintake.core.errors import UsageError
from modelintake.system.root import Root
from modelintake.trust import store as trust_store
from modelintake.trust.store import TrustStore

dry_run_option = click.option("--dry-run", is_flag=True, help="Show what it would change and withdraw.")


def change(
    root: Root,
    make: Callable[[TrustStore], TrustStore],
    as_json: bool,
    unchanged: str = "Nothing changed: it was so already.",
    notes: Sequence[str] = (),
    **more: object,
) -> None:
    """The store is written first, so that no intake that is under way can still install a revoked model."""
    from modelintake.cli.session import trust_changed  # needs Linux, and `trust pack` does not

    if not os.path.isdir(root.config):
        raise UsageError(f"There is no {root.config}. Run `modelintake init` first.")
    try:
        before, after = trust_store.change_store(root.trust, make)
    except PermissionError:
        raise UsageError(
            f"Only the owner of {root.trust} can change it. Run this command with sudo."
        ) from None
    changes = trust_store.differences(before, after)
    if not as_json:
        for line in changes or unchanged.split("\n"):
            say(line)
    withdrawn = trust_changed(root, changes)
    if as_json:
        emit(changes=changes, results=withdrawn, notes=notes, **more)
        return
    for result in withdrawn:
        say(f"Withdrew {result.name} (intake {result.id}) from every runtime into the quarantine.")
    if not withdrawn and any(line.startswith(("revoked ", "denied ")) for line in changes):
        say("No installed model is affected.")
    for note in notes:
        say(note)


def rehearse(
    root: Root, make: Callable[[TrustStore], TrustStore], as_json: bool, notes: Sequence[str] = ()
) -> None:
    """Say what `change` would do."""
    from modelintake.cli.session import would_withdraw

    before = trust_store.load_store(root.trust)
    after = make(before)
    changes, affected = trust_store.differences(before, after), would_withdraw(root, after.trust)
    if as_json:
        emit(changes=changes, results=affected, notes=notes)
        return
    withdrawals = (f"It would withdraw {result.name} (intake {result.id})." for result in affected)
    for line in (*changes, *withdrawals, *notes, "That was a dry run. Nothing was changed."):
        say(line)
