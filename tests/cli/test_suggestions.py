"""Every command that a message can suggest, wherever in the source it is worded, runs as it is typed."""

import ast
import re
import shlex
import shutil

import click
import pytest

from fixtures import tiny
from modelintake.cli import cli
from modelintake.core.codes import CODES
from tests.support import PROJECT, Box, Signer

SOURCE = PROJECT / "daemon" / "modelintake"
COMPUTED = "{}"
# What the admin puts in the place of a word in capitals. Each value that the message computes is a name.
WORDS = {
    "ID": "2",
    "NAME": "other",
    "ORG/NAME": "acme/other",
    "NAME:vision": "fine:vision",
    "OLD": "fine",
    "NEW": "finer",
    "OTHER": "another",
    "DIR": "elsewhere",
    "TEXT": "checked",
    "A": "1",
    "B": "2",
    "ORIGINAL": "1",
    "SOURCE": "new.gguf",
    "PATH": "new.gguf",
    "MMPROJ": "new.gguf",
    "OUT": "out",
    "KEY": "it-team.key",
    "FILE": "it-team.pub",
    "FINGERPRINT": "it-team",
    "DIGEST": "a" * 64,
}
# And where the command takes something else.
COMPUTED_FOR = {"trust pin": "a" * 64, "publish": "http://127.0.0.1:45871", "list --verdict": "held"}


def strings(tree):
    """Each string that is not a docstring, with COMPUTED where an f-string has a value."""
    skipped = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            skipped.update(map(id, node.values))
            yield "".join(part.value if isinstance(part, ast.Constant) else COMPUTED for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in skipped:
            yield node.value


def suggested():
    found = {}
    for path in sorted(SOURCE.rglob("*.py")):
        for words in strings(ast.parse(path.read_text())):
            for command in re.findall(r"`(?:sudo )?modelintake ([^`]+)`", words):
                if not re.search(r"[\[\\]", command):  # a pattern that finds one
                    found.setdefault(command, path.relative_to(SOURCE))
    return found


def typed(suggestion):
    suggestion = suggestion.replace("trust {} ", "trust retire ")
    value = next((v for start, v in COMPUTED_FOR.items() if suggestion.startswith(start)), "fine")
    return [WORDS.get(word, word) for word in shlex.split(suggestion.replace(COMPUTED, value))]


SUGGESTED = suggested()


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A box with the model `fine` installed and intake 2 held, and what an admin has at hand beside it."""
    top = tmp_path_factory.mktemp("desk")
    box = Box(top / "root")
    Signer(box, "it-team")
    box.run("import", tiny.gguf(top / "fine.gguf"), expect=0)
    box.policy(require="signed")
    box.run("import", tiny.gguf(top / "held.gguf", seed=1), expect=1)
    tiny.gguf(top / "new.gguf", seed=2)
    return box


def test_the_search_finds_the_commands_of_every_finding_code():
    in_codes = {c for code in CODES.values() for c in re.findall(r"`modelintake ([^`]+)`", code.fix)}
    assert len(in_codes) > 10 and in_codes <= SUGGESTED.keys()


@pytest.mark.parametrize("suggestion", SUGGESTED)
def test_none_lacks_an_argument_or_has_one_too_many(suggestion, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("new.gguf", "it-team.key", "it-team.pub"):
        (tmp_path / name).touch()
    command, words = cli, typed(suggestion.removeprefix("--root DIR "))
    while isinstance(command, click.Group):
        command = command.get_command(click.Context(command), words.pop(0))
    assert not [word for word in words if word.isupper()], f"say in WORDS what {words} stand for"
    if words != ["--help"]:
        assert command.make_context(SUGGESTED[suggestion].name, words).args == []


@pytest.mark.slow
@pytest.mark.parametrize("suggestion", sorted(set(SUGGESTED) - {"run"}))
def test_each_runs(desk, suggestion):
    """It may decline, because the box is not in the state that the message was for. `run` never ends."""
    top = desk.root.parent
    shutil.rmtree(top / "out", ignore_errors=True)
    done = desk.run(*typed(suggestion), cwd=top, input="", start_new_session=True)
    assert (done.stdout or done.stderr) and not re.search("Usage:|internal-error", done.stderr), done.stderr
