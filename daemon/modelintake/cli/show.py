from pathlib import Path

import click

from modelintake.cli.common import emit, json_option
from modelintake.cli.display import print_findings, print_headline, print_table, registered, say, trial_line
from modelintake.cli.session import open_store
from modelintake.core import limits, text
from modelintake.core.errors import UsageError
from modelintake.core.model import OLLAMA_PARAMETERS, OLLAMA_SYSTEM, OLLAMA_TEMPLATE
from modelintake.core.results import Result
from modelintake.store.ledger import Ledger, Record
from modelintake.store.store import Store
from modelintake.system.files import decode
from modelintake.system.root import Root


@click.command()
@click.argument("which", metavar="ID|NAME")
@json_option
@click.pass_obj
def command(root: Root, which: str, as_json: bool) -> None:
    """Show one intake in full: its source, evidence, findings, files and history.

    A NAME stands for the installed model, or else for the latest intake with that name.
    """
    with open_store(root) as store:
        record = _find(store.ledger, text.printable(which))
        result = store.ledger.view(record)
        history = [(e.seq, e.time, e.kind, e.actor) for e in store.ledger.chain.about(record.id)]
        layers = _ollama_layers(store, result)
    if as_json:
        events = [dict(zip(("seq", "time", "kind", "actor"), row, strict=True)) for row in history]
        emit(results=[result], history=events, layers=layers)
        return
    print_headline(result)
    print_table(((f"{label}:", value) for label, value in _facts(result).items() if value), indent="  ")
    if result.findings:
        say("Findings")
        print_findings(result.findings)
    if result.files:
        say("Files")
        rows = ((f.sha256, text.size(f.size), "installed" * f.installed, f.path) for f in result.files)
        print_table(rows, indent="  ")
    for path, content in layers.items():
        say(path)
        for line in content.splitlines():
            say(f"  | {line}")
    say("History")
    print_table((row[1:] for row in history), indent="  ")


def _find(ledger: Ledger, which: str) -> Record:
    if which.isdecimal() and (record := ledger.record(int(which))):
        return record
    binding = ledger.binding(which)
    if record := ledger.record(binding.current or 0 if binding else 0) or ledger.last_named(which):
        return record
    raise UsageError(f"There is no intake or model {which}. `modelintake list --all` shows them all.")


def _facts(result: Result) -> dict[str, object]:
    source, approval = result.source, result.approval
    stick = source and " ".join(filter(None, (source.vendor, source.serial, source.label)))
    return {
        "Format": " ".join(filter(None, (result.format, result.kind))),
        "Architecture": ", ".join(result.architectures),
        "Licence": ", ".join(result.licenses),
        "Digest": result.digest,
        "Evidence": result.evidence.value,
        "Signer": result.signer,
        "Serial": result.serial,
        "Approval": approval and f"{approval.by}: {approval.reason}",
        "Source": source and f"{source.kind} {source.location}",
        "Stick": stick,
        "Templates": ", ".join(result.templates),
        "Trial": result.trial and trial_line(result.trial),
        "Registered": registered(result),
        "Path": result.path,
    }


def _ollama_layers(store: Store, result: Result) -> dict[str, str]:
    """They steer every answer, so whoever approves the model should read them."""
    kept = store.ledger.kept(result.id or 0)
    return {
        file.path: _start_of(store.blobs.path(kept[file.sha256], file.sha256))
        for file in result.files
        if file.path in (OLLAMA_TEMPLATE, OLLAMA_SYSTEM, OLLAMA_PARAMETERS) and file.sha256 in kept
    }


def _start_of(path: Path) -> str:
    with path.open("rb") as file:
        return decode(file.read(limits.TEMPLATE_BYTES))
