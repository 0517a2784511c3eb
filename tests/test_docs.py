"""The manual agrees with the code."""

import re
import shlex

import click
import pytest

from docs.generate import FILES
from modelintake.cli import cli
from modelintake.core import limits
from modelintake.packing.lists.entries import parse_list
from modelintake.policy.load import parse_policy
from tests.support import PROJECT

MANUAL = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


@pytest.mark.parametrize("name", FILES)
def test_a_generated_file_is_current(name):
    assert (PROJECT / name).read_text() == FILES[name](), "run `make docs`"


def test_every_limit_is_listed_and_used():
    source = "".join(path.read_text() for path in (PROJECT / "daemon").rglob("*.py"))
    for name in {name for name in vars(limits) if name.isupper()} - {"KIB", "MIB", "GIB"}:
        assert f"`{name}`" in FILES["docs/limits.md"]() and f"limits.{name}" in source, name


def test_every_metric_is_explained(box):
    box.run("verify", expect=0)
    names = {one["name"].removeprefix("modelintake_") for one in box.json("metrics")["metrics"]}
    page = (PROJECT / "docs" / "audit.md").read_text()
    assert len(names) > 5 and [name for name in names if not re.search(rf"`{name}[`{{]", page)] == []


def anchors(page):
    headings = re.findall(r"^#+ (.+)", re.sub(r"(?s)```.*?```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_policies_and_commands_are_real(page):
    content = page.read_text()
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", content):
        assert (linked := page.parent / target if target else page).exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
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
