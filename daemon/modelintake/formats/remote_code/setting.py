"""One entry of a JSON file as the rules on routes see it, and what such a rule answers."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from modelintake.core import text
from modelintake.formats.contents import Contents
from modelintake.formats.jsonfile import Object
from modelintake.formats.report import quote


class Route(NamedTuple):
    code: str
    effect: str  # completes "The setting ..."
    removable: bool = False  # a loader does something harmless without the setting
    fix: str | None = None


class Setting(NamedTuple):
    contents: Contents
    file: str
    parents: tuple[str, ...]
    owner: Object
    key: str

    @property
    def value(self) -> Any:
        return self.owner[self.key]

    @property
    def shown(self) -> str:
        return quote(self.value)

    @property
    def name(self) -> str:
        return text.shorten(".".join((*self.parents, self.key)))

    def is_safe(self, value: object) -> bool:
        return self.contents.holds(self.file, value)


Rule = Callable[[Setting], Route | None]


def strings(value: object) -> Iterator[str]:
    """Every string in a value, at any depth."""
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, list | dict):
            waiting += reversed(value.values() if isinstance(value, dict) else value)
