"""What most commands share: options, JSON, and the exit code. Quick to import."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import NoReturn

import click
import msgspec

from modelintake.core import names, text
from modelintake.core.findings import Verdict
from modelintake.core.results import SCHEMA, Result

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document and nothing else."
)

HEAD = re.compile(r"[1-9][0-9]{0,17}:[0-9a-f]{64}")
_EXIT_CODES = {Verdict.ACCEPTED: 0, Verdict.HELD: 1, Verdict.QUARANTINED: 1, Verdict.FAILED: 2}


def model_name(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is not None and not names.is_name(name):
        raise click.BadParameter(f"{names.RULE}. Try {names.make(name)}.")
    return name


def printable_argument(_: click.Context, __: click.Parameter, value: str) -> str:
    return text.printable(value)


def _heads(_: click.Context, __: click.Parameter, given: Sequence[str]) -> list[str]:
    heads = [head.strip().lower() for head in given]
    if not all(map(HEAD.fullmatch, heads)):
        raise click.BadParameter("a head is a number, a colon and 64 hex digits.")
    return heads


heads_option = click.option(
    "--head",
    "heads",
    metavar="SEQ:HASH",
    multiple=True,
    callback=_heads,
    help="A head that the ledger once had.",
)


def emit(**fields: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode({"schema": SCHEMA, **fields})))


def exit_code(results: Iterable[Result]) -> int:
    """The highest wins. With no result, no model was found."""
    return max((_EXIT_CODES[result.verdict] for result in results), default=2)


def finish(results: Sequence[Result], as_json: bool, **more: object) -> NoReturn:
    """Report verdicts, and exit with their code."""
    if as_json:
        emit(results=results, **more)
    else:
        from modelintake.cli.display import print_verdict

        for result in results:
            print_verdict(result)
    sys.exit(exit_code(results))
