"""A delivery from which today's rules take other files than release a3dfdd8 did, against that release."""

import pytest

from fixtures import tiny
from tests.delivery.sticks import installed, said
from tests.support import Signer, codes
from tests.watching import drop, served

pytestmark = pytest.mark.slow


def with_table(folder, seed=0):
    return tiny.safetensors(folder, seed=seed, files={"dict.txt": "word 1\n"})


def test_what_the_first_release_installed_keeps_its_name_and_digest(old_box, stick):
    before = old_box.one("import", with_table(stick / "bartpho"), expect=0)
    assert "dict.txt" not in installed(before)
    box = old_box.upgraded()
    for command in ("check", "import"):
        again = box.one(command, stick, expect=0)
        assert (again["name"], again["digest"]) == (before["name"], before["digest"])
        assert "already-installed" in codes(again) and "dict.txt" not in installed(again)
    package = Signer(box, "it-team").trusted().pack(stick / "bartpho", stick.parent / "package")
    whole = box.one("import", package, "--name", "whole", expect=0)
    assert "dict.txt" in installed(whole) and whole["digest"] in said(again, "set-aside")


def test_its_pins_and_denials_count_for_the_files_that_they_covered(old_box, box, stick):
    for seed, name in enumerate(("pinned", "denied", "pinned-later", "denied-later")):
        with_table(stick / name, seed)
    old = {result["name"]: result["digest"] for result in old_box.results("check", stick)}
    box.run("import", stick / "denied-later", expect=0)
    box.policy(require="pinned")
    box.run("trust", "pin", old["pinned"], expect=0)
    box.run("trust", "deny", old["denied"], old["denied-later"], expect=0)
    assert box.results("list") == []

    now = {result["name"]: result for result in box.results("import", stick, expect=1)}
    assert "revoked" in codes(now["denied"], "refuse") & codes(now["denied-later"], "refuse")
    assert now["pinned-later"]["verdict"] == "held" and now["pinned-later"]["digest"] != old["pinned-later"]
    box.run("trust", "pin", old["pinned-later"], expect=0)
    for result in (now["pinned"], box.one("retry", now["pinned-later"]["id"], expect=0)):
        assert (result["evidence"], result["digest"]) == ("pinned", old[result["name"]])
        assert "dict.txt" in said(result, "set-aside") and "dict.txt" not in installed(result)


def test_a_file_cannot_ride_in_on_its_signature(old_box, stick):
    package = Signer(old_box, "it-team").trusted().pack(with_table(stick.parent / "bartpho"), stick / "out")
    before = old_box.one("check", package)
    tiny.write(package / "dict.txt", "a stranger's 1\n")
    box = old_box.upgraded()
    box.policy(require="signed")
    result = box.one("import", package, expect=0)
    assert (result["evidence"], result["digest"]) == ("signed", before["digest"])
    assert "dict.txt" in said(result, "set-aside") and "dict.txt" not in installed(result)


def with_modelfile(folder, name="a"):
    tiny.gguf(folder / f"{name}.gguf")
    tiny.write(folder / "Modelfile", f"FROM ./{name}.gguf\nPARAMETER temperature 0.5\n")
    return folder


def test_a_strangers_edition_does_not_hide_a_models_content_from_a_revocation(box, signer, stick):
    box.policy(require="signed")
    assert drop(box, with_modelfile(stick / "early"))[0]["verdict"] == "held"
    box.policy()
    box.run(
        "import", signer.pack(tiny.gguf(stick / "bare/a.gguf"), stick / "package", "--name", "a"), expect=0
    )
    box.run("import", tiny.gguf(stick / "copy/b.gguf"), expect=0)
    box.run("trust", "revoke", "it-team", expect=0)
    assert served(box) == []


def test_a_denial_of_the_earlier_digest_reaches_other_names_and_small_files(old_box, box, stick):
    before = old_box.one("check", with_table(stick / "one"))
    box.run("import", stick / "one", expect=0)
    box.run("trust", "deny", before["digest"], expect=0)
    edited = tiny.safetensors(stick / "two", config={"use_cache": False})
    assert codes(box.one("import", edited, expect=1), "hold") == {"withdrawn"}

    before = old_box.one("check", with_modelfile(stick / "three"))
    box.run("import", stick / "three", expect=0)
    box.run("trust", "deny", before["digest"], expect=0)
    for renamed in (with_modelfile(stick / "four", "b"), tiny.gguf(stick / "five/c.gguf")):
        assert codes(box.one("import", renamed, expect=1), "refuse") == {"revoked"}


def test_what_the_first_release_removed_does_not_come_back_as_another_edition(old_box, stick):
    old_box.run("remove", old_box.one("import", with_table(stick / "bartpho"), expect=0)["name"], expect=0)
    box = old_box.upgraded()
    box.run("trust", "pin", box.one("check", stick / "bartpho")["digest"], expect=0)
    assert codes(drop(box, stick / "bartpho")[0], "hold") == {"withdrawn"}
