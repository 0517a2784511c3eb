import click

from modelintake.cli.common import emit, json_option
from modelintake.cli.display import print_misfits
from modelintake.cli.opening import open_box, outside_policy
from modelintake.system.root import Root


@click.command()
@json_option
@click.pass_obj
def command(root: Root, as_json: bool) -> None:
    """Have the running daemon read its policy again, and wait for its answer.

    A bad policy fails with its line numbers, and the old one stays in force.
    """
    with open_box(root) as box:
        box.reload()
        misfits = outside_policy(box)
    if as_json:
        emit(reloaded=True, outside_policy=misfits)
    else:
        click.echo("The policy is reloaded.")
        print_misfits(misfits or ())
