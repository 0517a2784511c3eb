import subprocess
import sys

import click
from msgspec import structs

from modelintake.cli.common import HEAD, emit, heads_option, json_option
from modelintake.cli.display import say
from modelintake.cli.session import open_intake
from modelintake.core import limits, text
from modelintake.core.errors import UsageError
from modelintake.system.privilege import account_to_become
from modelintake.system.root import Root
from modelintake.upkeep.verify import verify


@click.command()
@heads_option
@click.option("--since", metavar="TIME", help="Use only the journal's heads since TIME, as after a restore.")
@json_option
@click.pass_obj
def command(root: Root, heads: list[str], since: str | None, as_json: bool) -> None:
    """Hash every stored file again, and walk the ledger's chain.

    A damaged model is taken out of the runtimes until it is delivered again. Under sudo, the chain is also
    compared with the heads in the journal, which shows a ledger that was rewritten or shortened.
    """
    if root.is_system and (account := account_to_become(root)):
        heads += _journal_heads(account.uid, since)
    with open_intake(root) as intake:
        report = verify(intake, heads)
    if as_json:
        emit(**structs.asdict(report), heads_compared=len(heads))
    else:
        for problem in report.problems:
            say(f"{problem.subject}: {problem.message}")
            say(f"  Next: {problem.fix}")
        checked = f"{text.plural(report.models, 'model')}, {text.plural(report.files, 'file')}"
        outcome = text.plural(len(report.problems), "problem") if report.problems else "all is well"
        events = text.plural(report.events, "event")
        say(f"Checked {checked} ({text.size(report.bytes)}) and {events}: {outcome}.")
        say(f"Ledger head {report.head}, compared with {text.plural(len(heads), 'earlier head')}.")
    sys.exit(1 if report.problems else 0)


def _journal_heads(uid: int, since: str | None) -> list[str]:
    """Only the service user's entries count: anybody can write to the journal."""
    query = ["journalctl", "--quiet", "--output=cat", "--output-fields=MODELINTAKE_HEAD"]
    query += [f"--lines={limits.JOURNAL_HEADS}", *([f"--since={since}"] if since else [])]
    done = subprocess.run([*query, f"_UID={uid}", "MODELINTAKE_KIND=ledger"], capture_output=True, text=True)
    if done.returncode:
        raise UsageError(f"The journal could not be read: {done.stderr.strip()}")
    return list(filter(HEAD.fullmatch, done.stdout.split()))
