"""Read a policy file against the schema, and report every problem with its line.

Values are taken from YAML's syntax tree as they were typed, so `off`, `1.10` and a serial such as `0042`
mean what the schema says and not what YAML would guess.
"""

import difflib
import enum
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from modelintake.core import limits
from modelintake.core.errors import PolicyError, UsageError
from modelintake.core.text import printable, shorten
from modelintake.policy import values
from modelintake.policy.schema import RUNTIME_KINDS, Policy, RuntimePolicy
from modelintake.system.files import decode, read_bounded


def preset(name: str) -> Path:
    """One of the shipped policies: inside the package in a wheel, beside it in a checkout."""
    here = Path(__file__).parent
    return (
        here / "presets" if (here / "presets").is_dir() else here.parents[2] / "policies"
    ) / f"{name}.yaml"


def load_policy(path: Path) -> Policy:
    try:
        data = read_bounded(path, limits.POLICY_BYTES)
    except FileNotFoundError:
        raise PolicyError([f"{path}: there is no policy. `modelintake init` writes one."]) from None
    except OSError as error:
        raise PolicyError([f"{path}: cannot be read: {error.strerror}"]) from None
    except UsageError as error:
        raise PolicyError([str(error)]) from None
    return parse_policy(decode(data), str(path))


@lru_cache(maxsize=1)
def parse_policy(text: str, where: str = "policy") -> Policy:
    if (top := compose(text, where)) is None:
        raise PolicyError([f"{where}: line 1: the policy is empty. It needs at least `version: 1`."])
    reader = NodeReader("the policy")
    policy: Policy = reader.read(top, Policy, "")
    reader.raise_problems(where)
    return policy


def compose(text: str, where: str) -> Node | None:
    """YAML's syntax tree, or None for a file with nothing in it. Raises PolicyError."""
    try:
        top: Node | None = YAML(typ="safe", pure=True).compose(text)
    except (YAMLError, RecursionError) as error:
        raise PolicyError([_syntax_problem(error, text, where)]) from None
    return top


def _syntax_problem(error: Exception, text: str, where: str) -> str:
    mark = getattr(error, "problem_mark", None)
    line = mark.line + 1 if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
    problem = getattr(error, "problem", None) or getattr(error, "reason", None) or "nested too deeply"
    if "\\t" in problem:
        problem = "a tab; indent with spaces"
    elif "alias" in (getattr(error, "context", None) or problem):
        problem = 'a value that starts with * needs quotes, as in "*"'
    elif "escape" in problem:
        problem = "a \\ in double quotes; put this value in single quotes"
    elif "another document" in problem:
        problem = "`---` starts a second document; remove it"
    elif "'`'" in problem:
        problem = "a backtick; remove the ``` lines that came with the text"
    elif problem.startswith("mapping values"):
        problem = "a second `: `; check the indentation, or quote the value"
    elif (opened := getattr(error, "context_mark", None)) and opened.line + 1 != line:
        problem += f" (in what starts at line {opened.line + 1})"
    return printable(f"{where}: line {line}: not valid YAML: {problem}")


