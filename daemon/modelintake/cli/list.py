from collections.abc import Sequence

import click

from modelintake.cli.common import emit, json_option
from modelintake.cli.display import print_table
from modelintake.cli.opening import open_box
from modelintake.core import text
from modelintake.core.codes import Trait
from modelintake.core.results import Result
from modelintake.core.wording import reasons
from modelintake.system.root import Root


@click.command()
@click.option("--all", "everything", is_flag=True, help="List every intake, whatever its verdict.")
@json_option
@click.pass_obj
def command(root: Root, everything: bool, as_json: bool) -> None:
    """List the installed models, with their evidence, their trial and the runtimes that have them."""
    with open_box(root) as box:
        results = box.results(everything=everything)
    if as_json:
        emit(results=results)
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
