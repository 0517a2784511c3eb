"""Walk a JSON document, and put each setting before the rule for its key."""

import re
from collections.abc import Iterator
from typing import Any

from modelintake.core import filenames
from modelintake.formats import jsonfile
from modelintake.formats.contents import Contents
from modelintake.formats.remote_code import library_rules, tokenizer_rules, transformers_rules
from modelintake.formats.remote_code.setting import Route, Rule, Setting, strings

_TABLES = (*transformers_rules.RULES, *library_rules.RULES, *tokenizer_rules.RULES)
_VOCABULARY_FILE = re.compile(r"(?!.*config).*(?:vocab|added_tokens).*")
_REMOVE = (
    "To drop this setting, run `modelintake retry ID --strip-code` here, "
    "or `modelintake pack --strip-code SOURCE OUT --key KEY` on the workstation."
)
_NO_WAY_ROUND = (
    "The model cannot do without this setting, so `--strip-code` does not help. "
    "Bring a build of it that needs no such thing, such as a GGUF file."
)


def check(contents: Contents, path: str, document: Any, inside: str | None = None) -> None:
    """`inside` names the entry of a weight file's metadata that holds the document."""
    report, where = contents.report(path), f" in {inside}" if inside else ""
    for setting, rules in _settings(contents, path, document):
        if setting.key == "chat_template":
            for source in _templates(setting.value):
                label = f"The template `{setting.name}`{where}"
                contents.check_template(path, label, source.encode(errors="surrogatepass"))
        if route := _route(setting, rules):
            fix = route.fix
            if route.code in ("remote-code", "unsafe-path") and not fix:
                fix = _REMOVE if route.removable and not inside else _NO_WAY_ROUND
            report.add(route.code, f"The setting `{setting.name}`{where} {route.effect}.", fix)
            if route.code == "external-dependency" and "/" in str(setting.value):
                contents.need(setting.value)
            report.stop_at_flood()


def remove(contents: Contents, path: str, document: Any) -> list[str]:
    """Take out of the document each refused setting that a loader can do without. Gives their names."""
    removed = []
    for setting, rules in _settings(contents, path, document):
        if (route := _route(setting, rules)) and route.removable:
            del setting.owner[setting.key]
            removed.append(setting.name)
    return removed


def rules_for(name: str) -> tuple[list[tuple[re.Pattern[str], Rule]], re.Pattern[str]]:
    """The rules on a file of this name, each with its keys, and a pattern of all the keys that matter."""
    tables = [
        (re.compile(keys), rule) for files, keys, rule in _TABLES if re.fullmatch(files, name, re.DOTALL)
    ]
    return tables, re.compile("|".join(["chat_template", *(keys.pattern for keys, _ in tables)]), re.DOTALL)


def _settings(contents: Contents, path: str, document: Any) -> Iterator[tuple[Setting, list[Rule]]]:
    name = filenames.base_name(path)
    tables, any_key = rules_for(name)
    for parents, owner in jsonfile.objects(document):
        if not _is_data(name, parents, owner):
            for key in list(filter(any_key.fullmatch, owner)):
                rules = [rule for keys, rule in tables if keys.fullmatch(key)]
                yield Setting(contents, path, parents, owner, key), rules


def _is_data(name: str, parents: tuple[str, ...], owner: jsonfile.Object) -> bool:
    """Whether the keys are tokens, labels or tensor names, which may be any word."""
    if parents[-1:] in (("weight_map",), ("label2id",)):
        return set(map(type, owner.values())) <= {str, int}
    is_vocabulary = parents[-1:] == ("vocab",) or _VOCABULARY_FILE.fullmatch(name)
    return bool(is_vocabulary) and set(map(type, owner.values())) <= {int}


def _route(setting: Setting, rules: list[Rule]) -> Route | None:
    return next(filter(None, (rule(setting) for rule in rules)), None)


def _templates(value: object) -> Iterator[str]:
    """A string, an object of strings, or a list of objects with a name and a template."""
    for item in value if isinstance(value, list) else ():
        yield from strings({**item, "name": None} if isinstance(item, dict) else item)
    if not isinstance(value, list):
        yield from strings(value)
