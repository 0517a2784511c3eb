import os
import sys
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import click
import msgspec

from modelintake.cli.common import emit, json_option
from modelintake.cli.comparisons import print_comparison
from modelintake.cli.progress import progress_bar
from modelintake.cli.screen import say
from modelintake.compare.confined import compare
from modelintake.compare.paths import side_at
from modelintake.core import text
from modelintake.core.comparison import Side
from modelintake.core.errors import UsageError
from modelintake.source.broker import open_tree
from modelintake.system.privilege import become_service_user
from modelintake.system.root import Root


@click.command()
@click.argument("a")
@click.argument("b")
@json_option
@click.pass_obj
def command(root: Root, a: str, b: str, as_json: bool) -> None:
    """Say how the model B differs from A: in its weights, templates, tokenizer, settings and files.

    Each is a path, an installed name or an intake's ID. Put the original first. Honest rounding is not a
    difference, so this tells whether a quantisation is faithful. Two paths need no box and no privilege.

    Exit code 0 means no difference, 1 that there is one, and 2 that it cannot tell.
    """
    has_state = os.path.isdir(root.state)
    with ExitStack() as stack:
        trees = {
            given: stack.enter_context(open_tree(Path(given), root if has_state else None))
            for given in dict.fromkeys((a, b))
            if os.path.lexists(given) or not has_state or given.startswith(("/", ".", "~"))
        }
        if has_state:
            with suppress(UsageError):  # an ordinary user stays who they are
                become_service_user(root)
        progress = stack.enter_context(progress_bar())

        @cache
        def scratch() -> Path:
            from modelintake.judge import workspace

            return stack.enter_context(workspace())

        first, second = (
            stack.enter_context(side_at(trees[given], given, scratch, progress))
            if given in trees
            else _kept(root, given)
            for given in (a, b)
        )
        progress("Comparing", second.name, 0, 0)
        found = compare(first, second)
    if as_json:
        emit(**msgspec.structs.asdict(found))
    else:
        print_comparison(found)
    sys.exit(found.exit_code)


def _kept(root: Root, which: str) -> Side:
    from modelintake.box import Box, Listener

    with Box(root, Listener(remark=lambda line: say(line, err=True))) as box:
        return box.side(text.printable(which))
