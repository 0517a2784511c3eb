"""What most commands share: options, JSON, and the exit code. Quick to import."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn, TypeVar

import click
import msgspec

from modelintake.core import names, text
from modelintake.core.findings import Verdict
from modelintake.core.results import HEAD, SCHEMA, LeftBehind, Result

F = TypeVar("F", bound=Callable[..., object])

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document and nothing else."
)

_EXIT_CODES = {Verdict.ACCEPTED: 0, Verdict.HELD: 1, Verdict.QUARANTINED: 1, Verdict.FAILED: 2}
_PLACEHOLDER = "TEXT"  # for the reason, in every suggested command
_NONE_GIVEN = "(no reason was given)"


def model_name(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is not None and not names.is_name(name):
        raise click.BadParameter(f"{names.RULE}. Try {names.make(name)}.")
    return name


def printable_argument(_: click.Context, __: click.Parameter, value: str) -> str:
    return text.printable(value)


def _reason(_: click.Context, __: click.Parameter, reason: str | None) -> str | None:
    if reason == _PLACEHOLDER:
        reason = _in_place_of_the_placeholder()
    if reason is not None and not reason.strip():
        raise click.BadParameter("say why, for the ledger.")
    return reason and text.printable(reason)


def _in_place_of_the_placeholder() -> str:
    """A person is asked. A script may run the `next` of `status` as it is, so it goes on with a warning."""
    from modelintake.cli.screen import say

    if all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)):
        return str(click.prompt(f"{_PLACEHOLDER} stands for your reason. Why, for the ledger", err=True))
    say(f"Warning: {_PLACEHOLDER} stands for your reason, so this counts as giving none.", err=True)
    return _NONE_GIVEN


def reason_option(*, required: bool = False) -> Callable[[F], F]:
    return click.option("--reason", required=required, callback=_reason, help="Why. Recorded with your name.")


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


def finish(
    results: Sequence[Result], as_json: bool, behind: LeftBehind | None = None, **more: object
) -> NoReturn:
    """Report verdicts, and exit with their code, or with 1 while a version that was rolled back lingers."""
    if as_json:
        emit(results=results, **more, **({"lingering": behind.lingering} if behind else {}))
    else:
        from modelintake.cli.display import print_left_behind, print_verdict

        for result in results:
            print_verdict(result)
        if behind:
            print_left_behind(behind)
    sys.exit(exit_code(results) or (1 if behind and behind.rolled_back and behind.lingering else 0))
