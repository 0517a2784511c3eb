import sys

import click

from modelintake.cli.common import emit, json_option, printable_argument, reason_option
from modelintake.cli.display import print_lingering
from modelintake.cli.opening import open_box
from modelintake.cli.screen import say
from modelintake.core import text, wording
from modelintake.system.root import Root


@click.command()
@click.argument("name", callback=printable_argument)
@reason_option()
@json_option
@click.pass_obj
def command(root: Root, name: str, reason: str | None, as_json: bool) -> None:
    """Take NAME out of every runtime and delete it, with its previous version. Its record stays.

    The exit code is 1 if a runtime may still serve it. A copy that came by a drop folder may be the only
    one: `recover` gives it back first.
    """
    with open_box(root) as box:
        done, lingering = box.remove(name, reason)
    if as_json:
        pending = sorted({item.runtime for item in lingering})
        emit(results=[done.result], pending=pending, lingering=lingering, only_copies=done.only_copies)
    elif lingering:
        say(f"{done.result.name} is uninstalled, but a runtime may still serve it.")
        print_lingering(lingering)
    else:
        say(f"Removed {'the previous version of ' * done.previous}{done.result.name}.")
        for line in wording.unseen(done):
            say(line)
    if done.remains_as and not as_json:
        say(f"The same model is still installed as {text.some(done.remains_as)}.")
    for lost in () if as_json else done.only_copies:
        say(wording.only_copy(lost))
    sys.exit(1 if lingering else 0)
