"""Chat templates. The bad ones only name what an escape would reach for, and are never rendered."""

import pytest

from fixtures import broken, tiny
from tests.formats.looking import assert_clean, assert_only, problems
from tests.support import corpus

BAD = broken.UNSAFE_TEMPLATE
UNSAFE = [
    "{% if %}",
    "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}",
    "{% import 'a' as a %}",
    "{% from 'a' import b %}",
    "{% include 'a' %}",
    "{% extends 'a' %}",
    BAD,
    "{{ messages.gi_frame }}",
    "{{ messages.mro }}",
    "{{ messages['__class__'] }}",
    "{% set key = '\\x5f\\x5fglobals\\x5f\\x5f' %}",
    "{{ messages|attr('role') }}",
    "{{ messages|map('attr', 'role')|list }}",
    "{{ messages|map(name)|list }}",
    "{{ messages|map(attribute='a._b')|list }}",
    "{{ messages|selectattr('__x')|list }}",
    "{{ messages|sort(**options) }}",
    "{{ messages|map(*options)|list }}",
    *(
        f"{{{{ messages|{name}(attribute='_x') }}}}"
        for name in ("groupby", "sum", "join", "unique", "min", "max", "sort")
    ),
    "{{ messages|rejectattr('_x')|list }}",
    "{{ messages['_' ~ '_x'] }}",
    "{% set a = '_' * 2 %}{% set b = a + 'x' %}{{ messages[b] }}",
    "{{ messages[['_', 'x']|join] }}",
    "{{ messages['x__'|reverse] }}",
    "{{ messages['%sx' % '_'] }}",
    "{{ messages['{}x'.format('_')] }}",
    "{{ messages['ax'|replace('a', '_')] }}",
    "{{ messages['a_x'[1:]] }}",
    "{{ '{a[0]}'.format_map(messages) }}",
    "{{ messages[0].content.format(messages) }}",
    "{{ '{0.x}'.format(messages) }}",
    "{{ self }}",
    "{{ lipsum }}",
    "{{ cycler }}",
    "{{ joiner }}",
    "{{ __x }}",
    "{{ range.x }}",
    "{% set f = messages %}{{ f() }}",
    "{{ messages[0]() }}",
    "{{ messages.popen() }}",
    "{% for i in range(100001) %}{% endfor %}",
    "{{ 'a' * 100001 }}",
    "{% generation %}" + BAD + "{% endgeneration %}",
]
NOTED = [
    "{{ messages._x }}",
    "{{ messages|map(attribute=name)|list }}",
    "{{ messages['ro' ~ 'le'] }}",
    "{{ unheard_of() }}",
    "{% macro f() %}{% endmacro %}{% set all = [f] %}{{ all[0]() }}",
    "{{ messages|from_json }}",
    "{{ 2 ** 3 }}",
    "{{ count * 100001 }}",
]
ORDINARY = [
    "{{ unknown }} import os system eval __ {{ messages[key] }}",
    "{% for m in messages %}{% break %}{% endfor %}{% generation %}a{% endgeneration %}",
    "{{ '{} {}'.format(1, 2) }}{{ messages[0].content.strip().split('a') }}",
    "{% macro f(x) %}{{ x }}{% endmacro %}{{ f(range(3)) }}{% set ns = namespace(a=1) %}{{ ns.a }}",
]


@pytest.mark.parametrize("template", UNSAFE, ids=lambda text: text[:60])
def test_unsafe(tmp_path, template):
    assert {item.code for item in problems(tiny.gguf(tmp_path / "a.gguf", template=template))} == {
        "unsafe-template"
    }


@pytest.mark.parametrize("template", NOTED)
def test_only_a_note(tmp_path, template):
    assert_only(tiny.gguf(tmp_path / "a.gguf", template=template), "unusual-template")


@pytest.mark.parametrize("template", ORDINARY)
def test_ordinary(tmp_path, template):
    assert_clean(tiny.gguf(tmp_path / "a.gguf", template=template))


@pytest.mark.parametrize(
    "files",
    [
        {"chat_template.jinja": BAD},
        {"additional_chat_templates/tools.jinja": BAD},
        {"chat_template.json": {"chat_template": BAD}},
        {"processor_config.json": {"chat_template": [{"name": "a", "template": BAD}]}},
        {"tokenizer_config.json": {"chat_template": {"a": "fine", "b": BAD}}},
    ],
    ids=lambda files: next(iter(files)),
)
def test_every_place_in_a_folder(tmp_path, files):
    assert_only(tiny.safetensors(tmp_path, files=files), "unsafe-template", file=next(iter(files)))


def test_a_named_template_in_a_gguf_file(tmp_path):
    assert_only(
        tiny.gguf(tmp_path / "a.gguf", metadata={"tokenizer.chat_template.rag": BAD}), "unsafe-template"
    )


def test_real_templates(tmp_path):
    templates = list(corpus("templates").iterdir())
    assert len(templates) == 97
    for path in templates:
        assert problems(tiny.gguf(tmp_path / "a.gguf", template=path.read_bytes())) == [], path.name
