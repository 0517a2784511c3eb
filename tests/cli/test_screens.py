"""The everyday screens of a crowded box, on a real terminal of 80 columns."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from fixtures import tiny
from modelintake.cli.layout import columns
from modelintake.core import text
from tests.cli.crowd import INTAKES, SIGNED, SIGNER, SPACED, STEM, crowded
from tests.cli.terminal import left_on_screen, raw
from tests.support import COMMAND, Signer

pytestmark = pytest.mark.slow

SCREENS = [
    "status",
    "list",
    "list --all",
    "list --verdict held",
    f"list --signer {SIGNER}",
    "show 2",
    "show 2 --full",
    "show 3",
    "show 4",
    "review 3",
    "review 3 --full",
    "diff 2 3",
    "doctor",
    "doctor --full",
    "trust list",
    f"trust revoke {SIGNER} --dry-run",
    f"approve {SIGNED} --reason checked",
    "policy check",
    "explain unverified",
]
# A command, a client's line or a path, with the mark that follows it.
UNBREAKABLE = re.compile(r"`[^`]+`[.,]?|[A-Z_]+=\S+ .*|/\S+")


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    """No test changes it."""
    return crowded(tmp_path_factory.mktemp("crowd"))


def screen(box, command, **options):
    return left_on_screen(raw(COMMAND, *command.split(), MODELINTAKE_ROOT=str(box.root), **options))


@pytest.mark.parametrize("command", SCREENS)
def test_it_fits_and_splits_nothing_that_is_copied(crowd, command):
    seen = screen(crowd, command)
    assert seen.strip() and "internal-error" not in seen
    for line in seen.splitlines():
        assert columns(line) <= 80 or UNBREAKABLE.fullmatch(line), line
        assert line.count("`modelintake ") <= len(re.findall(r"`modelintake [^`]+`", line)), line
    for digest in re.findall(r"\b(?=\d*[a-f])[0-9a-f]{13,}\b", seen):
        assert len(digest) == 64


def test_a_pipe_is_plain_and_unwrapped_and_no_color_is_followed(crowd):
    piped = crowd.run("list", "--all").stdout
    assert len(piped.splitlines()) == INTAKES + 1 and "\x1b" not in piped + crowd.run("show", 3).stdout
    command = (COMMAND, "--root", crowd.root, "show", 3)
    assert "\x1b[33m" in raw(*command) and "\x1b" not in raw(*command, NO_COLOR="1")


def test_the_width_is_the_terminals(crowd):
    assert len(screen(crowd, "list --all", columns=200).splitlines()) == INTAKES + 2
    assert max(map(len, screen(crowd, "explain unverified", columns=50).splitlines())) <= 50


def test_show_leads_with_names_and_gives_detail_on_request(crowd):
    (result,) = crowd.results("show", 3)
    hashes = {file["path"]: file["sha256"] for file in result["files"]}
    brief, full = screen(crowd, "show 3"), screen(crowd, "show 3 --full")
    assert brief.startswith(f"Held {SIGNED}") and SPACED in brief.partition("Files")[0]
    assert brief.count("set-aside") == 1 and brief.count("approve 3") == 1
    for detail in (".gitattributes", hashes["model.safetensors"], "Code is never"):
        assert detail in full and detail not in brief
    assert screen(crowd, "show 4").count("pickle:") == 1


def test_show_describes_the_other_versions(crowd):
    assert re.search(rf"Previous: +intake 1 .*{SIGNER}, serial 1", crowd.run("show", SIGNED).stdout)
    assert crowd.json("show", 2)["previous"]["id"] == 1
    assert f"`modelintake rollback {SIGNED}` installs again" in crowd.run("show", 1).stdout
    assert re.search(r"Would replace: +intake 2 ", crowd.run("show", 3).stdout)
    assert "Also waiting under this name: intake 3." in crowd.run("review", SIGNED).stdout


def test_list_filters(crowd):
    def numbers(*options):
        return [result["id"] for result in crowd.results("list", *options)]

    assert numbers("--name", "QWEN") == [2] and numbers("--all", "--name", "qwen*context") == [1, 2, 3]
    assert numbers("--verdict", "held", "--name", "qwen") == [3]
    assert numbers("--verdict", "accepted", "--all", "--signer", crowd.signer.public) == [1, 2]
    assert "Nothing matches" in crowd.run("list", "--verdict", "failed", expect=0).stdout


def test_status_list_and_doctor_agree(crowd):
    status, checks = crowd.json("status"), crowd.json("doctor")["checks"]
    for verdict, state in (("accepted", "installed"), ("held", "held"), ("quarantined", "quarantined")):
        assert len(crowd.results("list", "--verdict", verdict)) == status["counts"][state]
    for command in ("status", "list --all", "doctor --full"):
        assert "13 installed, 13 held, 173 quarantined" in screen(crowd, command)
    warned = {f"{check['message']} {check['fix']}" for check in checks if check["status"] != "ok"}
    assert len(status["warnings"]) == 3 and set(status["warnings"]) <= warned


def test_what_a_screen_suggests_can_be_pasted(box, signer, tmp_path):
    """With `--root`, it must reach the same box."""
    for seed in (1, 2):
        source = tiny.gguf(tmp_path / f"{seed}/m.gguf", seed=seed)
        box.run("import", signer.pack(source, tmp_path / f"out-{seed}", "--serial", seed), expect=0)
    box.policy(require="signed")
    box.run("import", tiny.gguf(tmp_path / "held.gguf", seed=3), expect=1)
    box.run("import", tiny.write(tmp_path / "bad.gguf", b"GGUF\3\0\0\0 cut short"), expect=1)
    env = {**os.environ, "PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"}
    pasted = []
    for command in (["show", 2], ["status"], ["doctor"]):
        seen = left_on_screen(raw(COMMAND, "--root", box.root, *command))
        for line in re.findall(r"`(modelintake [^`]+)`", seen):
            if "NAME" not in line:
                done = subprocess.run(line, shell=True, env=env, capture_output=True, text=True)
                assert done.returncode == 0, (line, done.stdout, done.stderr)
                pasted.append(line.split()[3])
    assert {"rollback", "review", "approve", "show", "doctor"} <= set(pasted)
    assert [result["name"] for result in box.results("list")] == ["held", "m"]


def test_a_name_stands_for_an_id_only_where_it_leaves_no_doubt(box, tmp_path):
    box.policy(require="signed")
    for seed, name in enumerate(("one", "two", "two", "three")):
        box.run("import", tiny.gguf(tmp_path / f"{seed}/{name}.gguf", seed=seed), expect=1)
    for command in (["approve", "--reason", "read"], ["retry"], ["purge"]):
        assert "2 (held), 3 (held)" in box.run(*command, "two", expect=2).stderr
        assert "no intake or model four" in box.run(*command, "four", expect=2).stderr
    assert box.one("retry", "THREE")["id"] == box.one("purge", "three")["id"] == 4
    assert box.one("approve", "one", "--reason", "read", expect=0)["id"] == 1
    assert [result["id"] for result in box.results("list", "--verdict", "held")] == [2, 3]
    assert len(box.results("list", "--verdict", "held", "--all")) == 3
    box.run("import", tiny.gguf(tmp_path / "later/one.gguf", seed=9), expect=1)
    assert "1 (accepted), 5 (held)" in box.run("approve", "one", "--reason", "read", expect=2).stderr


def test_a_key_is_named_by_its_file_or_the_start_of_its_fingerprint(crowd, tmp_path, box):
    (key,) = crowd.json("trust", "list")["keys"]
    assert key["models"] == key["previous"] == 1 and key["added"] <= text.now()
    assert re.search(rf"{SIGNER} +active +key +{key['added'][:10]} +1 +1\n", screen(crowd, "trust list"))
    for which in (crowd.signer.public, key["fingerprint"][:8].upper()):
        said = crowd.run("trust", "revoke", which, "--dry-run", expect=0).stdout
        assert said.startswith(f"It would revoke {SIGNER}: key {key['fingerprint']}\nIt would withdraw")
    stranger = Signer(box, "stranger")
    for which, why in ((key["fingerprint"][:7], "is no signer"), (stranger.public, "does not have the key")):
        assert why in crowd.run("trust", "revoke", which, "--dry-run", expect=2).stderr
    stranger.trusted()
    box.run("trust", "retire", stranger.public, expect=0)
    assert [(key["state"], key["models"]) for key in box.json("trust", "list")["keys"]] == [("retired", 0)]


def test_the_text_log_has_dates(box):
    tiny.gguf(box.drop / f"{STEM}.gguf")
    lines = box.run("run", "--once", "--log", "text", expect=0).stderr.splitlines()
    assert lines and all(re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d \w+ ", line) for line in lines)
