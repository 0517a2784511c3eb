import sys
from pathlib import Path

import click
from msgspec import structs

from modelintake.cli.common import emit, json_option, printable_argument
from modelintake.cli.opening import open_box
from modelintake.cli.screen import say
from modelintake.core import text
from modelintake.system.root import Root


@click.command()
@click.argument("which", metavar="ID|NAME", callback=printable_argument)
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, readable=False))
@json_option
@click.pass_obj
def command(root: Root, which: str, folder: Path, as_json: bool) -> None:
    """Write an intake's files into DIR as they came, under their own names.

    It works for quarantined, held and installed models, and the box keeps its copy. Each file is checked
    against its hash, is not executable, and replaces no other. DIR must not be a folder that the daemon
    watches or a runtime reads. The exit code is 1 if a file could not be given back.
    """
    with open_box(root) as box:
        done = box.recover(which, folder)
    if as_json:
        emit(**structs.asdict(done))
    else:
        size = text.size(sum(file.size for file in done.files))
        say(f"Recovered {text.plural(len(done.files), 'file')} ({size}) of intake {done.id} to {done.folder}")
        for file in done.files:
            say(f"  {file.path}")
        for path in done.not_kept:
            say(f"Not kept, or purged since: {path}")
        for path in done.damaged:
            say(f"Damaged or gone, so not written: {path}")
        if done.damaged:
            say("  Next: Check the disk, then run `modelintake verify`.")
        for note in done.notes:
            say(note)
    sys.exit(1 if done.damaged or done.not_kept else 0)
