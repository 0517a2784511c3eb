import re
import sys

import click
import pytest

from fixtures import tiny
from modelintake.cli import cli
from tests.cli.terminal import raw, unstyled
from tests.support import COMMAND


def test_import_shows_a_bar_with_speed_and_time_left(box, tmp_path):
    screen = unstyled(raw(COMMAND, "--root", box.root, "import", tiny.gguf(tmp_path / "a.gguf"), columns=120))
    assert re.search(r"Copying a .*B .*(/s|\?) +[-\d]+:[-\d]+:[-\d]+", screen)
    assert "Accepted a (intake 1)" in screen


def every_command(group):
    for name in group.list_commands(click.Context(group)):
        command = group.get_command(click.Context(group), name)
        yield from every_command(command) if isinstance(command, click.Group) else [command]


def test_every_command_has_help_and_json():
    for command in every_command(cli):
        assert command.help, command.name
        assert any("--json" in option.opts for option in command.params), command.name


@pytest.mark.parametrize("command", ["--help", "status"])
def test_quick_commands_load_nothing_heavy(box, command):
    imports = box.run(command, prefix=[sys.executable, "-X", "importtime"], expect=0).stderr
    loaded = set(re.findall(r"\| +(\w+)", imports))
    assert "click" in loaded and not loaded & {"numpy", "rich", "structlog", "cryptography", "jinja2"}
