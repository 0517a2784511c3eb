"""The box as a command has it: with a progress bar, and with remarks on standard error."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from modelintake.box import Box, Listener
from modelintake.cli.progress import progress_bar
from modelintake.cli.screen import say
from modelintake.core.errors import Failure, UsageError
from modelintake.core.results import Misfit
from modelintake.policy.schema import Policy
from modelintake.system.root import Root


def outside_policy(box: Box, policy: Policy | None = None) -> list[Misfit] | None:
    """None where there is no box, or where this user cannot read it. The second is said."""
    if not os.path.isdir(box.root.state):
        return None
    try:
        return box.misfits(policy)
    except (UsageError, Failure, OSError) as error:
        say(f"The installed models were not compared with this policy: {error}", err=True)
        return None


@contextmanager
def open_box(root: Root) -> Iterator[Box]:
    def remark(line: str) -> None:
        say(line, err=True)

    with progress_bar() as progress, Box(root, Listener(progress, remark=remark, hook_fault=remark)) as box:
        yield box
