"""The first page works as it is written, in a fresh copy of the project, and shows what is really printed."""

import os
import re
import shutil
import subprocess

import pytest

from fixtures import real, servers
from modelintake.system.files import remove_tree
from tests.cli import terminal
from tests.manual import blocks
from tests.support import PROJECT, program

PAGE = PROJECT / "docs" / "getting-started.md"
SHOWN_CHECKOUT = "/home/you/modelintake"
END = "@@ exit code"
# Given a name that it lacks, `ollama run` would go online for it.
GUARD = 'ollama() { command ollama show "$2" > /dev/null && command ollama "$@"; }'


def steps():
    """Each command, with the output that the page shows for it."""
    shown = "".join(blocks(PAGE.read_text(), "console"))
    return re.findall(r"(?m)^\$ (.+)\n((?:(?!\$ ).*\n)*)", shown)


def follow(top, ollama):
    """Each command's output and exit code, from one shell on an 80-column terminal."""
    checkout = top / "modelintake"
    for name in subprocess.check_output([program("git"), "ls-files"], cwd=PROJECT, text=True).splitlines():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PROJECT / name, checkout / name)
    script = [GUARD, 'cd "$0"', *(f'{command}\necho "{END} $?"' for command, _ in steps())]
    written = terminal.raw(
        *("bash", "-c", "\n".join(script), checkout),
        PATH=f"{os.environ['PATH']}:{os.path.dirname(program('ollama'))}",
        OLLAMA_HOST=f"127.0.0.1:{ollama.port}",
        HF_HOME=str(top / "downloads"),
        HF_HUB_DISABLE_TELEMETRY="1",
        PIP_DISABLE_PIP_VERSION_CHECK="1",
    )
    seen = terminal.left_on_screen(written).replace(str(checkout), SHOWN_CHECKOUT)
    return [(output, int(code)) for output, code in re.findall(rf"(?s)(.*?){END} (\d+)\n", seen)]


def steady(output):
    """Without what differs from run to run: waits, line breaks, keys, times, measurements and versions."""
    output = re.sub(r"\b[0-9a-f]{64}\b", "HEX", re.sub(r"(?m)^Waiting for .*", "", output))
    return re.sub(r"\d[\d.,:-]*\d(?:\+cpu|\+cu\d+| [MG]B)?", "N", " ".join(output.split()))


def test_the_page_installs_the_torch_that_is_tested():
    (tested,) = re.findall(r"(?m)^TORCH := (.+)", (PROJECT / "Makefile").read_text())
    assert set(re.findall(r"torch==([\d.]+)", PAGE.read_text())) == {tested}


@pytest.mark.real
def test_each_command_prints_what_the_page_shows(tmp_path):
    real.download(real.SMOLLM)  # skips where the Hub is out of reach
    try:
        with servers.Ollama(tmp_path / "ollama") as ollama:
            printed = follow(tmp_path, ollama)
            for (command, shown), (output, code) in zip(steps(), printed, strict=True):
                assert code == int(command.endswith(("import stick", "run --once"))), (command, output)
                if command.startswith("ollama run"):  # which picks its words by chance
                    assert output.strip() and "Paris" in ollama.chat("acme/smol", command.split('"')[1])
                elif not command.startswith("pip"):  # which speaks of the machine's own mirrors
                    assert steady(output) == steady(shown), command
    finally:
        remove_tree(tmp_path)
