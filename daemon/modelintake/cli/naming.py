"""What `rename` and `alias` both print."""

import sys
from collections.abc import Sequence
from typing import NoReturn

from modelintake.cli.common import emit
from modelintake.cli.display import print_lingering
from modelintake.cli.findings import print_findings
from modelintake.cli.screen import say
from modelintake.core.results import Lingering, Result

_OF_RUNTIMES = ("registration-pending", "runtime-unsupported", "damaged")


def report(done: str, result: Result, lingering: Sequence[Lingering], as_json: bool) -> NoReturn:
    """The exit code is 1 if a runtime may still answer to a name that was taken away."""
    if as_json:
        emit(results=[result], lingering=lingering)
    else:
        say(done)
        for entry in result.registered:
            say(f"  Registered: {entry.runtime} as {entry.name}")
        print_findings([item for item in result.findings if item.code in _OF_RUNTIMES])
        print_lingering(lingering)
    sys.exit(1 if lingering else 0)
