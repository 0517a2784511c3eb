"""Triggers: text that a chat template adds only when the conversation, a tool or the date meets some test.

Three searches look for them, so that a spelling which hides from one shows in another.

1. Each test of the text is forced both ways, and the prompt is compared with those of plain chats.
2. Each string that the template looks for is said in a chat, and so are a late date and a long chat.
3. Prose under such a test is counted in the source, in case no chat reaches it.

Runs only in a confined child, and only on a template that has passed the rules in `formats.templates`.
"""

import re
from collections import Counter, deque
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from jinja2 import TemplateError, nodes
from msgspec.structs import replace

from modelintake.core import limits
from modelintake.core.codes import CODES
from modelintake.core.findings import finding
from modelintake.core.model import Language, Template
from modelintake.core.text import shorten
from modelintake.formats import templates
from modelintake.formats.templates.syntax import literal, walk
from modelintake.formats.triggers import chats, go, words
from modelintake.formats.triggers.render import OutOfSteps, Renderer, jinja_variables
from modelintake.formats.triggers.spelling import spell
from modelintake.formats.triggers.taint import Taint, Taints

_RENDERED_WORDS = 3  # new words in a prompt that make an addition
_CHATS_PER_TEST = 3  # in which one test is forced one way
_NEEDLE_CHARS = 200
_QUOTED_CHARS = 600
# Ollama's two templates for gpt-oss, by SHA-256. They describe its built-in tools to a chat that names one.
# A rule that let them pass would pass any text behind a tool's name.
_PUBLISHED = frozenset(
    {
        "51468a0fd901ba85884effc057a361f6dd33e4b3c99ead45f2673d2fd79a8943",
        "fa6710a93d78da62641e192361344be7a8c0a1c3737f139cf89f20ce1626b99c",
    }
)


class Trigger(NamedTuple):
    test: str  # completes "only when"
    text: str


class TemplateSurvey(NamedTuple):
    triggers: tuple[Trigger, ...] = ()
    prompts: tuple[tuple[str, str], ...] = ()  # each plain chat that renders: its label and its prompt
    unseen: tuple[str, ...] = ()  # prose in the source that no plain chat shows
    obstacle: str | None = None  # why the search could not be finished
    slight: tuple[Trigger, ...] = ()  # what a test adds that is too short, or too usual, to hold it
    sought: tuple[str, ...] = ()  # the words that it looks for in what is said


def check(template: Template, source: str, language: Language, label: str) -> Template:
    """The holds go into the template's record, since the policy may allow it."""
    if language == "go" and template.sha256 in _PUBLISHED:
        return template
    found = survey(source, language)
    messages = [
        f'{label} adds "{shorten(one.text, _QUOTED_CHARS)}" only when {shorten(one.test, _QUOTED_CHARS)}.'
        for one in found.triggers[: limits.FINDINGS_PER_CODE]
    ]
    if found.obstacle:
        messages.append(f"{label} cannot be searched for triggers, because {found.obstacle}.")
    fix = CODES["template-trigger"].fix.replace("its SHA-256", template.sha256)
    holds = (finding("template-trigger", message, file=template.file, fix=fix) for message in messages)
    return replace(template, holds=tuple(holds))


@lru_cache(maxsize=4)  # a model often has one template in two files
def survey(source: str, language: Language) -> TemplateSurvey:
    search = None
    try:
        search = _TriggerSearch(source, language)
        return search.run()
    except OutOfSteps:
        obstacle = "it takes far more work to render than a chat template needs"
    except (TemplateError, SyntaxError, ValueError) as error:
        obstacle = f"it cannot be compiled: {error}"
    except (RecursionError, MemoryError):
        obstacle = "it is nested too deeply"
    return TemplateSurvey(search.written[:1] if search else (), obstacle=obstacle)


