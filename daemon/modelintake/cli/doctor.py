import sys
from collections import Counter
from collections.abc import Iterator

import click

from modelintake.cli.common import emit, json_option
from modelintake.cli.progress import progress_bar
from modelintake.cli.screen import keep_whole, labelled, say, width
from modelintake.core import text
from modelintake.doctor import settings, units
from modelintake.doctor.check import Check
from modelintake.doctor.permissions import permissions
from modelintake.doctor.state import state
from modelintake.doctor.trials import trials
from modelintake.policy.schema import Policy
from modelintake.system.privilege import become_service_user
from modelintake.system.root import Root

_COLOURS = {"problem": "red", "warning": "yellow", "ok": "green"}  # worst first


@click.command()
@click.option("--full", is_flag=True, help="On a terminal, also list the checks that passed.")
@json_option
@click.pass_obj
def command(root: Root, full: bool, as_json: bool) -> None:
    """Check the policy, trust store, permissions, space, runtimes, units, confinement and loaders.

    It changes nothing, and says how to fix each fault. The exit code is 1 if there is a problem; warnings
    alone leave it 0.
    """
    checks = []
    with progress_bar() as progress:
        for check in _examine(root):
            checks.append(check)
            progress("Checking", "the box", 0, 0)
    if as_json:
        emit(checks=checks)
    else:
        _print(checks, full or not width())
    sys.exit(1 if any(check.status == "problem" for check in checks) else 0)


def _examine(root: Root) -> Iterator[Check]:
    # While still root: anybody else needs D-Bus to ask systemd, and a bare box may have none.
    system = [*units.units(), *units.sticks()] if root.is_system else []
    become_service_user(root)
    policy, checks = settings.read_policy(root)
    is_usable = policy is not None
    policy = policy or Policy(version=1)  # so that the other checks still run
    yield from checks
    yield from settings.trust(root, policy)
    yield from permissions(root)
    yield from state(root, policy, is_usable=is_usable)
    yield from system
    yield from trials(policy)


def _print(checks: list[Check], full: bool) -> None:
    counts = Counter(check.status for check in checks)
    faults = [text.plural(counts[status], status) for status in ("problem", "warning") if counts[status]]
    say(f"{', '.join(faults) or 'All is well'}.", bold=True)
    for check in sorted(checks, key=lambda check: list(_COLOURS).index(check.status)):
        if full or check.status != "ok":
            labelled(f"{check.status:<8}", f"{check.name}: {check.message}", fg=_COLOURS[check.status])
            if check.fix:
                keep_whole(check.fix if check.fix.startswith(("sudo ", "chmod ")) else "")
                say(f"{'':<10}Fix: {check.fix}")
    if counts["ok"] and not full:
        say(f"{text.plural(counts['ok'], 'check')} passed, which `modelintake doctor --full` lists.")
