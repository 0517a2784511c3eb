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
    "{% macro f() %}{% endmacro %}{% set all = [f] + messages %}{{ all[1]() }}",
    "{% macro f() %}{% endmacro %}{% set all = [f] %}{{ all.append(messages) }}{{ all[1]() }}",
    "{{ messages.popen() }}",
    "{% for i in range(100001) %}{% endfor %}",
    "{{ 'a' * 100001 }}",
    "{% generation %}" + BAD + "{% endgeneration %}",
]
# Each gets hold of an underscore, or of a whole name, with no literal that shows it.
UNDERSCORES = [
    "dict(_=0)|list|first",
    "dict(a_b=0)|string",
    "namespace(a_b=0)|string",
    "messages|map('string')|string",
    "messages|tojson",
    "messages|trim",
    "messages|pprint",
    "('%' ~ 'c') % 95",
    "'%c'|format(95)",
    "'{:c}'.format(95)",
    "'a'.translate({97: 95})",
    "'&#95;'|striptags",
    "strftime_now('%c')",
    "bos_token",
]
UNSAFE += [f"{{% set u = ({source})[0] %}}{{{{ messages[u + u + role + u + u] }}}}" for source in UNDERSCORES]
KEY = "('_' * 2 ~ 'x')"
# Each carries a built name to a subscript by another way.
UNSAFE += [
    template.replace("KEY", KEY)
    for template in (
        "{{ messages[dict(__init__=0)|list|last] }}",
        "{{ messages[dict(gi_frame=0)|first] }}",
        "{{ messages[dict(a__x=0)|first|trim('a')] }}",
        "{% for k in dict(mro=0) %}{{ messages[k] }}{% endfor %}",
        "{{ messages|map(attribute=dict(_x=0)|first)|list }}",
        "{{ messages|map(attribute='a.' ~ name)|list }}",
        "{{ messages['gi' ~ '_' ~ name] }}",
        "{{ messages['MRO'|lower] }}",
        "{{ messages[('a' ~ KEY)[1:]] }}",
        "{{ messages[('a.' ~ KEY).split('.')|last] }}",
        "{{ messages[nothing or KEY] }}",
        "{{ messages[nothing|default(KEY)] }}",
        "{{ messages[['_', '_x']|map('upper')|join] }}",
        "{% set d = {} %}{{ d.update(gi_frame=0) }}{{ messages[d|first] }}",
        "{% set a = [] %}{% set b = a %}{{ b.append(KEY) }}{{ messages[a[0]] }}",
        "{% set n = namespace(a=[]) %}{{ n.a.append(KEY) }}{{ messages[n.a[0]] }}",
        "{% set n = namespace(a=KEY) %}{% set k = 'a' %}{{ messages[n[k]] }}",
        "{% set n = namespace() %}{% set m = n %}{% set m.a = KEY %}{{ messages[n.a] }}",
        "{% set n = namespace({'a': KEY}) %}{{ messages[n.a] }}",
        "{% set n = namespace(a=KEY) %}{{ messages[[n]|map(attribute='a')|first] }}",
        "{% set n = namespace(count=''.join) %}{{ messages[n.count(['_', '_x'])] }}",
        "{% macro f(gi_frame) %}{% endmacro %}{{ messages[f.arguments[0]] }}",
        "{% macro f() %}{{ messages[kwargs|first] }}{% endmacro %}{{ f(gi_frame=0) }}",
        "{% macro f() %}{{ messages[varargs[0]] }}{% endmacro %}{{ f(KEY) }}",
        "{% macro f(k) %}{{ messages[k] }}{% endmacro %}{{ f(*[KEY]) }}",
        "{% macro f(k) %}{{ messages[k] }}{% endmacro %}{% set all = [f] %}{{ all[0](KEY) }}",
        "{% macro f(k) %}{{ messages[k] }}{% endmacro %}{{ f(KEY) }}{% macro f(j) %}{% endmacro %}",
        "{% macro f() %}{{ caller(KEY) }}{% endmacro %}{% call(k) f() %}{{ messages[k] }}{% endcall %}",
        "{% macro f() %}{{ messages[caller()] }}{% endmacro %}{% call f() %}__x{% endcall %}",
        "{% set k %}{% filter reverse %}x__{% endfilter %}{% endset %}{{ messages[k] }}",
        "{% for k in [KEY, 0] %}{{ messages[loop.previtem] }}{% endfor %}",
        "{% for k in [0] recursive %}{{ messages[k] }}{{ loop([KEY]) if k == 0 }}{% endfor %}",
        "{% for k in [0] %}{{ messages[loop.cycle(KEY)] }}{% endfor %}",
    )
]
TABLE = "{% set table = {'en': 1} %}{% set got = table[code ~ region] %}"
# Each is one step beyond a lookup, a sort or a reused variable that passes.
UNSAFE += [
    TABLE + "{{ got.get('a') }}",
    TABLE + "{% set table = got %}{{ table.get('a') }}",
    TABLE + "{{ {'strip': got}.strip() }}{{ got.strip() }}",
    TABLE + "{% set n = namespace(strip=got) %}{{ n.strip() }}",
    TABLE + "{{ dict([('strip', got)]).strip() }}",
    TABLE + "{{ got['_' ~ code] }}",
    "{% set table = {'a': 1} %}{{ table['_' * 2 ~ code] }}",
    "{% set table = {'a': 1} %}{{ table[dict(__init__=0)|first] }}",
    "{% set a = dict(_order=1) %}{{ messages|map(attribute='_order')|list }}",
    "{% set a = dict(__x=1) %}{{ messages|sort(attribute='__x') }}",
    "{% set loop = messages %}{{ messages|map(attribute='c' ~ loop.index)|list }}",
    f"{{{{ messages[code|int({KEY})] }}}}",
    f"{{% set k = 'a' %}}{{% if tools %}}{{% set k = {KEY} %}}{{% endif %}}{{{{ messages[k] }}}}",
    f"{{% set k = 'a' %}}{{% macro f() %}}{{{{ messages[k] }}}}{{% endmacro %}}{{% set k = {KEY} %}}",
]
GUARDED = (
    "{% set table = {'a': 1} %}{% set k = a ~ b %}{{ messages.get('a') }}{% if k in table %}@{% endif %}"
)
UNSAFE += [GUARDED.replace("@", use) for use in ("{{ table[k].get('a') }}", "{{ table[k ~ k] }}")]
NOTED = [
    GUARDED.replace("@", "{{ table[k] }}"),
    TABLE + "{{ got.strip() }}{{ table.get('a') }}",
    "{% for m in messages %}{{ tools|map(attribute='c' ~ loop.index0)|list }}{% endfor %}",
    "{% macro f() %}{% endmacro %}{% set all = [] %}{% set all = all + [f] %}{{ all[0](*[]) }}",
    "{{ messages['tool_' ~ name] }}{{ messages[role ~ '_content'] }}{{ messages['key_%d' % 1] }}",
    "{{ tools[name|replace('functions.', '')] }}{{ tools[group ~ '.' ~ name] }}",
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
    "{% for m in (messages + [{'a': messages[0].content}])|sort(attribute='role') %}"
    "{% if m.get('schema') %}You must keep to this schema in your reply.{% endif %}{% endfor %}",
    "{% set calls = [dict(_order=2), dict(_order=1)] %}{{ calls|sort(attribute='_order') }}",
    "{% for k in [a ~ b] %}{{ k }}{% endfor %}{% for k in ['role'] %}{{ messages[0][k] }}{% endfor %}",
    "{% for k in ['tool_calls', 'role'] + extra %}{{ messages[0][k] }}{% endfor %}",
    "{% set names = dict(tool_call='a') %}{% for k in names %}{{ names[k] }}{% endfor %}",
    "{{ roles[messages[0].role|lower|trim] }}{{ ids[call.id|string] }}{{ tools[name.split('.')[-1]] }}",
    "{% set n = namespace(i=0, s='') %}{% set n.s = n.s ~ bos_token %}{{ messages[n.i + 1] }}",
    "{% for m in messages[1:] %}{{ messages[loop.index0 - 1] }}{{ turns[loop.index % 2] }}{% endfor %}",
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


@pytest.mark.slow
def test_real_templates(tmp_path):
    templates = list(corpus("templates").iterdir())
    assert len(templates) == 97
    for path in templates:
        assert problems(tiny.gguf(tmp_path / "a.gguf", template=path.read_bytes())) == [], path.name


@pytest.mark.slow
def test_the_templates_of_real_models():
    real = corpus("real")
    files = [*real.rglob("*.jinja"), *real.rglob("tokenizer_config.json"), *real.rglob("chat_template.json")]
    right = dict(line.split("\t") for line in (real / "expected.tsv").read_text().splitlines())
    assert len(files) > 200
    for path in files:
        if right.get("/".join(path.relative_to(real).parts[:2])) == "accepted":
            codes = {item.code for item in problems(path)}
            assert not codes & {"unsafe-template", "unsafe-path", "pickle"}, path
