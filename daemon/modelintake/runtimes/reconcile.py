"""Make every runtime match the ledger. Safe to run at any time, and again after a crash at any point."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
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
from modelintake.policy.schema import RUNTIME_KINDS, Policy, RuntimePolicy
from modelintake.runtimes.protocol import Died, Down, NotNow, Runtime, Unsupported
from modelintake.system import pulse
from modelintake.system.root import Root
from modelintake.trial.parts import base_of

_SETBACKS = (NotNow, OSError, Failure)


class Registrations(Protocol):
    """The part of the ledger that registration uses."""

    def installed(self) -> list[Model]: ...
    def digest_under(self, name: str, /) -> str | None: ...
    def registrations(self) -> list[Registration]: ...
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


def _open(root: Root, policy: Policy | None, rules: RuntimePolicy) -> Runtime:
    module, _, name = RUNTIME_KINDS[rules.kind].adapter.partition(":")
    adapter: type[Runtime] = getattr(import_module(f"{__package__}.{module}"), name)
    return adapter.open(root, rules, policy or Policy(version=1))


def reconcile(root: Root, policy: Policy | None, ledger: Registrations) -> bool:
    """True if something is still pending. The caller holds the registration lock.

    With no policy, nothing is added, and what is no longer installed is taken out of wherever it was put.
    """
    while True:
        installed, targets = ledger.installed(), _targets(root, policy, ledger)
        # All removals come first: they free names, and a revoked model must not wait behind an upload.
        for target in targets:
            target.remove_unwanted(installed, by_policy=policy is not None)
        for target in targets:
            target.add_wanted(installed)
        if ledger.installed() == installed:
            return any(row.state == "pending" for target in targets for row in target.rows.values())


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


def _taken(runtime: Runtime, alias: str, holder: str) -> Finding:
    fix = "Give it another name with `modelintake retry ID --name NAME`, or remove the other."
    return finding(
        "name-taken", f"In {runtime.kind} it would be {alias}, which is the name there of {holder}.", fix=fix
    )


def _wants(runtime: Runtime, entries: Sequence[RuntimePolicy], model: Model) -> bool:
    form = model.inspection.format
    return form in runtime.formats and any(
        form in one.formats and names.matches(model.name, one.names) for one in entries
    )


def survey(root: Root, policy: Policy, ledger: Registrations) -> list[Survey]:
    """How each runtime in the policy stands. Changes nothing."""
    return [target.survey() for target in _targets(root, policy, ledger) if target.rules]


def _targets(root: Root, policy: Policy | None, ledger: Registrations) -> list["_Target"]:
    """The runtimes in the policy, then those that have left it and still hold something of ours."""
    targets: dict[tuple[str, str], _Target] = {}
    for rules in policy.runtimes if policy else ():
        runtime = _open(root, policy, rules)
        targets.setdefault((runtime.kind, runtime.target), _Target(runtime, ledger)).rules.append(rules)
    for row in ledger.registrations():
        if (row.runtime, row.target) not in targets:
            place = {"url": _receipt(row).url, RUNTIME_KINDS[row.runtime].keys[0]: row.target}
            former = msgspec.convert({"kind": row.runtime, **place}, RuntimePolicy)
            targets[row.runtime, row.target] = _Target(_open(root, policy, former), ledger)
        targets[row.runtime, row.target].rows[row.name] = row
    return list(targets.values())


def _receipt(row: Registration) -> _Receipt:
    return msgspec.json.decode(row.receipt or "{}", type=_Receipt)


def _with_receipt(row: Registration, **changes: object) -> Registration:
    return replace(row, receipt=msgspec.json.encode(replace(_receipt(row), **changes)).decode())


class _Target:
    """One runtime, the policy's entries for it, and its rows in the ledger."""

    def __init__(self, runtime: Runtime, ledger: Registrations) -> None:
        self.runtime, self.ledger = runtime, ledger
        self.rules: list[RuntimePolicy] = []
        self.rows: dict[str, Registration] = {}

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

    def remove_unwanted(self, installed: Sequence[Model], *, by_policy: bool) -> None:
        """By a policy, a version that is replaced stays until `add_wanted` puts the new one in its place."""
        with suppress(*_SETBACKS):
            self.runtime.tidy()
        wanted = {model.name: model.digest for model in installed if self.wants(model) or not by_policy}
        digests = set(wanted.values())
        for row in list(self.rows.values()):
            is_current = set(row.holds) <= {wanted.get(row.name)} and set(row.bases) <= digests
            if row.name in wanted and (by_policy or is_current):
                continue
            pulse.beat()
            try:
                self._withdraw(row)
            except _SETBACKS as error:
                self._put(self._set_back(row, error, f"{row.alias} is not yet out of"))
            else:
                self.ledger.drop_registration(self.rows.pop(row.name))

    def add_wanted(self, installed: Sequence[Model]) -> None:
        wanted = [model for model in installed if self.wants(model)]
        held = None
        with suppress(*_SETBACKS):
            held = {alias.lower(): mark for alias, mark in self.runtime.marks().items()} if wanted else {}
        for model in wanted:
            pulse.beat()
            if model.name not in self.rows and model.name.lower() in map(str.lower, self.rows):
                continue  # the ledger has one row for both spellings, and the old one is not yet removed
            base = base_of(model, installed)
            if not self._is_settled(model, base, held):
                self._register(model, base)

    def _is_settled(self, model: Model, base: Model | None, held: dict[str, str] | None) -> bool:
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
        return held.get(row.alias.lower()) in receipt.marks and self.runtime.intact(row.alias, model)

    def _register(self, model: Model, base: Model | None) -> None:
        runtime, name = self.runtime, model.name
        blank = Registration(runtime.kind, runtime.target, name, model.digest, "pending", runtime.alias(name))
        row = self.rows.get(name, blank)
        if (row.digest, _receipt(row).base) != (model.digest, base and base.digest):
            row = _with_receipt(replace(row, findings=(), cause=None), base=base and base.digest, deaths=0)
        self._put(_with_receipt(replace(row, digest=model.digest, state="pending"), url=runtime.url))
        claimed: list[str] = []

        bases = (base.digest,) if base else ()

        def claim(mark: str) -> None:
            if self.ledger.digest_under(name) != model.digest:
                raise NotNow("It was removed or replaced while the runtime took it in.")
            self._check_free(model)
            claimed.append(mark)
            row = self.rows[name]
            row = replace(row, holds=_union(row.holds, [model.digest]), bases=_union(row.bases, bases))
            self._put(_with_receipt(row, marks=_union(_receipt(row).marks, [mark])))

        def only_the_new() -> Registration:
            return _with_receipt(
                replace(self.rows[name], holds=(model.digest,), bases=bases), marks=tuple(claimed)
            )

        try:
            try:
                self._check_free(model)
                notes = self._add(model, base, claim)
                if self._mark_under(row.alias) not in claimed or not runtime.intact(row.alias, model):
                    raise NotNow(
                        f"It does not have {row.alias} after being given it.", "Read the runtime's log."
                    )
            except (Unsupported, *_SETBACKS) as error:
                if not claimed:  # the version that this one replaces goes all the same
                    self._withdraw(self.rows[name])
                    self._put(_with_receipt(replace(self.rows[name], holds=(), bases=()), marks=()))
                elif isinstance(error, Down) and self._mark_under(row.alias) in claimed:
                    self._put(only_the_new())  # its files are in place, and no server runs to hold the old
                if not isinstance(error, Unsupported):
                    raise
                why = finding("runtime-unsupported", f"{runtime.kind} cannot take this model. {error}")
                refused = replace(self.rows[name], state="unsupported", findings=(why,), cause=None)
                self._put(_with_receipt(refused, version=self._version, deaths=0))
                return
        except _SETBACKS as error:
            self._put(self._set_back(self.rows[name], error, "Not yet registered with"))
            return
        self._put(
            _with_receipt(
                replace(only_the_new(), state="registered", findings=tuple(notes), cause=None), deaths=0
            )
        )

    def _mark_under(self, alias: str) -> str | None:
        return next(
            (mark for name, mark in self.runtime.marks().items() if name.lower() == alias.lower()), None
        )

    def _add(self, model: Model, base: Model | None, claim: Callable[[str], None]) -> list[Finding]:
        """Retrying a model that kills the runtime would keep that runtime down for everyone."""
        row = self.rows[model.name]
        deaths = _receipt(row).deaths
        if deaths >= limits.CRASHES_PER_DELIVERY:
            raise Unsupported(f"It stopped each of the {deaths} times that it was given the model.")
        try:
            return self.runtime.add(row.alias, model, base, claim)
        except Died:
            self._put(_with_receipt(self.rows[model.name], deaths=deaths + 1))
            raise

    def _check_free(self, model: Model) -> None:
        alias = self.rows[model.name].alias
        for row in self.rows.values():
            if row.name != model.name and row.alias.lower() == alias.lower() and _receipt(row).marks:
                raise NotNow(f"Its name there, {alias}, belongs to {row.name}.", "Remove one of the two.")
        if alias.lower() in map(str.lower, self.foreign(also_ours=model)):
            message = f"Its name there, {alias}, belongs to a model that did not come through modelintake."
            raise NotNow(message, f"Remove or rename that model in {self.runtime.kind}.")

    def _withdraw(self, row: Registration) -> None:
        marks = _receipt(row).marks
        try:
            self.runtime.remove(row.alias, marks)
            if self._mark_under(row.alias) in marks:
                raise NotNow(
                    f"It still has {row.alias} after being told to drop it.", "Read the runtime's log."
                )
        except _SETBACKS:
            if marks:  # otherwise nothing of ours is under the alias
                raise

    def _put(self, row: Registration) -> None:
        if self.rows.get(row.name) != row:
            self.ledger.put_registration(row)
            self.rows[row.name] = row

    def _set_back(self, row: Registration, error: Exception, what: str) -> Registration:
        if isinstance(error, NotNow):
            fix = error.fix
        elif isinstance(error, Failure):
            fix = error.finding.fix
        else:
            fix = f"Check that the service user can write to {self.runtime.target}, and that there is room."
        why = finding("registration-pending", f"{what} {self.runtime.kind}. {error}", fix=fix)
        return replace(row, state="pending", findings=(why,), cause=printable(str(error)))


def _union(first: Iterable[str], second: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*first, *second]))
