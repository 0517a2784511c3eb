"""Results and tables for people. Every cell is escaped here, whatever it went through before."""

from collections.abc import Iterable, Sequence

import click

from modelintake.core import text, wording
from modelintake.core.codes import NOTHING, Effect
from modelintake.core.findings import Finding, Verdict
from modelintake.core.results import REGISTRY, Lingering, Misfit, Result, Trial
from modelintake.core.wording import headline

_COLOURS = {
    Verdict.ACCEPTED: "green",
    Verdict.HELD: "yellow",
    Verdict.QUARANTINED: "red",
    Verdict.FAILED: "red",
}


def say(line: str = "", *, err: bool = False) -> None:
    click.echo(text.printable(line), err=err)


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = (), indent: str = "") -> None:
    cells = [[text.printable("-" if cell in (None, "") else str(cell)) for cell in row] for row in rows]
    lines = [list(header), *cells] if header else cells
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        joined = "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        click.secho(indent + joined.rstrip(), bold=True if header and number == 0 else None)


def print_headline(result: Result) -> None:
    click.secho(text.printable(headline(result)), fg=_COLOURS[result.verdict], bold=True)


def print_verdict(result: Result) -> None:
    print_headline(result)
    print_findings(result.findings)
    if result.trial and result.trial.outcome in ("ran", "loaded"):
        say(f"  Trial: {trial_line(result.trial)}")
    if result.registered:
        say(f"  Registered: {registered(result)}")
    if result.path:
        say(f"  Path: {result.path}")


def print_findings(findings: Sequence[Finding], *, err: bool = False) -> None:
    """A next step that several findings in a row share is said once, after the last of them."""
    for item, following in zip(findings, [*findings[1:], None], strict=False):
        note = " (note)" if item.effect is Effect.NOTE else ""
        say(f"  {item.code}{note}: {f'{item.file}: ' if item.file else ''}{item.message}", err=err)
        if item.fix != NOTHING and (following is None or following.fix != item.fix):
            say(f"    Next: {item.fix}", err=err)


def print_lingering(items: Sequence[Lingering]) -> None:
    for item in items:
        say(wording.lingering(item))
        say(f"  Next: {item.fix}")
    if any(item.runtime != REGISTRY for item in items):
        say("A running daemon keeps trying. So does `modelintake verify`.")


def print_misfits(misfits: Sequence[Misfit]) -> None:
    if misfits:
        say(f"This policy would not admit {text.plural(len(misfits), 'installed model')}:")
    for one in misfits:
        say(f"  {one.name} (intake {one.id})")
        for item in one.findings:
            say(f"    {item.code}: {f'{item.file}: ' if item.file else ''}{item.message}")
    if misfits:
        say("An installed model stays in use until you run `modelintake remove NAME`.")


def registered(result: Result) -> str:
    return ", ".join(f"{entry.runtime} as {entry.name}" for entry in result.registered)


def trial_line(trial: Trial) -> str:
    facts = [
        f"{trial.outcome} in {trial.loader}" if trial.loader else trial.outcome,
        trial.task not in (None, "text") and f"tried on {trial.task}",
        trial.tokens_per_second and f"{trial.tokens_per_second:.1f} tokens/s",
        trial.peak_memory and f"peak memory {text.size(trial.peak_memory)}",
        trial.answer and f'answered "{text.shorten(trial.answer.strip())}"',
    ]
    return ", ".join(str(fact) for fact in facts if fact)
