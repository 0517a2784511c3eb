"""Finding one intake by its number or its name, with all that `show` says of it."""

from pathlib import Path
from typing import NamedTuple

from modelintake.core import filenames, limits, private_names
from modelintake.core.errors import UsageError
from modelintake.core.results import Result
from modelintake.runtimes.target import client_line
from modelintake.store import aliases, misfits
from modelintake.store.chain import Event
from modelintake.store.ledger import Ledger, Record
from modelintake.store.store import Store
from modelintake.system.files import decode
from modelintake.upkeep import policies


class ClientLine(NamedTuple):
    runtime: str
    name: str
    line: str


class Details(NamedTuple):
    result: Result
    events: list[Event]
    layers: dict[str, str]
    clients: list[ClientLine]


def results(store: Store, *, everything: bool) -> list[Result]:
    ledger = store.ledger
    if not everything:
        return [ledger.view(record) for record in ledger.current()]
    policy, trust = policies.for_advice(store.root), misfits.known_trust(ledger)
    return [misfits.advised(ledger, record, policy, trust) for record in ledger.records()]


def details(store: Store, which: str) -> Details:
    record, policy = find(store.ledger, which), policies.for_advice(store.root)
    result = misfits.advised(store.ledger, record, policy, misfits.known_trust(store.ledger))
    result = private_names.revealed(result, store.ledger.staged(record.id))
    events = store.ledger.chain.about(record.id)
    return Details(result, events, _ollama_layers(store, result), _client_lines(store, result))


def find(ledger: Ledger, which: str) -> Record:
    """A name or an alias stands for the installed model, or else for the latest intake with that name."""
    if which.isdecimal() and (record := ledger.record(int(which))):
        return record
    binding = ledger.binding(aliases.model_of(ledger.db, which) or which)
    if record := ledger.record(binding.current or 0 if binding else 0) or ledger.last_named(which):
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
