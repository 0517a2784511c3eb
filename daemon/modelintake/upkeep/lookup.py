"""Finding one intake by its number or its name, with all that `show` says of it."""

from pathlib import Path
from typing import NamedTuple

from modelintake.core import filenames, limits, private_names, text
from modelintake.core.errors import UsageError
from modelintake.core.findings import Verdict
from modelintake.core.results import Result
from modelintake.runtimes.target import client_line
from modelintake.store import aliases, misfits, searches
from modelintake.store.chain import Event
from modelintake.store.ledger import Ledger, Record
from modelintake.store.store import Store
from modelintake.store.views import view
from modelintake.system.files import decode
from modelintake.upkeep import policies

_LISTED = 20


class ClientLine(NamedTuple):
    runtime: str
    name: str
    line: str


class Details(NamedTuple):
    result: Result
    events: list[Event]
    layers: dict[str, str]
    clients: list[ClientLine]
    previous: Result | None  # the version that is kept for `rollback`, which may be this very one
    replaces: Result | None  # the installed version, if this one waits to take its place
    namesakes: list[int]  # the other intakes that wait under this name


def results(store: Store, *, everything: bool, verdict: Verdict | None, advised: bool) -> list[Result]:
    """Short of `everything`, only what still stands: a model that is installed, or an intake that waits.

    Only if `advised` do a held model's notes and next steps follow today's policy, which takes time.
    """
    ledger = store.ledger
    if not everything and verdict in (None, Verdict.ACCEPTED):
        return [view(ledger, record) for record in ledger.current()]
    records = (
        record
        for record in ledger.records()
        if verdict in (None, record.result.verdict)
        and (everything or record.waiting or verdict is Verdict.FAILED)
    )
    if not advised:
        return [view(ledger, record) for record in records]
    policy, trust = policies.for_advice(store.root), misfits.known_trust(ledger)
    return [misfits.advised(ledger, record, policy, trust) for record in records]


def details(store: Store, which: str) -> Details:
    ledger = store.ledger
    record, policy = find(ledger, which), policies.for_advice(store.root)
    result = misfits.advised(ledger, record, policy, misfits.known_trust(ledger))
    result = private_names.revealed(result, ledger.staged(record.id))
    binding = ledger.binding(result.name)
    previous = ledger.record(binding.previous or 0) if binding else None
    replaces = predecessor(ledger, record)
    return Details(
        result,
        ledger.chain.about(record.id),
        _ollama_layers(store, result),
        _client_lines(store, result),
        previous.result if previous and (result.path or previous.id == record.id) else None,
        replaces.result if replaces else None,
        [
            other.id
            for other in searches.standing(ledger, result.name)
            if other.waiting and other.id != record.id
        ],
    )


def number_of(ledger: Ledger, which: str) -> int:
    """The intake that a command is to change. A name must leave no doubt, or UsageError is raised."""
    if which.isdecimal():
        return int(which)
    found = searches.standing(ledger, aliases.model_of(ledger.db, which) or which) or [find(ledger, which)]
    if len(found) > 1:
        listed = text.some((f"{one.id} ({one.result.verdict})" for one in found), _LISTED)
        raise UsageError(f"Several intakes have the name {which}: {listed}. Give the ID of one.")
    return found[0].id


def find(ledger: Ledger, which: str) -> Record:
    """A name or an alias stands for the installed model, else the latest that waits, else the latest of all.

    So wherever `number_of` takes a name, this shows the intake that would be changed.
    """
    if which.isdecimal() and (record := ledger.record(int(which))):
        return record
    standing = searches.standing(ledger, aliases.model_of(ledger.db, which) or which)
    if standing:
        return max(standing, key=lambda one: (not one.waiting, one.id))
    if record := ledger.last_named(which):
        return record
    raise UsageError(f"There is no intake or model {which}. `modelintake list --all` shows them all.")


def predecessor(ledger: Ledger, record: Record) -> Record | None:
    """The installed version that a waiting intake would replace."""
    binding = ledger.binding(record.result.name) if record.waiting else None
    current = ledger.record(binding.current or 0) if binding else None
    return current if current and current.result.digest != record.result.digest else None


def _client_lines(store: Store, result: Result) -> list[ClientLine]:
    model = store.ledger.model_under(result.name)
    if not (model and result.registered):
        return []
    every = (result.name, *(alias.name for alias in result.aliases))
    rows = (row for name in every for row in store.ledger.registrations(name))
    return [
        ClientLine(row.runtime, row.alias, client_line(store.root, row, model))
        for row in rows
        if row.state == "registered" and row.digest == model.digest
    ]


def _ollama_layers(store: Store, result: Result) -> dict[str, str]:
    """They steer every answer, so whoever approves the model should read them."""
    kept = store.ledger.kept(result.id or 0)
    return {
        file.path: _start_of(store.blobs.path(kept[file.sha256], file.sha256))
        for file in result.files
        if file.path in filenames.OLLAMA_LAYERS and file.sha256 in kept
    }


def _start_of(path: Path) -> str:
    with path.open("rb") as file:
        return decode(file.read(limits.TEMPLATE_BYTES))
