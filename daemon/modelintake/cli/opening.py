"""The box as a command has it: with a progress bar, and with remarks on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from modelintake.box import Box, Listener
from modelintake.cli.display import say
from modelintake.cli.progress import progress_bar
from modelintake.system.root import Root


@contextmanager
def open_box(root: Root) -> Iterator[Box]:
    def remark(line: str) -> None:
        say(line, err=True)

    with progress_bar() as progress, Box(root, Listener(progress, remark=remark, hook_fault=remark)) as box:
        yield box
