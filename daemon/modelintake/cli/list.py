from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase

import click
from msgspec import structs

from modelintake.audit import versions
from modelintake.cli.common import emit, json_option
from modelintake.cli.display import former_signer
from modelintake.cli.opening import open_box
from modelintake.cli.screen import print_table, say, width
from modelintake.core import text
from modelintake.core.codes import Trait
from modelintake.core.errors import UsageError
from modelintake.core.findings import Verdict
from modelintake.core.results import Result, Version
from modelintake.core.wording import reasons, tally
from modelintake.system.root import Root
from modelintake.trust.store import TrustStore, load_store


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
@click.option("--signer", metavar="NAME|KEY", help="List all that came in under a signer or a key.")
@click.option(
    "--verdict",
    type=click.Choice([verdict.value for verdict in Verdict], case_sensitive=False),
    help="List what is installed, waits or failed with this verdict. With --all, also what no longer does.",
)
@click.option("--name", "pattern", metavar="TEXT", help="List only names with TEXT in them. It may have *.")
@json_option
@click.pass_obj
def command(
    root: Root,
    everything: bool,
    period: tuple[str, str] | None,
    signer: str | None,
    verdict: str | None,
    pattern: str | None,
    as_json: bool,
) -> None:
    """List the installed models, with their evidence, their trial and the runtimes that have them.

    A narrow terminal leaves some columns out, which `show` and a pipe give.
    """
    if period and (everything or verdict):
        other = "--all" if everything else "--verdict"
        raise click.UsageError(f"--at lists installed models, so it does not go with {other}.")
    if period or (signer is not None and not everything and not verdict):
        _list_versions(root, period, signer, pattern, as_json)
        return
    with open_box(root) as box:
        wanted = Verdict(verdict) if verdict else None
        results = box.results(everything=everything, verdict=wanted, advised=as_json)
        counts = box.counts() if (everything or verdict) and width() else {}
        if signer is not None:
            meant = _meant(root, signer)
            results = [result for result in results if _is_under(meant, box.keys_of(result))]
    if pattern:
        results = [one for one in results if _matches(pattern, one.name, *(a.name for a in one.aliases))]
    if as_json:
        emit(results=results)
    elif not results and (verdict or pattern is not None):
        say("Nothing matches." + " `modelintake list --all` shows every intake." * (not everything))
    elif not results and signer is not None:
        say(f"Nothing has come in under {signer}. `modelintake trust list` shows the signers.")
    elif not results:
        say("Nothing has come in yet." if everything else "No model is installed. See `modelintake status`.")
    elif everything or verdict not in (None, Verdict.ACCEPTED):
        header = ("ID", "TIME", "NAME", "VERDICT", "EVIDENCE", "WHY")
        revoked = _revoked(root, {result.key for result in results if result.key})
        print_table((_intake(one, one.key in revoked) for one in results), header, optional=("EVIDENCE",))
        if counts:
            say(f"{text.plural(len(results), 'intake')} listed. The box has {tally(counts)}.")
    else:
        columns = ("ID", "NAME", "FORMAT", "SIZE", "EVIDENCE", "TRIAL", "RUNTIMES")
        print_table(map(_model, results), columns, optional=("FORMAT", "TRIAL"))
        if aliases := [(alias.name, result.name) for result in results for alias in result.aliases]:
            say()
            print_table(sorted(aliases), ("ALIAS", "OF"))


def _matches(pattern: str | None, *names: str) -> bool:
    return any(fnmatchcase(name.lower(), f"*{(pattern or '').lower()}*") for name in names)


def _meant(root: Root, signer: str) -> list[str]:
    """What was typed, and the fingerprints that it stands for."""
    from modelintake.trust.naming import in_every_form

    store = _trust_store(root)  # without it, the ledger still knows each signer and whole fingerprint
    return [signer.replace(" ", ""), *(in_every_form(store, signer) if store else ())]


def _revoked(root: Root, marks: set[str]) -> set[str]:
    """Those of these keys that are revoked today."""
    store = _trust_store(root) if marks else None
    return set(filter(store.trust.is_revoked, marks)) if store else set()


def _trust_store(root: Root) -> TrustStore | None:
    with suppress(UsageError, OSError):
        return load_store(root.trust)
    return None


def _is_under(meant: Sequence[str], keys: dict[str, str]) -> bool:
    return any(versions.is_signer(one, signer, key) for one in meant for key, signer in keys.items())


def _list_versions(
    root: Root, period: tuple[str, str] | None, signer: str | None, pattern: str | None, as_json: bool
) -> None:
    with open_box(root) as box:
        found = [one for one in box.versions() if _matches(pattern, one.name)]
    if period:
        found = [one for one in found if versions.served_during(one, *period)]
    if signer is not None:
        meant = _meant(root, signer)
        found = [one for one in found if _is_under(meant, one.keys)]
    if as_json:
        results = [structs.replace(one.result, name=one.name) for one in found]
        rows = [{**structs.asdict(one), "id": one.result.id} for one in found]
        emit(results=results, versions=[{k: v for k, v in row.items() if k != "result"} for row in rows])
    elif found:
        header = ("ID", "NAME", "DIGEST", "FROM", "UNTIL", "SIGNER", "APPROVED BY")
        print_table(map(_version, found), header, optional=("DIGEST",))
    else:
        say("No such model was installed. Times are UTC, and `modelintake trust list` shows the signers.")


def _when(time: str | None) -> str | None:
    """A terminal has room for the day, and `show` gives the second."""
    return time[: len("2026-03-14")] if time and width() else time


def _version(one: Version) -> Sequence[object]:
    until = f"{_when(one.until)} ({one.ended})" if one.until else "now"
    people = ", ".join(one.result.approval.people) if one.result.approval else None
    signers = ", ".join(dict.fromkeys(one.keys.values()))
    return one.result.id, one.name, one.digest[:12], _when(one.since), until, signers, people


def _model(result: Result) -> Sequence[object]:
    size = text.size(sum(file.size for file in result.files if file.installed))
    runtimes = ", ".join([*dict.fromkeys(entry.runtime for entry in result.registered), *_states(result)])
    trial = result.trial.outcome if result.trial else "not-tried"
    return result.id, result.name, result.format, size, _evidence(result), trial, runtimes


def _intake(result: Result, is_revoked: bool) -> Sequence[object]:
    why = ", ".join([*reasons(result), *_states(result)])
    return result.id, _when(result.time), result.name, result.verdict, _evidence(result, is_revoked), why


def _evidence(result: Result, is_revoked: bool = False) -> str:
    level = "was signed" if is_revoked or former_signer(result) else result.evidence.value
    evidence = f"{level} ({result.signer})" if result.signer else level
    return f"{evidence}, approved" if result.approval else evidence


def _states(result: Result) -> list[str]:
    return list(dict.fromkeys(f"({item.code})" for item in result.findings if item.has(Trait.STATE)))
