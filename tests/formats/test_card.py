"""A card that cannot be read is not a card with no licence."""

import pytest
from huggingface_hub import metadata_load

from fixtures import tiny
from modelintake.core import limits
from tests.formats.looking import look, problems

CARD = "---\nlanguage: en\nlicense: gpl-3.0\n---\n# A model\n"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 900\n"


def with_card(folder, content, name="README.md"):
    return look(tiny.safetensors(folder, files={name: content}))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("---\nlicense:\tgpl-3.0\n---\n", "its front matter is not valid YAML (a tab at line 2)"),
        ("\r\n---\r\na: b\r\nlicense:\tgpl-3.0\r\n---\r\n", "(a tab at line 4)"),
        ("---\nlicense: 'gpl-3.0\n---\n", "not valid YAML"),
        ("---\nlicense: [&a mit, &a gpl-3.0]\n---\n", "not valid YAML"),
        ("---\nlicense: mit\n%YAML 1.3\n!a b\n---\n", "not valid YAML"),
        ("---\nlicense: *absent\n---\n", "not valid YAML"),
        ("---\nlicense: gpl\x1b-3.0\n---\n", "a control character at line 2"),
        ('---\nlicense: "\\UFFFFFFFF"\n---\n', "not valid YAML"),
        ("---\nlicense: " + "[" * 600 + "\n---\n", "nested too deeply"),
        ("---\nlicense:gpl-3.0\n---\n", "`key: value`"),
        ("---\nlicense: {name: gpl-3.0}\n---\n", "neither a name nor a list of names (line 2)"),
        ("---\nlicense: !!binary Z3Bs\n---\n", "neither a name"),
        ("---\nlicense: [" + "mit, " * limits.CARD_LICENSES + "gpl-3.0]\n---\n", "more than 64 licences"),
        ("---\nlicense: gpl-3.0\n# A model\n", "no closing `---`"),
        ("---\n#" + "a" * limits.CARD_HEADER_BYTES + CARD[3:], "does not end in the first"),
        ("\n" * limits.CARD_HEADER_BYTES + CARD, "does not end in the first"),
        *((CARD.encode(name), "it is UTF-16") for name in ("utf-16", "utf-16-le", "utf-16-be")),
        (CARD.encode("utf-32"), "it is UTF-32"),
        (CARD.encode() + b"caf\xe9", "the byte 0xe9 at line 6"),
        (CARD + "\0", "a NUL at line 6"),
        (POINTER, "failed download"),
        ("<!DOCTYPE html><p>A model</p>", "web page"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_unreadable(tmp_path, content, cause):
    found = with_card(tmp_path, content)
    assert found.card == "README.md"
    assert cause in found.card_problem
    assert problems(tmp_path) == []


@pytest.mark.parametrize(
    "content",
    [
        CARD,
        "\ufeff\n" + CARD,
        CARD.replace("\n", "\r\n"),
        CARD.replace("\n", "\r"),
        CARD + "a" * limits.CARD_HEADER_BYTES,
        "---\n{license: gpl-3.0}\n---",
        "---\n  language: en\n  license: gpl-3.0\n---\n",
        '---\n"\\x6cicense": gpl-3.0\n---\n',
        "---\n? license\n: gpl-3.0\n---\n",
        "---\na: &name gpl-3.0\nlicense: *name\n---\n",
        "---\na: &shared {license: gpl-3.0}\n<<: *shared\n---\n",
        "---\nlicense:\n#" + "a" * limits.CARD_ENTRY_CHARS + "\n  gpl-3.0\n---\n",
        "---\n" + "license:\n" * 20 + "license: gpl-3.0\n---\n",
    ],
    ids=lambda value: repr(value[:30]),
)
def test_the_licence_that_the_hub_client_reads(tmp_path, content):
    found = with_card(tmp_path, content)
    assert metadata_load(tmp_path / "README.md")["license"] == "gpl-3.0"
    assert (found.licenses, found.license_file, found.card_problem) == (("gpl-3.0",), "README.md", None)


@pytest.mark.parametrize(
    "content",
    [
        "",
        "# A model\nlicense: none\n",
        "---\n---\n",
        "---\nlanguage: en\n---\n",
        "---\nlicense:\nlicense_name: null\n---\n",
        "---\n# A model\nSee the LICENSE file.\n",
        "---\n**A model**\n\n---\n",
        "---\ndatasets:\n- license: gpl-3.0\n---\n",
    ],
    ids=repr,
)
def test_no_licence_is_no_problem(tmp_path, content):
    found = with_card(tmp_path, content)
    assert (found.card, found.card_problem, found.licenses) == ("README.md", None, ())


def test_no_card(tmp_path):
    found = with_card(tmp_path, CARD.encode("utf-16"), "NOTICE.md")
    assert (found.card, found.card_problem) == (None, None)


@pytest.mark.parametrize("name", ["README.MD", "readme.md"])
def test_the_name_in_any_case(tmp_path, name):
    assert with_card(tmp_path, CARD, name).licenses == ("gpl-3.0",)
    found = with_card(tmp_path, CARD.encode("utf-16"), name)
    assert (found.card, found.card_problem) == (name, "it is UTF-16, not UTF-8")


def test_a_sound_card_does_not_hide_a_broken_one(tmp_path):
    found = look(tiny.safetensors(tmp_path, files={"README.md": CARD, "readme.md": b"\xff"}))
    assert found.card == "readme.md" and found.card_problem


def test_a_sound_licence_in_broken_front_matter_still_counts(tmp_path):
    found = with_card(tmp_path, "---\nlicense: gpl-3.0\ntags: [a\n---\n")
    assert found.licenses == ("gpl-3.0",) and found.card_problem


def test_beside_a_gguf_file(tmp_path):
    tiny.gguf(tmp_path / "a.gguf")
    tiny.write(tmp_path / "README.md", CARD.encode("utf-16"))
    assert look(tmp_path).card_problem == "it is UTF-16, not UTF-8"
