"""Follows underscores through a template's variables, to see whether a subscript could spell `__name`.

Order and scope are ignored: a variable may hold anything that is ever assigned to its name.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from enum import Flag, auto

from jinja2 import nodes

_INTERNAL = re.compile(
    r"__.*|mro|(?:gi|cr|ag|tb)_(?:frame|code)|f_(?:globals|builtins|locals|back|code)"
    r"|co_(?:code|consts)|func_(?:globals|code|closure)|im_(?:func|self|class)",
    re.DOTALL,
)
_CHARACTER_CODE = re.compile(r"%[-#0 +.\d]*c|:[^{}]{0,20}c\}")  # `'%c' % 95` is an underscore

# Filters and methods, by what they do to the text that they are given.
_GIVE_NO_TEXT = {"length", "count", "int", "float", "abs", "round", "find", "rfind", "index"}
_GIVE_NO_TEXT |= {"startswith", "endswith"}
_KEEP_TEXT = {"lower", "upper", "string", "safe", "items", "keys", "values", "dictsort", "copy"}
_KEEP_ITEMS = {"list", "sort", "unique", "select", "reject", "selectattr", "rejectattr"}
_PICK_ONE = {"first", "last", "random", "min", "max", "pop"}
_BUILD = {"join", "format", "format_map", "replace", "reverse"}
_STORE = {"append", "extend", "insert", "update", "setdefault"}


class Text(Flag):
    """What a value could be."""

    PLAIN = 0
    BUILT = auto()  # put together from pieces
    LEADING = auto()  # starts with an underscore
    INSIDE = auto()  # a string with an underscore somewhere
    BOXED = auto()  # a list or a dict that holds such a string
    INTERNAL = auto()  # a name of Python's internals, whole


def is_internal(name: str) -> bool:
    return bool(_INTERNAL.fullmatch(name))


def literal(node: nodes.Node) -> str | None:
    return node.value if isinstance(node, nodes.Const) and isinstance(node.value, str) else None


def walk(tree: nodes.Node) -> Iterator[nodes.Node]:
    """Each node before its children."""
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += reversed(list(node.iter_child_nodes()))


def _variable(node: nodes.Node) -> str | None:
    """The name under which we track it. A namespace's members are tracked one by one, as `.member`."""
    if isinstance(node, nodes.NSRef | nodes.Getattr):
        return f".{node.attr}"
    if isinstance(node, nodes.Getitem) and literal(node.arg) is not None:
        return f".{literal(node.arg)}"
    return node.name if isinstance(node, nodes.Name) else None


