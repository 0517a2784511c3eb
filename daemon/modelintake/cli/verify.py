import sys

import click
from msgspec import structs

from modelintake.cli.common import emit, heads_option, json_option
from modelintake.cli.opening import open_box
from modelintake.cli.screen import say
from modelintake.core import text
from modelintake.system.root import Root


@click.command()
@heads_option
@click.option("--since", metavar="TIME", help="Use only the journal's heads since TIME, as after a restore.")
@json_option
@click.pass_obj
def command(root: Root, heads: list[str], since: str | None, as_json: bool) -> None:
    """Hash every stored file again, and check the ledger, the trust store and each withdrawal.

    A damaged model is taken out of the runtimes until it is delivered again. Under sudo, the chain is also
    compared with the heads in the journal, which shows a ledger that was rewritten or shortened.
    """
    with open_box(root) as box:
        report = box.verify(heads, since)
    if as_json:
        emit(**structs.asdict(report))
    else:
        for problem in report.problems:
            say(f"{problem.subject}: {problem.message}")
            say(f"  Next: {problem.fix}")
        checked = f"{text.plural(report.models, 'model')}, {text.plural(report.files, 'file')}"
        sound = "they are sound" if report.unregistered else "all is well"
        outcome = text.plural(len(report.problems), "problem") if report.problems else sound
        events = text.plural(report.events, "event")
        say(f"Checked {checked} ({text.size(report.bytes)}) and {events}: {outcome}.")
        if report.head:
            say(
                f"Ledger head {report.head}, compared with "
                f"{text.plural(report.heads_compared, 'earlier head')}."
            )
        for behind in report.unregistered:
            say(f"Warning: {behind.message} {behind.fix}")
        if report.head and root.is_system and not report.heads_compared:
            say(
                "Warning: with no earlier head, a ledger that was rewritten whole would not show. Under sudo "
                "they come from the journal, if it keeps them; or give one with --head."
            )
    sys.exit(1 if report.problems else 0)
