"""`on_verdict`: the admin's own command, run with no shell and a time limit."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from modelintake.core import limits
from modelintake.core.results import SCHEMA, Result
from modelintake.system import pulse


def run_hook(command: Sequence[str], result: Result) -> str | None:
    """What went wrong, if anything. The verdict stands either way."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("NOTIFY_", "WATCHDOG_"))}
    env |= {"MODELINTAKE_VERDICT": result.verdict.value, "MODELINTAKE_NAME": result.name}
    try:
        # A file and not a pipe, so that a command that never reads cannot block us.
        with tempfile.TemporaryFile() as document:
            document.write(msgspec.json.encode({"schema": SCHEMA, "results": [result]}) + b"\n")
            document.seek(0)
            process = subprocess.Popen(command, stdin=document, stdout=2, env=env, start_new_session=True)
    except (OSError, ValueError) as error:
        return f"on_verdict: {command[0]} could not be run: {error}"
    deadline = time.monotonic() + limits.HOOK_SECONDS
    try:
        while time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                status = process.wait(0.2)
                return f"on_verdict: {command[0]} ended with status {status}" if status else None
            pulse.beat()
        return f"on_verdict: {command[0]} was stopped after {limits.HOOK_SECONDS} s"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
