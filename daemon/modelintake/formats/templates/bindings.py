"""Every way in which a template gives a name a value.

A namespace's member is followed as the variable `.member`. Other names that no template can spell stand
for values that cannot be tied to one variable.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from jinja2 import nodes

from modelintake.formats.templates.syntax import (
    KEEP_ITEMS,
    PICK,
    PICK_OR_ARGUMENT,
    STORE,
    literal,
    walk,
)

ANY_MEMBER = ".*"
_ANY_ARGUMENT = "(*)"  # given in a call whose parameters cannot be told
_SHARE_ITEMS = KEEP_ITEMS | PICK | PICK_OR_ARGUMENT | {"map", "reverse", "setdefault"}


def stored_in(name: str) -> str:
    """The variable for what `append` and its like put into the object called `name`."""
    return f"{name}[]"


def assigned_at(target: int) -> str:
    """The variable for one assignment alone, from the `id` of its target."""
    return f"#{target}"


def arguments(call: nodes.Call | nodes.Filter) -> list[nodes.Node]:
    return list(call.iter_child_nodes(exclude=("node",)))


class Bindings:
    def __init__(self, tree: nodes.Template) -> None:
        everything = list(walk(tree))
        defined = [node for node in everything if isinstance(node, nodes.Macro)]
        names = [node for node in everything if isinstance(node, nodes.Name)]
        called = {id(node.node) for node in everything if isinstance(node, nodes.Call)}
        self.macros = {macro.name: macro for macro in defined}
        self.variables = {node.name for node in names if node.ctx != "load"}
        # A macro that is defined twice or passed around can be called under any name.
        self._loose = {name for name, count in Counter(macro.name for macro in defined).items() if count > 1}
        self._loose |= {node.name for node in names if id(node) not in called} & self.macros.keys()
        self.sources: dict[str, list[nodes.Node]] = defaultdict(list)
        for name in ("varargs", "kwargs"):
            self.sources[name].append(nodes.List([_read(_ANY_ARGUMENT)]))
        for node in everything:
            for target, source in self._assignments(node):
                self._assign(target, source)
        self._namespaces = {name for name, given in self.sources.items() if all(map(self._is_new, given))}
        self._namespaces |= {"loop"} - self.variables
        self._grows_lists = False
        self._follow_stores(everything)

    def is_namespace(self, node: nodes.Node) -> bool:
        """Whether this is a variable that holds nothing but namespaces whose members are all named."""
        return isinstance(node, nodes.Name) and node.name in self._namespaces

    def lists_macros(self, name: str) -> bool:
        """Whether this variable holds nothing but lists of the template's own macros."""

        def is_such_a_list(source: nodes.Node) -> bool:
            match source:
                case nodes.Add():
                    return is_such_a_list(source.left) and is_such_a_list(source.right)
                case nodes.List() | nodes.Tuple():
                    return all(isinstance(item, nodes.Name) and item.name in own for item in source.items)
            return isinstance(source, nodes.Name) and source.name == name

        own, sources = self.macros.keys() - self.variables, self.sources.get(name, [])
        return bool(sources) and not self._grows_lists and all(map(is_such_a_list, sources))

    def _is_new(self, source: nodes.Node) -> bool:
        match source:
            case nodes.Call(node=nodes.Name(name="namespace"), args=[], dyn_args=None, dyn_kwargs=None):
                return "namespace" not in self.macros
        return False

    def _assign(self, target: nodes.Node, source: nodes.Node) -> None:
        if isinstance(target, nodes.Tuple):
            for item in target.items:
                self._assign(item, _item_of(source))
        elif isinstance(target, nodes.NSRef):
            self.sources[f".{target.attr}"].append(source)
            self.sources[ANY_MEMBER].append(_read(f".{target.attr}"))
        elif isinstance(target, nodes.Name):
            self.sources[assigned_at(id(target))].append(source)
            self.sources[target.name].append(source)

    def _assignments(self, node: nodes.Node) -> Iterator[tuple[nodes.Node, nodes.Node]]:
        match node:
            case nodes.Assign():
                yield node.target, node.node
            case nodes.AssignBlock():
                yield node.target, node
            case nodes.For():
                for target in (node.target, nodes.NSRef("", "previtem"), nodes.NSRef("", "nextitem")):
                    yield target, _item_of(node.iter)
                    if node.recursive:
                        yield target, _read(_ANY_ARGUMENT)
            case nodes.With():
                yield from zip(node.targets, node.values, strict=True)
            case nodes.Macro() | nodes.CallBlock():
                yield from zip(reversed(node.args), reversed(node.defaults), strict=False)
                yield from ((parameter, _read(_ANY_ARGUMENT)) for parameter in node.args)
            case nodes.Call():
                yield from self._passed(node)

    def _passed(self, call: nodes.Call) -> Iterator[tuple[nodes.Node, nodes.Node]]:
        unplaced = arguments(call)
        match call.node:
            case nodes.Name(name=name) if name in self.macros:
                if name not in self._loose:
                    parameters = self.macros[name].args
                    named = {parameter.name: parameter for parameter in parameters}
                    yield from zip(parameters, call.args, strict=False)
                    yield from ((named[k.key], k.value) for k in call.kwargs if k.key in named)
                    unplaced = [
                        *call.args[len(parameters) :],
                        *(k for k in call.kwargs if k.key not in named),
                    ]
                    unplaced += filter(None, (call.dyn_args, call.dyn_kwargs))
            case nodes.Name(name="namespace"):
                yield from ((nodes.NSRef("", given.key), given.value) for given in call.kwargs)
                return
            case nodes.Name(name="caller" | "loop"):
                pass
            case nodes.Name():
                return
            case _ if not self._loose:
                return
        yield from ((_read(_ANY_ARGUMENT), _item_of(given)) for given in unplaced)

    def _follow_stores(self, everything: list[nodes.Node]) -> None:
        """What is put into an object is seen under each name that the object came from."""
        for name, sources in list(self.sources.items()):
            for shared in {each for source in sources for each in self._shared_with(source)}:
                self.sources[stored_in(shared)].append(_read(stored_in(name)))
        for node in everything:
            match node:
                case nodes.Call(node=nodes.Getattr(node=owner, attr=method)) if method in STORE:
                    self._grows_lists |= hasattr(list, method)
                    given = arguments(node)
                    stored = nodes.Dict(given) if hasattr(dict, method) else nodes.List(given)
                    for name in set(self._shared_with(owner)):
                        self.sources[stored_in(name)].append(stored)

    def _shared_with(self, node: nodes.Node) -> Iterator[str]:
        """The variables whose objects this expression could give, or hold."""
        parts = list(node.iter_child_nodes())
        match node:
            case nodes.Name():
                yield node.name
            case nodes.Getattr() if self.is_namespace(node.node):
                yield f".{node.attr}"
                return
            case nodes.Getitem() if self.is_namespace(node.node):
                yield ANY_MEMBER if literal(node.arg) is None else f".{literal(node.arg)}"
                return
            case nodes.Getitem():
                parts = [node.node]
            case nodes.CondExpr():
                parts = [part for part in parts if part is not node.test]
            case nodes.Filter(name=name) | nodes.Call(node=nodes.Getattr(attr=name)):
                parts = parts if name in _SHARE_ITEMS else []
            case nodes.Concat() | nodes.Compare() | nodes.Test() | nodes.AssignBlock():
                return
        for part in parts:
            yield from self._shared_with(part)


def _read(name: str) -> nodes.Name:
    return nodes.Name(name, "load")


def _item_of(sequence: nodes.Node) -> nodes.Node:
    return nodes.Getitem(sequence, nodes.Const(0), "load")
