import click

from modelintake.cli.common import emit, json_option
from modelintake.cli.display import say
from modelintake.cli.session import open_store
from modelintake.core import text
from modelintake.store.blobs import QUARANTINE
from modelintake.system.root import Root
from modelintake.upkeep.removal import purge


@click.command()
@click.argument("numbers", metavar="ID...", type=int, nargs=-1, required=True)
@json_option
@click.pass_obj
def command(root: Root, numbers: tuple[int, ...], as_json: bool) -> None:
    """Delete what these intakes have in the quarantine. The ledger keeps their records.

    For an accepted model that is its set-aside files. A copy that came by a drop folder may be the only one.
    """
    with open_store(root) as store:
        results = purge(store, numbers)
        left = store.ledger.area_size(QUARANTINE)
    if as_json:
        emit(results=results, quarantine_size=left)
        return
    for result in results:
        say(f"Purged intake {result.id} ({result.name}).")
    say(f"The quarantine now holds {text.size(left)}.")
