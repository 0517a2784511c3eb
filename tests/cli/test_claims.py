"""What a screen says stays true, whatever came before it."""

import pickle
import re
import sys

import pytest

from fixtures import tiny
from tests.cli.terminal import raw, unstyled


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
