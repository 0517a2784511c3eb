"""`audit export` on the box, and `audit verify` on any machine."""

import sys
from pathlib import Path

import click
from msgspec import structs

from modelintake.audit import export
from modelintake.cli.common import emit, heads_option, json_option
from modelintake.cli.display import say
from modelintake.core import text
from modelintake.core.errors import UsageError
from modelintake.system.root import Root
from modelintake.trust.keys import read_key_file


@click.group()
def command() -> None:
    """Hand the ledger to an auditor."""


@command.command("export")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, readable=False))
@json_option
@click.pass_obj
def export_(root: Root, folder: Path, as_json: bool) -> None:
    """Write the ledger, a bill of materials and a report into the new folder DIR, and sign them."""
    from modelintake.cli.opening import open_box  # needs Linux, and `audit verify` does not

    with open_box(root) as box:
        files, fingerprint = box.export(folder)
    if as_json:
        emit(path=str(folder), files=files, key=fingerprint)
        return
    say(f"Wrote {', '.join(files)} to {folder}, and synced them.")
    say(f"They are signed by the key {fingerprint}.")
    say(f"Give the auditor {root.audit_key.with_suffix('.pub')} once, by another way.")


@command.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, exists=True, file_okay=False))
@click.option(
    "--key",
    metavar="FILE",
    type=click.Path(path_type=Path, exists=True, dir_okay=False),
    help="The box's audit.pub, which you got by another way than this export.",
)
@heads_option
@json_option
def verify(folder: Path, key: Path | None, heads: list[str], as_json: bool) -> None:
    """Check an export's signature, its files and the ledger's chain. It needs no box and no privilege."""
    if not (folder / export.SIGNATURE).is_file():
        raise UsageError(
            f"There is no {export.SIGNATURE} in {folder}. Give the folder that `audit export` made."
        )
    checked = export.check(folder, list(read_key_file("box", key or folder / export.PUBLIC_KEY)), heads)
    if as_json:
        emit(**structs.asdict(checked), key_given=key is not None)
    elif checked.problems:
        for line in (*checked.problems, "Do not rely on this export. Ask for a new one."):
            say(line)
    else:
        say(f"The export is whole: {text.plural(checked.events, 'event')}, head {checked.head}.")
        say(f"It is signed by the key {checked.key}.")
        if key is None:
            say("Warning: that key came with the export, so it does not prove which box made it. Use --key.")
    sys.exit(1 if checked.problems else 0)