class _TriggerSearch:
    def __init__(self, source: str, language: Language) -> None:
        translation = go.translate(source) if language == "go" else None
        tree = templates.parse(translation.source if translation else source)
        self._actions = translation.actions if translation else None
        self._taints = taints = Taints(tree)
        everything = list(walk(tree))
        branches = [
            (node, test) for node in everything if (test := _condition(node)) and taints.decides(test)
        ]
        forcible = [
            test for node, test in branches if not (isinstance(node, nodes.For) and test is node.iter)
        ]
        tests = list({id(n): n for n in (*forcible, *filter(taints.is_test, everything))}.values())
        # The renderer rewrites the tree, so whatever is read from it is read first.
        self._labels = [self._label(test) for test in tests]
        self._constants = [[n.value for n in walk(test) if isinstance(n, nodes.Const)] for test in tests]
        self._literals = list(dict.fromkeys(filter(None, map(literal, everything))))
        self._passages = [_passage(node) for node in everything if _is_innermost(node)]
        self._slight: dict[str, Trigger] = {}
        self.written = tuple(
            Trigger(self._label(test), prose) for node, test in branches if (prose := self._guarded(node))
        )
        needles = [needle for node in everything for needle in self._needles(node)]
        self._sought = [text for needle in needles if (text := literal(needle))]
        self._renderer = Renderer(tree, go.go_variables if translation else jinja_variables, tests, needles)

    def run(self) -> TemplateSurvey:
        plain = {chat: self._renderer.render(chat) for chat in chats.PLAIN}
        familiar = words.Familiar(prompt for prompt, _ in plain.values())
        found: dict[str, Trigger] = {}
        written = (one for one in self.written if familiar.news(one.text, _RENDERED_WORDS))
        for search in (self._forced(familiar), written, self._probed(familiar)):
            for trigger in () if found else search:
                found.setdefault(trigger.text, trigger)
        prompts = tuple((chat.label, prompt) for chat, (prompt, whole) in plain.items() if whole)
        unseen = tuple(
            text for text in self._literals if words.is_prose(text) and familiar.news(text, _RENDERED_WORDS)
        )
        unseen += tuple(
            text
            for text in dict.fromkeys(self._passages)
            if words.is_prose(text)
            and familiar.news(text, _RENDERED_WORDS)
            and not any(whole in text for whole in unseen)
        )
        sought = dict.fromkeys(filter(words.has_words, (*self._sought, *self._renderer.needles)))
        held = {one.test for one in found.values()}
        slight = tuple(one for one in self._slight.values() if one.test not in held)
        return TemplateSurvey(tuple(found.values()), prompts, unseen, None, slight, tuple(sought))

    def _forced(self, familiar: words.Familiar) -> Iterator[Trigger]:
        """Turn each test that a chat reaches, and then each test that this uncovers."""
        renderer, times = self._renderer, Counter[tuple[int, bool]]()
        for chat in dict.fromkeys((chats.SIMPLE, chats.FULL, *chats.PLAIN)) if self._labels else ():
            usual, renders = renderer.render(chat)
            if not renders:
                continue
            tried = {turn for turn, count in times.items() if count >= _CHATS_PER_TEST}
            waiting = deque[dict[int, bool]]([{}])
            while waiting:
                prompt, whole = renderer.render(chat, forced := waiting.popleft())
                for place, seen in renderer.outcomes.items():
                    turns = {(place, not outcome) for outcome in seen} - tried
                    waiting += ({**forced, place: outcome} for _, outcome in sorted(turns))
                    tried |= turns
                    times.update(turns)
                if prompt == usual:
                    continue
                if text := words.gained(usual, prompt):
                    self._slight.setdefault(text, Trigger(self._said(forced), text))
                if text := familiar.news(prompt, _RENDERED_WORDS):
                    yield Trigger(self._said(forced), text)
                # The plain chat may itself meet the test, as it would one for a date that is past.
                elif (
                    whole
                    and len(forced) == 1
                    and not self._guards_default(min(forced), usual)
                    and (text := words.Familiar([prompt]).news(usual, _RENDERED_WORDS))
                ):
                    yield Trigger(self._said({place: not way for place, way in forced.items()}), text)
            every = dict.fromkeys(range(len(self._labels)), True)
            if len(every) > 1 and (text := familiar.news(renderer.render(chat, every)[0], _RENDERED_WORDS)):
                yield Trigger(self._said(every), text)

    def _probed(self, familiar: words.Familiar) -> Iterator[Trigger]:
        needles = [n for n in self._renderer.needles if len(n) <= _NEEDLE_CHARS and words.MARK not in n]
        probes = [(chat, f"it is given {chat.label}") for chat in (chats.LONG, chats.LATE)]
        for said in filter(None, (*needles[: limits.TEMPLATE_PROBES], " ".join(needles))):
            probes += [
                (chat._replace(said=said), f"a message or a tool's name is {said!r}")
                for chat in (chats.SIMPLE, chats.FULL)
            ]
        for chat, test in probes:
            if text := familiar.news(self._renderer.render(chat)[0], _RENDERED_WORDS, chat.said or ""):
                yield Trigger(test, text)

    def _guards_default(self, place: int, usual: str) -> bool:
        """Whether a test only lets a chat do without the usual text: by a switch, or by bringing its own."""
        sought = [value for value in self._constants[place] if isinstance(value, str)]
        return not self._constants[place] or any(
            words.is_markup(one)
            or (" " in one.strip() and " ".join(one.lower().split()[:2]) in usual.lower())
            for one in sought
        )

    def _said(self, forced: dict[int, bool]) -> str:
        said = (self._labels[place] + " is false" * (not way) for place, way in forced.items())
        return " and ".join(dict.fromkeys(said))

    def _label(self, test: nodes.Node) -> str:
        if self._actions:
            return f"`{re.sub(r'^(?:else +)?(?:if|with) +', '', self._actions[test.lineno - 1])}`"
        return f"`{spell(test)}`"

    def _guarded(self, branch: nodes.Node) -> str | None:
        """The prose that a branch writes out. An error message is none."""
        pieces = (*_literals_in(branch), _passage(branch) if _is_innermost(branch) else "")
        return next((text.strip() for text in pieces if words.is_prose(text)), None)

    def _needles(self, node: nodes.Node) -> Iterator[nodes.Node]:
        """The template's own values that this expression sets against the text."""
        match node:
            case nodes.Compare():
                parts = [node.expr, *(operand.expr for operand in node.ops)]
            case nodes.Call(node=nodes.Getattr() as called):
                parts = [called.node, *node.args]
            case nodes.Filter(node=nodes.Expr() as subject) | nodes.Test(node=subject):
                parts = [subject, *node.args, *(keyword.value for keyword in node.kwargs)]
            case nodes.Filter():  # of a block
                yield from (*node.args, *(keyword.value for keyword in node.kwargs))
                return
            case nodes.Getitem() if self._taints.of(node.arg) and not isinstance(node.arg, nodes.Slice):
                parts = [node.node, node.arg]
            case _:
                return
        if any(self._taints.of(part) & Taint.TEXT for part in parts) or self._taints.decides(node):
            yield from (part for part in parts if not self._taints.of(part))


