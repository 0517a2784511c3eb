"""Make every runtime match the ledger. Safe to run at any time, and again after a crash at any point.

Each runtime has a lock of its own over its rows, which nobody holds during an upload. So a withdrawal never
waits behind a copy, and one runtime never waits behind another.
"""

import hashlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from importlib import import_module
from typing import NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from modelintake.core import limits, names
from modelintake.core.errors import Failure
from modelintake.core.findings import Finding, finding
from modelintake.core.results import Model, Registration
from modelintake.core.text import printable
from modelintake.policy.facts import NameUse
from modelintake.policy.schema import RUNTIME_KINDS, Policy, RuntimePolicy
from modelintake.runtimes.protocol import Died, Down, NotNow, Runtime, Silent, Unsupported
from modelintake.system import locks, patience, pulse
from modelintake.system.root import Root
from modelintake.trial.parts import base_of

_SETBACKS = (NotNow, OSError, Failure)
_Listing = dict[str, set[str]]  # the marks under each alias, in lower case
_LATER = "A running daemon does it. With none, run `modelintake verify`."
_STOPPED = "Another modelintake process is at work on it, and seems to be stopped."


class Registrations(Protocol):
    """The part of the ledger that registration uses."""

    def installed(self) -> list[Model]: ...
    def digest_under(self, name: str, /) -> str | None: ...
    def models_of(self, digest: str, /) -> list[Model]: ...
    def registrations(self, name: str | None = None, /) -> list[Registration]: ...
    def add_registration(self, registration: Registration, /) -> None: ...
    def put_registration(self, registration: Registration, /) -> None: ...
    def drop_registration(self, registration: Registration, /) -> None: ...


class Survey(NamedTuple):
    kind: str
    target: str
    reachable: bool | None  # None for a folder with no server to ask
    foreign: list[str]  # models there that did not come through us
    detail: str


class _Receipt(msgspec.Struct, frozen=True, omit_defaults=True):
    marks: tuple[str, ...] = ()  # ours under the alias: one, or the old and the new during a change
    base: str | None = None  # the digest of the model that an adapter was applied to
    url: str | None = None  # so that the server can be told even after it has left the policy
    version: str = ""  # of the runtime that turned the model down
    deaths: int = 0  # times that the runtime went away while it took this model


class _Attempt(NamedTuple):
    """A model that was given to a runtime, and has yet to be read back."""

    model: Model
    base: Model | None
    claimed: list[str]
    notes: list[Finding]
    error: Exception | None


class _Overtaken(Exception):
    """The model was removed or replaced during its upload, so its row is no longer ours to write."""


def _open(root: Root, policy: Policy | None, rules: RuntimePolicy) -> Runtime:
    module, _, name = RUNTIME_KINDS[rules.kind].adapter.partition(":")
    adapter: type[Runtime] = getattr(import_module(f"{__package__}.{module}"), name)
    return adapter.open(root, rules, policy or Policy(version=1))


def reconcile(
    root: Root,
    policy: Policy | None,
    ledger: Registrations,
    uploads: Container[str] | None = None,
    own: str | None = None,
) -> bool:
    """True if something is still pending.

    With no policy, nothing is added, and what is no longer installed is taken out of wherever it was put.
    `uploads` are the names that a runtime may be sent a copy of, by default all. If another process is
    sending `own`, that one upload is waited for.
    """
    targets = _targets(root, policy, ledger)
    while True:
        installed = ledger.installed()
        # Folders with no server come first, since they cannot hang. Then all removals: they free names.
        for group in ([t for t in targets if not t.runtime.url], [t for t in targets if t.runtime.url]):
            for target in group:
                with target.turn(installed):
                    target.remove_unwanted(by_policy=policy is not None)
            for target in sorted(group, key=lambda target: target.takes_copies):
                with target.turn(installed):
                    target.add_wanted(uploads, own)
        if ledger.installed() == installed:
            return any(row.state == "pending" for row in ledger.registrations())


