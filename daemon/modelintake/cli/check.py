import os
from contextlib import suppress
from pathlib import Path

import click

from modelintake.cli.common import json_option
from modelintake.cli.deliveries import find_models, name_option, path_argument, report, source_at, warm_up
from modelintake.cli.ending import telling
from modelintake.cli.progress import progress_bar
from modelintake.cli.screen import say
from modelintake.core.errors import UsageError
from modelintake.core.results import Result
from modelintake.forecast import Forecast
from modelintake.policy.approving import BY_NUMBER
from modelintake.source.broker import open_tree
from modelintake.system.privilege import become_service_user
from modelintake.system.root import Root


@click.command()
@path_argument
@name_option
@json_option
@click.pass_obj
def command(root: Root, path: Path, name: str | None, as_json: bool) -> None:
    """Give the verdicts and the exit code that `import PATH` would, with no trial and nothing kept.

    It uses the policy, the trust store and the ledger where it can read them, and else the defaults. It
    needs no privilege. Each model is copied to a temporary folder while it is checked: set TMPDIR to
    choose the disk.
    """
    source, has_state = source_at(path), os.path.isdir(root.state)
    with open_tree(path, root if has_state else None) as tree, progress_bar() as progress:
        if has_state:
            with suppress(UsageError):  # an ordinary user stays who they are
                become_service_user(root)
        warm_up()
        forecast = Forecast(root, lambda remark: say(remark, err=True))
        found = find_models(tree, name, forecast.pins)
        results: list[Result] = []
        with telling(results):
            results.extend(forecast.results(tree, found, source, name, progress))
    if not as_json and any(BY_NUMBER.search(item.fix) for result in results for item in result.findings):
        say("A check keeps nothing. To get the ID that a step below asks for, `import` the model.", err=True)
    report(results, found.notices, found.unrelated, as_json)
