from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from modelintake.cli.common import emit, json_option
from modelintake.cli.display import print_misfits
from modelintake.cli.opening import open_box, outside_policy
from modelintake.cli.screen import print_table, say
from modelintake.policy.facts import fingerprint
from modelintake.policy.load import load_policy
from modelintake.system.root import Root


@click.group()
def command() -> None:
    """Work with the policy file."""


@command.command()
@click.argument("file", required=False, type=click.Path(path_type=Path, exists=True))
@json_option
@click.pass_obj
def check(root: Root, file: Path | None, as_json: bool) -> None:
    """Check FILE or the box's policy. Prints every problem with its line, or every value in force.

    Sizes are printed in bytes, and times in seconds. Installed models that it would not admit are listed.
    """
    path = file or root.policy
    policy = load_policy(path)
    with open_box(root) as box:
        misfits = outside_policy(box, policy)
    if as_json:
        emit(hash=fingerprint(policy), policy=policy, outside_policy=misfits)
        return
    print_table(_rows("", msgspec.to_builtins(policy)))
    say(f"{path} is a valid policy.")
    print_misfits(misfits or ())


def _rows(key: str, value: object) -> Iterator[tuple[str, str]]:
    if value and isinstance(value, dict):
        for name, inner in value.items():
            yield from _rows(f"{key}.{name}".lstrip("."), inner)
    elif value and key in ("runtimes", "registries") and isinstance(value, list | tuple):
        yield from _rows(key, dict(enumerate(value, 1)))
    elif value is not None:
        yield key, value if isinstance(value, str) else msgspec.json.encode(value).decode()
