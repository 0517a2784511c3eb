"""Follows values through a template's variables, to see what a computed subscript could name.

A key is allowed if it is a number, a value from the conversation, a whole literal that names nothing
internal, or joined text with a literal piece that rules such names out. Every operation that is not listed
here counts as able to make any name. A variable may hold anything that is ever assigned to its name,
unless `reaching` knows better.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from enum import Flag, auto

from jinja2 import nodes

from modelintake.formats.templates import bindings
from modelintake.formats.templates.reaching import Reaching
from modelintake.formats.templates.syntax import (
    CUT,
    GIVE_NO_TEXT,
    KEEP_ITEMS,
    KEEP_TEXT,
    PICK,
    PICK_OR_ARGUMENT,
    could_end_internal,
    could_start_private,
    is_internal,
    is_number,
    literal,
)

# The model's own files set the special tokens, so they are no more to be trusted than its template.
_SPECIAL_TOKEN = re.compile(r"\w+_token|\w*special_tokens")
_PUNCTUATION = re.compile(r"[^\w\s]", re.ASCII)


class Gives(Flag):
    """What an expression could give. A container also has the flags of its keys and items."""

    PLAIN = 0  # a number, or something from the conversation
    TEXT = auto()  # a string that the template supplied
    BOXED = auto()  # a container that holds such a string
    BUILT = auto()  # joined from pieces, one of which rules out an internal name
    PRIVATE = auto()  # a literal with a dotted part that starts with an underscore
    ANY_NAME = auto()  # text that could be an internal name
    DICT = auto()  # a dict that the template made, whose items can be called like methods
    NAMESPACE = auto()  # likewise; its members are followed one by one


_UNKNOWN = Gives.TEXT | Gives.ANY_NAME
_BUILT = Gives.TEXT | Gives.BUILT


class Flow:
    def __init__(self, tree: nodes.Template) -> None:
        self.bindings = bindings.Bindings(tree)
        self.reaching = Reaching(tree)
        self._held: dict[str, Gives] = defaultdict(lambda: Gives.PLAIN)
        self._read: set[str] = set()
        self._settle()

    def _settle(self) -> None:
        assignments = [(name, each) for name, sources in self.bindings.sources.items() for each in sources]
        readers = defaultdict(set)
        waiting, queued = deque(range(len(assignments))), set(range(len(assignments)))
        while waiting:
            queued.remove(number := waiting.popleft())
            name, source = assignments[number]
            self._read.clear()
            found = self.of(source)
            for read in self._read:
                readers[read].add(number)
            if found not in self._held[name]:
                self._held[name] |= found
                waiting += sorted(readers[name] - queued)
                queued |= readers[name]

    def _variable(self, name: str) -> Gives:
        self._read.add(name)
        return self._held[name]

    def of(self, node: nodes.Node | None) -> Gives:
        match node:
            case nodes.Const(value=str(text)) | nodes.TemplateData(data=text):
                return _spelled(text)
            case None | nodes.Const() | nodes.Compare() | nodes.Test() | nodes.UnaryExpr():
                return Gives.PLAIN
            case nodes.Div() | nodes.FloorDiv() | nodes.Pow():
                return Gives.PLAIN
            case nodes.Name():
                return self._name(node.name, self.reaching.targets.get(id(node)))
            case nodes.Getitem(arg=nodes.Slice()):
                return _reshaped(self.of(node.node))
            case nodes.Getitem():
                return self._member(node.node, literal(node.arg))
            case nodes.Getattr():
                return self._member(node.node, node.attr)
            case nodes.Concat():
                return self._joined(node.nodes, self._any(node.nodes[:-1]))
            case nodes.AssignBlock(filter=None, body=[nodes.Output(nodes=pieces)]):
                return self._joined(pieces, self._any(pieces[:-1]))
            case nodes.Add() | nodes.Sub() if is_number(node.left) or is_number(node.right):
                return Gives.PLAIN  # anything but a number raises an error here
            case nodes.Add():
                return self._added(_terms(node))
            case nodes.Sub():  # the keys of a dict can be subtracted from
                return self.of(node.left) & ~Gives.TEXT
            case nodes.Mul():
                return _reshaped(self._any([node.left, node.right]))
            case nodes.Mod():
                return _formatted(node.left) if self._any([node.left, node.right]) else Gives.PLAIN
            case nodes.CondExpr():
                return self.of(node.expr1) | self.of(node.expr2)
            case nodes.And() | nodes.Or() | nodes.Pair():
                return self._any(node.iter_child_nodes())
            case nodes.Keyword():
                return _spelled(node.key) | self.of(node.value)
            case nodes.List() | nodes.Tuple():
                return _boxed(self._any(node.items))
            case nodes.Dict():
                return _boxed(self._any(node.items)) | Gives.DICT
            case nodes.Filter():
                return self._filtered(node)
            case nodes.Call():
                return self._called(node)
        return _UNKNOWN

    def _any(self, parts: Iterable[nodes.Node | None]) -> Gives:
        found = Gives.PLAIN
        for part in parts:
            found |= self.of(part)
        return found

    def _name(self, name: str, targets: Iterable[int] | None = None) -> Gives:
        found = self._variable(bindings.stored_in(name))
        for each in map(bindings.assigned_at, targets) if targets else [name]:
            found |= self._variable(each)
        if name in self.bindings.macros or name == "caller" or _SPECIAL_TOKEN.fullmatch(name):
            return found | _UNKNOWN  # a macro gives away its own name and those of its parameters
        return found | Gives.NAMESPACE if name == "loop" else found

    def _member(self, owner: nodes.Node, name: str | None) -> Gives:
        if name is not None and isinstance(owner, nodes.Name) and self.bindings.is_namespace(owner):
            return self._named_member(name) | self._variable(bindings.stored_in(owner.name))
        found = self.of(owner)
        if name is not None and found is Gives.NAMESPACE:  # one that was handed to a macro
            return self._named_member(name)
        return self._picked(found)

    def _named_member(self, name: str) -> Gives:
        return self._name(f".{name}") | self._variable(bindings.stored_in(bindings.ANY_MEMBER))

    def _picked(self, found: Gives) -> Gives:
        """An item, a member or a character. One character names nothing until it is joined to others."""
        if Gives.NAMESPACE in found:
            found |= self._name(bindings.ANY_MEMBER)
        return found | Gives.TEXT if Gives.BOXED in found else found

    def _added(self, terms: Sequence[nodes.Node]) -> Gives:
        """A sum of numbers, of lists or of strings."""
        leading = self._any(terms[:-1])
        found = leading | self.of(terms[-1])
        is_list = any(isinstance(term, nodes.List | nodes.Tuple) for term in terms)
        return self._joined(terms, leading) if Gives.TEXT in found and not is_list else found

    def _joined(self, pieces: Sequence[nodes.Node], leading: Gives) -> Gives:
        """`leading` is what all but the last piece could give."""
        spelled = [literal(piece) for piece in pieces]
        if None not in spelled:
            return _spelled("".join(filter(None, spelled))) | Gives.BUILT
        if not could_start_private(spelled[0] or "") or any(map(_PUNCTUATION.search, filter(None, spelled))):
            return _BUILT
        if could_end_internal(spelled[-1] or "") or leading:
            return _UNKNOWN
        return _BUILT

    def _filtered(self, call: nodes.Filter) -> Gives:
        name, arguments = call.name, bindings.arguments(call)
        if name == "format":
            return _formatted(call.node)
        found = self.of(call.node)
        if name != "map":
            # These turn any object into its `repr`, which is text that the template chose.
            return self._applied(name, found, arguments) | (Gives.TEXT if name in KEEP_TEXT else Gives.PLAIN)
        item = self._picked(found)
        if not call.args:
            return _boxed(item | self._any(k.value for k in call.kwargs if k.key != "attribute"))
        inner = literal(call.args[0]) or ""
        item = self._applied(inner, item, arguments[1:])
        return _boxed(item | Gives.TEXT if inner in KEEP_TEXT else item)

    def _called(self, call: nodes.Call) -> Gives:
        arguments = bindings.arguments(call)
        match called := call.node:
            case nodes.Name() if called.name in self.bindings.macros:
                return _UNKNOWN
            case nodes.Name(name="range"):
                return Gives.PLAIN
            case nodes.Name(name="dict"):
                return _boxed(self._any(arguments)) | Gives.DICT
            case nodes.Name(name="namespace"):
                return self._any([*call.args, call.dyn_args, call.dyn_kwargs]) | Gives.NAMESPACE
            case nodes.Name():  # a function of the runtime's, such as a speech model's dictionary
                return _UNKNOWN | Gives.BOXED
            case nodes.Getattr(attr="format"):
                return _formatted(called.node)
            case nodes.Getattr():
                found = self.of(called.node)
                if Gives.NAMESPACE in found or (Gives.DICT in found and not hasattr(dict, called.attr)):
                    return found | _UNKNOWN
                return self._applied(called.attr, found, arguments)
        return _UNKNOWN

    def _applied(self, name: str, subject: Gives, arguments: list[nodes.Node]) -> Gives:
        """The result of a filter or a method."""
        if name in GIVE_NO_TEXT:  # `int` and `float` give back their default
            return self._any(arguments) if name in ("int", "float") else Gives.PLAIN
        if name in KEEP_TEXT and not arguments:
            return subject
        if name in KEEP_ITEMS:
            return _boxed(subject)
        if name in PICK:
            return self._picked(subject)
        if name in PICK_OR_ARGUMENT:
            return self._picked(subject) | self._any(arguments[1:] if name in ("get", "pop") else arguments)
        if name in CUT:
            return _reshaped(subject)
        if name == "replace" and not subject and len(arguments) > 1:
            put_in = literal(arguments[1])
            if put_in is not None and "_" not in put_in and not is_internal(put_in.strip().casefold()):
                return _BUILT
        return subject | _boxed(self._any(arguments)) | _UNKNOWN


def _terms(node: nodes.Node) -> list[nodes.Node]:
    return [*_terms(node.left), *_terms(node.right)] if isinstance(node, nodes.Add) else [node]


def _spelled(text: str) -> Gives:
    """A literal, allowing for a later change of case or loss of white space."""
    parts = re.split(r"[.,]", text.strip().casefold())
    if any(map(is_internal, parts)):
        return _UNKNOWN
    return Gives.TEXT | Gives.PRIVATE if any(part.startswith("_") for part in parts) else Gives.TEXT


def _formatted(pattern: nodes.Node | None) -> Gives:
    start = re.split(r"[%{]", literal(pattern) or "")[0]
    return _UNKNOWN if could_start_private(start) else _BUILT


def _reshaped(found: Gives) -> Gives:
    """Cutting, reversing or repeating keeps a list's items whole, and makes new text out of a string."""
    return found | Gives.ANY_NAME if Gives.TEXT in found else found


def _boxed(found: Gives) -> Gives:
    return found & ~Gives.TEXT | Gives.BOXED if Gives.TEXT in found else found
