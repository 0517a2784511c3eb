"""Running the programs that mount and unlock a volume."""

import os
import subprocess
from pathlib import Path

SECONDS = 120


class MountError(Exception):
    """A volume cannot be read. The message is the cause, as part of a sentence."""


class ProgramError(MountError):
    def __init__(self, program: str, status: int, stderr: bytes) -> None:
        said = os.fsdecode(stderr).strip().partition("\n")[0]
        super().__init__(f"{program} failed: {said.rpartition(': ')[2].rstrip('.')}")
        self.status = status


def run(program: str, *arguments: str | Path, given: bytes = b"") -> str:
    """The program's output, with `given` as its input. Raises MountError."""
    try:
        done = subprocess.run([program, *arguments], input=given, capture_output=True, timeout=SECONDS)
    except FileNotFoundError:
        raise MountError(f"{program} is not installed") from None
    except subprocess.TimeoutExpired:
        raise MountError(f"{program} did not end in {SECONDS} s") from None
    if done.returncode:
        raise ProgramError(program, done.returncode, done.stderr)
    return os.fsdecode(done.stdout)
