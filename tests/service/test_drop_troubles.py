"""A drop folder that is crowded, slow to copy from, or met by a damaged box."""

import multiprocessing
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

from fixtures import tiny
from modelintake.service.drop.watcher import DropWatcher
from modelintake.service.logs import open_log
from modelintake.service.reporter import Reporter
from modelintake.staging.reading import Reader
from modelintake.system import owners
from modelintake.system.root import Root
from tests.support import codes, program

NOBODY = 65534


@pytest.fixture
def reporter(box):
    box.policy(drop={"settle": "0s"})
    made = Reporter(Root.at(box.root), open_log("text"))
    with made.box:
        yield made


def names(reporter):
    return [(r.result.name, r.result.verdict.value) for r in reporter.store.ledger.records()]


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes two users")
def test_the_root_helper_sees_the_writer_of_another_users_file(tmp_path, monkeypatch):
    monkeypatch.setattr(
        owners, "SOCKET", Path(f"/proc/self/fd/{(home := os.open(tmp_path, os.O_PATH))}/socket")
    )
    tmp_path.chmod(0o755)
    path = tiny.write(tmp_path / "file", "half")

    def seen_by_nobody():
        with path.open("rb") as file:
            if (pid := os.fork()) == 0:
                try:
                    os.setgid(NOBODY), os.setuid(NOBODY)
                    os._exit(owners.is_being_written(file.fileno()))
                finally:
                    os._exit(2)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    with path.open("ab"):
        assert seen_by_nobody() == 0, "alone, it may take no lease"
    helper = multiprocessing.get_context("fork").Process(target=owners.serve, args=[owners.listen(NOBODY)])
    helper.start()
    try:
        with path.open("ab"):
            assert seen_by_nobody() == 1
        assert seen_by_nobody() == 0
    finally:
        helper.kill(), helper.join(), os.close(home)


@pytest.mark.slow
def test_photographs_are_not_models(box):
    for number in range(2100):
        (box.drop / f"IMG_{number}.jpg").write_bytes(b"\xff\xd8\xff\xe0")
    said = box.run("run", "--once", expect=0).stderr
    assert "2,100 files not kept" in said and "models" not in said and "IMG" not in said
    tiny.gguf(box.drop / "a.gguf")
    assert box.one("run", "--once", expect=0)["name"] == "a" and len(os.listdir(box.drop)) == 2100


@pytest.mark.slow
@pytest.mark.parametrize(("large", "small"), [("large.gguf", "small.gguf"), ("a/large.gguf", "b/small.gguf")])
def test_a_small_drop_goes_ahead_of_a_long_copy(box, reporter, monkeypatch, large, small):
    tiny.gguf(box.drop / large, tensors={"bulk": np.ones(2**22, "<f4")})
    fill, dropped = Reader.fill, []

    def slowly(self, buffer):
        if not dropped:
            dropped.append(tiny.gguf(box.drop / small, seed=1))
        if not names(reporter):
            time.sleep(0.3)
        return fill(self, buffer)

    monkeypatch.setattr(Reader, "fill", slowly)
    watcher = DropWatcher()
    watcher.poll(reporter)
    assert names(reporter) == [("small", "accepted"), ("large", "accepted")]
    assert watcher.drain(reporter) == [] and not any(box.drop.iterdir())


@pytest.mark.slow
def test_a_drop_is_tried_again_once_the_trust_store_is_repaired(box, signer, reporter, monkeypatch):
    trust = box.root / "trust/trust.json"
    good, fill = trust.read_bytes(), Reader.fill
    tiny.gguf(box.drop / "a.gguf")
    watcher = DropWatcher()
    with monkeypatch.context() as patch:
        patch.setattr(Reader, "fill", lambda *arguments: trust.write_text("{") and fill(*arguments))
        assert [result.verdict.value for result in watcher.drain(reporter)] == ["failed"]
    assert watcher.drain(reporter) == []
    trust.write_bytes(good)
    assert [result.verdict.value for result in watcher.drain(reporter)] == ["accepted"]


@pytest.mark.slow
def test_a_delivery_whose_search_kills_the_daemon_twice_is_put_aside(box, tmp_path):
    """The search alone starts a process before there is a workspace, to look into the archive."""
    archive = shutil.make_archive(box.drop / "bad/tiny", "tar", tiny.safetensors(tmp_path / "tiny"))
    killer = [program("strace"), "-o", os.devnull, "--inject=?vfork,?fork:signal=KILL"]
    for _ in range(2):
        box.run("run", "--once", prefix=killer, expect=-9)
        assert not any((box.state / "private/staging").iterdir())
    tiny.gguf(box.drop / "good/a.gguf")
    aside, good = box.results("run", "--once", expect=2)
    assert codes(aside) == {"internal-error"} and "put aside" in aside["findings"][0]["message"]
    assert good["verdict"] == "accepted" and os.path.exists(archive)
