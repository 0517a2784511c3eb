"""What `reconcile` asks of a runtime, and the ways in which a runtime says no."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Protocol, Self, runtime_checkable

from modelintake.core.findings import Finding
from modelintake.core.model import Format
from modelintake.core.results import Model
from modelintake.policy.schema import Policy, RuntimePolicy
from modelintake.system.root import Root


class NotNow(Exception):
    """The runtime could not do it this time, so it is asked again later."""

    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.fix = fix


class Down(NotNow):
    """Nothing listens at the runtime's address."""


class Silent(NotNow):
    """Something listens at the runtime's address, and does not answer."""


class Died(NotNow):
    """The runtime went away while it worked on this very model."""


class Unsupported(Exception):
    """The runtime cannot take this model, and asking again would not change that."""


@runtime_checkable
class Batching(Protocol):
    """A runtime that keeps all its models in one file, which is then not written once for each."""

    def batch(self) -> AbstractContextManager[None]:
        """What is added or removed in this block takes effect at its end, where a fault is raised."""


class Runtime(Protocol):
    """A *mark* identifies what a runtime holds under an alias. Ours are in the ledger before they exist."""

    kind: str
    target: str
    url: str | None
    key_file: str | None
    formats: tuple[Format, ...]

    @classmethod
    def open(cls, root: Root, rules: RuntimePolicy, policy: Policy) -> Self:
        """The runtime that this entry of the policy names. It is not contacted yet."""

    def alias(self, name: str) -> str:
        """A model's name under this runtime's rules."""

    def lay_out(self) -> None:
        """Make what its server needs in order to start with no model."""

    def client_line(self, alias: str, model: Model) -> str:
        """A line for a shell or a program that uses the model there."""

    def marks(self) -> dict[str, str]:
        """The mark under each alias, whoever put it there."""

    def intact(self, alias: str, model: Model) -> bool:
        """Whether an entry that bears our mark is still whole."""

    def add(
        self, alias: str, model: Model, base: Model | None, claim: Callable[[str], None]
    ) -> list[Finding]:
        """Put the model under the alias and return any notes.

        Calls `claim` with the new mark just before anything under the alias changes. That records the
        mark, or raises if the alias is someone else's.
        """

    def remove(self, alias: str, marks: Collection[str]) -> None:
        """Take out what bears one of these marks, and leave anything else."""

    def tidy(self) -> None:
        """Clear away what an `add` that was killed left half made."""

    def version(self) -> str:
        """Changes with an upgrade, after which the runtime may take a model that it turned down."""

    def ping(self) -> None:
        """Raise `NotNow` unless the server at `url` answers."""
