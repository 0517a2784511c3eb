"""Lookups in a template's own tables, as speech templates make by the hundred to spell out numbers.

Their keys are cut and joined too freely to be followed. Such a lookup could still give one of Python's
attributes, so it passes only in a template that could call nothing that it gave, and in which nothing
looks like the making of an internal name.
"""

import re

from jinja2 import nodes

from modelintake.formats.templates.flow import Flow, Gives
from modelintake.formats.templates.syntax import is_internal, literal, walk

# No module or class in reach has a harmful member of these names. `get`, `remove` and `replace` do.
_HARMLESS_METHODS = {"split", "rsplit", "splitlines", "startswith", "endswith", "strip", "lstrip", "rstrip"}
_HARMLESS_METHODS |= {"lower", "upper", "isdigit", "isalpha", "items", "keys", "values", "append"}
_GIVE_TEXT = {"lower", "upper", "string", "trim", "replace", "join"}
_MAKES_CHARACTERS = re.compile(r"__|\A%c\Z|:c\}|&#|&lowbar")


def is_own_table(owner: nodes.Node, flow: Flow) -> bool:
    """Whether this is, or comes out of, a container that the template filled."""
    root = owner
    while isinstance(root, nodes.Getattr | nodes.Getitem):
        root = root.node
    if root is not owner and flow.bindings.is_namespace(root):
        return True
    return Gives.BOXED in flow.of(owner) and not isinstance(owner, nodes.List | nodes.Tuple)


def is_only_printed(lookup: nodes.Getitem, tree: nodes.Template) -> bool:
    """Whether the template asks if the key is in the table, and does nothing with the value but print it."""
    everything = list(walk(tree))
    outputs = (node for node in everything if isinstance(node, nodes.Output))
    tests = (node for node in everything if isinstance(node, nodes.Compare) and node.expr == lookup.arg)
    return (
        any(part is lookup for output in outputs for part in output.nodes)
        and any(one.op in ("in", "notin") and one.expr == lookup.node for test in tests for one in test.ops)
        and not any(map(_makes_a_name, everything))
    )


def lookups_are_inert(tree: nodes.Template) -> bool:
    everything = list(walk(tree))
    calls = [node.node for node in everything if isinstance(node, nodes.Call)]
    methods = [call for call in calls if isinstance(call, nodes.Getattr) and not _is_built_in(call.node)]
    dicts = _only_dicts(everything)
    called = {
        one.attr for one in methods if not (isinstance(one.node, nodes.Name) and one.node.name in dicts)
    }
    return called <= _HARMLESS_METHODS and not any(
        _could_plant(node, called) or _makes_a_name(node) for node in everything
    )


def _only_dicts(everything: list[nodes.Node]) -> set[str]:
    """The variables that are never given anything but a dict that is written out."""
    sets = (node for node in everything if isinstance(node, nodes.Assign))
    literal_targets = {id(node.target) for node in sets if isinstance(node.node, nodes.Dict)}
    stores = [node for node in everything if isinstance(node, nodes.Name) and node.ctx != "load"]
    return {node.name for node in stores} - {node.name for node in stores if id(node) not in literal_targets}


def _is_built_in(owner: nodes.Node) -> bool:
    """Surely a string or a dict, whose own methods are found before anything that was put into it."""
    if isinstance(owner, nodes.CondExpr):
        return _is_built_in(owner.expr1) and bool(owner.expr2 and _is_built_in(owner.expr2))
    if isinstance(owner, nodes.Filter):
        return owner.name in _GIVE_TEXT
    return isinstance(owner, nodes.Const | nodes.Concat | nodes.Dict)


def _could_plant(node: nodes.Node, called: set[str]) -> bool:
    """Whether this could store a value under a method's name, so that a call of the method calls it."""
    match node:
        case nodes.Pair():
            return not isinstance(node.key, nodes.Const) or node.key.value in called
        case nodes.Keyword():
            return node.key in called
        case nodes.NSRef():
            return node.attr in called
        case nodes.Call(node=nodes.Name(name="dict" | "namespace")):
            return bool(node.args or node.dyn_args or node.dyn_kwargs)
    return False


def _makes_a_name(node: nodes.Node) -> bool:
    match node:
        case nodes.Keyword():
            return is_internal(node.key) or "__" in node.key
        case nodes.Concat() | nodes.Add() | nodes.Mul() | nodes.List() | nodes.Tuple():
            return any((literal(part) or "x").strip("_") == "" for part in node.iter_child_nodes())
        case nodes.Assign():
            return literal(node.node) == "_"
    spelled = literal(node) or ""
    return is_internal(spelled) or bool(_MAKES_CHARACTERS.search(spelled))
