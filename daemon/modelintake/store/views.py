"""A recorded result as things stand now, without the notes that later events have made untrue."""

import re

from msgspec.structs import replace

from modelintake.core.findings import Verdict, finding, tidy
from modelintake.core.results import Registered, Result
from modelintake.store import aliases, signers
from modelintake.store.ledger import Ledger, Record

_ON_THE_KEPT_COPY = re.compile(r"`modelintake (?:approve|retry|review|try) \d")
_AGAIN = "This intake waits no more. To have the model judged again, deliver it again."


def view(ledger: Ledger, record: Record) -> Result:
    """The result, with where the model is now and which runtimes have it."""
    result = _without_rollback(ledger, signers.with_key(ledger.db, record.result))
    if result.verdict is not Verdict.ACCEPTED or result.digest is None:
        return _not_installed(result)
    model = ledger.model_under(result.name)
    if model is None or model.digest != result.digest:
        gone = finding("uninstalled", f"it is no longer installed as {result.name}")
        files = tuple(replace(file, installed=False) for file in result.files)
        return replace(result, findings=(gone, *result.findings), files=files, aliases=(), revisions=())
    result = _with_aliases(ledger, result)
    if ledger.is_damaged(model.tree):
        return replace(result, findings=(finding("damaged", "its stored copy is damaged"), *result.findings))
    if set(model.files) != {file for file in result.files if file.installed}:
        others = (
            replace(f, installed=False) for f in result.files if replace(f, installed=True) not in model.files
        )
        result = replace(result, files=(*model.files, *others), licenses=model.inspection.licenses)
    every = (result.name, *(alias.name for alias in result.aliases))
    ours = [r for name in every for r in ledger.registrations(name) if r.digest == result.digest]
    return replace(
        result,
        path=model.path,
        registered=tuple(Registered(r.runtime, r.alias) for r in ours if r.state == "registered"),
        runtimes=tuple(r.standing for r in ours),
        findings=tidy([*result.findings, *(item for r in ours for item in r.findings)]),
    )


def _goes_back(ledger: Ledger, result: Result) -> bool:
    model, binding = ledger.model_under(result.name), ledger.binding(result.name)
    return bool(model and model.digest == result.digest and binding and binding.previous)


def _with_aliases(ledger: Ledger, result: Result) -> Result:
    """With the names that it has now, and without the notes that those have made untrue."""
    now = tuple(alias for _, alias in aliases.serving(ledger.db, result.name))
    findings = tuple(
        item
        for item in result.findings
        if not (item.code == "no-alias" and any("/" in alias.name for alias in now))
        and not (item.code == "alias" and item.file and all(alias.file != item.file for alias in now))
    )
    return replace(result, aliases=now, findings=findings, revisions=ledger.revisions_of(result.name))


def _not_installed(result: Result) -> Result:
    """It answers to no other name. Once it is closed, no next step needs the copy that it had."""
    findings = result.findings
    if any(item.code == "closed" for item in findings):
        findings = tuple(replace(f, fix=_AGAIN) if _ON_THE_KEPT_COPY.search(f.fix) else f for f in findings)
    return replace(result, findings=findings, aliases=(), revisions=())


def _without_rollback(ledger: Ledger, result: Result) -> Result:
    """Without the note that offers `rollback`, unless that still goes back from this model."""
    others = tuple(item for item in result.findings if item.code != "replaced" or "rollback" not in item.fix)
    if others == result.findings or _goes_back(ledger, result):
        return result
    return replace(result, findings=others)
