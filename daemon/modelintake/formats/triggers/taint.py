"""Which expressions of a template test what was said, as against the shape of the chat.

Values are followed through variables, namespaces, loops and macros, with no regard to order. That errs
towards too many tests, which costs only time: a test matters once it is seen to change the prompt.
"""

from collections import defaultdict
from collections.abc import Iterator
from enum import Flag, auto

from jinja2 import nodes

from modelintake.formats.templates.syntax import literal, walk


class Taint(Flag):
    NONE = 0
    RECORD = auto()  # messages, tools, or one of them
    TEXT = auto()  # what somebody wrote, a tool's name or the date, or something made from those
    CUT = auto()  # a piece or a measure of such text, whose very presence says something about it
    VERDICT = auto()  # the outcome of a test of such text


ROOT = "chat"  # the variable that holds everything, in a translated Go template

_GIVEN = dict.fromkeys(("messages", "tools", "custom_tools", "documents", "conversation", ROOT), Taint.RECORD)
_GIVEN |= dict.fromkeys(("strftime_now", "date_string", "datetime", "now", "current_date"), Taint.TEXT)
_SHAPE = {"role", "type", "think", "think_level", "is_think_set"}
_RECORDS = {"messages", "tools", "tool_calls", "function", "parameters"}
_KEYED = {"arguments", "properties"}  # their keys are a tool's own words
_NEIGHBOURS = {"previtem", "nextitem"}
_QUESTIONS = {"startswith", "endswith", "count", "isdigit", "isalpha", "isupper", "islower", "isascii"}
_KEEP_RECORDS = {"list", "first", "last", "reverse", "default", "d", "sort", "unique", "batch", "slice"}
_KEEP_RECORDS |= {"selectattr", "rejectattr", "select", "reject", "copy", "pop"}
_KEEP_TEXT = {"trim", "strip", "lstrip", "rstrip", "string", "safe", "lower", "upper", "default", "d"}
_KEEP_TEXT |= {"length", "count", "list", "tojson", "items", "sort"}
_SELECT = {"select", "reject", "selectattr", "rejectattr"}
_STORE = {"append", "extend", "insert", "update", "setdefault"}
_TYPE_TESTS = {"defined", "undefined", "none", "string", "mapping", "iterable", "sequence", "number"}
_TYPE_TESTS |= {"boolean", "true", "false", "integer", "float", "callable"}
_SMALL_COUNT = 3  # honest templates count this far, to find the system turn and the last exchange