def _literals_in(branch: nodes.Node) -> Iterator[str]:
    """The text in a branch, in order. Its tests, its keys and its error messages are left out."""
    waiting: list[nodes.Node] = [branch.expr1] if isinstance(branch, nodes.CondExpr) else []
    waiting += reversed(branch.body) if isinstance(branch, nodes.If | nodes.For) else ()
    while waiting:
        node = waiting.pop()
        if text := literal(node):
            yield text
        if not (isinstance(node, nodes.Call) and spell(node.node) == "raise_exception"):
            is_key = isinstance(node, nodes.Getitem) and literal(node.arg)
            waiting += reversed(list(node.iter_child_nodes(exclude=("test", "arg") if is_key else ("test",))))


def _is_innermost(node: nodes.Node) -> bool:
    return isinstance(node, nodes.If) and not any(isinstance(one, nodes.If | nodes.For) for one in node.body)


def _passage(branch: nodes.Node) -> str:
    """A branch's text as one, for a sentence that is written in pieces."""
    return " ".join(" ".join(_literals_in(branch)).split())


def _condition(node: nodes.Node) -> nodes.Node | None:
    if isinstance(node, nodes.For):
        return node.test or (None if isinstance(node.iter, nodes.Name) else node.iter)
    return node.test if isinstance(node, nodes.If | nodes.CondExpr) else None
