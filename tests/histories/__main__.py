"""`python -m tests.histories` plays more histories than the tests do, then hunts each planted fault."""

import sys

import click

from tests.histories.faults import FAULTS, hunt
from tests.histories.machine import play_histories
from tests.histories.replay import Disagreement, shorten


@click.command()
@click.option("--count", default=300, help="Histories on the product as it is.")
@click.option("--patience", default=300, help="The most histories for each planted fault.")
@click.option("--seed", default=1)
@click.argument("faults", nargs=-1, type=click.Choice(list(FAULTS)))
def main(count, patience, seed, faults):
    missed = False
    try:
        if count:
            tally = play_histories(count, start=seed)
            click.echo(", ".join(f"{name} {number}" for name, number in tally.most_common()))
        for fault in (faults or FAULTS) if patience else ():
            played, found = hunt(fault, patience, seed)
            missed |= not found
            outcome = (
                f"found in history {played}, at {found.steps[-1][0]}" if found else f"MISSED in {played}"
            )
            click.echo(f"{fault.replace('_', ' ')}: {outcome}")
    except Disagreement as error:
        sys.exit(str(shorten(error)))
    sys.exit(missed)


main()
