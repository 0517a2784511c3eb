"""A bad delivery, a failing machine and a wrong call are different errors. Anything else is a bug."""

from typing import TYPE_CHECKING

from modelintake.core.findings import Finding, finding

if TYPE_CHECKING:
    from modelintake.core.results import Result


class Refusal(Exception):
    """The delivery is at fault."""

    def __init__(self, code: str, message: str, *, file: str | None = None, fix: str | None = None) -> None:
        super().__init__(message)
        self.finding: Finding = finding(code, message, file=file, fix=fix)


class Failure(Exception):
    """The machine or the stick is at fault, so there is no verdict on the model."""

    def __init__(self, code: str, message: str, *, file: str | None = None, fix: str | None = None) -> None:
        super().__init__(message)
        self.finding: Finding = finding(code, message, file=file, fix=fix)


class UsageError(Exception):
    """The command cannot be carried out as given. The message says what to do instead."""


class Declined(UsageError):
    """The call was well formed, and the answer is no. Exit code 1, where a wrong call gives 2."""


class PolicyError(UsageError):
    """The policy file is wrong. Holds every problem, each with its line."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class Damaged(UsageError):
    """The ledger or the trust store is lost or unreadable, so the box admits nothing and adds no trust."""

    def __init__(self, subject: str, cause: str, fix: str) -> None:
        super().__init__(f"{cause} {fix}")
        self.subject, self.cause, self.fix = subject, cause, fix


class Stopping(BaseException):
    """The process was asked to stop. Work unwinds, and adds its verdicts and notes of what it had done."""

    def __init__(self) -> None:
        super().__init__()
        self.results: list[Result] = []
