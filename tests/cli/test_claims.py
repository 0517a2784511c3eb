"""What a screen says stays true, whatever came before it."""

import os
import pickle
import pty
import re
import subprocess
import sys

import click
import pytest

from fixtures import tiny
from modelintake.cli.common import reason_option
from tests.cli.terminal import raw, unstyled
from tests.support import COMMAND, Signer


@pytest.mark.slow
def test_a_name_shows_and_recovers_the_intake_that_it_would_purge(box, tmp_path):
    for number in (1, 2):
        (file := tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps([number] * 99))
        name = box.one("import", file, expect=1)["name"]
    box.run("purge", "2", expect=0)
    assert box.one("show", name)["id"] == 1
    box.run("recover", name, tmp_path / "back", expect=0)
    assert (tmp_path / "back" / file.name).read_bytes() == pickle.dumps([1] * 99)
    assert box.one("purge", name, expect=0)["id"] == 1
    assert box.one("show", name)["id"] == 2


@pytest.mark.slow
def test_rollback_is_offered_only_while_it_goes_back(box, tmp_path):
    def offers(number):
        return "goes back" in box.run("show", str(number), expect=0).stdout

    digests = []
    for seed in (1, 2, 3):
        result = box.one("import", tiny.gguf(tmp_path / "a.gguf", seed=seed))
        if result["verdict"] == "held":
            box.run("approve", str(result["id"]), "--reason", "newer", expect=0)
        digests.append(result["digest"])
    assert offers(3) and not offers(2)
    box.run("trust", "deny", digests[1], expect=0)
    assert not offers(3) and not offers(2)


def test_a_dry_run_warns_of_a_digest_that_the_box_never_saw(box):
    assert "never seen" in box.run("trust", "deny", "ab" * 32, "--dry-run", expect=0).stdout


DRAW = """
from modelintake.cli.progress import progress_bar
with progress_bar() as show:
    for done in (0, 129_700_000):
        show("Downloading", "long-name-" * 5, done, 272_400_000)
"""


def test_a_long_name_leaves_the_bar_its_figures_on_one_line():
    screen = unstyled(raw(sys.executable, "-c", DRAW))
    assert re.search(r"Downloading long-name[^\r\n]* 129\.7/272\.4 MB ", screen)


def test_the_placeholder_of_a_pasted_command_is_never_the_reason(capfd):
    """The option that every command shares, with nobody to ask."""
    command = click.command()(reason_option()(lambda reason: reason))
    assert command(["--reason", "TEXT"], standalone_mode=False) == "(no reason was given)"
    assert "Warning: TEXT stands for your reason" in capfd.readouterr().err
    assert command(["--reason", "TEXT model"], standalone_mode=False) == "TEXT model"


@pytest.mark.slow
def test_what_is_said_of_a_key_and_its_models_from_approval_to_revocation(box, signer, tmp_path):
    box.policy(signers={signer.name: {"names": ["acme/*"]}}, licenses={"allow": ["no-such"]})
    package = signer.pack(tiny.gguf(tmp_path / "m.gguf"), tmp_path / "out")
    for _ in (1, 2):
        box.run("import", package, expect=1)

    ours, theirs = pty.openpty()
    os.write(ours, b"ticket 4711\n")
    pasted = [COMMAND, "--root", box.root, "approve", "1", "--reason", "TEXT"]
    subprocess.run(pasted, stdin=theirs, stdout=theirs, stderr=theirs, check=True, timeout=60)
    os.close(ours)
    os.close(theirs)
    shown = box.run("show", 1).stdout
    assert re.search(r"Approval: .*: ticket 4711\n", shown) and shown.count("waived (note): ") == 2
    assert "waived (note): it was held as against-policy: " in shown and "may sign acme/*" in shown

    closed = box.run("review", 2).stdout
    assert "closed" in closed and not re.search("approve 2|retry 2|not stated|was found", closed)

    (key,) = box.json("trust", "list")["keys"]  # out of its scope it did not vouch, and yet
    assert (key["models"], key["previous"]) == (1, 0)
    assert box.one("trust", "revoke", signer.name, expect=0)["id"] == 1
    for command in ("show", "review"):
        shown = box.run(command, 1).stdout
        assert f"none since it was withdrawn; it came in signed by {signer.name}\n" in shown
        assert "Signer:" not in shown and "Covered:" not in shown
    assert not box.json("review", 1)["covered"]
    assert f"was signed ({signer.name})" in box.run("list", "--all").stdout


@pytest.mark.slow
def test_a_held_model_is_not_listed_as_signed_once_its_key_is_revoked(box, signer, tmp_path):
    box.policy(licenses={"allow": ["no-such"]})
    other = Signer(box, "other").trusted()
    for seed, who in enumerate((signer, other)):
        model = tiny.gguf(tmp_path / f"m{seed}.gguf", seed=seed)
        box.run("import", who.pack(model, tmp_path / f"out{seed}"), expect=1)
    box.run("trust", "retire", other.name, expect=0)
    box.run("trust", "revoke", signer.name, expect=0)
    for choice in (["--all"], ["--verdict", "held"]):
        listed = re.findall(r"held +(.*signed) \((.*)\)", box.run("list", *choice).stdout)
        assert listed == [("was signed", signer.name), ("signed", other.name)]
