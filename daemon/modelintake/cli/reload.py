import click

from modelintake.cli.common import emit, json_option
from modelintake.core.errors import PolicyError
from modelintake.system.control import reload_daemon
from modelintake.system.privilege import become_service_user
from modelintake.system.root import Root


@click.command()
@json_option
@click.pass_obj
def command(root: Root, as_json: bool) -> None:
    """Have the running daemon read its policy again, and wait for its answer.

    A bad policy fails with its line numbers, and the old one stays in force.
    """
    become_service_user(root)
    if problems := reload_daemon(root):
        raise PolicyError([*problems, "The old policy stays in force."])
    if as_json:
        emit(reloaded=True)
    else:
        click.echo("The policy is reloaded.")
