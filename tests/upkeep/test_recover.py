"""`recover` gives back what came, and nothing that the box deletes goes unsaid."""

import os
from pathlib import Path

import pytest

from fixtures import tiny
from modelintake.core.kinds import Kind
from modelintake.core.private_names import is_private
from tests.support import codes, wait_for
from tests.watching import drop, ledger

PDF = b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n" + bytes(range(256)) * 8


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


@pytest.mark.slow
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


@pytest.mark.slow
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
    assert not any(served.glob("*"))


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


def holders(folder, secret):
    return [path for path in folder.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


@pytest.mark.slow
def test_a_documents_name_is_in_show_and_recover_alone_until_it_is_purged(box, tmp_path):
    daemon = box.start()
    (box.drop / "Merger with Initech.pdf").write_bytes(PDF)
    (verdict,) = wait_for(lambda: box.events("verdict"))
    wait_for(lambda: not any(box.drop.iterdir()))
    number = verdict["id"]
    assert "Merger with Initech.pdf" in box.run("show", number, expect=0).stdout
    box.run("recover", number, tmp_path / "back", expect=0)
    assert contents(tmp_path / "back") == {"Merger with Initech.pdf": PDF}
    box.run("retry", number, expect=1)
    box.run("audit", "export", tmp_path / "audit", expect=0)
    assert not holders(tmp_path / "audit", "Initech")
    assert holders(box.root, "Initech") == [box.state / "private/ledger.db"]
    said = [box.run(*words).stdout for words in (["list", "--all", "--json"], ["status"], ["purge", number])]
    assert "only copy of document" in said[-1]
    assert "Initech" not in "".join([*said, box.run("show", number, "--json").stdout])
    assert not holders(box.root, "Initech") and daemon.poll() is None


def test_a_document_that_fails_is_not_named_either(box):
    box.policy(min_free_space="900 TB")
    (box.drop / "Initech.docx").write_bytes(PDF)
    assert codes(box.one("run", "--once", expect=2)) == {"no-space"}
    assert not holders(box.state, "Initech")


@pytest.mark.parametrize(
    ("name", "kind", "private"),
    [
        ("offer.pdf", Kind.UNKNOWN, True),
        ("offer.docx", Kind.ZIP, True),
        ("scan.JPG", Kind.IMAGE, True),
        ("offer.pdf", Kind.PICKLE, False),
        ("offer.pdf", Kind.PROGRAM, False),
        ("setup.py", Kind.TEXT, False),
        ("model.gguf", Kind.HTML, False),
        ("weights.bin", Kind.UNKNOWN, False),
    ],
)
def test_the_auditor_keeps_the_name_of_whatever_may_be_a_model_or_a_program(name, kind, private):
    assert is_private(name, kind) is private


@pytest.mark.slow
def test_remove_and_purge_say_when_the_last_copy_of_a_dropped_file_goes(box, stick):
    model = tiny.gguf(stick / "a.gguf")
    drop(box, model)
    box.run("import", model, "--name", "twin", expect=0)
    box.run("import", tiny.gguf(stick / "b.gguf", seed=1), expect=0)
    assert "only copy" not in box.run("remove", "b", expect=0).stdout
    assert box.json("remove", "a", expect=0)["only_copies"] == []
    assert "only copy of a.gguf" in box.run("remove", "twin", expect=0).stdout
    box.policy(require="signed")
    first, second = (drop(box, stick / "b.gguf")[0]["id"] for _ in range(2))
    assert box.json("purge", first, expect=0)["only_copies"] == []
    assert box.json("purge", second, expect=0)["only_copies"] == [{"intake": second, "files": ["b.gguf"]}]
