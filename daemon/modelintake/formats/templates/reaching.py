"""Which assignments a read of a variable can see, so that two loops over `k` are not taken for one.

It errs on the wide side. A read that no assignment surely precedes, such as a macro's read of an outer
variable, is left out, and so stands for every assignment to its name.
"""

from collections.abc import Iterable

from jinja2 import nodes

from modelintake.formats.templates.syntax import walk

_Seen = dict[str, frozenset[int]]  # by variable, the `id` of each target that may have been assigned last


class Reaching:
    def __init__(self, tree: nodes.Template) -> None:
        self.targets: dict[int, frozenset[int]] = {}  # by the `id` of a read
        self._each(tree.body, {})

    def _each(self, parts: Iterable[nodes.Node | None], seen: _Seen) -> None:
        for part in filter(None, parts):
            self._visit(part, seen)

    def _visit(self, node: nodes.Node, seen: _Seen) -> None:
        match node:
            case nodes.Name(ctx="load"):
                if node.name in seen:
                    self.targets[id(node)] = seen[node.name]
            case nodes.Name():
                seen[node.name] = frozenset({id(node)})
            case nodes.Assign():
                self._each((node.node, node.target), seen)
            case nodes.If():
                self._branches(node, seen)
            case nodes.For():
                self._visit(node.iter, seen)
                _widen(seen, node)
                self._each((node.target, node.test, *node.body), dict(seen))
                self._each(node.else_, dict(seen))
            case nodes.Macro():  # it runs later, when any outer variable may have changed
                self._each((*node.args, *node.body), {})
            case nodes.Output() | nodes.Expr() | nodes.Helper():
                self._each(node.iter_child_nodes(), seen)
            case _:  # a scope of some other kind, whose reads are left out
                _widen(seen, node)

    def _branches(self, node: nodes.If, seen: _Seen) -> None:
        ends = []
        for branch in (node, *node.elif_):
            ends.append(dict(seen))
            self._each((branch.test, *branch.body), ends[-1])
        self._each(node.else_, seen)
        for name in list(seen):
            if all(name in end for end in ends):
                seen[name] = seen[name].union(*(end[name] for end in ends))
            else:
                del seen[name]


def _widen(seen: _Seen, scope: nodes.Node) -> None:
    """Allow for each assignment inside, whether or not it would outlast the scope."""
    for node in walk(scope):
        if isinstance(node, nodes.Name) and node.ctx != "load" and node.name in seen:
            seen[node.name] |= {id(node)}
