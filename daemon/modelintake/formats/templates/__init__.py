"""Chat templates: rules T0 to T10. A template is only parsed: compiling would evaluate parts of it."""

import hashlib
import re
import string
from collections.abc import Iterator
from functools import cached_property

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser

from modelintake.core import limits, text
from modelintake.core.findings import finding
from modelintake.core.model import Template
from modelintake.formats.report import Report, quote
from modelintake.formats.templates import tables
from modelintake.formats.templates.flow import Flow, Gives
from modelintake.formats.templates.syntax import is_internal, is_number, literal, walk

_DUNDER = re.compile(
    r"__(?:class|mro|bases?|subclasses|globals|builtins|import|init|dict|code|closure|func|self|module|call"
    r"|getattr|getattribute|getitem|reduce|reduce_ex|loader|spec|new|wrapped|traceback)__"
)
_FORBIDDEN_NAMES = {"self", "lipsum", "cycler", "joiner"}
_FUNCTIONS = {"range", "dict", "namespace", "raise_exception", "strftime_now"}
_METHODS = {*dir(str), *dir(list), *dir(dict), "strftime", "cycle", "changed"}
_FORMATTERS = {"format", "format_map"}
# Filters that look up an attribute by name, and where that name stands among their arguments.
_ATTRIBUTE_AT = {"map": None, "selectattr": 0, "rejectattr": 0, "groupby": 0, "sum": 0, "sort": 2}
_ATTRIBUTE_AT |= {"join": 1, "unique": 1, "min": 1, "max": 1}


class _Generation(Extension):
    """Transformers' `{% generation %}` tag. Its body stays in the tree, so that it is checked too."""

    tags = {"generation"}  # noqa: RUF012 (Jinja's own attribute)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


_JINJA = Environment(extensions=[loopcontrols, _Generation])


def parse(source: str) -> nodes.Template:
    """The tree as the loaders read it, with their treatment of white space. Raises TemplateSyntaxError."""
    return _JINJA.overlay(trim_blocks=True, lstrip_blocks=True).parse(source)


def check(source: bytes, file: str, label: str, report: Report) -> Template:
    """The refusals go into the template's record, since the policy may allow it. The notes are reported."""
    sha256 = hashlib.sha256(source).hexdigest()
    fix = (
        f"Read the template. If it is harmless, add {sha256} to `allowed_templates` in the policy, "
        "then run `modelintake retry ID`."
    )
    if len(source) > limits.TEMPLATE_BYTES:
        messages = {
            "over-limit": f"{label} is longer than {limits.TEMPLATE_BYTES:,} bytes.",
            "unsafe-template": f"{label} is too long to be checked (T0).",
        }
    else:
        refusals, notes = _problems(source)
        messages = {"unsafe-template": f"{label} {text.some(refusals, 10)}."} if refusals else {}
        if notes:
            report.add("unusual-template", f"{label} {text.some(notes)}.")
    refused = (finding(code, message, file=file, fix=fix) for code, message in messages.items())
    return Template(file, sha256, tuple(refused))


def _problems(source: bytes) -> tuple[list[str], list[str]]:
    if b"\0" in source:  # C code stops there, so a loader would run another template than we read
        return ["holds a NUL (T0)"], []
    try:
        rules = _Rules(_JINJA.parse(source.decode()))
    except TemplateSyntaxError as error:
        return [f"does not parse (T0, line {error.lineno}): {error.message}"], []
    except UnicodeDecodeError:
        return ["is not UTF-8 (T0)"], []
    except (RecursionError, ValueError, SyntaxError):
        return ["is nested too deeply, or holds an impossible number (T0)"], []
    return list(rules.refusals.values()), list(rules.notes.values())


