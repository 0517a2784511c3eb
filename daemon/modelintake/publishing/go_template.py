"""A Go template for Ollama, worked out from what a Jinja chat template makes of sample chats.

Ollama picks a template when it creates a model, and not when it pulls one. Only for the confined child.
"""

import json
import re
from collections.abc import Callable

from jinja2.sandbox import ImmutableSandboxedEnvironment

Render = Callable[..., str]

_SAMPLE = re.compile(r"Sample(?:System|User|Assistant)\d")
_SYSTEM, _USERS, _ANSWERS = "SampleSystem1", [f"SampleUser{n}" for n in (1, 2, 3)], ["SampleAssistant1"] * 2
_LONG = (_USERS[0], _ANSWERS[0], _USERS[1], _ANSWERS[1], _USERS[2])


def from_jinja(source: str, end_token: str) -> str | None:
    """None unless it gives the same text for chats of one, two and three turns. It has no tools."""
    try:
        render = _renderer(source, end_token)
        opening, last = _SAMPLE.split(render(_USERS[0]))
        _, asked, answered, _ = _SAMPLE.split(render(*_LONG[:3]))
        rest = asked.join([_USERS[0], _ANSWERS[0]]) + answered + _USERS[1]
        if render(*_LONG[:3]) != opening + rest + last:
            return None
        rest += asked + _ANSWERS[1] + answered + _USERS[2]
        if render(*_LONG) != opening + rest + last:
            return None
    except Exception:  # a template may raise anything
        return None
    try:
        before, after, _ = _SAMPLE.split(render(_SYSTEM, _USERS[0]))
    except Exception:  # it has no system role, so that text opens the first turn
        before, after = opening, "\n\n"
    return (
        f"{{{{ if .System }}}}{_text(before)}{{{{ .System }}}}{_text(after)}"
        f"{{{{ else }}}}{_text(opening)}{{{{ end }}}}"
        "{{ range $i, $message := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}"
        '{{ if eq .Role "assistant" }}{{ .Content }}'
        f"{{{{ if not $last }}}}{_text(answered)}{{{{ end }}}}"
        '{{ else if ne .Role "system" }}{{ .Content }}'
        f"{{{{ if $last }}}}{_text(last)}{{{{ else }}}}{_text(asked)}{{{{ end }}}}"
        "{{ end }}{{ end }}"
    )


def _renderer(source: str, end_token: str) -> Render:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    template = environment.from_string(re.sub(r"\{%-?\s*(?:end)?generation\s*-?%\}", "", source))

    def render(*contents: str) -> str:
        messages = [{"role": text[len("Sample") : -1].lower(), "content": text} for text in contents]
        # The tokenizer adds the start token.
        return template.render(
            messages=messages, add_generation_prompt=True, bos_token="", eos_token=end_token
        )

    return render


def _text(literal: str) -> str:
    """As a quoted string, so that nothing in it is taken for an action."""
    return f"{{{{ {json.dumps(literal, ensure_ascii=False)} }}}}" if literal else ""
