"""`audit export` on the box, and `audit verify` on any machine."""

import sys
from pathlib import Path

import click
from msgspec import structs

from modelintake.audit import export
from modelintake.cli.common import emit, heads_option, json_option
from modelintake.cli.screen import say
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


@command.command()
@click.argument(
    "folders",
    metavar="DIR...",
    nargs=-1,
    required=True,
    type=click.Path(path_type=Path, exists=True, file_okay=False),
)
@click.argument("out", type=click.Path(path_type=Path))
@click.option(
    "--key",
    "key_files",
    metavar="FILE",
    multiple=True,
    type=click.Path(path_type=Path, exists=True, dir_okay=False),
    help="A box's audit.pub, which you got by another way. Give one for each box.",
)
@json_option
def combine(folders: tuple[Path, ...], out: Path, key_files: tuple[Path, ...], as_json: bool) -> None:
    """Verify several boxes' exports, and write one page and one CSV into the new folder OUT.

    Each box goes by the name of its export's folder. The exit code is 1 if one needs attention.
    """
    from modelintake.audit import inventory, inventory_files
    from modelintake.packing import target

    target.require_empty(out)
    found = inventory.combine(folders, [key for file in key_files for key in read_key_file("box", file)])
    files = inventory_files.render(found)
    with target.writing(out) as writer:
        for name, data in files.items():
            writer.write(name, [data])
    if as_json:
        emit(path=str(out), files=list(files), **structs.asdict(found))
        sys.exit(1 if found.concerns else 0)
    for concern in found.concerns:
        say(f"{concern.box}: {concern.message}")
    say(f"Wrote {' and '.join(files)} to {out}, from {text.plural(len(found.boxes), 'whole export')}.")
    if not found.key_given:
        say("Warning: each key came with its export, so it does not prove which box made it. Use --key.")
    sys.exit(1 if found.concerns else 0)
