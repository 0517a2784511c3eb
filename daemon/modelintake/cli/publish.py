import sys

import click
from msgspec import structs

from modelintake.cli.common import emit, json_option
from modelintake.cli.opening import open_box
from modelintake.cli.screen import say
from modelintake.core import text
from modelintake.policy import values
from modelintake.system.root import Root


def _urls(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
    try:
        return [values.registry_url(url.strip()) for url in given]
    except ValueError as expected:
        raise click.BadParameter(f"it must be {expected}.") from None


@click.command()
@click.option(
    "--forget",
    metavar="URL",
    multiple=True,
    callback=_urls,
    help="Drop the record of a registry that has left the policy. Nothing is deleted there.",
)
@json_option
@click.pass_obj
def command(root: Root, forget: list[str], as_json: bool) -> None:
    """Make each of the policy's `registries` match the ledger: push what is installed, delete what is not.

    It never overwrites or deletes what this box did not push. The exit code is 1 if anything is left to do.
    """
    with open_box(root) as box:
        done = box.publish(forget)
    if as_json:
        emit(**structs.asdict(done))
        sys.exit(1 if done.problems else 0)
    for one in done.pushed:
        say(f"Pushed {one.name} to {one.registry} as {one.reference} ({one.manifest}).")
    for one in done.removed:
        say(f"Deleted {one.name} from {one.registry}, where it was {one.reference} ({one.manifest}).")
    if done.removed:
        say("Copies that were already pulled are not recalled.")
    for note in done.notes:
        say(note)
    for problem in done.problems:
        say(f"Not done: {problem.subject}: {problem.message}")
        say(f"  Next: {problem.fix}")
    if not done.problems:
        say(f"Published and signed: {text.plural(len(done.pushed) + len(done.unchanged), 'tag')}.")
    sys.exit(1 if done.problems else 0)
