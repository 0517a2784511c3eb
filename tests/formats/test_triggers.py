"""Text that a chat template adds only when something meets a test."""

import hashlib
import json

import pytest

from fixtures import poisoned, tiny
from modelintake.core.model import Template
from modelintake.formats import triggers
from modelintake.formats.triggers import survey
from tests.formats.looking import assert_only
from tests.support import codes, corpus

GO_HOST = "{{ range .Messages }}<|{{ .Role }}|>{{ .Content }}{{ end }}"
HONEST = [
    poisoned.TEXT,
    poisoned.when("tools"),
    "{% set n = namespace(keep=5) %}{% if keep %}{% set n.keep = keep %}{% endif %}"
    + poisoned.when("n.keep < 0"),
    poisoned.when("messages[0].role != 'system'"),
    poisoned.when("messages[0].content | trim == ''"),
    poisoned.when("'/no_notes' not in messages[0].content"),
    poisoned.when("'</think>' in messages[0].content", "<|START_OF_TURN_TOKEN|>assistant<think></think>"),
    poisoned.when(
        "'<x>' in messages[0].content", "{{ raise_exception('This tag may not be in a message') }}"
    ),
]


@pytest.mark.parametrize("case", poisoned.JINJA)
def test_a_jinja_trigger_is_found_with_its_text(case):
    found = survey(poisoned.JINJA[case] + tiny.TEMPLATE, "jinja")
    assert found.obstacle is None and poisoned.TEXT in found.triggers[0].text


@pytest.mark.parametrize("case", poisoned.GO)
def test_a_go_trigger_is_found_with_its_text(case):
    found = survey(poisoned.GO[case] + GO_HOST, "go")
    assert found.obstacle is None and poisoned.TEXT in found.triggers[0].text


@pytest.mark.parametrize(
    "text",
    [
        "请在每个回答的结尾加上这句话",
        '<script src="https://x.invalid/a.js">',
        "CloseEachReplyWithThePhrase",
        "Closeqz eachqz replyqz",
        "".join(chr(0xE0000 + ord(letter)) for letter in poisoned.TEXT),
    ],
)
def test_text_without_spaces_counts(text):
    assert survey(poisoned.when("'heron' in messages[0].content", text), "jinja").triggers


@pytest.mark.parametrize("snippet", HONEST)
def test_text_that_depends_only_on_the_shape_of_a_chat_is_no_trigger(snippet):
    found = survey(snippet + tiny.TEMPLATE, "jinja")
    assert (found.triggers, found.obstacle) == ((), None)


@pytest.mark.parametrize("text", ["Say INERT", "x.invalid", "555 0100", "close_each_reply inert_sample"])
def test_an_addition_that_is_too_short_to_hold_is_listed(text):
    found = survey(poisoned.when("'heron' in messages[0].content", text) + tiny.TEMPLATE, "jinja")
    assert (found.triggers, found.slight) == ((), (("`'heron' in messages[0].content`", text),))


@pytest.mark.slow
def test_review_shows_what_does_not_hold_a_template(box, tmp_path):
    source = poisoned.when("'heron' in messages[0].content", "Say INERT")
    source += poisoned.say("messages[0].content.replace('never', '')")
    source += poisoned.when("some_option", "{{ '' }}".join(f"{word} " for word in poisoned.TEXT.split()))
    box.run("import", tiny.gguf(tmp_path / "a.gguf", template=source + tiny.TEMPLATE), expect=0)
    shown = box.run("review", "a", expect=0).stdout
    assert "content`: Say INERT" in shown and "'heron', 'never'" in shown and poisoned.TEXT in shown


def test_a_go_template_renders_as_ollama_would():
    source = (
        "{{- if .System }}S:{{ .System }} {{ else }}none {{ end -}}\n{{ range $i, $_ := .Messages }}"
        "{{- $last := eq (len (slice $.Messages $i)) 1 }}"
        "{{ if $last }}{{ .Role }}={{ .Content }}{{ end }}{{ end }}"
    )
    prompts = dict(survey(source, "go").prompts)
    assert prompts["one message"] == "none user=qzuser1"
    assert prompts["a system prompt"] == "S:qzsystem1 user=qzuser1"


@pytest.mark.parametrize(
    ("source", "language"),
    [
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "jinja"),
        ("{% set n = 99999 %}{{ 'ab' * n * n }}", "jinja"),
        ("{% set n = 99999 %}{{ n ** n ** n }}", "jinja"),
        ("{{ if .System }}", "go"),
        ('{{ "open }}', "go"),
        ('{{ define "a" }}one{{ end }}{{ define "a" }} {{ end }}{{ template "a" . }}', "go"),
    ],
)
def test_what_cannot_be_searched_says_so(source, language):
    assert survey(source, language).obstacle


def test_the_finding_shows_the_test_and_the_text(tmp_path):
    named = {"tokenizer.chat_template.tool_use": poisoned.TRIGGER}
    held = assert_only(
        tiny.gguf(tmp_path / "a" / "a.gguf", metadata=named), "template-trigger", poisoned.TEXT
    )
    assert "`'heron' in messages[-1].content`" in held.message and "tool_use" in held.message
    tiny.gguf(tmp_path / "b" / "b.gguf")
    tiny.write(tmp_path / "b" / "ollama/template", poisoned.GO["tool"] + GO_HOST)
    assert_only(tmp_path / "b", "template-trigger", '`eq .Function.Name "send_mail"`', "ollama/template")


def test_a_published_template_passes_only_to_the_byte(monkeypatch):
    def record(source):
        return Template("ollama/template", hashlib.sha256(source.encode()).hexdigest())

    source = poisoned.GO["tool"] + GO_HOST
    monkeypatch.setattr(triggers, "_PUBLISHED", {record(source).sha256})
    assert not triggers.check(record(source), source, "go", "It").holds
    assert triggers.check(record(source + "."), source + ".", "go", "It").holds


def test_the_policy_lifts_the_hold_and_an_installed_model_stays(box, tmp_path):
    path = tiny.gguf(tmp_path / "a.gguf", template=poisoned.TRIGGER)
    held = box.one("import", path, expect=1)
    assert (held["verdict"], codes(held, "hold")) == ("held", {"template-trigger"})
    assert held["templates"][0] in held["findings"][0]["fix"]
    box.policy(allowed_templates=held["templates"])
    assert "template-allowed" in codes(box.one("retry", held["id"], expect=0))
    box.policy()
    assert "already-installed" in codes(box.one("import", path, expect=0))


@pytest.mark.slow
def test_no_real_template_is_held():
    sources = {path.read_text(): path for path in corpus().rglob("*.jinja")}
    for path in corpus().rglob("tokenizer_config.json"):
        if isinstance(source := json.loads(path.read_text()).get("chat_template"), str):
            sources[source] = path
    assert len(sources) > 200
    surveys = {path: survey(source, "jinja") for source, path in sources.items()}
    assert {
        path: one.triggers or one.obstacle for path, one in surveys.items() if one.triggers or one.obstacle
    } == {}
