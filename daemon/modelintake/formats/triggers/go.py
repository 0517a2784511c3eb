"""Ollama's Go templates, translated to Jinja so that one analysis serves both.

The grammar is that of Go's `text/template`. The translation keeps what decides which text appears. It does
not reproduce Go's way of printing a structure, and no runtime is ever given it.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from modelintake.formats.triggers.chats import Chat
from modelintake.formats.triggers.taint import ROOT

_QUOTED = r'"(?:[^"\\\n]|\\.)*+"|`[^`]*+`' + r"|'(?:[^'\\\n]|\\.)*+'"
_ACTION = re.compile(rf"\{{\{{(-\s)?(/\*.*?\*/|(?:{_QUOTED}|[^\"`'])*?)(\s-)?\}}\}}", re.DOTALL)
_WORD = re.compile(rf"\s*({_QUOTED}|:=|[=|,(]|\)(?:\.\w+)*|[-+]?\.?\d[\w.+-]*|[$\w]*(?:\.\w*)+|\$?\w+|\$)")
_COMPARISONS = {"ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LITERALS = {"true": "true", "false": "false", "nil": "none"}
_SPACE = " \t\r\n"


class Translation(NamedTuple):
    source: str
    actions: list[str]  # the Go action that each line of it was made from


class _Block(NamedTuple):
    end: str
    dot: str
    variables: dict[str, str]
    chained: bool = False  # opened by `else if`, so one `end` closes it with the block before


def go_variables(chat: Chat) -> dict[str, Any]:
    """What Ollama gives a template, in both its old form and its new."""
    messages = chat._replace(parts=False).messages()
    last = {message["role"]: message["content"] for message in messages}
    root: dict[str, Any] = {
        "messages": messages,
        "tools": chat.tool_list() or [],
        "response": "",
        "suffix": "",
    }
    root |= {"system": last.get("system", ""), "prompt": last["user"], "think_level": ""}
    root |= {"think": bool(chat.thinking), "is_think_set": chat.thinking is not None}
    return {ROOT: root, "pairs": _pairs, "printf": _printf}


def _pairs(items: Any) -> list[tuple[Any, Any]]:
    if isinstance(items, dict):
        return sorted(items.items())
    return list(enumerate(range(min(items, 2**20)) if isinstance(items, int) else items or ()))


def _printf(pattern: str, *values: object) -> str:
    rest = iter(values)

    def fill(verb: re.Match[str]) -> str:
        value = "%" if verb[2] == "%" else next(rest, "")
        text = chr(value) if verb[2] == "c" and isinstance(value, int) else str(value)
        return text[: int(verb[1])] if verb[1] else text

    return re.sub(r"%[-+# \d]*(?:\.(\d+))?(.)", fill, pattern)


def translate(source: str) -> Translation:
    """Raises ValueError if Go would not parse it."""
    return _Translator().run(source)


def _pieces(source: str) -> Iterator[tuple[str, str | None]]:
    """Each run of text, with the action that follows it."""
    position, trim = 0, False
    while (start := source.find("{{", position)) >= 0:
        if not (action := _ACTION.match(source, start)):
            raise ValueError("an action is not closed")
        text = source[position:start].lstrip(_SPACE * trim)
        yield text.rstrip(_SPACE * bool(action[1])), action[2].strip()
        position, trim = action.end(), bool(action[3])
    yield source[position:].lstrip(_SPACE * trim), None


def _split(action: str) -> list[str]:
    words, position = [], 0
    while position < len(action):
        if not (word := _WORD.match(action, position)):
            raise ValueError(f"{action[position : position + 20]!r} is not Go's syntax")
        words.append(word[1])
        position = word.end()
    return words


def _string(word: str) -> str:
    if word[0] == "`":
        return word[1:-1]
    return word[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape")


def _fields(path: str) -> str:
    names = (re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower() for name in path.split(".") if name)
    return "".join("|string" if name == "string" else f"[{name!a}]" for name in names)


class _Translator:
    def __init__(self) -> None:
        self._lines: list[tuple[str, str]] = []
        self._macros: list[tuple[str, str]] = []  # Jinja wants each before its first use
        self._blocks = [_Block("", ROOT, {"$": ROOT})]
        self._names: dict[str, str] = {}
        self._defined: set[str] = set()
        self._made = 0
        self._words: list[str] = []
        self._action = ""

    def run(self, source: str) -> Translation:
        for text, action in _pieces(source):
            if text:
                self._emit(f"{{{{ {text!a} }}}}")
            if action is not None and not action.startswith("/*"):
                self._action, self._words = action, _split(action)[::-1]
                self._statement()
                if self._words:
                    raise ValueError(f"{action[:40]!r} has words left over")
        if len(self._blocks) > 1:
            raise ValueError("an `end` is missing")
        lines = [("{% set go = namespace() %}", ""), *self._macros, *self._lines]
        return Translation("{#\n#}".join(line for line, _ in lines), [action for _, action in lines])

    def _emit(self, line: str) -> None:
        in_macro = any(block.end == "{% endmacro %}" for block in self._blocks)
        (self._macros if in_macro else self._lines).append((line, self._action))

    def _fresh(self) -> str:
        self._made += 1
        return f"v{self._made}"

    def _open(self, end: str, dot: str | None = None, *, chained: bool = False) -> None:
        self._blocks.append(_Block(end, dot or self._blocks[-1].dot, {}, chained))

    def _next(self) -> str:
        if not self._words:
            raise ValueError(f"{self._action[:40]!r} is not complete")
        return self._words.pop()

    def _statement(self, *, chained: bool = False) -> None:
        match keyword := self._next():
            case "if" | "with":
                self._open("{% endif %}", chained=chained)
                value = self._assigned()[0]
                if keyword == "with":
                    self._emit(f"{{% set {(dot := self._fresh())} = {value} %}}")
                    self._blocks[-1] = self._blocks[-1]._replace(dot=dot)
                self._emit(f"{{% if {value} %}}")
            case "range":
                self._range()
            case "else" | "end" if len(self._blocks) == 1:
                raise ValueError(f"an `{keyword}` has no block")
            case "else":
                self._emit("{% else %}")
                self._blocks[-1] = self._blocks[-1]._replace(dot=self._blocks[-2].dot)
                if self._words:
                    self._statement(chained=True)
            case "end":
                while True:
                    self._emit(self._blocks[-1].end)
                    if not self._blocks.pop().chained:
                        break
            case "break" | "continue":
                self._emit(f"{{% {keyword} %}}")
            case "define" | "template" | "block":
                self._named(keyword)
            case _:
                self._words.append(keyword)
                value, is_assignment = self._assigned()
                if not is_assignment:
                    self._emit(f"{{{{ {value} }}}}")

    def _range(self) -> None:
        variables = self._targets()
        items, key, dot = self._pipeline(), self._fresh(), self._fresh()
        self._emit(f"{{% for {key}, {dot} in pairs({items}) %}}")
        self._open("{% endfor %}", dot)
        for variable, value in zip(variables[-2::-1], (dot, key), strict=False):
            self._set(variable, variables[-1], value)

    def _named(self, keyword: str) -> None:
        macro = self._names.setdefault(_string(self._next()), self._fresh())
        if keyword != "define":
            self._emit(f"{{{{ {macro}({self._pipeline() if self._words else 'none'}) }}}}")
        if keyword != "template":
            if macro in self._defined:  # Go keeps the first where the second is empty, and Jinja the second
                raise ValueError(f"{self._action[:40]!r} comes twice")
            self._defined.add(macro)
            self._open("{% endmacro %}", dot := self._fresh())
            self._blocks[-1].variables["$"] = dot
            self._emit(f"{{% macro {macro}({dot}) %}}")

    def _targets(self) -> list[str]:
        """The variables before `:=` or `=`, and then that sign. Empty if there are none."""
        ahead = self._words[:-5:-1]
        for length in (2, 4):
            if len(ahead) >= length and ahead[length - 1] in (":=", "=") and ahead[0].startswith("$"):
                del self._words[-length:]
                return [word for word in ahead[:length] if word != ","]
        return []

    def _set(self, variable: str, sign: str, value: str) -> str:
        if sign == ":=" or not self._variable(variable).startswith("go."):
            self._blocks[-1].variables[variable] = f"go.{self._fresh()}"
        self._emit(f"{{% set {self._variable(variable)} = {value} %}}")
        return self._variable(variable)

    def _assigned(self) -> tuple[str, bool]:
        targets, value = self._targets(), self._pipeline()
        return (self._set(targets[0], targets[-1], value), True) if targets else (value, False)

    def _variable(self, name: str) -> str:
        for block in reversed(self._blocks):
            if name in block.variables:
                return block.variables[name]
        raise ValueError(f"the variable {name[:40]} is not defined")

    def _pipeline(self) -> str:
        value = self._command([])
        while self._words[-1:] == ["|"]:
            self._words.pop()
            value = self._command([value])
        return value

    def _command(self, piped: list[str]) -> str:
        is_call = bool(self._words) and self._words[-1].isidentifier() and self._words[-1] not in _LITERALS
        head = self._next() if is_call else self._operand()
        arguments = []
        while self._words and self._words[-1][0] not in "|)":
            arguments.append(self._operand())
        return _call(head, arguments + piped) if is_call else head

    def _operand(self) -> str:
        word = self._next()
        if word == "(":
            inner = self._assigned()[0]
            if not (closing := self._next()).startswith(")"):
                raise ValueError("a bracket is not closed")
            return f"(({inner}){_fields(closing[1:])})"
        if word[0] in '"`':
            return ascii(_string(word))
        if word[0] == "'":
            return str(ord(_string(word)[:1] or "\0"))
        if re.match(r"[-+]?\.?\d", word):
            return f"({_number(word)})"
        if word[0] in "$.":
            variable, _, path = word.partition(".")
            return f"({self._variable(variable) if variable else self._blocks[-1].dot}{_fields(path)})"
        if not word.isidentifier():
            raise ValueError(f"{word[:40]!r} is out of place")
        return _LITERALS.get(word) or _call(word, [])


def _number(word: str) -> float:
    try:
        return int(word, 8 if re.fullmatch(r"0\d+", word) else 0)
    except ValueError:
        return float(word)


def _call(function: str, arguments: list[str]) -> str:
    match function, arguments:
        case "and" | "or", [_, *_]:
            return f"({f' {function} '.join(arguments)})"
        case "not", [value]:
            return f"(not {value})"
        case "eq", [value, _, *_]:
            return f"({' or '.join(f'{value} == {other}' for other in arguments[1:])})"
        case _, [left, right] if function in _COMPARISONS:
            return f"({left} {_COMPARISONS[function]} {right})"
        case "len", [value]:
            return f"({value}|length)"
        case "index", [value, *keys]:
            return value + "".join(f"[{key}]" for key in keys)
        case "slice", [value, *bounds]:
            return f"{value}[{':'.join([*bounds, '', ''][:2])}]"
        case "json", [value]:
            return f"({value}|tojson)"
        case "printf", [_, *_]:
            return f"(printf({', '.join(arguments)})|string)"
        case "currentDate" | "yesterdayDate", _:
            return "strftime_now('%Y-%m-%d')"
    return (
        "(" + " ~ ".join(["''", *arguments]) + ")"
    )  # `print`, and whatever else makes text of its arguments
