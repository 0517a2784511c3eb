"""Make every runtime match the ledger. Safe to run at any time, and again after a crash at any point."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from modelintake.core import limits, names
from modelintake.core.errors import Failure
from modelintake.core.findings import Finding, finding
from modelintake.core.results import Model, Registration
from modelintake.core.text import printable
from modelintake.policy.schema import Policy, RuntimePolicy
from modelintake.runtimes.hub_cache import HubCache
from modelintake.runtimes.llama_cpp_python import LlamaCppPython
from modelintake.runtimes.llama_server import LlamaServer
from modelintake.runtimes.protocol import Died, NotNow, Runtime, Unsupported
from modelintake.system import pulse
from modelintake.system.root import Root
from modelintake.trial.parts import base_of

_SETBACKS = (NotNow, OSError, Failure)


class Registrations(Protocol):
    """The part of the ledger that registration uses."""

    def installed(self) -> list[Model]: ...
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


def _open(root: Root, policy: Policy, rules: RuntimePolicy) -> Runtime:
    if rules.kind == "ollama":
        from modelintake.runtimes import ollama

        return ollama.Ollama(root, rules.url or ollama.DEFAULT_URL, policy.min_free_space)
    if rules.kind == "hub-cache":
        return HubCache(root, Path(rules.dir or root.runtimes / "hub"), None)
    if rules.kind == "llama-server":
        return LlamaServer(root, Path(rules.dir or root.runtimes / "llama"), rules.url)
    return LlamaCppPython(root, Path(rules.dir or root.runtimes / "llama-cpp-python"), rules.url)


def reconcile(root: Root, policy: Policy, ledger: Registrations) -> bool:
    """True if something is still pending. The caller holds the registration lock."""
    installed, targets = ledger.installed(), _targets(root, policy, ledger)
    # All removals come first: they free names, and a revoked model must not wait behind an upload.
    for target in targets:
        target.remove_unwanted(installed)
    for target in targets:
        target.add_wanted(installed)
    return any(row.state == "pending" for target in targets for row in target.rows.values())


def clashes(root: Root, policy: Policy, ledger: Registrations, model: Model) -> list[Finding]:
    """Where installing this model would need a runtime's name that another model has."""
    found = []
    others = [other for other in ledger.installed() if other.name.lower() != model.name.lower()]
    for target in _targets(root, policy, ledger):
        if not target.wants(model):
            continue
        runtime = target.runtime
        alias = runtime.alias(model.name)
        rivals = [
            o.name for o in others if target.wants(o) and runtime.alias(o.name).lower() == alias.lower()
        ]
        with suppress(*_SETBACKS):  # `reconcile` looks again once the runtime answers
            if rivals or alias.lower() in map(str.lower, target.foreign(also_ours=model)):
                holder = rivals[0] if rivals else "a model that did not come through modelintake"
                fix = "Give it another name with `modelintake retry ID --name NAME`, or remove the other."
                message = f"In {runtime.kind} it would be {alias}, which is the name there of {holder}."
                found.append(finding("name-taken", message, fix=fix))
    return found


def survey(root: Root, policy: Policy, ledger: Registrations) -> list[Survey]:
    """How each runtime in the policy stands. Changes nothing."""
    return [target.survey() for target in _targets(root, policy, ledger) if target.rules]


def _targets(root: Root, policy: Policy, ledger: Registrations) -> list["_Target"]:
    """The runtimes in the policy, then those that have left it and still hold something of ours."""
    targets: dict[tuple[str, str], _Target] = {}
    for rules in policy.runtimes:
        runtime = _open(root, policy, rules)
        targets.setdefault((runtime.kind, runtime.target), _Target(runtime, ledger)).rules.append(rules)
    for row in ledger.registrations():
        if (row.runtime, row.target) not in targets:
            place = (
                {"url": row.target}
                if row.runtime == "ollama"
                else {"dir": row.target, "url": _receipt(row).url}
            )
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
        form = model.inspection.format
        return form in self.runtime.formats and any(
            form in rules.formats and names.matches(model.name, rules.names) for rules in self.rules
        )

    def foreign(self, also_ours: Model | None = None) -> list[str]:
        ours = {(row.alias.lower(), mark) for row in self.rows.values() for mark in _receipt(row).marks}
        if also_ours:
            ours.add((self.runtime.alias(also_ours.name).lower(), also_ours.digest))
        held = self.runtime.marks()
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

    def remove_unwanted(self, installed: Sequence[Model]) -> None:
        with suppress(*_SETBACKS):
            self.runtime.tidy()
        wanted = {model.name for model in installed if self.wants(model)}
        for row in [row for row in self.rows.values() if row.name not in wanted]:
            pulse.beat()
            try:
                self._withdraw(row)
            except _SETBACKS as error:
                self._put(replace(row, state="pending", findings=(self._setback(error, removing=row),)))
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
            row = _with_receipt(replace(row, findings=()), base=base and base.digest, deaths=0)
        self._put(_with_receipt(replace(row, digest=model.digest, state="pending"), url=runtime.url))
        claimed: list[str] = []

        def claim(mark: str) -> None:
            self._check_free(model)
            claimed.append(mark)
            marks = dict.fromkeys([*_receipt(self.rows[name]).marks, mark])
            self._put(_with_receipt(self.rows[name], marks=tuple(marks)))

        try:
            try:
                self._check_free(model)
                notes = self._add(model, base, claim)
            except (Unsupported, *_SETBACKS) as error:
                if not claimed:  # the version that this one replaces goes all the same
                    self._withdraw(self.rows[name])
                    self._put(_with_receipt(self.rows[name], marks=()))
                if not isinstance(error, Unsupported):
                    raise
                why = finding("runtime-unsupported", f"{runtime.kind} cannot take this model. {error}")
                refused = replace(self.rows[name], state="unsupported", findings=(why,))
                self._put(_with_receipt(refused, version=self._version, deaths=0))
                return
        except _SETBACKS as error:
            self._put(replace(self.rows[name], findings=(self._setback(error),)))
            return
        done = replace(self.rows[name], state="registered", findings=tuple(notes))
        self._put(_with_receipt(done, marks=tuple(claimed), deaths=0))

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
        except _SETBACKS:
            if marks:  # otherwise nothing of ours is under the alias
                raise

    def _put(self, row: Registration) -> None:
        if self.rows.get(row.name) != row:
            self.ledger.put_registration(row)
            self.rows[row.name] = row

    def _setback(self, error: Exception, removing: Registration | None = None) -> Finding:
        if isinstance(error, NotNow):
            fix = error.fix
        elif isinstance(error, Failure):
            fix = error.finding.fix
        else:
            fix = f"Check that the service user can write to {self.runtime.target}, and that there is room."
        what = f"{removing.alias} is not yet out of" if removing else "Not yet registered with"
        return finding("registration-pending", f"{what} {self.runtime.kind}. {error}", fix=fix)
