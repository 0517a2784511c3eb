import click

from modelintake.cli.common import json_option, model_name, printable_argument, reason_option
from modelintake.cli.naming import report
from modelintake.cli.opening import open_box
from modelintake.system.root import Root


@click.command()
@click.argument("name", callback=printable_argument)
@click.argument("other", required=False, callback=model_name)
@click.option("--remove", is_flag=True, help="Take the alias away. The alias alone is enough to name it.")
@reason_option()
@json_option
@click.pass_obj
def command(
    root: Root, name: str, other: str | None, remove: bool, reason: str | None, as_json: bool
) -> None:
    """Have every runtime answer to OTHER too, with the installed model NAME.

    The alias follows the model through upgrades and renames, and goes when the model goes. With --remove,
    the exit code is 1 if a runtime may still answer to it.
    """
    if other is None and not remove:
        raise click.UsageError("Give the model and its alias: `modelintake alias NAME OTHER`.")
    other = other or name
    with open_box(root) as box:
        result, lingering = (box.unalias if remove else box.alias)(name, other, reason)
    report(
        f"{other} is {'no longer' if remove else 'now'} an alias of {result.name}.",
        result,
        lingering,
        as_json,
    )
