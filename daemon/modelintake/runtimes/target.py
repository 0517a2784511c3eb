"""One runtime and its rows: their lock, what the runtime has, and taking models out.

Each runtime has a lock of its own over its rows, which nobody holds during an upload. So a withdrawal never
waits behind a copy, and one runtime never waits behind another.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property
from importlib import import_module
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from modelintake.core import limits, names
from modelintake.core.errors import Failure
from modelintake.core.findings import finding
from modelintake.core.results import Model, Registration
from modelintake.core.text import printable
from modelintake.policy.schema import RUNTIME_KINDS, Policy, RuntimePolicy
from modelintake.runtimes.protocol import Batching, NotNow, Runtime, Silent
from modelintake.runtimes.rows import Listing, Registrations, has, receipt_of
from modelintake.system import locks, patience, pulse
from modelintake.system.root import Root

SETBACKS = (NotNow, OSError, Failure)
LATER = "A running daemon does it. With none, run `modelintake verify`."
_STOPPED = "Another modelintake process is at work on it, and seems to be stopped."


class Survey(NamedTuple):
    kind: str
    target: str
    reachable: bool | None  # None for a folder with no server to ask
    foreign: list[str]  # models there that did not come through us
    detail: str


def open_runtime(root: Root, policy: Policy | None, rules: RuntimePolicy) -> Runtime:
    module, _, name = RUNTIME_KINDS[rules.kind].adapter.partition(":")
    adapter: type[Runtime] = getattr(import_module(f"{__package__}.{module}"), name)
    return adapter.open(root, rules, policy or Policy(version=1))


def lay_out(root: Root, policy: Policy | None) -> None:
    """Make each kind's usual folder and those that the policy names, so that a server can start on them."""
    for rules in (*map(RuntimePolicy, RUNTIME_KINDS), *(policy.runtimes if policy else ())):
        with suppress(*SETBACKS):  # the first model for that runtime says why
            open_runtime(root, policy, rules).lay_out()


def client_line(root: Root, row: Registration, model: Model) -> str:
    """What a program or a shell would use to reach a registered model."""
    return _open_for(root, None, row).client_line(row.alias, model)


def _open_for(root: Root, policy: Policy | None, row: Registration) -> Runtime:
    """The runtime as it was when the row was written."""
    place = {"url": receipt_of(row).url, "api_key_file": receipt_of(row).key_file}
    place[RUNTIME_KINDS[row.runtime].keys[0]] = row.target
    return open_runtime(root, policy, msgspec.convert({"kind": row.runtime, **place}, RuntimePolicy))


def is_wanted(runtime: Runtime, entries: Sequence[RuntimePolicy], model: Model) -> bool:
    """An alias goes where its model goes. Only one that an admin typed can open another runtime to it."""
    form = model.inspection.format
    called = {model.alias_of or model.name, *([model.name] if model.alias and model.alias.by else [])}
    return form in runtime.formats and any(
        form in one.formats and names.matches(name, one.names) for one in entries for name in called
    )


def targets_of(root: Root, policy: Policy | None, ledger: Registrations) -> list["Target"]:
    """The runtimes in the policy, then those that have left it and still hold something of ours."""
    targets: dict[tuple[str, str], Target] = {}
    for rules in policy.runtimes if policy else ():
        runtime = open_runtime(root, policy, rules)
        targets.setdefault((runtime.kind, runtime.target), Target(root, runtime, ledger)).rules.append(rules)
    for row in ledger.registrations():
        if (row.runtime, row.target) not in targets:
            targets[row.runtime, row.target] = Target(root, _open_for(root, policy, row), ledger)
        targets[row.runtime, row.target].rows[row.name] = row
    return list(targets.values())


