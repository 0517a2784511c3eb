"""What the commands that change trust share: their options, and saying what came of a change."""

import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import click

from modelintake.cli.common import emit
from modelintake.cli.display import print_lingering
from modelintake.cli.screen import say
from modelintake.core import wording
from modelintake.core.results import TrustOutcome
from modelintake.system.root import Root
from modelintake.trust.edits import Edit
from modelintake.trust.store import TrustStore

dry_run_option = click.option("--dry-run", is_flag=True, help="Show what it would change and withdraw.")

_PLANNED = {
    "added": "add",
    "refreshed": "refresh",
    "retired": "retire",
    "revoked": "revoke",
    "pinned": "pin",
    "unpinned": "unpin",
    "denied": "deny",
}


def change(
    root: Root, make: Callable[[TrustStore], TrustStore], reason: str | None, *, dry_run: bool = False
) -> TrustOutcome:
    from modelintake.cli.opening import open_box  # needs Linux, and `trust pack` does not

    with open_box(root) as box:
        return box.trust.change(lambda store: Edit(make(store)), reason, dry_run=dry_run)


def report(
    outcome: TrustOutcome,
    as_json: bool,
    *,
    dry_run: bool = False,
    withdraws: bool = False,
    unchanged: str = "Nothing changed: it was so already.",
    notes: Sequence[str] = (),
    **more: object,
) -> NoReturn:
    """A command that `withdraws` exits 1 for as long as a runtime may serve a model that it should not."""
    notes = [*outcome.notes, *notes, *filter(None, [outcome.refusal])]
    lingering = outcome.lingering if withdraws or outcome.withdrawn else ()
    if as_json:
        results = [done.result for done in outcome.withdrawn]
        emit(changes=outcome.changes, results=results, notes=notes, lingering=lingering, **more)
        sys.exit(1 if lingering or outcome.refusal else 0)
    lines = list(outcome.changes or (() if dry_run else unchanged.split("\n")))
    if dry_run:
        lines = [_as_planned(line) for line in lines] or ["Nothing would change: it is so already."]
    for done in outcome.withdrawn:
        what = f"{'the previous version of ' * done.previous}{done.result.name} (intake {done.result.id})"
        lines += [f"It would withdraw {what}."] if dry_run else wording.withdrawal(done, lingering)
    if not outcome.withdrawn and any(line.startswith(("revoked ", "denied ")) for line in outcome.changes):
        lines.append(f"No model {'would be' if dry_run else 'was'} withdrawn.")
    for line in (*lines, *notes, *["That was a dry run. Nothing was changed."] * dry_run):
        say(line)
    print_lingering(lingering)
    sys.exit(1 if lingering or outcome.refusal else 0)


def _as_planned(change: str) -> str:
    """A change that is worded as done, as what would be done."""
    verb, _, rest = change.partition(" ")
    return f"It would {_PLANNED[verb]} {rest}" if verb in _PLANNED else f"It would change {change}"
