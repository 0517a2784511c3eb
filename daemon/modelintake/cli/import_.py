from pathlib import Path

import click

from modelintake.cli.common import json_option
from modelintake.cli.deliveries import find_models, name_option, path_argument, report, source_at, warm_up
from modelintake.source.broker import open_tree
from modelintake.system.privilege import become_service_user
from modelintake.system.root import Root


@click.command()
@path_argument
@name_option
@json_option
@click.pass_obj
def command(root: Root, path: Path, name: str | None, as_json: bool) -> None:
    """Take in every model at PATH: a folder, a file or an archive. PATH is only read."""
    source = source_at(path)
    with open_tree(path, root) as tree:
        become_service_user(root)
        warm_up()
        from modelintake.cli.opening import open_box

        with open_box(root) as box:
            found = find_models(tree, name, box.intake.pins)
            outcome = box.intake.take(tree, source, name=name, found=found)
            behind = box.left_behind(outcome.results)
    report(outcome.results, outcome.notices, outcome.unrelated, as_json, behind)
