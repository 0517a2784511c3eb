import os
from contextlib import closing, suppress
from pathlib import Path

import click

from modelintake import judge
from modelintake.cli.common import json_option
from modelintake.cli.deliveries import find_models, name_option, path_argument, report, source_at
from modelintake.cli.display import say
from modelintake.cli.progress import progress_bar
from modelintake.core.errors import UsageError
from modelintake.core.evidence import Trust
from modelintake.policy.decide import BY_NUMBER
from modelintake.policy.facts import Facts, History
from modelintake.policy.load import load_policy
from modelintake.policy.schema import Policy
from modelintake.source.broker import open_tree
from modelintake.store.ledger import Ledger
from modelintake.system.privilege import become_service_user
from modelintake.system.root import Root
from modelintake.trust.store import load_trust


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
        policy, trust = _policy(root), _trust(root)
        found = find_models(tree, name)
        results = [
            result
            for candidate in found.candidates
            for result in judge.check(
                tree,
                candidate,
                source,
                policy,
                trust,
                lambda f: _history(root, f),
                name=name,
                progress=progress,
            )
        ]
    if not as_json and any(BY_NUMBER.search(item.fix) for result in results for item in result.findings):
        say("A check keeps nothing. To get the ID that a step below asks for, `import` the model.", err=True)
    report(results, found.notices, found.unrelated, as_json)


def _policy(root: Root) -> Policy:
    if os.access(root.policy, os.R_OK):
        return load_policy(root.policy)
    say(f"No policy can be read at {root.policy}, so the default policy applies.", err=True)
    return Policy(version=1)


def _trust(root: Root) -> Trust:
    try:
        return load_trust(root.trust)
    except PermissionError:
        say(f"The trust store in {root.trust} cannot be read, so no signer is known.", err=True)
        return Trust()


def _history(root: Root, facts: Facts) -> History:
    if not os.access(root.ledger, os.R_OK):
        return History()
    with closing(Ledger(root, read_only=True)) as ledger:
        return ledger.history(facts)
