"""Make every runtime match the ledger. Safe to run at any time, and again after a crash at any point."""

from collections.abc import Container

from modelintake.policy.schema import Policy
from modelintake.runtimes.adding import Adder
from modelintake.runtimes.rows import Registrations
from modelintake.runtimes.target import Survey, targets_of
from modelintake.system.root import Root


def reconcile(
    root: Root,
    policy: Policy | None,
    ledger: Registrations,
    uploads: Container[str] | None = None,
    own: str | None = None,
) -> bool:
    """True if something is still pending.

    With no policy, nothing is added, and what is no longer installed is taken out of wherever it was put.
    `uploads` are the names that a runtime may be sent a copy of, by default all. If another process is
    sending `own` or an alias of it, that upload is waited for.
    """
    targets = targets_of(root, policy, ledger)
    while True:
        installed = ledger.installed()
        # Folders with no server come first, since they cannot hang. Then all removals: they free names.
        for group in ([t for t in targets if not t.runtime.url], [t for t in targets if t.runtime.url]):
            for target in group:
                with target.turn(installed):
                    target.remove_unwanted(by_policy=policy is not None)
            for target in sorted(group, key=lambda target: target.takes_copies):
                with target.turn(installed):
                    Adder(target).add_wanted(uploads, own)
        if ledger.installed() == installed:
            return any(row.state == "pending" for row in ledger.registrations())


def survey(root: Root, policy: Policy, ledger: Registrations) -> list[Survey]:
    """How each runtime in the policy stands. Changes nothing."""
    return [target.survey() for target in targets_of(root, policy, ledger) if target.rules]
