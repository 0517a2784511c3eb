import click

from modelintake.cli.common import finish, json_option, printable_argument, reason_option
from modelintake.cli.display import print_lingering
from modelintake.cli.opening import open_box
from modelintake.cli.screen import say
from modelintake.system.root import Root


@click.command()
@click.argument("name", callback=printable_argument)
@reason_option()
@json_option
@click.pass_obj
def command(root: Root, name: str, reason: str | None, as_json: bool) -> None:
    """Install the previous version of NAME again, if today's policy and trust allow it.

    The version that it replaces is kept, and is held as `withdrawn` if a stick brings it back.
    """
    with open_box(root) as box:
        result, lingering = box.rollback(name, reason)
    if lingering and not as_json:
        say(f"The version of {result.name} that is no longer installed may still be in use.")
        print_lingering(lingering)
    finish([result], as_json, lingering=lingering)
