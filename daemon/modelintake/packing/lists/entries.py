"""Reading a list of models. Every mistake is reported at once, with its line."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from ruamel.yaml.nodes import Node, ScalarNode

from modelintake.core import limits, names, text
from modelintake.core.errors import UsageError
from modelintake.packing import hub
from modelintake.policy.load import NodeReader, compose, is_empty
from modelintake.system.files import decode, read_bounded

_EXAMPLE = "Write it as `models: [{source: hf:org/name, name: org/name}]`."
_LINE_START = re.compile(r"^[\xa0 -]*(?:[\w-]+:[\xa0 ]*)?", re.MULTILINE)  # all that comes before a value
_LACKS_SPACE = re.compile(r"source:\S", re.IGNORECASE)


class ListEntry(Struct, frozen=True, omit_defaults=True):
    """One model of the list. `source` and `against` are each hf:org/name[@revision], or a path."""

    source: str
    name: str | None = None
    include: tuple[str, ...] = ()
    against: str | None = None
    sign_anyway: bool = False
    convert: bool = False
    strip_code: bool = False

    @property
    def from_hub(self) -> bool:
        return self.source.startswith(hub.PREFIX)

    @property
    def label(self) -> str:
        return self.name or self.source


class ModelList(Struct, frozen=True):
    models: tuple[ListEntry, ...]


def is_list(source: str) -> bool:
    looks_so = source.lower().endswith((".yaml", ".yml"))
    return looks_so and not source.startswith(hub.PREFIX) and not Path(source).is_dir()


def place(typed: str, list_path: Path) -> Path:
    """Where a path in the list leads."""
    return list_path.parent / os.path.expanduser(typed)


def read_list(path: Path) -> tuple[ListEntry, ...]:
    return parse_list(decode(read_bounded(path, limits.LIST_BYTES)), str(path))


def parse_list(content: str, where: str) -> tuple[ListEntry, ...]:
    """Raises UsageError."""
    # Text that was copied from a web page or a letter has no-break spaces.
    content = _LINE_START.sub(lambda found: found[0].replace("\xa0", " "), content)
    if (top := compose(content, where)) is None:
        raise UsageError(f"{where}: line 1: the list is empty. {_EXAMPLE}")
    reader = _ListReader()
    found: ModelList | None = reader.read(top, ModelList, "")
    if found and not found.models:
        reader.complain(top, f"the list has no models. {_EXAMPLE}")
    reader.raise_problems(where)
    assert found
    return found.models


class _ListReader(NodeReader):
    def __init__(self) -> None:
        super().__init__("the list, which starts with `models:`,")
        self._lines: dict[object, int] = {}  # by name, or by the whole entry where it has none

    def section(self, node: Node, kind: type[Struct], key: str) -> object:
        if kind is not ListEntry:
            return super().section(node, kind, key)
        is_bare = isinstance(node, ScalarNode) and not is_empty(node)  # a source alone
        entry = ListEntry(node.value) if is_bare else super().section(node, kind, "")
        if not isinstance(entry, ListEntry):
            return None
        entry = replace(
            entry,
            source=_tidy(entry.source),
            name=entry.name and entry.name.strip(),
            include=tuple(pattern.strip() for pattern in entry.include),
            against=entry.against and _tidy(entry.against),
        )
        for word, problem in _mistakes(entry):
            self.complain(self._value(node, word), problem)
        mark = entry.name.lower() if entry.name else entry
        if mark in self._lines:
            problem = (
                f"{entry.label} is in the list already, at line {self._lines[mark]}. Rename or remove one."
            )
            self.complain(self._value(node, "name"), problem)
        self._lines.setdefault(mark, node.start_mark.line + 1)
        return entry

    def _value(self, node: Node, word: str) -> Node:
        pairs = () if isinstance(node, ScalarNode) else self.pairs(node, "")
        return next((value for name, value in pairs if name.value.lower() == word), node)


def _tidy(source: str) -> str:
    return re.sub(f"^{hub.PREFIX}", hub.PREFIX, source.strip(), flags=re.IGNORECASE)


def _mistakes(entry: ListEntry) -> Iterator[tuple[str, str]]:
    """Each with the key that it is in."""
    if entry.name is not None and not names.is_name(entry.name):
        yield (
            "name",
            f"`name` is `{text.shorten(entry.name)}`, but {names.RULE}. Try {names.make(entry.name)}.",
        )
    places = ("source", entry.source), ("against", entry.against)
    for word, value in (*places, *(("include", pattern) for pattern in entry.include)):
        if value and value[0] in "\u201c\u201e\u2018" and value[-1] in "\u201c\u201d\u2019":
            yield word, f'`{word}` is in curly quotes. Type straight ones, as in "{value[1:-1]}".'
    if _LACKS_SPACE.match(entry.source):
        yield "source", "`source:` needs a space after its colon."
    for word, value in places:
        if value is not None and not (value and value.isprintable()):
            yield word, f"`{word}` must be a path, or hf:org/name. Put a path with \\ in single quotes."
        elif value and value.lower().startswith(("http://", "https://")):
            yield word, f"`{word}` is a web address. Write a model on the Hub as hf:org/name."
        elif value and value.startswith(hub.PREFIX):
            try:
                hub.parse(value)
            except UsageError as error:
                yield word, str(error)
    if entry.include and not entry.from_hub:
        yield "include", "`include` chooses what to download from hf:. For one local file, give its path."
    if entry.sign_anyway and not entry.against:
        yield "sign_anyway", "`sign_anyway` goes with `against`."
