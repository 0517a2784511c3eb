import click

from modelintake.cli.common import finish, json_option, printable_argument, reason_option
from modelintake.cli.opening import open_box
from modelintake.system.root import Root


@click.command()
@click.argument("name", callback=printable_argument)
@reason_option()
@json_option
@click.pass_obj
def command(root: Root, name: str, reason: str | None, as_json: bool) -> None:
    """Install the previous version of NAME again, if today's policy and trust allow it.

    The version that it replaces is kept, and is held as `withdrawn` if a stick brings it back. The exit
    code is 1 if a runtime may still serve that one.
    """
    with open_box(root) as box:
        result = box.rollback(name, reason)
        behind = box.left_behind([result])
    finish([result], as_json, behind)