class Flow:
    def __init__(self, tree: nodes.Template) -> None:
        everything = list(walk(tree))
        self.macros = {node.name: node for node in everything if isinstance(node, nodes.Macro)}
        self.variables = {n.name for n in everything if isinstance(n, nodes.Name) and n.ctx != "load"}
        self._sources: dict[str, list[nodes.Node]] = defaultdict(list)
        self._held: dict[str | None, Text] = defaultdict(lambda: Text.PLAIN)
        for node in everything:
            for target, source in self._assignments(node):
                for each in walk(target) if isinstance(target, nodes.Tuple) else [target]:
                    if name := _variable(each):
                        self._sources[name].append(source)
        self._settle()

    def lists_macros(self, name: str) -> bool:
        sources = self._sources.get(name, [])
        return bool(sources) and all(
            isinstance(source, nodes.List | nodes.Tuple)
            and all(isinstance(item, nodes.Name) and item.name in self.macros for item in source.items)
            for source in sources
        )

    def _assignments(self, node: nodes.Node) -> Iterator[tuple[nodes.Node, nodes.Node]]:
        match node:
            case nodes.Assign(target=nodes.Tuple()):
                yield node.target, _item_of(node.node)
            case nodes.Assign():
                yield node.target, node.node
            case nodes.AssignBlock():
                yield node.target, node
            case nodes.For():
                yield node.target, _item_of(node.iter)
            case nodes.With():
                yield from zip(node.targets, node.values, strict=True)
            case nodes.Macro():
                yield from zip(reversed(node.args), reversed(node.defaults), strict=False)
                yield nodes.Name(f"{node.name}()", "store"), nodes.Scope(node.body)
            case nodes.Call(node=nodes.Name(name="namespace" | "dict")):
                yield from ((nodes.NSRef("", given.key), given.value) for given in node.kwargs)
            case nodes.Call(node=nodes.Name(name=name)) if name in self.macros:
                yield from zip(self.macros[name].args, node.args, strict=False)
                yield from ((nodes.Name(given.key, "store"), given.value) for given in node.kwargs)
            case nodes.Call(node=nodes.Getattr(node=owner, attr=method)) if method in _STORE:
                yield owner, nodes.List(node.args)

    def _settle(self) -> None:
        assignments = [(name, source) for name, sources in self._sources.items() for source in sources]
        readers = defaultdict(list)
        for number, (_, source) in enumerate(assignments):
            for read in {_variable(node) for node in walk(source)}:
                readers[read].append(number)
        waiting, queued = deque(range(len(assignments))), set(range(len(assignments)))
        while waiting:
            queued.remove(number := waiting.popleft())
            name, source = assignments[number]
            if (found := self.of(source)) not in self._held[name]:
                self._held[name] |= found
                again = [reader for reader in readers[name.removesuffix("()")] if reader not in queued]
                waiting += again
                queued.update(again)

    def of(self, node: nodes.Node | None) -> Text:
        match node:
            case nodes.Const(value=str(value)) | nodes.TemplateData(data=value):
                return _spelled(value)
            case nodes.Name():
                return self._held[node.name]
            case nodes.Getitem(arg=nodes.Slice()):
                return _rearranged(self.of(node.node))
            case nodes.Getitem() if literal(node.arg) is None:
                return _picked(self.of(node.node))
            case nodes.Getitem() | nodes.Getattr():
                return _unboxed(self.of(node.node) & ~Text.INSIDE) | self._held[_variable(node)]
            case nodes.Concat():
                return self._joined(node.nodes) | Text.BUILT
            case nodes.Add():
                return self._joined([node.left, node.right])
            case nodes.Mul():
                return self._joined([node.left, node.right]) | self.of(node.right)
            case nodes.Mod():
                built = Text.PLAIN if literal(node.left) is None else Text.BUILT
                return _rearranged(self._any([node.left, node.right])) | built
            case nodes.CondExpr():
                return self.of(node.expr1) | self.of(node.expr2)
            case nodes.List() | nodes.Tuple() | nodes.Dict():
                return _boxed(self._any(node.iter_child_nodes()))
            case nodes.Filter():
                return self._applied(node.name, node.node, node)
            case nodes.Call(node=nodes.Getattr() as method):
                return self._applied(method.attr, method.node, node)
            case nodes.Call(node=nodes.Name(name=name)):
                given = _boxed(self._any(node.iter_child_nodes(exclude=("node",))))
                return self._held[f"{name}()"] | (given if name == "dict" or node.args else Text.PLAIN)
            case nodes.AssignBlock() | nodes.Scope():
                outputs = [n for part in node.body for n in walk(part) if isinstance(n, nodes.Output)]
                written = self._any(piece for output in outputs for piece in output.nodes) | Text.BUILT
                filtered = isinstance(node, nodes.AssignBlock) and node.filter
                return _rearranged(written | self.of(filtered)) if filtered else written
            case None | nodes.Compare() | nodes.Test() | nodes.Not() | nodes.Sub():
                return Text.PLAIN
        return self._any(node.iter_child_nodes())

    def _any(self, parts: Iterable[nodes.Node]) -> Text:
        found = Text.PLAIN
        for part in parts:
            found |= self.of(part)
        return found

    def _joined(self, pieces: list[nodes.Expr]) -> Text:
        found, spelled = self._any(pieces), [literal(piece) for piece in pieces]
        if found or spelled != [None] * len(pieces):  # else it may be a sum of numbers
            found |= Text.BUILT | _spelled("".join(filter(None, spelled))) & Text.INTERNAL
        # Whatever follows a literal's first letter cannot come first.
        return found & ~Text.LEADING if spelled[0] and not spelled[0].startswith("_") else found

    def _applied(self, name: str, subject: nodes.Node | None, call: nodes.Filter | nodes.Call) -> Text:
        if name in _GIVE_NO_TEXT:
            return Text.PLAIN
        found, given = self.of(subject), list(call.iter_child_nodes(exclude=("node",)))
        if name in _KEEP_TEXT or (name in ("trim", "strip") and not given):
            return found
        if name in _KEEP_ITEMS:  # a string's items are its characters
            return _boxed(_picked(found))
        if name in _PICK_ONE:
            return _picked(found)
        if name in ("default", "d"):
            return found | self._any(given)
        if name == "get":
            return _unboxed(found) | self._any(given[1:])
        if name == "map" and not call.args:
            return found | _boxed(self._any(k.value for k in call.kwargs if k.key != "attribute"))
        if name in ("split", "rsplit", "trim", "strip", "lstrip", "rstrip"):  # arguments are taken out
            return _rearranged(found)
        return _rearranged(found | self._any(given)) | (Text.BUILT if name in _BUILD else Text.PLAIN)


def _item_of(sequence: nodes.Node) -> nodes.Node:
    return nodes.Getitem(sequence, nodes.Const(0), "load")


def _spelled(value: str) -> Text:
    found = Text.INSIDE if "_" in value or _CHARACTER_CODE.search(value) else Text.PLAIN
    if value.lstrip().startswith("_"):
        found |= Text.LEADING
    return found | Text.INTERNAL if is_internal(value) else found


def _rearranged(found: Text) -> Text:
    """Cutting, reversing or replacing can bring any underscore to the front."""
    return found | Text.LEADING | Text.BUILT if found & (Text.INSIDE | Text.BOXED) else found


def _picked(found: Text) -> Text:
    """One item of a list, or one character of a string."""
    return _rearranged(found) if Text.INSIDE in found else _unboxed(found)


def _boxed(found: Text) -> Text:
    return found & ~Text.INSIDE | Text.BOXED if Text.INSIDE in found else found


def _unboxed(found: Text) -> Text:
    return found | Text.INSIDE if Text.BOXED in found else found
