import sys
from collections import Counter
from collections.abc import Iterator

import click

from modelintake.cli.common import emit, json_option
from modelintake.cli.display import say
from modelintake.cli.progress import progress_bar
from modelintake.core import text
from modelintake.doctor import settings, units
from modelintake.doctor.check import Check
from modelintake.doctor.permissions import permissions
from modelintake.doctor.state import state
from modelintake.doctor.trials import trials
from modelintake.policy.schema import Policy
from modelintake.system.privilege import become_service_user
from modelintake.system.root import Root

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command()
@json_option
@click.pass_obj
def command(root: Root, as_json: bool) -> None:
    """Check the policy, trust store, permissions, space, runtimes, units, confinement and loaders.

    It changes nothing, and says how to fix each fault. The exit code is 1 if there is a problem; warnings
    alone leave it 0.
    """
    checks = []
    with progress_bar():
        for check in _examine(root):
            checks.append(check)
            if not as_json:
                _print(check)
    counts = Counter(check.status for check in checks)
    if as_json:
        emit(checks=checks)
    else:
        faults = [text.plural(counts[status], status) for status in ("problem", "warning") if counts[status]]
        say(f"{', '.join(faults) or 'All is well'}.")
    sys.exit(1 if counts["problem"] else 0)


def _examine(root: Root) -> Iterator[Check]:
    # While still root: anybody else needs D-Bus to ask systemd, and a bare box may have none.
    system = [*units.units(), *units.sticks()] if root.is_system else []
    become_service_user(root)
    policy, checks = settings.read_policy(root)
    policy = policy or Policy(version=1)  # so that the other checks still run
    yield from checks
    yield from settings.trust(root, policy)
    yield from permissions(root)
    yield from state(root, policy)
    yield from system
    yield from trials(policy)


def _print(check: Check) -> None:
    click.secho(f"{check.status:<8}", fg=_COLOURS[check.status], nl=False)
    say(f"{check.name}: {check.message}")
    if check.fix:
        say(f"{'':<10}Fix: {check.fix}")
