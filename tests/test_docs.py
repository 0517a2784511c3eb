"""The manual agrees with the code."""

import os
import re
import shlex
import subprocess

import click
import pytest

from docs.generate import FILES
from fixtures import tiny
from modelintake.cli import cli
from modelintake.core import limits
from modelintake.core.codes import CODES
from modelintake.packing.lists.entries import parse_list
from modelintake.policy.load import parse_policy
from tests.manual import blocks, manual, policies
from tests.support import COMMAND, PROJECT, codes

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
    for example in blocks(content, "yaml"):
        if example.startswith("models:"):
            parse_list(example, page.name)
    for example in policies(page):
        parse_policy(example)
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


def test_troubleshooting_quotes_what_the_product_says():
    source = "".join(path.read_text() for path in (PROJECT / "daemon").rglob("*.py"))
    page = (PROJECT / "docs" / "troubleshooting.md").read_text()
    named = re.findall(r"(?m)^\| `([a-z-]+)`(?:, `([a-z-]+)`)? \|", page)
    assert len(named) > 10 and {code for pair in named for code in pair if code} <= CODES.keys()
    assert (quoted := re.findall(r"(?m)^\| `([\w ,]{25,})` \|", page))
    assert [words for words in quoted if words not in source] == []


@pytest.mark.slow
@pytest.mark.parametrize("revokes_first", [False, True])
def test_the_runbook_replaces_a_stolen_key(box, signer, stick, tmp_path, revokes_first):
    def step(heading):
        env = {"MODELINTAKE_ROOT": str(box.root), "MODELINTAKE_PASSPHRASE": "for the test"}
        env["PATH"] = f"{os.path.dirname(COMMAND)}:{os.environ['PATH']}"
        script = 'sudo() { "$@"; }\n' + manual(heading, "runbook")
        return subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, env=os.environ | env, text=True)

    box.policy(require="signed")
    model = tiny.safetensors(tmp_path / "downloads" / "assistant")
    before = box.one("import", signer.pack(model, stick / "assistant", "--name", "acme/assistant"), expect=0)
    forged = tiny.safetensors(tmp_path / "forged", seed=1)
    forged = signer.pack(forged, tmp_path / "thief", "--name", "acme/assistant", "--serial", 2**40)
    if revokes_first:
        box.run("import", forged, expect=0)
        assert len(box.results("list", "--signer", signer.public, "--all")) == 2
        assert "It would withdraw acme/assistant" in step("Revoke the old key")
        assert box.results("list") == []
        step("Add a new key")
        step("Deliver again")
    else:
        for heading in ("Stop the old key", "Add a new key", "Deliver again", "Revoke the old key"):
            said = step(heading)
            served = box.one("list")
            assert (served["path"], served["registered"]) == (before["path"], before["registered"]), heading
            assert "signer-retired" in codes(box.one("check", forged, expect=1)) or "Revoke" in heading
        assert "No model would be withdrawn" in said

    keys = {key["state"]: key["fingerprint"] for key in box.json("trust", "list")["keys"]}
    after = box.one("list")
    assert (after["digest"], after["key"], keys["revoked"]) == (
        before["digest"],
        keys["active"],
        before["key"],
    )
    assert after["registered"] and "revoked" in codes(box.one("import", forged, expect=1))
