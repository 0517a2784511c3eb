"""Search a delivery in a confined child, which can open nothing and asks the parent for what it needs.

Both ends are here. Whatever a search returns travels by its type, so a new field needs no change.
"""

import gc
import json
import pkgutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from modelintake.core import limits, text
from modelintake.core.errors import Failure
from modelintake.delivery import answers
from modelintake.delivery.listing import Part
from modelintake.delivery.view import TreeView
from modelintake.source.tree import Entry, Tree
from modelintake.system import pulse, worker
from modelintake.system.child import Child, ChildError, Jail

T = TypeVar("T")

_PIECE_BYTES = limits.MIB  # the most that one reply carries of files
_FAULT = "!"  # begins a reply that is an OSError
_NOT_LISTED = "a confined child asked for something that was not listed"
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
    limit: int = 0  # of each part
    piece: int = 0
    then: str | None = None  # a folder to list while the child reads the reply


def run(search: Callable[..., T], answer: type[T], tree: Tree, *, keep_all: bool, **options: Any) -> T:
    """`search(view, keep_all=keep_all, **options)`, checked against the listing. Raises Failure."""
    view = TreeView(tree, keep_all=keep_all)
    function = f"{search.__module__}:{search.__name__}"
    request = _Search(function, tree.name, tree.above, tree.focus, {"keep_all": keep_all, **options})
    try:
        with Child(__name__, _JAIL) as child:
            found: T = _received(child.call("begin", _dump(request), str, server=_Host(view)), answer)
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
        self._asked: set[tuple[str | int, ...]] = set()
        self._seconds_left: float = limits.PARSER_SECONDS
        self._then: str | None = None

    def answer(self, data: str) -> str:
        question = _received(data, _Question)
        if question.verb == "peek":
            return _dump(self._peek(question))
        # Made-up paths count as one question, or remembering them would take any amount of memory.
        with self._timed(question.verb, question.path if self._view.has_folder(question.path) else ""):
            try:
                return _dump(self._look_up(question))
            except OSError as error:
                return _FAULT + _dump((error.errno, error.strerror))

    def work_ahead(self) -> None:
        then, self._then = self._then, None
        if then is not None:
            with self._timed("ahead", then), suppress(OSError):  # the child is told when it asks
                self._view.entries(then)

    def _look_up(self, question: _Question) -> object:
        match question:
            case ("entries", path, (), 0, 0, then) if then is None or self._view.has_folder(then):
                self._then = then
                return self._view.entries(path)
            case ("look_into", "", parts, 0, 0, None):
                return self._view.look_into(parts)
            case ("alive", "", (), 0, 0, None):
                return self._view.alive()
        raise ChildError(_NOT_LISTED)

    def _peek(self, question: _Question) -> list[bytes]:
        start, room, heads = question.piece * _PIECE_BYTES, _PIECE_BYTES, []
        for part in question.parts:
            if not (self._view.has(part) and 0 <= start <= part.entry.size):
                raise ChildError(_NOT_LISTED)
            if (room := room - max(0, min(question.limit, part.entry.size - start))) < 0:
                raise ChildError("a confined child asked for too much at once")
            with self._timed("peek", part.path, question.piece):
                heads.append(self._view.peek(part, question.limit, start))
            pulse.beat()
        return heads

    @contextmanager
    def _timed(self, *key: str | int) -> Iterator[None]:
        began = time.monotonic()
        yield
        if key in self._asked:
            self._seconds_left -= time.monotonic() - began
        if self._seconds_left < 0:
            raise ChildError("a confined child kept asking for the same things")
        self._asked.add(key)


class _RemoteView:
    """The child's end."""

    def __init__(self, search: _Search) -> None:
        self.name, self.above, self.focus = search.name, search.above, search.focus

    def entries(self, folder: str, then: str | None = None) -> list[Entry]:
        return _ask(_Question("entries", folder, then=then), list[Entry])

    def alive(self) -> bool:
        return _ask(_Question("alive"), bool)

    def peek(self, part: Part, limit: int) -> bytes:
        size = min(limit, part.entry.size)
        pieces = [
            _ask(_Question("peek", "", (part,), min(size - start, _PIECE_BYTES), piece), list[bytes])[0]
            for piece, start in enumerate(range(0, size, _PIECE_BYTES))
        ]
        return b"".join(pieces) if all(pieces) else b""

    def peek_each(self, parts: Sequence[Part], limit: int) -> Iterator[bytes]:
        count = _PIECE_BYTES // max(1, min(limit, max((part.entry.size for part in parts), default=0)))
        for start in range(0, len(parts), count):
            yield from _ask(_Question("peek", "", tuple(parts[start : start + count]), limit), list[bytes])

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
    gc.disable()  # a listing is many objects and no garbage
    search = _received(request, _Search)
    found = _dump(pkgutil.resolve_name(search.function)(_RemoteView(search), **search.options))
    if len(msgspec.json.encode(found)) > limits.FOUND_BYTES - limits.KIB:
        message = (
            f"The list of the delivery's models and their files is past {text.size(limits.FOUND_BYTES)}."
        )
        raise Failure("internal-error", message, fix="Bring fewer models at a time.")
    return found
