"""The manual agrees with the code."""

import re
import shlex

import click
import msgspec
import pytest

from docs.generate import PAGES
from modelintake.cli import cli
from modelintake.core import limits
from modelintake.packing.lists.entries import parse_list
from modelintake.policy.load import parse_policy
from modelintake.policy.schema import Policy
from tests.support import PROJECT

MANUAL = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES)
def test_a_generated_page_is_current(page):
    assert (PROJECT / "docs" / page).read_text() == PAGES[page](), "run `make docs`"


def test_every_limit_is_listed_and_used():
    source = "".join(path.read_text() for path in (PROJECT / "daemon").rglob("*.py"))
    for name in {name for name in vars(limits) if name.isupper()} - {"KIB", "MIB", "GIB"}:
        assert f"`{name}`" in PAGES["limits.md"]() and f"limits.{name}" in source, name


def test_every_policy_key_is_explained():
    page = (PROJECT / "docs" / "policy.md").read_text()
    assert [field.name for field in msgspec.structs.fields(Policy) if f"`{field.name}" not in page] == []


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_policies_and_commands_are_real(page):
    content = page.read_text()
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", content):
        assert (page.parent / target).exists(), target
    for example in re.findall(r"```yaml\n(.*?)```", content, re.DOTALL):
        if example.startswith("models:"):
            parse_list(example, page.name)
        else:
            parse_policy(example if "version:" in example else f"version: 1\n{example}")
    for line in re.findall(r"^(?:\$ )?(?:sudo )?modelintake ([^|>#\n]+)", content.replace("\\\n", ""), re.M):
        command = cli
        for word in shlex.split(re.sub(r"--root \S+", "", line)):
            if word.startswith("--") and word != "--help":
                assert any(word.partition("=")[0] in option.opts for option in command.params), line
            elif isinstance(command, click.Group) and not word.startswith("-"):
                command = command.get_command(click.Context(command), word)
                assert command, line


def test_the_readme_lists_every_page():
    assert [page.name for page in MANUAL[1:] if f"docs/{page.name}" not in MANUAL[0].read_text()] == []
