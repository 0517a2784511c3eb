import click

from modelintake.cli.common import finish, json_option, model_name, printable_argument
from modelintake.cli.opening import open_box
from modelintake.system.root import Root


@click.command()
@click.argument("which", metavar="ID|NAME", callback=printable_argument)
@click.option(
    "--strip-code",
    is_flag=True,
    help="Make a new model without the code and the settings that name it. It needs approval and a trial.",
)
@click.option("--name", callback=model_name, help="Give it another name.")
@json_option
@click.pass_obj
def command(root: Root, which: str, strip_code: bool, name: str | None, as_json: bool) -> None:
    """Judge the quarantined copy of a held or refused model again, under today's policy and trust."""
    with open_box(root) as box:
        result = box.retry(box.number_of(which), strip=strip_code, name=name)
        behind = box.left_behind([result])
    finish([result], as_json, behind)
