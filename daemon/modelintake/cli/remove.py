import click

from modelintake.cli.common import emit, json_option, printable_argument
from modelintake.cli.display import say
from modelintake.cli.session import open_intake
from modelintake.system.root import Root
from modelintake.upkeep.removal import remove


@click.command()
@click.argument("name", callback=printable_argument)
@json_option
@click.pass_obj
def command(root: Root, name: str, as_json: bool) -> None:
    """Take NAME out of every runtime and delete it, with its previous version. Its record stays."""
    with open_intake(root) as intake:
        result = remove(intake, name)
        behind = sorted({row.runtime for row in intake.store.ledger.registrations(result.name)})
    if as_json:
        emit(results=[result], pending=behind)
        return
    say(f"Removed {result.name}.")
    for runtime in behind:
        say(f"{runtime} could not be reached and still has it. Start it, and the daemon takes the model out.")