def is_empty(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.style and node.value.lower() in ("", "~", "null")


def _nearest(word: str, choices: Iterable[str]) -> str:
    options = list(choices)
    close = difflib.get_close_matches(word, options, n=1, cutoff=0.5)
    return f"Did you mean `{close[0]}`?" if close else f"The choices are: {', '.join(options)}."


class NodeReader:
    """Makes records from a syntax tree, and collects every problem. `whole` is what to call the file."""

    def __init__(self, whole: str) -> None:
        self._whole = whole
        self.problems: list[tuple[int, str]] = []

    def raise_problems(self, where: str) -> None:
        if self.problems:
            raise PolicyError(
                [printable(f"{where}: line {line}: {what}") for line, what in sorted(self.problems)]
            )

    def complain(self, node: Node, what: str) -> None:
        self.problems.append((node.start_mark.line + 1, what))

    def read(self, node: Node, kind: Any, key: str) -> Any:
        origin, arguments = get_origin(kind), get_args(kind)
        if origin in (Union, UnionType):
            return None if is_empty(node) else self.read(node, arguments[0], key)
        if origin is tuple:
            return tuple(self.read(item, arguments[0], key) for item in self.items(node, key))
        if origin is dict:
            return {
                name.value: self.read(v, arguments[1], f"{key}.{name.value}")
                for name, v in self.pairs(node, key)
            }
        if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
            return self.section(node, kind, key)
        if not isinstance(node, ScalarNode) or is_empty(node):
            self.complain(node, f"`{key}` needs a single value.")
            return None
        try:
            return _scalar(node.value, kind)
        except ValueError as expected:
            self.complain(node, f"`{key}` is `{shorten(node.value)}`, but must be {expected}")
            return None

    def items(self, node: Node, key: str) -> list[Node]:
        if isinstance(node, SequenceNode):
            return list(node.value)
        if is_empty(node):
            return []
        # A lone value stands for a list of one, unless it looks like several that lack their brackets.
        if isinstance(node, ScalarNode) and (
            "," in node.value or (" " in node.value and key == "on_verdict")
        ):
            self.complain(node, f"`{key}` is a list: write it as [first, second].")
            return []
        return [node]

    def pairs(self, node: Node, key: str) -> Iterator[tuple[Node, Node]]:
        if not isinstance(node, MappingNode):
            if not is_empty(node):
                self.complain(node, f"{f'`{key}`' if key else self._whole} must be lines of `key: value`.")
            return
        lines: dict[str, int] = {}
        for name, value in node.value:
            if not isinstance(name, ScalarNode):
                self.complain(name, "a key must be a plain word.")
            elif (word := fold(name.value)) in lines:
                self.complain(name, f"`{name.value}` is already set at line {lines[word]}. Keep one of them.")
            else:
                lines[word] = name.start_mark.line + 1
                yield name, value

    def section(self, node: Node, kind: type[msgspec.Struct], key: str) -> Any:
        fields = {field.name: field for field in msgspec.structs.fields(kind)}
        prefix, given, before = f"{key}." if key else "", {}, len(self.problems)
        for name, value in self.pairs(node, key):
            if (word := fold(name.value)) in fields:
                given[word] = self.read(value, fields[word].type, prefix + word)
            else:
                self.complain(name, f"`{prefix}{shorten(name.value)}` is not a key. {_nearest(word, fields)}")
        if isinstance(node, MappingNode) or is_empty(node):
            for word in (word for word, field in fields.items() if field.required and word not in given):
                self.complain(
                    node, f"`{prefix}{word}` is missing." + " Add `version: 1`." * (word == "version")
                )
        if kind is RuntimePolicy and (runtime := RUNTIME_KINDS.get(given.get("kind", ""))):
            for useless in sorted({"dir", "url", "api_key_file"} & given.keys() - {*runtime.keys}):
                if given[useless]:
                    self.complain(node, f"a runtime of kind {given['kind']} takes no `{useless}`.")
        urls = [registry.url for registry in given.get("registries", ()) if registry]
        for twice in sorted({url for url in urls if urls.count(url) > 1}):
            self.complain(node, f"`registries` has {twice} twice. Keep one of them.")
        return kind(**given) if len(self.problems) == before else None


def fold(word: str) -> str:
    return word.strip().lower().replace("-", "_")


def _scalar(text: str, kind: Any) -> object:
    if get_origin(kind) is Annotated:
        tag = get_args(kind)[1]
        if tag == "runtime":
            return _choice(text, RUNTIME_KINDS)
        return values.BY_TAG[tag](text if tag == "pattern" else text.strip())
    if kind is bool:
        return values.switch(text.strip())
    if get_origin(kind) is Literal or issubclass(kind, enum.Enum):
        return _choice(text, get_args(kind) or kind)
    return text


def _choice(text: str, allowed: Iterable[object]) -> object:
    choices = {fold(str(choice)): choice for choice in allowed}
    if fold(text) not in choices:
        raise ValueError(" or ".join(str(choice) for choice in choices.values()))
    return choices[fold(text)]
