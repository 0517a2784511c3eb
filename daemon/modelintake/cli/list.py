from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime

import click
from msgspec import structs

from modelintake.audit import versions
from modelintake.cli.common import emit, json_option
from modelintake.cli.display import print_table, say
from modelintake.cli.opening import open_box
from modelintake.core import text
from modelintake.core.codes import Trait
from modelintake.core.results import Result, Version
from modelintake.core.wording import reasons
from modelintake.system.root import Root


def _period(_: click.Context, __: click.Parameter, typed: str | None) -> tuple[str, str] | None:
    """The first and the last second, as the ledger writes times."""
    if typed is None:
        return None
    with suppress(ValueError):
        day = date.fromisoformat(typed.strip())
        return f"{day}T00:00:00Z", f"{day}T23:59:59Z"
    try:
        moment = datetime.fromisoformat(typed.strip().upper())
        moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise click.BadParameter("write it as 2026-03-14 or 2026-03-14T09:30.") from None
    second = f"{moment.isoformat(timespec='seconds')}Z"
    return second, second


@click.command()
@click.option("--all", "everything", is_flag=True, help="List every intake, whatever its verdict.")
@click.option(
    "--at",
    "period",
    metavar="DATE",
    callback=_period,
    help="List what was installed on that day, or at that time. It is UTC, by the box's own clock.",
)
@click.option("--signer", metavar="NAME|KEY", help="List all that came in under a signer or a fingerprint.")
@json_option
@click.pass_obj
def command(
    root: Root, everything: bool, period: tuple[str, str] | None, signer: str | None, as_json: bool
) -> None:
    """List the installed models, with their evidence, their trial and the runtimes that have them."""
    if period and everything:
        raise click.UsageError("--at lists installed models, so it does not go with --all.")
    if period or (signer is not None and not everything):
        _list_versions(root, period, signer, as_json)
        return
    with open_box(root) as box:
        results = box.results(everything=everything)
    if signer is not None:
        results = [result for result in results if versions.is_signer(signer, result.signer, result.key)]
    if as_json:
        emit(results=results)
    elif not results and signer is not None:
        say(f"Nothing has come in under {signer}. `modelintake trust list` shows the signers.")
    elif not results:
        click.echo(
            "Nothing has come in yet." if everything else "No model is installed. See `modelintake status`."
        )
    elif everything:
        print_table(map(_intake, results), ("ID", "TIME", "NAME", "VERDICT", "EVIDENCE", "WHY"))
    else:
        print_table(map(_model, results), ("ID", "NAME", "FORMAT", "SIZE", "EVIDENCE", "TRIAL", "RUNTIMES"))
        if aliases := [(alias.name, result.name) for result in results for alias in result.aliases]:
            click.echo()
            print_table(sorted(aliases), ("ALIAS", "OF"))


def _list_versions(root: Root, period: tuple[str, str] | None, signer: str | None, as_json: bool) -> None:
    with open_box(root) as box:
        found = box.versions()
    if period:
        found = [one for one in found if versions.served_during(one, *period)]
    if signer is not None:
        found = [
            one for one in found if any(versions.is_signer(signer, who, key) for key, who in one.keys.items())
        ]
    if as_json:
        results = [structs.replace(one.result, name=one.name) for one in found]
        rows = [{**structs.asdict(one), "id": one.result.id} for one in found]
        emit(results=results, versions=[{k: v for k, v in row.items() if k != "result"} for row in rows])
    elif found:
        print_table(map(_version, found), ("ID", "NAME", "DIGEST", "FROM", "UNTIL", "SIGNER", "APPROVED BY"))
    else:
        say("No such model was installed. Times are UTC, and `modelintake trust list` shows the signers.")


def _version(one: Version) -> Sequence[object]:
    until = f"{one.until} ({one.ended})" if one.until else "now"
    people = ", ".join(one.result.approval.people) if one.result.approval else None
    signers = ", ".join(dict.fromkeys(one.keys.values()))
    return one.result.id, one.name, one.digest[:12], one.since, until, signers, people


def _model(result: Result) -> Sequence[object]:
    size = text.size(sum(file.size for file in result.files if file.installed))
    runtimes = ", ".join([*dict.fromkeys(entry.runtime for entry in result.registered), *_states(result)])
    trial = result.trial.outcome if result.trial else "not-tried"
    return result.id, result.name, result.format, size, _evidence(result), trial, runtimes


def _intake(result: Result) -> Sequence[object]:
    why = ", ".join([*reasons(result), *_states(result)])
    return result.id, result.time, result.name, result.verdict, _evidence(result), why


def _evidence(result: Result) -> str:
    evidence = f"{result.evidence} ({result.signer})" if result.signer else result.evidence.value
    return f"{evidence}, approved" if result.approval else evidence


def _states(result: Result) -> list[str]:
    return list(dict.fromkeys(f"({item.code})" for item in result.findings if item.has(Trait.STATE)))
