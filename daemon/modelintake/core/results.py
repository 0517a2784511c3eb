"""What the product reports and remembers. The field names of `Result` are a public contract."""

import re
from collections.abc import Callable, Collection
from pathlib import PurePath
from typing import Literal

from msgspec import Struct

from modelintake.core.evidence import Level
from modelintake.core.findings import Finding, Verdict
from modelintake.core.model import Format, Inspection, Source

SCHEMA = 1
REGISTRY = "registry"  # what a `Lingering` has for its runtime, where `publish` put the model
HEAD = re.compile(r"[1-9][0-9]{0,17}:[0-9a-f]{64}")  # of the ledger: its last event's number and hash

# Told the step ("Copying", "Checking", "Trying"), the model's name, and the bytes done and in all (or 0, 0).
Progress = Callable[[str, str, int, int], None]


def no_progress(step: str, name: str, done: int, total: int) -> None:
    """The `Progress` for callers that show none."""


Task = Literal["text", "embedding", "ranking", "classification", "image", "speech"]


class Trial(Struct, frozen=True):
    """`ran` and `loaded` are passes; `structure` is the check for a model larger than free memory."""

    outcome: Literal["ran", "loaded", "structure", "failed", "not-tried"]
    findings: tuple[Finding, ...] = ()
    loader: str | None = None
    answer: str | None = None
    tokens_per_second: float | None = None
    peak_memory: int | None = None
    seconds: float | None = None
    task: Task | None = None  # what the model was given to do, if it ran


class FileResult(Struct, frozen=True):
    path: str
    size: int
    sha256: str | None
    installed: bool


class Registered(Struct, frozen=True):
    runtime: str
    name: str


class Alias(Struct, frozen=True):
    """A second name. Either a file of the delivery claimed it, or an admin typed it."""

    name: str
    file: str | None = None
    by: str | None = None


RegistrationState = Literal["registered", "pending", "unsupported"]


class RuntimeStanding(Struct, frozen=True):
    runtime: str
    state: RegistrationState
    name: str
    reason: str | None = None  # why it is not registered


class Approval(Struct, frozen=True):
    by: str
    reason: str
    waived: tuple[str, ...]  # finding codes
    sha256: tuple[str, ...] = ()  # the hashes that the approver gave
    earlier: "tuple[Approval, ...]" = ()  # by other people, where the policy needs several

    @property
    def each(self) -> "tuple[Approval, ...]":
        return (*self.earlier, self)

    @property
    def people(self) -> list[str]:
        return [approval.by for approval in self.each]


class Result(Struct, frozen=True, kw_only=True):
    id: int | None = None  # the intake's number; none from `check` or `pack`
    name: str
    format: Format | None = None
    digest: str | None = None  # stands for all files that a loader reads
    verdict: Verdict
    evidence: Level = Level.NONE
    signer: str | None = None
    key: str | None = None  # the fingerprint of the signer's key
    path: str | None = None  # a read-only folder that a loader can open, while the model is installed
    findings: tuple[Finding, ...] = ()
    files: tuple[FileResult, ...] = ()
    registered: tuple[Registered, ...] = ()  # each runtime that has the model, with its name there
    runtimes: tuple[RuntimeStanding, ...] = ()  # each one that takes models of this format and name
    kind: str | None = None
    serial: int | None = None
    repo: str | None = None  # this and the commit only as they were signed
    commit: str | None = None
    aliases: tuple[Alias, ...] = ()
    revisions: tuple[str, ...] = ()  # the commit and the tags that a Hub cache answers for
    licenses: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()
    templates: tuple[str, ...] = ()  # SHA-256 of each chat template
    trial: Trial | None = None
    approval: Approval | None = None
    pending_approvals: tuple[Approval, ...] = ()  # given to a held model, and too few so far
    source: Source | None = None
    time: str | None = None  # of the decision, in UTC


class Version(Struct, frozen=True, kw_only=True):
    """One model's time under one name. Times are by the box's clock."""

    name: str
    digest: str
    since: str
    how: str  # the kind of event that installed it
    by: str
    reason: str | None = None
    until: str | None = None  # None while it is installed
    ended: str | None = None  # replaced, rolled back, removed, revoked or renamed
    ended_by: str | None = None
    end_reason: str | None = None
    keys: dict[str, str] = {}  # each key that it was accepted under in that time, with its signer
    result: Result  # as it was then


