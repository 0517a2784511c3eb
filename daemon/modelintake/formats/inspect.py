"""Apply every rule to one staged model, and report all problems at once. Runs in a confined child."""

import re
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from modelintake.core import filenames, limits, text
from modelintake.core.codes import Effect
from modelintake.core.model import Inspection, Use
from modelintake.core.tasks import InspectRequest
from modelintake.formats import card, companions, dependencies, hub_names, remote_code, templates, weights
from modelintake.formats.contents import Contents
from modelintake.formats.gguf import gguf_model
from modelintake.formats.report import quote
from modelintake.formats.safetensors import folder_model, shards

T = TypeVar("T")

_FOR_PEOPLE = re.compile(
    r"\.(?:png|jpe?g|gif|webp|svg|pdf|mp4|html?|log|lock|bib|gitignore)\Z|tfevents|(?:^|/)\.eval_results/",
    re.IGNORECASE,
)


def warm_up() -> None:
    """In the fork server: import and compile, once, what each child would as it went along."""
    for module in ("modelintake.formats.values", "modelintake.formats.triggers", "ruamel.yaml"):
        import_module(module)
    msgspec.json.Decoder(InspectRequest)
    templates.parse("")
    for name in ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"):
        remote_code.rules_for(name)


def inspect(request: InspectRequest) -> Inspection:
    contents = Contents(request.folder, request.staged, request.edition)
    _leave_out_the_rest(contents)
    _each(contents, Use.DOCUMENT, companions.check_document)
    documents = _check_companions(contents)
    if request.staged.weightless:
        contents.report(None).add("no-weights", "This is a tokenizer or a set of configs, with no weights.")
        found = Inspection(kind="repository")
    elif contents.format == "gguf":
        found = gguf_model.describe(contents, _each(contents, Use.WEIGHTS, weights.check_gguf))
    elif contents.format == "safetensors":
        found = _check_safetensors(contents, documents)
    else:
        found = Inspection()
    _check_values(contents, request)
    found = _with_card(contents, found)
    if found.kind == "adapter":
        found = dependencies.with_base(contents, found)
    return replace(
        found,
        format=contents.format,
        uses=contents.uses,
        edition=request.edition,
        dropped=tuple(contents.dropped),
        findings=contents.findings,
        templates=contents.templates,
        needs=tuple(contents.needs),
        mentions=hub_names.mentions(contents, request.folder, request.staged),
        architectures=_labels(found.architectures),
        licenses=_labels(tuple(name.lower() for name in found.licenses)),
        base=found.base and text.printable(text.shorten(found.base, limits.PATH_BYTES)),
    )


def _each(contents: Contents, use: Use, check: Callable[[Contents, str], T]) -> dict[str, T | None]:
    """What `check` makes of each such file, and None where it refuses one."""
    results: dict[str, T | None] = dict.fromkeys(contents.paths(use))
    for path in results:
        with contents.report(path).catching():
            results[path] = check(contents, path)
    return results


def _leave_out_the_rest(contents: Contents) -> None:
    for path in contents.files.keys() - contents.uses.keys():
        if _FOR_PEOPLE.search(path) or filenames.is_code_name(path):
            contents.leave_out(path, "No loader needs this kind of file, so it is not installed.")
        else:
            fix = "If the model's own program cannot do without it, it cannot be served through this box."
            contents.report(path).add("set-aside", "This kind of file is never installed.", fix)
    if generators := sorted(filter(filenames.is_custom_generate, [*contents.files, *contents.aside])):
        message = "Transformers would run the code in `custom_generate/` in place of its own `generate`."
        contents.report(generators[0]).add("remote-code", message)


def _check_companions(contents: Contents) -> dict[str, Any]:
    """Gives the settings that the rules on the whole model need. A tokenizer is too large to keep."""
    documents = {}
    for path in contents.paths(Use.COMPANION):
        with contents.report(path).catching():
            document = companions.check(contents, path)
            if path in contents.uses and (path in filenames.MODEL_SETTINGS or filenames.is_index_name(path)):
                documents[path] = document
            del document
        _forgive(contents, path)
    return documents


def _forgive(contents: Contents, path: str) -> None:
    """A JSON file that came along only because a checksum list names it refuses nothing, and stays out."""
    report = contents.report(path)
    is_extra = contents.files[path].change == "added" and "/" not in path and path.endswith(".json")
    if report.refusals and is_extra and not filenames.is_loader_data(path):
        why = next(item.message for item in report.findings if item.effect is Effect.REFUSE)
        report.findings.clear()
        contents.leave_out(path, f"No loader that is known here reads it, and it fails a check. {why}")


def _check_safetensors(contents: Contents, documents: dict[str, Any]) -> Inspection:
    files = _each(contents, Use.WEIGHTS, weights.check_safetensors)
    if files and all(found and not found.names for found in files.values()):
        message = "This is a valid safetensors file, but no model: it holds no tensors."
        contents.report(min(files)).add("unsupported-format", message, "Bring the model's weights.")
    shards.check(contents, files, documents)
    tensors = frozenset().union(*(found.names for path, found in files.items() if found and "/" not in path))
    dependencies.check(contents, documents, tensors)
    return folder_model.describe(contents, documents, tensors)


def _check_values(contents: Contents, request: InspectRequest) -> None:
    """Staging scans the values as it copies. What it did not scan is read here."""
    scans = {scan.sha256: scan.findings for scan in request.scans}
    for path in contents.paths(Use.WEIGHTS):
        report = contents.report(path)
        findings = scans.get(contents.files[path].sha256 or "")
        if findings is None and not report.refusals:
            from modelintake.formats.values import scan

            with contents.open(path) as file:
                findings = scan(file)
        for item in findings or ():
            report.adopt(item)


def _with_card(contents: Contents, found: Inspection) -> Inspection:
    """Every stated licence counts, so a card can narrow what the weights allow and never widen it."""
    for path in sorted(filter(filenames.is_card, contents.files)):  # also one that is not installed
        if contents.files[path].size > limits.TEXT_BYTES:
            said = card.Card(problem=f"it is longer than {limits.TEXT_BYTES:,} bytes")
        else:
            said = card.read(contents.read(path, limits.TEXT_BYTES))
        if not found.card or (said.problem and not found.card_problem):
            found = replace(found, card=path, card_problem=said.problem)
        for prior in said.priors:
            contents.report(path).add("external-dependency", f"diffusers also loads {quote(prior)}.")
            contents.need(prior)
        if said.licenses:
            found = replace(
                found, licenses=found.licenses + said.licenses, license_file=found.license_file or path
            )
    return found


def _labels(values: tuple[str, ...]) -> tuple[str, ...]:
    cleaned = dict.fromkeys(text.printable(text.shorten(value.strip())) for value in values)
    return tuple(filter(None, cleaned))
