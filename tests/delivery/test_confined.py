"""Finding models runs in a confined child, and nothing is taken on that child's word."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from fixtures import tiny
from modelintake.core import limits
from modelintake.core.errors import Failure
from modelintake.delivery import confined
from modelintake.delivery.find import Found, find, search
from modelintake.delivery.view import TreeView
from modelintake.intake import Taken
from modelintake.service.drop.clearing import removable
from modelintake.source.tree import FolderTree
from modelintake.system.child import ChildError
from tests.delivery import rogue, sticks


@pytest.fixture
def tree(stick, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    for function in (rogue.lie, rogue.reach, rogue.fail, rogue.heads):
        monkeypatch.setattr(function, "__module__", "rogue")
    tiny.gguf(stick / "model/a.gguf")
    tiny.write(stick / "model/.DS_Store", b"\0\0\0\1Bud1")
    for path in ("letters/tax.pdf", "trees/oak.jpg", "lost+found/#12", f"model/x/blobs/{'1' * 64}"):
        tiny.write(stick / path, "private")
    os.link(tiny.write(stick.parent / "secret", "secret"), stick / "letters/hard.pdf")
    (stick / "letters/soft.pdf").symlink_to(stick.parent / "secret")
    return FolderTree(stick)


def test_the_answer_is_what_the_search_found_also_with_names_that_are_not_unicode(tree, stick):
    tiny.safetensors(stick / os.fsdecode(b"caf\xe9"), files={"SHA256SUMS": "", "a.py": "pass"})
    direct = search(TreeView(tree, keep_all=True), keep_all=True, archives=True)
    found = find(tree, keep_all=True)
    assert len(found.candidates) == 2 and found[1:] == direct[1:]
    for ours, theirs in zip(found.candidates, direct.candidates, strict=True):
        assert ours.origins == theirs.origins
        ours.origins = theirs.origins  # a set prints in any order
        assert repr(ours) == repr(theirs)


@pytest.mark.parametrize(
    ("listed", "told"),
    [("letters/tax.pdf", b"private"), ("letters/hard.pdf", b""), ("letters/soft.pdf", b"")],
)
def test_the_search_opens_nothing_and_is_told_only_of_the_deliverys_own_files(tree, stick, listed, told):
    path = str(stick / "model/a.gguf")
    answer = confined.run(rogue.reach, tuple[bool, bytes], tree, keep_all=True, path=path, listed=listed)
    assert answer == (False, told)


@pytest.mark.parametrize(
    ("how", "about", "said"),
    [
        *(("invent", path, "not listed") for path in ("../secret", "/etc/passwd", "model/b.gguf")),
        ("call fixed", "", "not listed"),
        *(("take", f"letters/{name}.pdf", "must not be opened") for name in ("hard", "soft")),
        ("share an origin", "letters/tax.pdf", "one origin"),
        ("pose as the archive", "letters/tax.pdf", "mistakes its archive"),
        *((what, path, "leads out") for what in ("path", "origin") for path in ("../b", "/b")),
        ("name", "../a", "name that is not valid"),
        ("revision", "../../a", "revision that is not valid"),
        ("finding", "\x1b[2J", "finding that is not valid"),
        ("type", 7, "answer that is not valid"),
    ],
)
def test_an_unsound_answer_fails_the_delivery(tree, how, about, said):
    with pytest.raises(Failure, match=f"could not be searched for models: .*{said}"):
        confined.run(rogue.lie, Found, tree, keep_all=True, how=how, about=about)


@pytest.mark.parametrize(
    "path",
    ["letters/tax.pdf", "trees/oak.jpg", "lost+found/#12", "model/a.gguf", f"model/x/blobs/{'1' * 64}"],
)
def test_no_file_is_given_up_for_removal_on_the_childs_word(tree, stick, path):
    with open(stick / path, "ab") as file:
        file.write(b"x" * 4096)
    (model,) = confined.run(rogue.lie, Found, tree, keep_all=True, how="spend", about=path).candidates
    assert {part.path for part, _ in removable(tree, Taken(model))} == {"model/.DS_Store"}
    assert not model.folder.twins


@pytest.mark.parametrize(
    ("how", "limit", "said"),
    [
        ("crash", {}, "ended with signal"),
        ("dawdle", {"seconds": 1}, "gave no answer in 1 s"),
        ("grow", {"memory": 2**28}, "ran out of memory"),
        ("pry", {}, "asked for something that was not listed"),
        ("pry ahead", {}, "asked for something that was not listed"),
        ("gorge", {}, "asked for too much at once"),
    ],
)
def test_a_search_that_breaks_is_a_clear_failure(tree, monkeypatch, how, limit, said):
    monkeypatch.setattr(confined, "_JAIL", confined._JAIL._replace(**limit))
    with pytest.raises(Failure, match=f"could not be searched for models: .*{said}") as raised:
        confined.run(rogue.fail, int, tree, keep_all=True, how=how)
    assert raised.value.finding.code == "internal-error"


def test_a_long_peek_comes_whole(tree, stick):
    data = bytes(range(251)) * 10_000
    (stick / "long").write_bytes(data)
    options = {"path": str(stick), "listed": "long", "limit": len(data) - 1}
    assert confined.run(rogue.reach, tuple[bool, bytes], tree, keep_all=True, **options) == (False, data[:-1])


def test_many_peeks_come_in_order_however_many_replies_they_take(tree, stick):
    files = [bytes([number]) * number * 2_000 for number in range(60)]
    for number, data in enumerate(files):
        tiny.write(stick / f"heap/{number:02}", data)
    heads = confined.run(rogue.heads, list[bytes], tree, keep_all=True, folder="heap", limit=2**16)
    assert heads == [data[: 2**16] for data in files]


def test_more_files_take_no_more_questions_and_a_model_among_them_is_found(stick, monkeypatch):
    questions, answer = [], confined._Host.answer
    monkeypatch.setattr(confined._Host, "answer", lambda *both: questions.append(both) or answer(*both))
    tiny.gguf(stick / "unnamed.dat")

    def cost(files):
        for number in range(files):
            tiny.write(stick / f"{number}.dat", "x" * 99)
        questions.clear()
        assert [model.origin for model in find(FolderTree(stick), keep_all=False).candidates] == [
            "unnamed.dat"
        ]
        return len(questions)

    assert cost(3) == cost(100)


def test_made_up_folders_are_not_free_to_ask_for(tree, monkeypatch):
    monkeypatch.setattr(limits, "PARSER_SECONDS", 0)
    host = confined._Host(TreeView(tree, keep_all=False))

    def ask(path):
        return host.answer(confined._dump(confined._Question("entries", path)))

    for path in ("", "model", "trees"):
        assert not ask(path).startswith("!")
    with pytest.raises(ChildError, match="kept asking"):
        ask("made up")


def test_a_folder_that_cannot_be_listed_ahead_is_reported_in_its_turn(tree, monkeypatch):
    def entries(folder):
        if folder == "trees":
            raise PermissionError(errno.EACCES, "Permission denied")
        return FolderTree.entries(tree, folder)

    monkeypatch.setattr(tree, "entries", entries)
    found = find(tree, keep_all=False)
    assert len(found.candidates) == 1
    assert [notice.message for notice in found.notices] == [
        "1 folder could not be read, so not all was searched."
    ]


def test_the_bookkeeping_of_every_layout_may_still_go(stick):
    sticks.local_dir(stick / "download")
    sticks.ollama_store(stick / "ollama")
    sticks.ollama_store(stick / "colons", colon=":", seed=1)
    snapshot = sticks.hub_cache(stick / "hub")
    shutil.copytree(stick / "hub", stick / "copied")
    link = snapshot / "config.json"
    text = os.readlink(link)
    link.unlink()
    link.write_text(text)
    tiny.write(stick / "download/__MACOSX/a/b", "litter")

    def leavings(found):
        return [(c.spent, [folder.twins for folder in c.folder.upwards()]) for c in found.candidates]

    tree = FolderTree(stick)
    claimed = leavings(search(TreeView(tree, keep_all=True), keep_all=True, archives=True))
    assert len(claimed) == 5 and all(spent for spent, _ in claimed)
    assert leavings(find(tree, keep_all=True)) == claimed


def test_a_fault_of_the_delivery_reaches_the_search_as_itself(tree, stick):
    shutil.rmtree(stick)
    with pytest.raises(Failure, match="cannot be listed: No such file") as raised:
        find(tree, keep_all=False)
    assert raised.value.finding.code == "source-lost"
