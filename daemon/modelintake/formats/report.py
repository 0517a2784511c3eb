"""Where the rules put what they find."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from modelintake.core import limits
from modelintake.core.codes import Effect
from modelintake.core.errors import Refusal
from modelintake.core.findings import Finding, finding
from modelintake.core.text import shorten


class Report:
    """The findings about one file."""

    def __init__(self, file: str | None = None) -> None:
        self.file = file
        self.findings: list[Finding] = []
        self.refusals = 0

    def add(self, code: str, message: str, fix: str | None = None) -> None:
        self.adopt(finding(code, message, fix=fix))

    def adopt(self, item: Finding) -> None:
        """Take over a finding that was made without knowing the file."""
        self.findings.append(replace(item, file=finding(item.code, "", file=self.file).file))
        self.refusals += item.effect is Effect.REFUSE

    def stop_at_flood(self) -> None:
        if self.refusals >= limits.FINDINGS_PER_CODE:
            raise Refusal("malformed", "With so many faults, the rest of the file was not read.")

    @contextmanager
    def catching(self) -> Iterator[None]:
        """A refusal ends the block, and the other files are still looked at."""
        try:
            yield
        except Refusal as refusal:
            self.adopt(refusal.finding)


def quote(value: object) -> str:
    """A value from a file, short enough for a message."""
    return shorten(repr(value[:200] if isinstance(value, str | bytes) else value))
