"""A Jinja expression as text again, for a finding to quote."""

from jinja2 import nodes

_OPERATORS = {"eq": "==", "ne": "!=", "gt": ">", "gteq": ">=", "lt": "<", "lteq": "<=", "notin": "not in"}


def spell(node: nodes.Node | None) -> str:
    match node:
        case None:
            return ""
        case nodes.Const():
            return repr(node.value)
        case nodes.Name():
            return node.name
        case nodes.Getattr():
            return f"{_part(node.node)}.{node.attr}"
        case nodes.Getitem():
            return f"{_part(node.node)}[{spell(node.arg)}]"
        case nodes.Slice():
            return f"{spell(node.start)}:{spell(node.stop)}:{spell(node.step)}".removesuffix(":")
        case nodes.Call():
            return f"{_part(node.node)}{_arguments(node) or '()'}"
        case nodes.Filter():
            return f"{_part(node.node)} | {node.name}{_arguments(node)}"
        case nodes.Test():
            return f"{_part(node.node)} is {node.name}{_arguments(node)}"
        case nodes.Compare():
            rest = (f"{_OPERATORS.get(one.op, one.op)} {_part(one.expr)}" for one in node.ops)
            return " ".join((_part(node.expr), *rest))
        case nodes.And() | nodes.Or():
            sides = (_part(s) if isinstance(s, nodes.Or) else spell(s) for s in (node.left, node.right))
            return f" {node.operator} ".join(sides)
        case nodes.BinExpr():
            return f"{_part(node.left)} {node.operator} {_part(node.right)}"
        case nodes.UnaryExpr():
            return f"{node.operator}{' ' * node.operator.isalpha()}{_part(node.node)}"
        case nodes.Concat():
            return " ~ ".join(map(_part, node.nodes))
        case nodes.CondExpr():
            return f"{_part(node.expr1)} if {spell(node.test)} else {_part(node.expr2) or None}"
        case nodes.List() | nodes.Tuple():
            return f"[{', '.join(map(spell, node.items))}]"
        case nodes.Dict():
            return "{" + ", ".join(f"{spell(pair.key)}: {spell(pair.value)}" for pair in node.items) + "}"
    return "..."


def _part(node: nodes.Node | None) -> str:
    loose = isinstance(node, nodes.BinExpr | nodes.Concat | nodes.CondExpr | nodes.Compare | nodes.Not)
    return f"({spell(node)})" if loose else spell(node)


def _arguments(node: nodes.Call | nodes.Filter | nodes.Test) -> str:
    given = [*map(spell, node.args), *(f"{keyword.key}={spell(keyword.value)}" for keyword in node.kwargs)]
    return f"({', '.join(given)})" if given else ""
