"""Search a delivery in a confined child, which can open nothing and asks the parent for what it needs.

Both ends are here. Whatever a search returns travels by its type, so a new field needs no change.
"""

import json
import pkgutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from modelintake.core import limits, text
from modelintake.core.errors import Failure
from modelintake.delivery import answers
from modelintake.delivery.listing import Part
from modelintake.delivery.view import TreeView
from modelintake.source.tree import Entry, Tree
from modelintake.system import worker
from modelintake.system.child import Child, ChildError, Jail

T = TypeVar("T")

_PIECE_BYTES = limits.MIB  # of a peek
_FAULT = "!"  # begins a reply that is an OSError
_JAIL = Jail(memory=limits.FINDER_MEMORY_BYTES, answer=limits.FOUND_BYTES)


class _Search(NamedTuple):
    function: str
    name: str
    above: tuple[str, ...]
    focus: str | None
    options: dict[str, Any]


class _Question(NamedTuple):
    verb: Literal["entries", "alive", "peek", "look_into"]
    path: str = ""
    parts: tuple[Part, ...] = ()
    limit: int = 0
    piece: int = 0


def run(search: Callable[..., T], answer: type[T], tree: Tree, *, keep_all: bool, **options: Any) -> T:
    """`search(view, keep_all=keep_all, **options)`, checked against the listing. Raises Failure."""
    view = TreeView(tree, keep_all=keep_all)
    function = f"{search.__module__}:{search.__name__}"
    request = _Search(function, tree.name, tree.above, tree.focus, {"keep_all": keep_all, **options})
    try:
        with Child(__name__, _JAIL) as child:
            found: T = _received(child.call("begin", _dump(request), str, serve=_Host(view).serve), answer)
        answers.check(found, view)
    except ChildError as error:
        raise Failure("internal-error", f"The delivery could not be searched for models: {error}.") from error
    return found


def _dump(value: object) -> str:
    """msgspec is several times quicker, and only `json` carries names that are not valid Unicode."""
    with suppress(UnicodeEncodeError):
        return msgspec.json.encode(value).decode()
    return json.dumps(msgspec.to_builtins(value))


def _received(data: str, kind: type[T]) -> T:
    try:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(data, type=kind)
        return msgspec.convert(json.loads(data), kind)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        why = text.shorten(str(error))
        raise ChildError(f"a confined child gave an answer that is not valid: {why}") from error


class _Host:
    """The parent's end. The time that a slow stick takes is not the child's, unless it asks twice."""

    def __init__(self, view: TreeView) -> None:
        self._view = view
        self._asked: set[tuple[str, str, int]] = set()
        self._seconds_left: float = limits.PARSER_SECONDS

    def serve(self, data: str) -> str:
        question, began = _received(data, _Question), time.monotonic()
        try:
            reply = _dump(self._answer(question))
        except OSError as error:
            reply = _FAULT + _dump((error.errno, error.strerror))
        key = question.verb, question.path, question.piece
        if key in self._asked:
            self._seconds_left -= time.monotonic() - began
        if self._seconds_left < 0:
            raise ChildError("a confined child kept asking for the same things")
        self._asked.add(key)
        return reply

    def _answer(self, question: _Question) -> object:
        match question:
            case ("entries", path, (), 0, 0):
                return self._view.entries(path)
            case ("peek", path, (part,), limit, piece) if part.path == path and self._view.has(part):
                if 0 <= (start := piece * _PIECE_BYTES) <= part.entry.size:
                    return self._view.peek(part, min(limit, _PIECE_BYTES), start)
            case ("look_into", "", parts, 0, 0):
                return self._view.look_into(parts)
            case ("alive", "", (), 0, 0):
                return self._view.alive()
        raise ChildError("a confined child asked for something that was not listed")


class _RemoteView:
    """The child's end."""

    def __init__(self, search: _Search) -> None:
        self.name, self.above, self.focus = search.name, search.above, search.focus

    def entries(self, folder: str) -> list[Entry]:
        return _ask(_Question("entries", folder), list[Entry])

    def alive(self) -> bool:
        return _ask(_Question("alive"), bool)

    def peek(self, part: Part, limit: int) -> bytes:
        size = min(limit, part.entry.size)
        pieces = [
            _ask(_Question("peek", part.path, (part,), size - start, piece), bytes)
            for piece, start in enumerate(range(0, size, _PIECE_BYTES))
        ]
        return b"".join(pieces) if all(pieces) else b""

    def look_into(self, archives: Sequence[Part]) -> list[tuple[str, bool | None]]:
        return _ask(_Question("look_into", "", tuple(archives)), list[tuple[str, bool | None]])


def _ask(question: _Question, kind: type[T]) -> T:
    reply = worker.ask(_dump(question))
    if reply.startswith(_FAULT):
        raise OSError(*json.loads(reply.removeprefix(_FAULT)))
    return _received(reply, kind)


def warm_up() -> None:
    """In the fork server."""
    pkgutil.resolve_name("modelintake.delivery.find")


def begin(request: str) -> str:
    """In the child."""
    search = _received(request, _Search)
    found = _dump(pkgutil.resolve_name(search.function)(_RemoteView(search), **search.options))
    if len(msgspec.json.encode(found)) > limits.FOUND_BYTES - limits.KIB:
        message = (
            f"The list of the delivery's models and their files is past {text.size(limits.FOUND_BYTES)}."
        )
        raise Failure("internal-error", message, fix="Bring fewer models at a time.")
    return found
