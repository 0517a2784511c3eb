import click

from modelintake.cli.common import finish, json_option, printable_argument
from modelintake.cli.session import open_intake
from modelintake.system.root import Root
from modelintake.upkeep.review import rollback


@click.command()
@click.argument("name", callback=printable_argument)
@json_option
@click.pass_obj
def command(root: Root, name: str, as_json: bool) -> None:
    """Install the previous version of NAME again, if today's policy and trust allow it.

    The version that it replaces is kept, and is held as `withdrawn` if a stick brings it back.
    """
    with open_intake(root) as intake:
        result = rollback(intake, name)
    finish([result], as_json)