class _Rules:
    def __init__(self, tree: nodes.Template) -> None:
        self.refusals: dict[str, str] = {}
        self.notes: dict[str, str] = {}
        self._tree, self._flow = tree, Flow(tree)
        self._plain_formats: set[int] = set()
        for node in walk(tree):  # a call comes before what it calls
            self._line = node.lineno
            self._visit(node)

    @cached_property
    def _is_inert(self) -> bool:
        return tables.lookups_are_inert(self._tree)

    def _is_table_lookup(self, lookup: nodes.Getitem) -> bool:
        if self.refusals or not tables.is_own_table(lookup.node, self._flow):
            return False
        return self._is_inert or tables.is_only_printed(lookup, self._tree)

    def _refuse(self, rule: str, what: str) -> None:
        self.refusals.setdefault(what, f"{what} ({rule}, line {self._line})")

    def _note(self, rule: str, what: str) -> None:
        self.notes.setdefault(what, f"{what} ({rule}, line {self._line})")

    def _visit(self, node: nodes.Node) -> None:
        match node:
            case nodes.Import() | nodes.FromImport() | nodes.Include() | nodes.Extends():
                self._refuse("T1", "loads another template")
            case nodes.Getattr():
                self._member(node.node, node.attr, "T2")
                if node.attr in _FORMATTERS and id(node) not in self._plain_formats:
                    self._refuse("T6", f"uses `.{node.attr}`, whose fields can read attributes")
            case nodes.Getitem():
                self._subscript(node)
            case nodes.Const(value=str(value)) if found := _DUNDER.search(value):
                self._refuse("T3", f"holds the name {quote(found[0])}")
            case nodes.Name() if node.name in _FORBIDDEN_NAMES or node.name.startswith("__"):
                self._refuse("T7", f"uses {quote(node.name)}")
            case nodes.Keyword() if node.key.startswith("__"):
                self._refuse("T3", f"holds the name {quote(node.key)}")
            case nodes.Filter():
                self._filter(node, node.name, node.args)
            case nodes.Call():
                self._call(node)
            case nodes.Mul():
                self._product(node)
            case nodes.Pow():
                self._note("T10", "raises to a power")

    def _member(self, owner: nodes.Node, name: str, rule: str) -> None:
        if isinstance(owner, nodes.Name) and owner.name in _FUNCTIONS:
            self._refuse("T7", f"looks inside `{owner.name}`")
        if is_internal(name):
            self._refuse(rule, f"reads {quote(name)}")
        elif name.startswith("_"):
            self._note(rule, f"reads {quote(name)}")

    def _subscript(self, node: nodes.Getitem) -> None:
        self._member(node.node, literal(node.arg) or "", "T3")
        if not isinstance(node.arg, nodes.Const | nodes.Slice):
            key = self._flow.of(node.arg)
            if Gives.ANY_NAME in key and self._is_table_lookup(node):
                self._note("T5", "looks up a computed key in a table of its own")
            elif Gives.ANY_NAME in key:
                self._refuse("T5", "builds a subscript that could name Python's internals")
            elif Gives.BUILT in key:
                self._note("T5", "builds a subscript from pieces")

    def _filter(self, node: nodes.Filter, name: str, arguments: list[nodes.Expr]) -> None:
        if name == "attr":
            self._refuse("T4", "uses the `attr` filter")
        elif name not in _JINJA.filters:
            self._note("T9", f"uses the unknown filter {quote(name)}")
        if name not in _ATTRIBUTE_AT:
            return
        if node.dyn_args or node.dyn_kwargs:
            self._refuse("T4", f"hides the arguments of `{name}` behind `*`")
        if name == "map" and arguments:
            if (inner := literal(arguments[0])) is None:
                self._refuse("T4", "gives `map` a computed filter")
            else:
                self._filter(node, inner, arguments[1:])
        at = _ATTRIBUTE_AT[name]
        named = [keyword.value for keyword in node.kwargs if keyword.key == "attribute"]
        for attribute in named + ([] if at is None else arguments[at : at + 1]):
            self._attribute(name, attribute)

    def _attribute(self, name: str, attribute: nodes.Expr) -> None:
        if isinstance(attribute, nodes.Const):
            parts = re.split(r"[.,]", str(attribute.value))
            if not any(map(is_internal, parts)) and name == "sort" and self._sets_key(attribute.value):
                return  # a key of the template's own making, and `sort` gives no value away
            if any(part.startswith("_") or is_internal(part) for part in parts):
                self._refuse("T4", f"has `{name}` read {quote(attribute.value)}")
        elif _is_numbered(attribute) and "loop" not in self._flow.bindings.variables:
            self._note("T4", f"has `{name}` read a numbered attribute")
        elif self._flow.of(attribute) & (Gives.ANY_NAME | Gives.PRIVATE | Gives.BUILT):
            # No piece makes joined text safe here, since each dot starts another name.
            self._refuse("T4", f"has `{name}` read a computed attribute that could be private")
        else:
            self._note("T4", f"has `{name}` read a computed attribute")

    def _sets_key(self, name: object) -> bool:
        pairs = (node.key for node in walk(self._tree) if isinstance(node, nodes.Keyword | nodes.Pair))
        return any(name == (key if isinstance(key, str) else literal(key)) for key in pairs)

    def _call(self, call: nodes.Call) -> None:
        match called := call.node:
            case nodes.Name() if called.name in self._flow.bindings.macros:
                pass
            case nodes.Name() if called.name in self._flow.bindings.variables:
                self._refuse("T8", f"calls the variable {quote(called.name)}")
            case nodes.Name(name="range"):
                if any(abs(_number(bound) or 0) > limits.TEMPLATE_REPEAT for bound in call.args):
                    self._refuse("T10", f"counts past {limits.TEMPLATE_REPEAT:,}")
            case nodes.Name():
                if called.name not in {*_FUNCTIONS, "caller", "loop"}:
                    self._note("T8", f"calls the unknown function {quote(called.name)}")
            case nodes.Getattr():
                pattern = literal(called.node)
                if called.attr in _FORMATTERS and pattern is not None and _has_plain_fields(pattern):
                    self._plain_formats.add(id(called))
                if called.attr not in _METHODS:
                    self._refuse("T8", f"calls {quote(called.attr)}, which no string, list or dict has")
            case nodes.Getitem(node=nodes.Name(name=name)) if self._flow.bindings.lists_macros(name):
                self._note("T8", "calls its own macros through a list")
            case _:
                self._refuse("T8", "calls the result of an expression")

    def _product(self, node: nodes.Mul) -> None:
        factors, times = list(_factors(node)), 1.0
        for factor in factors:
            times *= abs(_number(factor) or 1)
        if times <= limits.TEMPLATE_REPEAT:
            return
        if any(isinstance(f, nodes.List | nodes.Tuple) or literal(f) is not None for f in factors):
            self._refuse("T10", f"repeats something over {limits.TEMPLATE_REPEAT:,} times")
        else:
            self._note("T10", "multiplies by a large number")


