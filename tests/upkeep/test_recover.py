"""`recover` gives back what came, and nothing that the box deletes goes unsaid."""

import os
from pathlib import Path

import pytest

from fixtures import tiny
from tests.watching import drop, ledger

PDF = b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n" + bytes(range(256)) * 8


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


def test_dropped_files_come_back_as_they_came(box, stick, tmp_path):
    model = tiny.gguf(stick / "split/a.gguf")
    whole = model.read_bytes()
    model.unlink()
    (stick / "split/a.gguf.001").write_bytes(whole[:1000])
    (stick / "split/a.gguf.002").write_bytes(whole[1000:])
    (stick / "Übernahme (final).pdf").write_bytes(PDF)
    (stick / "setup.sh").write_text("#!/bin/sh\ntrue\n")
    (stick / "setup.sh").chmod(0o755)
    results = drop(box, *stick.iterdir())
    assert sorted(result["verdict"] for result in results) == ["accepted", "quarantined", "quarantined"]
    assert not contents(box.drop)
    for result in results:
        box.run("recover", result["id"], tmp_path / "back", expect=0)
    assert contents(tmp_path / "back") == contents(stick)
    assert not any(p.stat().st_mode & 0o177 for p in (tmp_path / "back").rglob("*") if p.is_file())
    events = [event for event in ledger(box) if event["kind"] == "recover"]
    assert [event["intake"] for event in events] == [result["id"] for result in results]


def test_it_writes_over_nothing_and_into_no_folder_that_is_in_use(box, stick, tmp_path):
    served = tmp_path / "served"
    box.policy(require="signed", runtimes=[{"kind": "llama-server", "dir": str(served)}])
    tiny.gguf(stick / "drop/a.gguf")
    (held,) = drop(box, stick / "drop")
    assert held["verdict"] == "held"
    (tmp_path / "link").symlink_to(box.drop)
    (tmp_path / "trap").mkdir()
    (tmp_path / "trap/drop").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "full/drop").mkdir(parents=True)
    (tmp_path / "full/drop/a.gguf").write_text("mine")
    refused = {
        box.drop: "the daemon watches",
        tmp_path / "link/new": "the daemon watches",
        box.root: "the daemon watches",  # where its own folder's name would lead
        served / "new": "a runtime reads",
        box.state / "runtimes/llama": "a runtime reads",
        tmp_path / "trap": "is not a folder",
        tmp_path / "full": "has drop/a.gguf already",
    }
    for folder, why in refused.items():
        assert why in box.run("recover", held["id"], folder, expect=2).stderr
    assert contents(tmp_path / "full") == {"drop/a.gguf": b"mine"}
    assert not contents(box.drop)
    assert not served.exists()


def test_a_damaged_file_is_named_and_the_rest_come_back(box, stick, tmp_path):
    tiny.gguf(stick / "m/a.gguf")
    (stick / "m/README.md").write_text("A model.\n")
    result = box.one("import", stick / "m")
    card = Path(result["path"], "README.md")
    card.chmod(0o644)
    card.write_text("A m0del.\n")
    done = box.json("recover", result["id"], tmp_path / "back", expect=1)
    assert done["damaged"] == ["README.md"]
    assert contents(tmp_path / "back") == {"a.gguf": (stick / "m/a.gguf").read_bytes()}


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_writes_what_the_service_user_reads(box, stick, tmp_path):
    result = box.one("import", tiny.gguf(stick / "a.gguf"))
    for path in (box.state, *box.state.rglob("*")):
        os.lchown(path, 65534, 65534)
    # Python and the test's folders may be in root's home, which that user could not otherwise read.
    prefix = ["setpriv", "--securebits", "+no_setuid_fixup"]
    box.run("recover", result["name"], tmp_path / "back", expect=0, prefix=prefix)
    assert contents(tmp_path / "back") == contents(stick)
    assert (tmp_path / "back/a.gguf").stat().st_uid == 0
    assert "There is no intake" in box.run("recover", 7, tmp_path / "none", expect=2, prefix=prefix).stderr