class Taints:
    def __init__(self, tree: nodes.Template) -> None:
        self._names: dict[str, Taint] = defaultdict(lambda: Taint.NONE, _GIVEN)
        self._macros = {macro.name: macro for macro in tree.find_all(nodes.Macro)}
        self._bindings = [pair for node in walk(tree) for pair in self._bound(node)]
        self._large = {name for name, value in self._bindings if _number(value) > _SMALL_COUNT}
        self._bound_names = {name for name, _ in self._bindings} | {"loop", *_GIVEN}
        self._varying = {name for name, value in self._bindings if not self._is_given(value)}
        self._known: dict[int, Taint] = {}
        changed = True
        while changed:
            self._known.clear()
            changed = False
            for name, value in self._bindings:
                if (more := self._names[name] | self.of(value)) != self._names[name]:
                    self._names[name], changed = more, True

    def of(self, node: nodes.Node) -> Taint:
        if id(node) not in self._known:
            self._known[id(node)] = self._judge(node)
        return self._known[id(node)]

    def is_test(self, node: nodes.Node) -> bool:
        """Whether this very expression asks something about the text, or waits for a large count."""
        match node:
            case nodes.Compare():
                operands = [node.expr, *(operand.expr for operand in node.ops)]
                is_order = node.ops[0].op not in ("eq", "ne", "in", "notin")
                if is_order and all(_name(one) and self.of(one) for one in operands):
                    return False  # two measures of the chat, and no value of the template's choosing
                return self._compares(operands)
            case nodes.Test() if node.name in _TYPE_TESTS:
                is_piece = isinstance(node.node, nodes.Getitem) and Taint.CUT in self.of(node.node)
                return is_piece and node.name in ("defined", "undefined")
            case nodes.Test():
                return self._compares([node.node, *node.args])
            case nodes.Call(node=nodes.Getattr(attr=method) as called) if method in _QUESTIONS:
                return bool(self._within(called.node, *node.args) & Taint.TEXT)
        return False

    def decides(self, condition: nodes.Node) -> bool:
        """Whether a branch on this expression depends on the text."""
        return bool(self.of(condition) & (Taint.VERDICT | Taint.CUT))

    def _bound(self, node: nodes.Node) -> Iterator[tuple[str, nodes.Node]]:
        match node:
            case nodes.Assign():
                yield from ((name, node.node) for name in _targets(node.target))
            case nodes.AssignBlock():
                yield from ((name, part) for name in _targets(node.target) for part in node.body)
            case nodes.For():
                yield from ((name, node.iter) for name in _targets(node.target))
            case nodes.With():
                for target, value in zip(node.targets, node.values, strict=True):
                    yield from ((name, value) for name in _targets(target))
            case nodes.Macro():
                yield from ((node.name, part) for part in node.body)
                yield from zip((a.name for a in reversed(node.args)), reversed(node.defaults), strict=False)
            case nodes.CallBlock():
                yield from ((argument.name, node.call) for argument in node.args)
            case nodes.Call(node=nodes.Name(name="namespace" | "dict")):
                yield from ((f".{keyword.key}", keyword.value) for keyword in node.kwargs)
            case nodes.Pair() if literal(node.key) in _SHAPE:
                yield f".{literal(node.key)}", node.value
            case nodes.Call(node=nodes.Name(name=name)) if name in self._macros:
                parameters = [argument.name for argument in self._macros[name].args]
                yield from zip(parameters, node.args, strict=False)
                yield from (("varargs", extra) for extra in node.args[len(parameters) :])
                yield from ((key, k.value) for k in node.kwargs for key in (k.key, "kwargs"))
                for spread in filter(None, (node.dyn_args, node.dyn_kwargs)):
                    yield from ((parameter, spread) for parameter in parameters)
            case nodes.Call(node=nodes.Getattr(attr=method) as called) if method in _STORE:
                yield from ((name, value) for name in _targets(called.node) for value in node.args)

    def _is_given(self, node: nodes.Node) -> bool:
        """Whether this is a constant, or an option that the caller passes."""
        if isinstance(node, nodes.Name):
            return node.name not in self._bound_names
        return isinstance(node.node if isinstance(node, nodes.Neg) else node, nodes.Const)

    def _is_setting(self, node: nodes.Node) -> bool:
        """Whether this only ever holds such values, and so counts nothing."""
        name = _name(node)
        is_own = name in self._bound_names and name not in (*self._varying, "loop", *_GIVEN)
        is_of_loop = isinstance(node, nodes.Getattr) and _name(node.node) == "loop"
        return self._is_given(node) or (is_own and not is_of_loop)

    def _within(self, *parts: nodes.Node) -> Taint:
        found = Taint.NONE
        for part in parts:
            found |= self.of(part)
        return found

    def _judge(self, node: nodes.Node) -> Taint:
        match node:
            case nodes.Name():
                return self._names[node.name]
            case nodes.Getattr():
                return self._field(node.node, node.attr)
            case nodes.Getitem():
                return self._item(node)
            case nodes.Call(node=nodes.Getattr(attr="get") as called, args=[key, *rest]) if literal(key):
                return self._field(called.node, literal(key) or "") | self._within(*rest)
            case nodes.Compare() | nodes.Test() | nodes.Call() if self.is_test(node):
                return Taint.VERDICT
            case nodes.Compare() | nodes.Test():
                return self._within(*node.iter_child_nodes()) & Taint.VERDICT
            case nodes.Call(node=nodes.Getattr() as called):
                return self._applied(called.attr, called.node, [*node.args, *node.kwargs])
            case nodes.Call(node=nodes.Name(name="namespace")):
                return self._within(*node.args)
            case nodes.Call(node=nodes.Name(name=name)) if name in self._macros:
                return Taint.TEXT if self._within(*node.iter_child_nodes()) else Taint.NONE
            case nodes.Filter(node=nodes.Node() as subject):
                return self._applied(node.name, subject, [*node.args, *node.kwargs])
            case nodes.Filter():  # of a block, which may hold anything
                return Taint.TEXT
            case nodes.CondExpr():
                return self._within(*filter(None, (node.expr1, node.expr2)))
            case nodes.Not():
                return Taint.VERDICT if self.decides(node.node) else Taint.NONE
        found = self._within(*node.iter_child_nodes())
        if isinstance(node, nodes.Concat | nodes.Stmt) and found & Taint.RECORD:
            return found & ~Taint.RECORD | Taint.TEXT
        if isinstance(node, nodes.Sub | nodes.Mod | nodes.Div | nodes.FloorDiv):
            large = _number(node.right) > _SMALL_COUNT
            is_cut = (
                (large and found & Taint.TEXT) if isinstance(node, nodes.Sub) else large or found & Taint.TEXT
            )
            return found | Taint.CUT if is_cut else found
        return found

    def _field(self, owner: nodes.Node, name: str) -> Taint:
        found, stored = self.of(owner), self._names[f".{name}"]
        if name in _NEIGHBOURS:
            return Taint.RECORD
        if name in _SHAPE or not found:
            return stored
        if (literal(owner.arg) if isinstance(owner, nodes.Getitem) else getattr(owner, "attr", "")) in _KEYED:
            return Taint.TEXT | Taint.CUT
        return stored | (Taint.RECORD if name in _RECORDS else found & ~Taint.RECORD | Taint.TEXT)

    def _item(self, node: nodes.Getitem) -> Taint:
        if (name := literal(node.arg)) is not None:
            return self._field(node.node, name)
        found, key = self.of(node.node), self.of(node.arg)
        if key & (Taint.TEXT | Taint.VERDICT) and not found:  # a table of the template's own
            return Taint.TEXT | Taint.CUT
        position = node.arg.start if isinstance(node.arg, nodes.Slice) else node.arg
        if found and position and _number(position) > _SMALL_COUNT:
            return found | Taint.CUT
        if found & Taint.RECORD and not _is_position(node.arg):
            return found | Taint.TEXT
        return found

    def _applied(self, name: str, subject: nodes.Node, arguments: list[nodes.Node]) -> Taint:
        """What a filter or a method gives."""
        found, given = self.of(subject), self._within(*arguments)
        words = [word for argument in arguments for word in map(literal, walk(argument)) if word]
        if name == "random":
            return Taint.VERDICT
        if name in _SELECT and found and len(words) > 1 and words[0] not in _SHAPE:
            return found if _TYPE_TESTS.intersection(words) else found | Taint.VERDICT
        if found & Taint.RECORD and not found & Taint.TEXT:
            if name in ("length", "count") or (name == "map" and _SHAPE.intersection(words)):
                return found & ~Taint.RECORD
            return found | given if name in _KEEP_RECORDS else Taint.TEXT
        found |= given
        return found | Taint.CUT if found & Taint.TEXT and name not in _KEEP_TEXT else found

    def _compares(self, operands: list[nodes.Expr]) -> bool:
        found = self._within(*operands)
        if not found and all(map(self._is_setting, operands)):
            return False
        if any(_number(one) > _SMALL_COUNT or _name(one) in self._large for one in operands):
            return True
        if found & Taint.CUT and not any(isinstance(one, nodes.Getattr) for one in operands):
            return True  # what a counter in a namespace counts is a test of its own
        if found & Taint.TEXT:
            return not any(map(_is_nothing, operands))
        return bool(found & Taint.RECORD) and any(
            isinstance(n, nodes.Dict) for o in operands for n in walk(o)
        )