def whereabouts(
    rows: Iterable[Registration], digest: str | None = None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The runtimes that may hold the digest, or any, and those of them with no server that can be asked."""
    holding = [row for row in rows if (digest in row.holds if digest else row.holds)]
    unseen = (row.runtime for row in holding if not _receipt(row).url)
    return tuple(dict.fromkeys(row.runtime for row in holding)), tuple(dict.fromkeys(unseen))


def rivals(root: Root, policy: Policy, installed: Sequence[Model], model: Model) -> list[Finding]:
    """Where this model would need a runtime's name that an installed one has. It asks no runtime."""
    found = []
    others = [other for other in installed if other.name.lower() != model.name.lower()]
    others = [other for other in others if not other.alias or other.alias.by]  # a claimed alias yields
    for rules in policy.runtimes:
        runtime = _open(root, policy, rules)
        alias = runtime.alias(model.name)
        same = (other for other in others if runtime.alias(other.name).lower() == alias.lower())
        entries = [
            one
            for one in policy.runtimes
            if (one.kind, one.dir, one.url) == (rules.kind, rules.dir, rules.url)
        ]
        if _wants(runtime, entries, model):
            found += [
                _taken(runtime, alias, other.name) for other in same if _wants(runtime, entries, other)
            ][:1]
    return found


def strangers(root: Root, policy: Policy, ledger: Registrations, model: Model) -> list[Finding]:
    """Where this model would need the name of one that did not come through us. It asks each runtime."""
    found = []
    for target in _targets(root, policy, ledger):
        alias = target.runtime.alias(model.name)
        with suppress(*_SETBACKS):  # `reconcile` looks again once the runtime answers
            if target.wants(model) and alias.lower() in map(str.lower, target.foreign(also_ours=model)):
                found.append(_taken(target.runtime, alias, "a model that did not come through modelintake"))
    return found


def foreign_names(root: Root, policy: Policy, ledger: Registrations, model: Model) -> tuple[NameUse, ...]:
    """Those of the Hub names that a model shows which a runtime has from elsewhere. It asks each runtime."""
    shown = {one.name for one in model.inspection.mentions}
    return tuple(
        NameUse(name, name, "foreign")
        for name in sorted(shown)
        if strangers(root, policy, ledger, replace(model, name=name, alias_of=model.name))
    )


def _taken(runtime: Runtime, alias: str, holder: str) -> Finding:
    fix = "Give it another name with `modelintake retry ID --name NAME`, or remove the other."
    return finding(
        "name-taken", f"In {runtime.kind} it would be {alias}, which is the name there of {holder}.", fix=fix
    )


def _wants(runtime: Runtime, entries: Sequence[RuntimePolicy], model: Model) -> bool:
    """An alias goes where its model goes. Only one that an admin typed can open another runtime to it."""
    form = model.inspection.format
    called = {model.alias_of or model.name, *([model.name] if model.alias and model.alias.by else [])}
    return form in runtime.formats and any(
        form in one.formats and names.matches(name, one.names) for one in entries for name in called
    )


def survey(root: Root, policy: Policy, ledger: Registrations) -> list[Survey]:
    """How each runtime in the policy stands. Changes nothing."""
    return [target.survey() for target in _targets(root, policy, ledger) if target.rules]


def _targets(root: Root, policy: Policy | None, ledger: Registrations) -> list["_Target"]:
    """The runtimes in the policy, then those that have left it and still hold something of ours."""
    targets: dict[tuple[str, str], _Target] = {}
    for rules in policy.runtimes if policy else ():
        runtime = _open(root, policy, rules)
        targets.setdefault((runtime.kind, runtime.target), _Target(root, runtime, ledger)).rules.append(rules)
    for row in ledger.registrations():
        if (row.runtime, row.target) not in targets:
            place = {"url": _receipt(row).url, RUNTIME_KINDS[row.runtime].keys[0]: row.target}
            former = msgspec.convert({"kind": row.runtime, **place}, RuntimePolicy)
            targets[row.runtime, row.target] = _Target(root, _open(root, policy, former), ledger)
        targets[row.runtime, row.target].rows[row.name] = row
    return list(targets.values())


def _receipt(row: Registration) -> _Receipt:
    return msgspec.json.decode(row.receipt or "{}", type=_Receipt)


def _with_receipt(row: Registration, **changes: object) -> Registration:
    return replace(row, receipt=msgspec.json.encode(replace(_receipt(row), **changes)).decode())


class _Target:
    """One runtime, the policy's entries for it, and its rows in the ledger."""

    def __init__(self, root: Root, runtime: Runtime, ledger: Registrations) -> None:
        self.runtime, self.ledger = runtime, ledger
        self.rules: list[RuntimePolicy] = []
        self.rows: dict[str, Registration] = {}
        self.takes_copies = runtime.target == runtime.url  # where a folder gets only links
        key = hashlib.sha256(ascii((runtime.kind, runtime.target)).encode()).hexdigest()[:16]
        self._row_lock, self._upload_lock = (root.private / f"{job}-{key}.lock" for job in ("rows", "upload"))
        self._locked = ExitStack()
        self._is_greeted = self._is_stalled = False
        self._silence: Silent | None = None
        self._held: _Listing | None = None
        self._names: dict[str, set[str]] = {}  # of the rows, by alias in lower case

    @cached_property
    def _version(self) -> str:
        with suppress(*_SETBACKS):
            return self.runtime.version()
        return ""

    def wants(self, model: Model) -> bool:
        return _wants(self.runtime, self.rules, model)

    def foreign(self, also_ours: Model | None = None) -> list[str]:
        ours = {(row.alias.lower(), mark) for row in self.rows.values() for mark in _receipt(row).marks}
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
        except _SETBACKS as error:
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
            except _SETBACKS as error:
                self._silence = error if isinstance(error, Silent) else None
        try:
            with self._locked:
                yield
        except locks.Stalled:
            self._is_stalled = True
            for model in filter(self.wants, installed):
                if model.name not in self.rows:
                    row = self._set_back(
                        self._blank(model), NotNow(_STOPPED, _LATER), "Not yet registered with"
                    )
                    self.ledger.add_registration(row)

    def _lock(self) -> None:
        """Take the lock, and see the rows and the runtime as others have left them. Raises Stalled."""
        what = f"another modelintake process, which is at work on {self.runtime.kind}"
        idle = 0 if self._is_stalled else patience.current().glance or limits.RUNTIME_SECONDS
        self._locked.enter_context(locks.hold(self._row_lock, what, idle=idle))
        place = (self.runtime.kind, self.runtime.target)
        self.rows = {
            row.name: row for row in self.ledger.registrations() if (row.runtime, row.target) == place
        }
        self._names = {}
        for row in self.rows.values():
            self._names.setdefault(row.alias.lower(), set()).add(row.name)
        self._held = None

    def _listing(self, *, afresh: bool = False) -> _Listing:
        """One listing serves a whole batch of changes."""
        if afresh or self._held is None:
            self._held, held = None, _Listing()
            for alias, mark in self.runtime.marks().items():
                held.setdefault(alias.lower(), set()).add(mark)
            self._held = held
        return self._held

    def remove_unwanted(self, *, by_policy: bool) -> None:
        """By a policy, a version that is replaced stays until `add_wanted` puts the new one in its place."""
        self._lock()
        with locks.attempt(self._upload_lock, locks.EVERY_SLOT) as alone, suppress(*_SETBACKS):
            if alone:  # otherwise what looks half made is somebody's upload
                self.runtime.tidy()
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
        errors = self._withdraw(unwanted)
        for row in unwanted:
            if error := errors.get(row.name):
                self._put(self._set_back(row, error, f"{row.alias} is not yet out of"))
            else:
                self.ledger.drop_registration(self.rows.pop(row.name))

    def add_wanted(self, uploads: Container[str] | None, own: str | None) -> None:
        self._lock()
        installed = self.ledger.installed()
        wanted = [model for model in installed if self.wants(model)]
        held = None
        with suppress(*_SETBACKS):
            held = self._listing() if wanted else {}
        spelt = set(map(str.lower, self.rows))
        due = []
        for model in wanted:
            pulse.beat()
            if model.name not in self.rows and model.name.lower() in spelt:
                continue  # the ledger has one row for both spellings, and the old one is not yet removed
            base = base_of(model, installed)
            if not self._is_settled(model, base, held):
                due.append((model, base))
        if not self.takes_copies:
            self._read_back([self._give(model, base) for model, base in due])
            return
        for model, base in sorted(due, key=lambda pair: pair[0].name != own):
            if uploads is None or model.name in uploads:
                with suppress(_Overtaken):
                    self._upload(model, base, wait=model.name == own)
            else:
                self._defer(model, "It has yet to be sent a copy.")

    def _upload(self, model: Model, base: Model | None, *, wait: bool) -> None:
        """Each model is sent by one process at a time, and different models side by side."""
        slot = int(model.digest[:15], 16)
        while True:
            if self.ledger.digest_under(model.name) != model.digest:
                return
            with locks.attempt(self._upload_lock, slot) as free, locks.alive(self._upload_lock):
                if free:
                    with suppress(*_SETBACKS):  # another process may have sent it since it was found due
                        if self._is_settled(model, base, self._listing()):
                            return
                    self._read_back([self._give(model, base)])
                    return
            if not wait:
                self._defer(model, "Another modelintake process is sending it a copy.")
                return
            what = f"another modelintake process, which is sending {model.name} to {self.runtime.kind}"
            self._locked.close()
            try:
                with locks.hold(self._upload_lock, what, slot=slot, idle=limits.RUNTIME_SECONDS):
                    pass
            except locks.Stalled:
                wait = False
            self._lock()

    def _blank(self, model: Model) -> Registration:
        runtime, name = self.runtime, model.name
        return Registration(runtime.kind, runtime.target, name, model.digest, "pending", runtime.alias(name))

    def _defer(self, model: Model, why: str) -> None:
        """Say that it is pending, unless the row gives a reason already."""
        row = self.rows.get(model.name) or self._blank(model)
        if not (row.cause and row.digest == model.digest):
            row = row if row.digest == model.digest else _with_receipt(row, deaths=0)
            error = self._silence or NotNow(why, _LATER)
            self._put(self._set_back(replace(row, digest=model.digest), error, "Not yet registered with"))

    def _is_settled(self, model: Model, base: Model | None, held: _Listing | None) -> bool:
        row = self.rows.get(model.name)
        if not row or row.state == "pending":
            return False
        receipt = _receipt(row)
        if (row.digest, receipt.base, receipt.url) != (model.digest, base and base.digest, self.runtime.url):
            return False
        if held is None:  # a runtime that is merely down has lost nothing
            return True
        if row.state == "unsupported":
            return self._version in ("", receipt.version)
        return _has(held, row, receipt.marks) and self.runtime.intact(row.alias, model)

    def _give(self, model: Model, base: Model | None) -> _Attempt:
        """A runtime that takes a copy gets it while the lock is let go. Raises _Overtaken."""
        runtime, name, claimed = self.runtime, model.name, list[str]()
        is_unlocked = False

        def begin() -> None:
            row = self.rows.get(name) or self._blank(model)
            if (row.digest, _receipt(row).base) != (model.digest, base and base.digest):
                row = _with_receipt(
                    replace(row, findings=(), cause=None), base=base and base.digest, deaths=0
                )
            self._put(_with_receipt(replace(row, digest=model.digest, state="pending"), url=runtime.url))

        def lock_again() -> None:
            nonlocal is_unlocked
            if is_unlocked:
                is_unlocked = False
                self._lock()
                if self.ledger.digest_under(name) != model.digest:
                    raise _Overtaken
                begin()

        def claim(mark: str) -> None:
            lock_again()
            if self.ledger.digest_under(name) != model.digest:
                raise NotNow("It was removed or replaced while the runtime took it in.")
            self._check_free(model)
            claimed.append(mark)
            row, bases = self.rows[name], [base.digest] if base else []
            row = replace(row, holds=_union(row.holds, [model.digest]), bases=_union(row.bases, bases))
            self._put(_with_receipt(row, marks=_union(_receipt(row).marks, [mark])))

        pulse.beat()
        begin()
        try:
            self._check_free(model)
            if self.takes_copies:
                is_unlocked = True
                self._locked.close()
            notes = self._add(model, base, claim)
            lock_again()
            return _Attempt(model, base, claimed, notes, None)
        except (Unsupported, *_SETBACKS) as error:
            lock_again()
            if isinstance(error, Died):
                self._put(_with_receipt(self.rows[name], deaths=_receipt(self.rows[name]).deaths + 1))
            return _Attempt(model, base, claimed, [], error)

    def _read_back(self, attempts: Sequence[_Attempt]) -> None:
        """Call registered only what the runtime is seen to have."""
        # Where the new version did not get in, the one that it replaces goes all the same.
        stuck = self._withdraw([self.rows[one.model.name] for one in attempts if not one.claimed])
        held, unread = {}, None
        try:
            held = self._listing(afresh=True) if any(one.claimed for one in attempts) else {}
        except _SETBACKS as error:
            unread = error
        for model, base, claimed, notes, fault in attempts:
            pulse.beat()
            row = self.rows[model.name]
            only_the_new = replace(row, holds=(model.digest,), bases=(base.digest,) if base else ())
            only_the_new = _with_receipt(only_the_new, marks=tuple(claimed))
            is_there = _has(held, row, claimed)
            fault = stuck.get(model.name) or fault or unread or self._absence(row.alias, model, is_there)
            if not fault:
                row = replace(only_the_new, state="registered", findings=tuple(notes), cause=None)
                self._put(_with_receipt(row, deaths=0))
                continue
            if not claimed and model.name not in stuck:
                row = _with_receipt(replace(row, holds=(), bases=()), marks=())
            elif isinstance(fault, Down) and is_there:
                row = only_the_new  # its files are in place, and no server runs to hold the old
            if isinstance(fault, Unsupported):
                why = finding("runtime-unsupported", f"{self.runtime.kind} cannot take this model. {fault}")
                row = replace(row, state="unsupported", findings=(why,), cause=None)
                self._put(_with_receipt(row, version=self._version, deaths=0))
            else:
                self._put(self._set_back(row, fault, "Not yet registered with"))

    def _absence(self, alias: str, model: Model, is_listed: bool) -> Exception | None:
        try:
            if is_listed and self.runtime.intact(alias, model):
                return None
        except _SETBACKS as error:
            return error
        return NotNow(f"It does not have {alias} after being given it.", "Read the runtime's log.")

    def _add(self, model: Model, base: Model | None, claim: Callable[[str], None]) -> list[Finding]:
        """Retrying a model that kills the runtime would keep that runtime down for everyone."""
        row = self.rows[model.name]
        deaths = _receipt(row).deaths
        if deaths >= limits.CRASHES_PER_DELIVERY:
            raise Unsupported(f"It stopped each of the {deaths} times that it was given the model.")
        return self.runtime.add(row.alias, model, base, claim)

    def _check_free(self, model: Model) -> None:
        alias = self.rows[model.name].alias
        for name in self._names.get(alias.lower(), ()):
            if name != model.name and name in self.rows and _receipt(self.rows[name]).marks:
                raise NotNow(f"Its name there, {alias}, belongs to {name}.", "Remove one of the two.")
        others = self._listing().get(alias.lower(), set()) - set(_receipt(self.rows[model.name]).marks)
        if any(not mark.startswith(model.digest) for mark in others):
            message = f"Its name there, {alias}, belongs to a model that did not come through modelintake."
            raise NotNow(message, f"Remove or rename that model in {self.runtime.kind}.")

    def _withdraw(self, rows: Sequence[Registration]) -> dict[str, Exception]:
        """Take these out, and give by name why any may still be there."""
        errors: dict[str, Exception] = {}
        for row in rows:
            pulse.beat()
            try:
                self.runtime.remove(row.alias, _receipt(row).marks)
            except _SETBACKS as error:
                errors[row.name] = error
        marked = [row for row in rows if _receipt(row).marks]  # of the others, nothing of ours was there
        try:
            held = self._listing(afresh=True) if any(row.name not in errors for row in marked) else {}
        except _SETBACKS as error:
            return {row.name: errors.get(row.name, error) for row in marked}
        for row in marked:
            if _has(held, row, _receipt(row).marks):
                still = f"It still has {row.alias} after being told to drop it."
                errors.setdefault(row.name, NotNow(still, "Read the runtime's log."))
        return {row.name: errors[row.name] for row in marked if row.name in errors}

    def _put(self, row: Registration) -> None:
        if self.rows.get(row.name) != row:
            self.ledger.put_registration(row)
            self.rows[row.name] = row
            self._names.setdefault(row.alias.lower(), set()).add(row.name)

    def _set_back(self, row: Registration, error: Exception, what: str) -> Registration:
        if isinstance(error, NotNow):
            fix = error.fix
        elif isinstance(error, Failure):
            fix = error.finding.fix
        else:
            fix = f"Check that the service user can write to {self.runtime.target}, and that there is room."
        why = finding("registration-pending", f"{what} {self.runtime.kind}. {error}", fix=fix)
        return replace(row, state="pending", findings=(why,), cause=printable(str(error)))


def _has(held: _Listing, row: Registration, marks: Iterable[str]) -> bool:
    return not held.get(row.alias.lower(), set()).isdisjoint(marks)


def _union(first: Iterable[str], second: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*first, *second]))
