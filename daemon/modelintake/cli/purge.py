import click

from modelintake.cli.common import emit, json_option, reason_option
from modelintake.cli.opening import open_box
from modelintake.cli.screen import say
from modelintake.core import text, wording
from modelintake.system.root import Root


@click.command()
@click.argument("given", metavar="ID|NAME...", nargs=-1, required=True)
@reason_option()
@json_option
@click.pass_obj
def command(root: Root, given: tuple[str, ...], reason: str | None, as_json: bool) -> None:
    """Delete what these intakes have in the quarantine. The ledger keeps their records.

    For an accepted model that is its set-aside files. A copy that came by a drop folder may be the only one:
    `recover` gives it back first.
    """
    with open_box(root) as box:
        numbers = [box.number_of(text.printable(which)) for which in given]
        results, left, lost = box.purge(numbers, reason)
    if as_json:
        emit(results=results, quarantine_size=left, only_copies=lost)
        return
    for result in results:
        say(f"Purged intake {result.id} ({result.name}).")
    for one in lost:
        say(wording.only_copy(one))
    say(f"The quarantine now holds {text.size(left)}.")
