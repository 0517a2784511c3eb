"""Chat templates and system prompts, compared as text. Nothing is rendered, so nothing can hide."""

import difflib
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from modelintake.compare import values
from modelintake.compare.opened import Observations, OpenModel
from modelintake.core import limits, text
from modelintake.core.comparison import SYSTEM_PROMPT, Difference
from modelintake.core.model import OLLAMA_MODELFILE, OLLAMA_SYSTEM, OLLAMA_TEMPLATE
from modelintake.formats import ollama
from modelintake.formats.report import Report

KEY = "chat_template"
GGUF_KEY = "tokenizer.chat_template"

GO_TEMPLATE = "Ollama template"

_DEFAULT = "chat template"
_MORE = "additional_chat_templates"
# Where a model has several, loaders take the first of these. Not all loaders do, so each is compared.
_PRECEDENCE = ("chat_template.jinja", "chat_template.json", "processor_config.json", "tokenizer_config.json")
_TAG_EDGE = re.compile(r"(?=\{[{%#])|(?<=[}%#]\})")
_CONTEXT = 30  # characters that are kept on each side of a change inside a long piece of text
_SHOWN = 1_200


def compare_templates(a: OpenModel, b: OpenModel, account: Observations) -> None:
    with account.trying("template"):
        ours, theirs = _templates(a, account), _templates(b, account)
        for where in {**ours, **theirs}:
            old, new = ours.get(where, {}), theirs.get(where, {})
            first, second = (next(iter(side.values()), None) for side in (old, new))
            if first != second:
                account.differences.append(_difference(where, first, second))
            for path in {**old, **new}:
                was, now = old.get(path, first), new.get(path, second)
                is_moved = (path not in old and now in old.values()) or (
                    path not in new and (was in new.values() or a.format != b.format)  # a GGUF takes one
                )
                if was != now and (was, now) != (first, second) and not is_moved:
                    account.differences.append(_difference(f"{where} in {path}", was, now))


def _templates(model: OpenModel, account: Observations) -> dict[str, dict[str, str]]:
    """For each name, the template in each file that has one, the one in force first."""
    found: dict[str, dict[str, str]] = {}
    for where, path, source in sources(model, account):
        if where not in (SYSTEM_PROMPT, GO_TEMPLATE):  # Jinja reads every line end as one
            source = source.replace("\r\n", "\n")
        places = found.setdefault(where, {})
        places[f"{path} ({len(places) + 1})" if path in places else path] = source  # two names, one label
    return found


def _label(name: str, folder: str = "") -> str:
    name = re.sub(r"[^A-Za-z0-9]", "_", name)  # as the converter does
    label = _DEFAULT if name == "default" else f"{_DEFAULT} {name}"
    return f"{folder}: {label}" if folder else label


def sources(model: OpenModel, account: Observations) -> Iterator[tuple[str, str, str]]:
    """Each template and system prompt: what it is called, where it lies, and its text."""
    for key, files in model.gguf_sets.items():
        header = model.gguf(key)
        for name in header.metadata if header else ():
            if header and (name == GGUF_KEY or name.startswith(f"{GGUF_KEY}.")):
                label = _label(name[len(GGUF_KEY) + 1 :] or "default", key)
                yield label, f"{files[0].path} ({name})", _as_text(values.gguf_value(header, name))
    rank = {name: place for place, name in enumerate(_PRECEDENCE)}
    for path in sorted(model.files, key=lambda path: rank.get(posixpath.basename(path), len(rank))):
        folder, name = posixpath.split(path)
        if path in (OLLAMA_TEMPLATE, OLLAMA_SYSTEM) or name.endswith(".jinja"):
            if name.endswith(".jinja") and posixpath.basename(folder) == _MORE:
                where = _label(name.removesuffix(".jinja"), posixpath.dirname(folder))
            elif name in rank:
                where = _label("default", folder)
            else:
                where = {OLLAMA_TEMPLATE: GO_TEMPLATE, OLLAMA_SYSTEM: SYSTEM_PROMPT}.get(path, path)
            yield where, path, model.files[path].text(limits.TEMPLATE_BYTES)
            account.covered.add(path)
        elif name in rank:
            for label, source in _named(model.object(path).get(KEY)):
                yield _label(label, folder), path, source
    if file := model.files.get(OLLAMA_MODELFILE):  # last, since a store's layers outrank it
        with account.trying("template", file.path):
            given = ollama.settings(file.path, file.read(limits.TEMPLATE_BYTES), Report())
            for key, where in (("template", GO_TEMPLATE), ("system", SYSTEM_PROMPT)):
                if key in given:
                    yield where, file.path, given[key]


def is_compared_here(path: str) -> bool:
    """Whether the `chat_template` at the top of this JSON file is compared as a template."""
    return posixpath.basename(path) in _PRECEDENCE


def _named(given: Any) -> Iterator[tuple[str, str]]:
    if isinstance(given, list) and all(isinstance(item, dict) and "name" in item for item in given):
        given = {item["name"]: item.get("template") for item in given}
    for name, source in given.items() if isinstance(given, dict) else [("default", given)]:
        if source is not None:
            yield str(name), _as_text(source)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else values.shown(value, limits.TEMPLATE_BYTES)


def _difference(where: str, old: str | None, new: str | None) -> Difference:
    edits = list(_edits(old or "", new or ""))
    removed, added = (tuple(filter(None, (edit[side] for edit in edits))) for side in (0, 1))
    if old is None or new is None:
        message = f"Only {'B' if old is None else 'A'} has one: {_quoted(added or removed, _SHOWN)}"
    else:
        said = [f"adds {_quoted(added, _SHOWN)}"] * bool(added)
        said += [f"drops {_quoted(removed, _SHOWN // 3)}"] * bool(removed)
        message = f"B {' and '.join(said)}"
    return Difference("template", where, f"{message}.", added=added, removed=removed)


def _quoted(pieces: tuple[str, ...], most: int) -> str:
    whole = "`" + "`, `".join(pieces) + "`"
    return (
        whole
        if len(whole) <= most
        else f"{whole[:most]}` and {text.plural(len(whole) - most, 'character')} more"
    )


def _edits(old: str, new: str) -> Iterator[tuple[str, str]]:
    """What goes and what comes at each place, in whole tags, so that each reads as a piece of template."""
    ours, theirs = (list(filter(None, _TAG_EDGE.split(source))) for source in (old, new))
    # From the end first, so that text put in front of a template stays in one piece.
    end = values.shared(ours[::-1], theirs[::-1])
    ours, theirs = ours[: len(ours) - end], theirs[: len(theirs) - end]
    start = values.shared(ours, theirs)
    ours, theirs = ours[start:], theirs[start:]
    if max(len(ours), len(theirs)) > limits.DIFF_TAGS:
        yield "".join(ours), "".join(theirs)
        return
    for kind, a, b, c, d in difflib.SequenceMatcher(None, ours, theirs).get_opcodes():
        if kind != "equal":
            yield _trimmed("".join(ours[a:b]), "".join(theirs[c:d]))


def _trimmed(old: str, new: str) -> tuple[str, str]:
    start = values.shared(old, new)
    end = values.shared(old[start:][::-1], new[start:][::-1])
    start, end = (length - _CONTEXT if length > 2 * _CONTEXT else 0 for length in (start, end))
    before, after = "..." * bool(start), "..." * bool(end)
    return before + old[start : len(old) - end] + after, before + new[start : len(new) - end] + after