class Target:
    """One runtime, the policy's entries for it, and its rows in the ledger."""

    def __init__(self, root: Root, runtime: Runtime, ledger: Registrations) -> None:
        self.runtime, self.ledger = runtime, ledger
        self.rules: list[RuntimePolicy] = []
        self.rows: dict[str, Registration] = {}
        self.takes_copies = runtime.target == runtime.url  # where a folder gets only links
        key = hashlib.sha256(ascii((runtime.kind, runtime.target)).encode()).hexdigest()[:16]
        self._row_lock, self.upload_lock = (root.private / f"{job}-{key}.lock" for job in ("rows", "upload"))
        self._locked = ExitStack()
        self._is_greeted = self._is_stalled = False
        self.silence: Silent | None = None
        self._held: Listing | None = None
        self.names: dict[str, set[str]] = {}  # of the rows, by alias in lower case

    @cached_property
    def version(self) -> str:
        with suppress(*SETBACKS):
            return self.runtime.version()
        return ""

    def wants(self, model: Model) -> bool:
        return is_wanted(self.runtime, self.rules, model)

    def foreign(self, also_ours: Model | None = None) -> list[str]:
        ours = {(row.alias.lower(), mark) for row in self.rows.values() for mark in receipt_of(row).marks}
        held = self.runtime.marks()
        if also_ours:
            own = self.runtime.alias(also_ours.name).lower()
            ours |= {(own, mark) for mark in held.values() if mark.startswith(also_ours.digest)}
        return sorted(printable(alias) for alias, mark in held.items() if (alias.lower(), mark) not in ours)

    def survey(self) -> Survey:
        runtime, foreign = self.runtime, []
        states = [row.state for row in self.rows.values()]
        counts = ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))
        try:
            foreign = self.foreign()
            if runtime.url:
                runtime.ping()
        except SETBACKS as error:
            return Survey(runtime.kind, runtime.target, False, foreign, printable(str(error)))
        return Survey(
            runtime.kind, runtime.target, True if runtime.url else None, foreign, counts or "no models"
        )

    @contextmanager
    def turn(self, installed: Sequence[Model]) -> Iterator[None]:
        """For `remove_unwanted` or `add_wanted`. A server that hangs is noticed before the lock is taken."""
        if self.runtime.url and not self._is_greeted:
            self._is_greeted = True
            try:
                self.runtime.ping()
            except SETBACKS as error:
                self.silence = error if isinstance(error, Silent) else None
        try:
            with self._locked:
                yield
        except locks.Stalled:
            self._is_stalled = True
            for model in filter(self.wants, installed):
                if model.name not in self.rows:
                    row = self.set_back(self.blank(model), NotNow(_STOPPED, LATER), "Not yet registered with")
                    self.ledger.add_registration(row)

    def lock(self) -> None:
        """Take the lock, and see the rows and the runtime as others have left them. Raises Stalled."""
        what = f"another modelintake process, which is at work on {self.runtime.kind}"
        idle = 0 if self._is_stalled else patience.current().glance or limits.RUNTIME_SECONDS
        self._locked.enter_context(locks.hold(self._row_lock, what, idle=idle))
        place = (self.runtime.kind, self.runtime.target)
        self.rows = {
            row.name: row for row in self.ledger.registrations() if (row.runtime, row.target) == place
        }
        self.names = {}
        for row in self.rows.values():
            self.names.setdefault(row.alias.lower(), set()).add(row.name)
        self._held = None

    def unlock(self) -> None:
        self._locked.close()

    def listing(self, *, afresh: bool = False) -> Listing:
        """One listing serves a whole batch of changes."""
        if afresh or self._held is None:
            self._held, held = None, Listing()
            for alias, mark in self.runtime.marks().items():
                held.setdefault(alias.lower(), set()).add(mark)
            self._held = held
        return self._held

    def remove_unwanted(self, *, by_policy: bool) -> None:
        """By a policy, a version that is replaced stays until `add_wanted` puts the new one in its place."""
        self.lock()
        with locks.attempt(self.upload_lock, locks.EVERY_SLOT) as alone, suppress(*SETBACKS):
            if alone:  # otherwise what looks half made is somebody's upload
                self.runtime.tidy()
            if self.rules:
                self.runtime.lay_out()
        wanted = {m.name: m.digest for m in self.ledger.installed() if self.wants(m) or not by_policy}
        digests = set(wanted.values())

        def stays(row: Registration) -> bool:
            if set(row.holds) <= {wanted.get(row.name)} and set(row.bases) <= digests:
                return True
            # An upload may be long in coming, and only the version that is kept for `rollback` waits for it.
            return by_policy and (
                not self.takes_copies or all(map(self.ledger.models_of, row.holds + row.bases))
            )

        unwanted = [row for row in self.rows.values() if not (row.name in wanted and stays(row))]
        errors = self.withdraw(unwanted)
        for row in unwanted:
            if error := errors.get(row.name):
                self.put(self.set_back(row, error, f"{row.alias} is not yet out of"))
            else:
                self.ledger.drop_registration(self.rows.pop(row.name))

    def batch(self) -> AbstractContextManager[None]:
        return self.runtime.batch() if isinstance(self.runtime, Batching) else nullcontext()

    def withdraw(self, rows: Sequence[Registration]) -> dict[str, Exception]:
        """Take these out, and give by name why any may still be there."""
        errors: dict[str, Exception] = {}
        try:
            with self.batch():
                for row in rows:
                    pulse.beat()
                    try:
                        self.runtime.remove(row.alias, receipt_of(row).marks)
                    except SETBACKS as error:
                        errors[row.name] = error
        except SETBACKS as error:
            errors = {row.name: error for row in rows}
        marked = [row for row in rows if receipt_of(row).marks]  # of the others, nothing of ours was there
        try:
            held = self.listing(afresh=True) if any(row.name not in errors for row in marked) else {}
        except SETBACKS as error:
            return {row.name: errors.get(row.name, error) for row in marked}
        for row in marked:
            if has(held, row, receipt_of(row).marks):
                still = f"It still has {row.alias} after being told to drop it."
                errors.setdefault(row.name, NotNow(still, "Read the runtime's log."))
        return {row.name: errors[row.name] for row in marked if row.name in errors}

    def put(self, row: Registration) -> None:
        if self.rows.get(row.name) != row:
            self.ledger.put_registration(row)
            self.rows[row.name] = row
            self.names.setdefault(row.alias.lower(), set()).add(row.name)

    def set_back(self, row: Registration, error: Exception, what: str) -> Registration:
        if isinstance(error, NotNow):
            fix = error.fix
        elif isinstance(error, Failure):
            fix = error.finding.fix
        else:
            fix = f"Check that the service user can write to {self.runtime.target}, and that there is room."
        why = finding("registration-pending", f"{what} {self.runtime.kind}. {error}", fix=fix)
        return replace(row, state="pending", findings=(why,), cause=printable(str(error)))

    def blank(self, model: Model) -> Registration:
        runtime, name = self.runtime, model.name
        return Registration(runtime.kind, runtime.target, name, model.digest, "pending", runtime.alias(name))
