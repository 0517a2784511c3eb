import click

from modelintake.cli.common import json_option, model_name, printable_argument, reason_option
from modelintake.cli.naming import report
from modelintake.cli.opening import open_box
from modelintake.system.root import Root


@click.command()
@click.argument("old", callback=printable_argument)
@click.argument("new", callback=model_name)
@reason_option()
@json_option
@click.pass_obj
def command(root: Root, old: str, new: str, reason: str | None, as_json: bool) -> None:
    """Give the installed model OLD the name NEW, in every runtime.

    Its previous version and its aliases go with it. A newer package still arrives under its signed name.
    The exit code is 1 if a runtime may still answer to OLD.
    """
    with open_box(root) as box:
        result, lingering = box.rename(old, new, reason)
    report(f"Renamed {old} to {result.name}.", result, lingering, as_json)
