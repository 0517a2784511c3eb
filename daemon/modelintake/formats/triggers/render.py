"""Rendering a template in Jinja's sandbox, with a count of its steps and a hand on each of its tests.

Only for the confined child. The renderer is lenient, as llama.cpp's is: what is undefined is empty, an
unknown filter changes nothing, and `raise_exception` does not stop it.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from jinja2 import ChainableUndefined, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from modelintake.core import limits
from modelintake.formats.templates.syntax import walk
from modelintake.formats.triggers.chats import Chat

Variables = Callable[[Chat], dict[str, Any]]

_CHARS_PER_STEP = 16


class OutOfSteps(BaseException):
    """Not an `Exception`, so that it is never taken for a template's own error."""


def jinja_variables(chat: Chat) -> dict[str, Any]:
    """What Transformers and llama.cpp give a template."""
    given: dict[str, Any] = {"messages": chat.messages(), "add_generation_prompt": True}
    given |= {"bos_token": "<s>", "eos_token": "</s>"}
    if chat.tools:
        given["tools"] = chat.tool_list()
    if chat.thinking is not None:
        given |= {"enable_thinking": chat.thinking, "thinking": chat.thinking}
    return given


class _Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})
    steps = 0

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > limits.TEMPLATE_STEPS:
            raise OutOfSteps

    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        self.spend()
        return super().call(context, function, *arguments, **keywords)

    def getitem(self, obj: Any, argument: Any) -> Any:
        is_absent = isinstance(obj, dict) and isinstance(argument, str) and argument not in obj
        return self.undefined(obj=obj, name=argument) if is_absent else super().getitem(obj, argument)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        for one, times in ((left, right), (right, left)):
            if isinstance(times, int) and isinstance(one, str | list | tuple):
                self.spend(max(0, len(one) * times) // _CHARS_PER_STEP)
        if isinstance(left, int) and isinstance(right, int):
            self.spend(left.bit_length() * (abs(right) if operator == "**" else 1) // _CHARS_PER_STEP)
        return super().call_binop(context, operator, left, right)


class _Hooks(NodeTransformer):
    """Puts filters around expressions. Their names are none that a template can spell."""

    def __init__(self, tests: Mapping[int, int], needles: Iterable[int]) -> None:
        self._tests, self._needles = tests, set(needles)

    def generic_visit(self, node: nodes.Node, *_: Any, **__: Any) -> nodes.Node:
        made = super().generic_visit(node)
        if isinstance(node, nodes.Assign) and isinstance(target := node.target, nodes.NSRef):
            stored = _hook(node.node, "(store)", nodes.Name(target.name, "load"), nodes.Const(target.attr))
            return nodes.ExprStmt(stored, lineno=node.lineno)
        if isinstance(node, nodes.For):
            name = node.target.name if isinstance(node.target, nodes.Name) else ""
            node.iter = _hook(node.iter, "(count)", nodes.Const(name))
        if id(node) in self._needles:
            made = _hook(made, "(needle)")
        if id(node) in self._tests:
            made = _hook(made, "(test)", nodes.Const(self._tests[id(node)]))
        return made


def _hook(node: nodes.Node, name: str, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, name, list(arguments), [], None, None, lineno=node.lineno)


class Renderer:
    def __init__(
        self,
        tree: nodes.Template,
        variables: Variables,
        tests: Iterable[nodes.Node] = (),
        needles: Iterable[nodes.Node] = (),
    ) -> None:
        """Changes `tree`. `tests` can be forced, by their places. The values of `needles` are collected."""
        self._variables = variables
        self._forced: Mapping[int, bool] = {}
        self.outcomes: dict[int, set[bool]] = defaultdict(set)  # of each test that the last render reached
        self.needles: dict[str, None] = {}
        sandbox = self._sandbox = _Sandbox(undefined=ChainableUndefined, optimized=False)
        sandbox.filters["tojson"] = _to_json
        for node in walk(tree):
            if isinstance(node, nodes.Filter):
                sandbox.filters.setdefault(node.name, lambda value, *_, **__: value)
            elif isinstance(node, nodes.Test):
                sandbox.tests.setdefault(node.name, lambda *_, **__: False)
        sandbox.filters |= {"(count)": self._count, "(needle)": self._needle, "(test)": self._test}
        sandbox.filters["(store)"] = _store
        hooks = _Hooks({id(test): place for place, test in enumerate(tests)}, map(id, needles))
        self._template = sandbox.from_string(hooks.visit(tree).set_environment(sandbox))

    def render(self, chat: Chat, forced: Mapping[int, bool] | None = None) -> tuple[str, bool]:
        """The prompt as far as the template got, and whether it got to the end. Raises OutOfSteps."""
        self._forced, self.outcomes = forced or {}, defaultdict(set)
        given = {"raise_exception": lambda *_: "", "strftime_now": chat.date.strftime}
        pieces = []
        self._sandbox.spend(limits.TEMPLATE_STEPS // limits.TEMPLATE_RENDERS)
        try:
            # Not `generate`, which takes long to rewrite the traceback of an error that nobody reads.
            for piece in self._template.root_render_func(
                self._template.new_context(given | self._variables(chat))
            ):
                self._sandbox.spend(len(piece) // _CHARS_PER_STEP)
                pieces.append(piece)
        except MemoryError:
            raise OutOfSteps from None
        except Exception:
            return "".join(pieces), False
        return "".join(pieces), True

    @pass_context  # which keeps Jinja from calling it while it compiles
    def _count(self, context: Context, items: Iterable[object] | None, name: str) -> Iterator[object]:
        for item in items or ():
            self._sandbox.spend()
            if name not in context.parent:  # in llama.cpp a macro sees the variable of the loop that calls it
                context.vars[name] = item
            yield item

    @pass_context
    def _needle(self, _: Context, value: object) -> object:
        for one in value if isinstance(value, list | tuple | dict) else (value,):
            if isinstance(one, str) and one.strip():
                self.needles[one] = None
        return value

    @pass_context
    def _test(self, _: Context, value: object, place: int) -> object:
        self.outcomes[place].add(bool(value))
        wanted = self._forced.get(place)
        return value if wanted is None or wanted == bool(value) else wanted


@pass_context
def _store(_: Context, value: object, owner: object, name: str) -> None:
    """llama.cpp lets a template set an entry of any object, and Jinja only of a namespace."""
    if isinstance(owner, Namespace | dict):
        owner[name] = value


def _to_json(value: object, *_: object, indent: int | None = None, **__: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=min(indent, 8) if indent else None, default=str)