class Misfit(Struct, frozen=True):
    """An installed model that a policy would not admit, and why."""

    id: int
    name: str
    findings: tuple[Finding, ...]


class Model(Struct, frozen=True):
    """A checked model in a folder that a loader can open, each file under its own name."""

    name: str
    digest: str
    path: str
    files: tuple[FileResult, ...]
    inspection: Inspection
    revisions: tuple[str, ...] = ()
    alias: Alias | None = None  # set where `name` is an alias
    alias_of: str | None = None  # and then the model's own name
    tried_on: Task | None = None  # what it did in its trial, if it ran

    @property
    def tree(self) -> str:
        """The name of its folder in the store."""
        return PurePath(self.path).name


class Registration(Struct, frozen=True):
    """How one installed name stands with one runtime."""

    runtime: str  # the runtime's kind
    target: str  # its URL or folder, so that a model can be taken out after the policy has changed
    name: str
    digest: str
    state: RegistrationState
    alias: str  # the name in the runtime's own terms
    receipt: str = ""  # the runtime's own mark of what we put there, which proves it ours
    findings: tuple[Finding, ...] = ()
    holds: tuple[str, ...] = ()  # digests that the runtime may serve under the alias
    bases: tuple[str, ...] = ()  # and digests of the base models that it may serve with them
    cause: str | None = None  # why it is pending

    @property
    def standing(self) -> RuntimeStanding:
        said = " ".join(item.message for item in self.findings) or "It has not been asked yet."
        reason = None if self.state == "registered" else self.cause or said
        return RuntimeStanding(self.runtime, self.state, self.alias, reason)


class Lingering(Struct, frozen=True):
    """A model that is no longer installed, and that a runtime may still serve."""

    runtime: str
    target: str
    name: str
    digests: tuple[str, ...]  # none if the box cannot tell which model it is
    cause: str
    fix: str

    def may_be(self, names: Collection[str] = (), digests: Collection[str] = ()) -> bool:
        """Whether it may be a model with one of these digests or names, which are in lower case."""
        return not self.digests or self.name.lower() in names or any(d in digests for d in self.digests)


class LeftBehind(Struct, frozen=True):
    """Where a version that was replaced may still be served."""

    lingering: tuple[Lingering, ...] = ()
    rolled_back: bool = False  # so that version is withdrawn, which an upgrade's is not
    unseen: tuple[str, ...] = ()  # after a rollback, the kinds of runtime whose server cannot be asked


class OnlyCopy(Struct, frozen=True):
    """Files that came by a drop folder, and of which the box has just deleted its last copy."""

    intake: int
    files: tuple[str, ...]


class Withdrawal(Struct, frozen=True):
    """A model that was removed or revoked, and where it had been."""

    result: Result
    previous: bool = False  # it was only kept for `rollback`
    runtimes: tuple[str, ...] = ()  # the kinds of runtime that had it
    unseen: tuple[str, ...] = ()  # those among them whose server cannot be asked
    remains_as: tuple[str, ...] = ()  # other names under which the same model is still installed
    only_copies: tuple[OnlyCopy, ...] = ()
    aliases: tuple[str, ...] = ()  # those that went with it
    can_roll_back: bool = False  # its name is empty, and still has a previous version


class Problem(Struct, frozen=True):
    """Something about the box that needs the admin."""

    subject: str
    message: str
    fix: str


class Waiting(Struct):
    """A held or quarantined intake, with its next step."""

    id: int
    name: str
    verdict: Verdict
    codes: list[str]
    next: str
    review: str | None  # the command that shows a held model
    approved_by: list[str]  # so far


class Overview(Struct):
    """What `status` says."""

    running: bool
    activity: list[str]
    counts: dict[str, int]
    quarantine_size: int
    free_space: int
    waiting: list[Waiting]
    warnings: list[str]
    approvals_needed: int = 1
    outside_policy: list[Misfit] = []


class KeyUse(Struct, frozen=True):
    """When a trusted key came, and how many models rest on it. None is unknown."""

    added: str | None = None
    models: int | None = None  # that are installed
    previous: int | None = None  # versions that are kept for `rollback`


class TrustOutcome(Struct, frozen=True):
    """What a change of trust did, or in a dry run would do."""

    changes: tuple[str, ...] = ()
    withdrawn: tuple[Withdrawal, ...] = ()
    lingering: tuple[Lingering, ...] = ()
    notes: tuple[str, ...] = ()
    refusal: str | None = None  # why only a part of a trust update was applied
