import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelintake.core import limits
from modelintake.core.errors import PolicyError
from modelintake.core.evidence import Level
from modelintake.policy.load import load_policy, parse_policy, preset
from modelintake.policy.schema import Policy


def parsed(body):
    return parse_policy(f"version: 1\n{body}")


def problems(body):
    with pytest.raises(PolicyError) as caught:
        parsed(body)
    return caught.value.problems


def test_the_default_preset_spells_out_the_defaults():
    assert load_policy(preset("default")) == Policy(version=1)


def test_strict_and_lab():
    strict, lab = load_policy(preset("strict")), load_policy(preset("lab"))
    assert (strict.require, strict.approvals, strict.trial.mode) == (Level.SIGNED, False, "required")
    assert lab == Policy(version=1, require=Level.CHECKSUM)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: f"---\n\n{text.replace(chr(10), '  ' + chr(10) * 2)}".encode(),
        lambda text: f"# Gepr\xfcft\n{text}".encode("cp1252"),
        lambda text: text.rstrip().encode(),
    ],
)
def test_any_editor_gives_the_same_policy(tmp_path, save):
    (tmp_path / "policy.yaml").write_bytes(save(preset("strict").read_text()))
    assert load_policy(tmp_path / "policy.yaml") == load_policy(preset("strict"))


@pytest.mark.parametrize(
    ("typed", "size"),
    [("20GB", 20 * 10**9), ("20 GiB", 20 * 2**30), ("20 gb", 20 * 10**9), ("1.5 TB", 15 * 10**11), ("7", 7)],
)
def test_sizes(typed, size):
    assert parsed(f"max_model_size: {typed}").max_model_size == size


def test_values_mean_what_was_typed():
    policy = parsed(
        "Require: Signed\napprovals: no\ntrial: {mode: off, timeout: 2 min}\nusb: {serials: [0042, 1e10]}\n"
        f"formats: GGUF\nallowed_templates: [{'AB' * 32}]\nlicenses:\n  allow:\n"
    )
    assert (policy.require, policy.approvals, policy.trial.mode) == (Level.SIGNED, False, "off")
    assert (policy.trial.timeout, policy.usb.serials, policy.formats) == (120, ("0042", "1e10"), ("gguf",))
    assert (policy.allowed_templates, policy.licenses.allow) == (("ab" * 32,), ())


def test_a_source_may_ask_for_other_evidence():
    policy = parsed("require: checksum\nusb: {require: signed}")
    assert [policy.required(kind) for kind in ("usb", "drop", "import")] == ["signed", "checksum", "checksum"]


def test_every_problem_comes_at_once_with_its_line():
    found = problems("requier: signed\nformats: [onnx]\nusb:\n  enabled: true\n  enabled: false")
    assert len(found) == 3
    assert "line 2" in found[0] and "Did you mean `require`?" in found[0]
    assert "line 3" in found[1] and "safetensors or gguf" in found[1]
    assert "line 6" in found[2] and "already set at line 5" in found[2]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("usb:\n\tenabled: true", "indent with spaces"),
        ("signers: {a: {names: [*]}}", "needs quotes"),
        ("max_model_size: big", "a size such as"),
        ("max_model_size: 1,5 TB", "a size such as"),
        ("require:", "needs a single value"),
        ("licenses: {allow: 'mit, bsd'}", "is a list"),
        ("on_verdict: beep -f 440", "is a list"),
        ("drop: {folders: [relative]}", "full path"),
        ("trial: {prompts: [{prompt: a, expect: '('}]}", "regular expression"),
        ("trial: {prompts: [{prompt: a}]}", "`trial.prompts.expect` is missing"),
        ("runtimes: [{kind: vllm}]", "llama-server or hub-cache"),
        ("runtimes: [{kind: ollama, url: 'http://192.0.2.1:11434'}]", "on this machine"),
        ("runtimes: [{kind: ollama, url: 'http://127.0.0.1.example.org'}]", "on this machine"),
        ("runtimes: [{kind: ollama, dir: /srv}]", "takes no `dir`"),
        ("a: " + "[" * 5000, "not valid YAML"),
        ("---\nrequire: none", "not valid YAML"),
    ],
)
def test_a_mistake_is_named(body, words):
    assert words in problems(body)[0]


@pytest.mark.parametrize("text", ["", "require: none", "version: 2", "- version: 1"])
def test_the_version_is_needed(text):
    with pytest.raises(PolicyError, match="line 1"):
        parse_policy(text)


def test_a_file_past_the_limit(tmp_path):
    (tmp_path / "policy.yaml").write_text("version: 1\n" + "#" * limits.POLICY_BYTES)
    with pytest.raises(PolicyError, match="larger than"):
        load_policy(tmp_path / "policy.yaml")


@given(st.integers(0, 3000), st.integers(0, 20), st.text("{}[]:,-*&!|>'\"#\n\t a1\x00\x1b", max_size=6))
def test_a_slip_of_the_keyboard_gives_a_policy_or_a_line_number(start, length, typed):
    text = preset("default").read_text()
    try:
        assert parse_policy(text[:start] + typed + text[start + length :]).version == 1
    except PolicyError as error:
        assert all(": line " in problem and problem.isprintable() for problem in error.problems)
