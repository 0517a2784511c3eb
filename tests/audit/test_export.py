import csv
import json
import os
import sqlite3
from html.parser import HTMLParser

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from prometheus_client.parser import text_string_to_metric_families

from fixtures import broken, tiny
from tests.provenance.signers import run
from tests.provenance.staging import flip
from tests.support import Box, Signer, wait_for

HOSTILE = "=1+1 <img src=x> \x1b[2J\nline"


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    top = tmp_path_factory.mktemp("history")
    box = Box(top / "root")
    source = tiny.safetensors(top / "signed", files={"README.md": "---\nlicense: mit\n---\n"})
    package = Signer(box, "it-team").trusted().pack(source, top / "package", "--name", "acme/signed")
    broken.script(package / "train.py")
    box.run("import", package, expect=0)
    box.run("import", tiny.gguf(top / "gone.gguf", seed=1), expect=0)
    box.run("remove", "gone", "--reason", f"ticket 4711 {HOSTILE}", expect=0)
    box.policy(require="signed")
    stick = top / os.fsdecode(HOSTILE.encode() + b"\xff")
    tiny.gguf(
        stick / f"{HOSTILE}.gguf", metadata={"general.license": HOSTILE, "general.architecture": HOSTILE}
    )
    broken.pickle(stick / os.fsdecode(HOSTILE.encode() + b"\xff.pkl"))
    held = next(result for result in box.results("import", stick) if result["verdict"] == "held")
    box.run("approve", held["id"], "--reason", HOSTILE, expect=0)
    return box


@pytest.fixture
def export(history, tmp_path):
    history.run("audit", "export", tmp_path / "audit", expect=0)
    return tmp_path / "audit"


@pytest.mark.slow
def test_another_machine_checks_it_and_sees_each_change(history, export, box):
    key = history.root / "audit.pub"
    assert (history.root / "audit.key").stat().st_mode & 0o077 == 0
    head = box.json("audit", "verify", export, "--key", key, expect=0)["head"]
    run("model_signing", "verify", "key", export, "--signature", export / "audit.sig", "--public_key", key)
    assert "Warning" in box.run("audit", "verify", export, "--head", head, expect=0).stdout
    box.run("audit", "verify", export, "--key", box.root / "audit.pub", expect=1)
    box.run("audit", "verify", export, "--head", f"2:{'ab' * 32}", expect=1)
    for path in list(export.iterdir()):
        flip(path, -40)
        box.run("audit", "verify", export, "--key", key, expect=1)
        flip(path, -40)
    (export / "ledger.csv").rename(export / "other.csv")
    assert len(box.json("audit", "verify", export, expect=1)["problems"]) == 2


def test_a_broken_chain_is_not_signed(box, tmp_path):
    with sqlite3.connect(box.state / "private/ledger.db") as ledger:
        ledger.executescript(
            "DROP TRIGGER events_hold; UPDATE events SET body = replace(body, 'init', 'tini')"
        )
    assert "breaks at event 1" in box.run("audit", "export", tmp_path / "audit", expect=1).stderr
    assert not (tmp_path / "audit").exists()


@pytest.mark.slow
def test_the_bill_of_materials(history, export):
    text = (export / "bom.cdx.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    listed = {(model["name"], model["version"]) for model in json.loads(text)["components"]}
    assert (
        listed == {(result["name"], result["digest"]) for result in history.results("list")}
        and len(listed) == 2
    )


def test_outside_text_stays_text_in_the_csv(export):
    with open(export / "ledger.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len((export / "ledger.jsonl").read_bytes().splitlines())
    cells = [cell for row in rows for cell in row.values()]
    assert any(cell.startswith("'=1+1") for cell in cells)
    assert all(cell.isprintable() and not cell.startswith("=") for cell in cells)


def test_the_report_has_everything_and_outside_text_stays_text(export):
    tags, words = set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), words.append
    parser.feed((export / "report.html").read_text())
    page = "".join(words)
    assert not tags & {"img", "script", "a", "link"} and "\x1b" not in page and "<img src=x>" in page
    for expected in (
        "acme/signed",
        "it-team",
        "mit",
        "train.py",
        "in spite of unverified",
        "pickle",
        "Removed",
        "ticket 4711",
    ):
        assert expected in page


@pytest.mark.parametrize("command", ["status", "list --all", "show 3", "show 4"])
def test_outside_text_stays_text_on_the_terminal(history, command):
    output = history.run(*command.split(), expect=0).stdout
    assert "\x1b" not in output and "\nline" not in output and "1-1" in output


def test_metrics(box):
    def samples(text):
        families = text_string_to_metric_families(text)
        return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}

    box.start()
    tiny.gguf(box.drop / "a.gguf")
    installed, file = ("modelintake_models", "installed"), box.state / "metrics.prom"
    wait_for(lambda: file.exists() and samples(file.read_text())[installed] == 1)
    box.run("verify", expect=0)
    assert samples(box.run("metrics").stdout)["modelintake_verify_problems",] == 0
