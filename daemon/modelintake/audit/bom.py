"""A CycloneDX 1.6 bill of materials for the installed models."""

import uuid
from typing import Any

import msgspec

from modelintake import __version__
from modelintake.audit.snapshot import Snapshot
from modelintake.core.results import Result
from modelintake.core.text import printable


def as_cyclonedx(snapshot: Snapshot) -> bytes:
    tool = {"type": "application", "name": "modelintake", "version": __version__}
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid4().urn,
        "version": 1,
        "metadata": {
            "timestamp": snapshot.time,
            "tools": {"components": [tool]},
            "component": {"type": "device", "name": snapshot.host},
            "properties": _properties(ledger_head=snapshot.head),
        },
        "components": [_model(result) for result in snapshot.installed],
    }
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


def _model(result: Result) -> dict[str, Any]:
    component: dict[str, Any] = {
        "type": "machine-learning-model",
        "bom-ref": result.name,
        "name": result.name,
        "version": result.digest,
        "licenses": [{"license": {"name": name}} for name in result.licenses],
        "components": [
            {"type": "file", "name": file.path, "hashes": [{"alg": "SHA-256", "content": file.sha256}]}
            for file in result.files
            if file.installed
        ],
        "properties": _properties(
            intake=result.id,
            format=result.format,
            evidence=result.evidence,
            signer=result.signer,
            serial=result.serial,
            aliases=" ".join(alias.name for alias in result.aliases) or None,
            revisions=" ".join(result.revisions) or None,
            approver=result.approval and ", ".join(result.approval.people),
            source=result.source and f"{result.source.kind} {result.source.location}",
            trial=result.trial and result.trial.outcome,
            damaged=None if result.path else "true",
        ),
    }
    if result.architectures:
        component["modelCard"] = {"modelParameters": {"modelArchitecture": result.architectures[0]}}
    return component


def _properties(**values: object) -> list[dict[str, str]]:
    known = {name: value for name, value in values.items() if value is not None}
    return [{"name": f"modelintake:{name}", "value": printable(str(value))} for name, value in known.items()]
