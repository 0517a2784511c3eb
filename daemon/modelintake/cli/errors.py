"""Every way that a command can fail, as a message and an exit code. Never a traceback."""

import errno
import io
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import click

from modelintake.cli.common import emit
from modelintake.cli.screen import say
from modelintake.core.errors import Declined, Failure, PolicyError, Refusal, Stopping, UsageError
from modelintake.core.text import printable


def report(error: BaseException, *, as_json: bool) -> int:
    lines = [printable(line) for line in _describe(error)]
    results = error.results if isinstance(error, Stopping) else []
    with _if_anybody_reads(sys.stdout):
        if as_json:
            emit(results=results, error="\n".join(lines))
        elif results:
            from modelintake.cli.display import print_verdict

            for result in results:
                print_verdict(result)
    with _if_anybody_reads(sys.stderr):
        if isinstance(error, click.ClickException):
            error.show(usage := io.StringIO())
            lines = usage.getvalue().removesuffix("\n").split("\n")
        for line in lines:
            say(line, err=True)
    return 1 if isinstance(error, Declined | Refusal) else 2


@contextmanager
def _if_anybody_reads(stream: TextIO) -> Iterator[None]:
    """A terminal that was closed changes no exit code."""
    try:
        yield
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _describe(error: BaseException) -> list[str]:
    match error:
        case click.ClickException():
            return [error.format_message()]
        case click.Abort() | KeyboardInterrupt() | Stopping():
            return ["Interrupted.", *getattr(error, "__notes__", ())]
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
    errno.ENOSPC: "Make room with `modelintake purge ID` or `modelintake remove NAME`, then try again.",
    errno.EIO: "Check the disk, then run `modelintake verify`.",
}