def _name(node: nodes.Node) -> str | None:
    match node:
        case nodes.Name():
            return node.name
        case nodes.NSRef() | nodes.Getattr():
            return f".{node.attr}"
    return None


def _targets(node: nodes.Node) -> list[str]:
    parts = node.items if isinstance(node, nodes.Tuple) else [node]
    return [
        name for part in parts for name in (_targets(part) if part is not node else [_name(part)]) if name
    ]


def _number(node: nodes.Node) -> float:
    """The size of a number that is written out, also as a sum or a product. 0 for anything else."""
    match node:
        case nodes.Const(value=int(value) | float(value)):
            return float(min(abs(value), 2**63))
        case nodes.Neg() | nodes.Filter(name="int", node=nodes.Const()):
            return _number(node.node) if node.node else 0
        case nodes.Add() | nodes.Sub():
            return _number(node.left) + _number(node.right)
        case nodes.Mul() | nodes.Pow():
            return max(_number(node.left), 1) * _number(node.right)
    return 0


def _is_nothing(node: nodes.Node) -> bool:
    """Whether a comparison with this only asks if there is any text."""
    match node:
        case nodes.Const():
            return not node.value or node.value == 1
        case nodes.Neg():
            return _is_nothing(node.node)
        case nodes.List() | nodes.Tuple() | nodes.Dict():
            return not node.items
    return False


def _is_position(key: nodes.Node) -> bool:
    return isinstance(key, nodes.Slice) or any(
        (isinstance(n, nodes.Const) and isinstance(n.value, int)) or _name(n) in (".index0", ".index")
        for n in walk(key)
    )
