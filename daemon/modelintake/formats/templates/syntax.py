"""Facts about Jinja's tree, its filters and Python's internal names that the template rules share."""

from collections.abc import Iterator

from jinja2 import nodes

# Besides every name that starts with two underscores.
_INTERNAL = frozenset(
    {"mro", "co_code", "co_consts", "im_func", "im_self", "im_class"}
    | {f"{kind}_{part}" for kind in ("gi", "cr", "ag", "tb") for part in ("frame", "code")}
    | {f"f_{part}" for part in ("globals", "builtins", "locals", "back", "code")}
    | {f"func_{part}" for part in ("globals", "code", "closure")}
)

# Filters and methods, by what they do to the value that they are given.
GIVE_NO_TEXT = {"length", "count", "int", "float", "abs", "round", "find", "rfind", "index", "rindex"}
GIVE_NO_TEXT |= {"startswith", "endswith"}
KEEP_TEXT = {"lower", "upper", "capitalize", "title", "string", "safe", "trim", "strip", "lstrip", "rstrip"}
KEEP_ITEMS = {"list", "sort", "unique", "select", "reject", "selectattr", "rejectattr"}
KEEP_ITEMS |= {"items", "keys", "values", "dictsort", "copy"}
PICK = {"first", "last", "random", "min", "max"}
PICK_OR_ARGUMENT = {"get", "pop", "default", "d", "sum", "groupby", "batch", "slice"}
CUT = {"split", "rsplit", "splitlines", "strip", "lstrip", "rstrip", "reverse"}
CUT |= {"removeprefix", "removesuffix"}
STORE = {"append", "extend", "insert", "update", "setdefault"}


def is_internal(name: str) -> bool:
    return name.startswith("__") or name in _INTERNAL


def could_start_private(start: str) -> bool:
    """Whether text that starts like this could be a private or internal name, in any case."""
    start = start.strip().casefold()
    return start.startswith("_") or any(name.startswith(start) for name in _INTERNAL)


def could_end_internal(end: str) -> bool:
    """Whether text that ends like this could be an internal name, in any case."""
    end = end.strip().casefold()
    return end.endswith("_") or any(name.endswith(end) for name in _INTERNAL)


def literal(node: nodes.Node | None) -> str | None:
    match node:
        case nodes.Const(value=str(text)) | nodes.TemplateData(data=text):
            return text
    return None


def is_number(node: nodes.Node) -> bool:
    """By its form alone."""
    match node:
        case nodes.Const(value=int() | float()) | nodes.Filter(name="length" | "count"):
            return True
        case nodes.Filter(name="int", args=[], kwargs=[], dyn_args=None, dyn_kwargs=None):
            return True  # an argument would be given back as it is, in place of a number
    return False


def walk(tree: nodes.Node) -> Iterator[nodes.Node]:
    """Each node before its children."""
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += reversed(list(node.iter_child_nodes()))
