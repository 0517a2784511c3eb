"""Every way that a command can fail, as a message and an exit code. Never a traceback."""

import errno
import os
import traceback

import click

from modelintake.cli.common import emit
from modelintake.core.errors import Declined, Failure, PolicyError, Refusal, UsageError
from modelintake.core.text import printable


def report(error: Exception, *, as_json: bool) -> int:
    lines = [printable(line) for line in _describe(error)]
    if isinstance(error, click.ClickException):
        error.show()
    else:
        click.echo("\n".join(lines), err=True)
    if as_json:
        emit(results=[], error="\n".join(lines))
    return 1 if isinstance(error, Declined | Refusal) else 2


def _describe(error: Exception) -> list[str]:
    match error:
        case click.ClickException():
            return [error.format_message()]
        case click.Abort():
            return ["Interrupted."]
        case PolicyError():
            return error.problems
        case UsageError():
            return str(error).split("\n")
        case Refusal() | Failure():
            item = error.finding
            return [": ".join(filter(None, (item.code, item.file, item.message))), item.fix]
        case OSError():
            where = f"{error.filename}: " if error.filename else ""
            return [f"{where}{error.strerror or error}. {_ADVICE.get(error.errno or 0, '')}".rstrip()]
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{os.path.basename(place.filename)}:{place.lineno}"
    return [
        f"internal-error: {type(error).__name__}: {error} ({where})",
        "This is a fault in modelintake. `modelintake verify` checks that the store is whole.",
    ]


_ADVICE = {
    errno.EACCES: "Check its owner and mode, or run the command with sudo.",
    errno.ENOENT: "Check the path.",
    errno.ENOSPC: "Make room with `modelintake purge` or `modelintake remove`, then try again.",
    errno.EIO: "Check the disk, then run `modelintake verify`.",
}