def _is_numbered(name: nodes.Node) -> bool:
    """A plain word and a number, as in `'c' ~ loop.index0`."""
    match name:
        case nodes.Concat(nodes=[word, number]):
            return (literal(word) or "").isalpha() and (is_number(number) or _is_loop_count(number))
    return False


def _is_loop_count(node: nodes.Node) -> bool:
    match node:
        case nodes.Getattr(node=nodes.Name(name="loop"), attr="index" | "index0"):
            return True
    return False


def _factors(node: nodes.Node) -> Iterator[nodes.Node]:
    if isinstance(node, nodes.Mul):
        yield from _factors(node.left)
        yield from _factors(node.right)
    else:
        yield node


def _number(node: nodes.Node) -> float | None:
    """The value of a number or a product of numbers. As a float, it cannot grow without bound."""
    match node:
        case nodes.Const(value=int(value) | float(value)):
            return float(min(value, 2**63))
        case nodes.Neg():
            return _number(node.node)
        case nodes.Mul():
            left, right = _number(node.left), _number(node.right)
            return None if left is None or right is None else left * right
    return None


def _has_plain_fields(pattern: str) -> bool:
    try:
        fields = [(name, spec) for _, name, spec, _ in string.Formatter().parse(pattern) if name is not None]
    except ValueError:
        return False
    return all("." not in name and "[" not in name and _has_plain_fields(spec or "") for name, spec in fields)
