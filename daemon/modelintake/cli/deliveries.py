"""What `import` and `check` both do around a delivery."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from modelintake.cli.common import finish, model_name
from modelintake.cli.findings import print_findings
from modelintake.core import text
from modelintake.core.errors import UsageError
from modelintake.core.findings import Finding
from modelintake.core.model import Source
from modelintake.core.results import LeftBehind, Result
from modelintake.source.tree import Tree
from modelintake.system.processes import preload

if TYPE_CHECKING:
    from modelintake.delivery.find import Found, Pins

path_argument = click.argument("path", type=click.Path(path_type=Path, readable=False))
name_option = click.option("--name", callback=model_name, help="Name it [namespace/]model[:variant].")


def source_at(path: Path) -> Source:
    return Source("import", text.printable(str(path.absolute())))


def warm_up() -> None:
    """Have the parsers load on another core while the command loads the rest. Give up root first."""
    preload("modelintake.delivery.confined")


def find_models(tree: Tree, name: str | None, pins: "Pins") -> "Found":
    """One name may cover several quantisations, and never several models."""
    from modelintake.delivery.find import find

    found = find(tree, keep_all=False, pins=pins)
    if name and len({candidate.name.partition(":")[0] for candidate in found.candidates}) > 1:
        models = text.some(candidate.origin or "." for candidate in found.candidates)
        raise UsageError(f"--name names one model, and there are several: {models}. Give the path of one.")
    if name and len(found.candidates) == 1:  # what lies beside it makes no variant of a name that was typed
        found.candidates[0].variant = None
    return found


def report(
    results: Sequence[Result],
    notices: Sequence[Finding],
    unrelated: int,
    as_json: bool,
    behind: LeftBehind | None = None,
) -> NoReturn:
    if not as_json:
        if not results:
            click.echo("No model was found.", err=True)
        print_findings(notices, err=True)
    finish(results, as_json, behind, notices=notices, unrelated=unrelated)
