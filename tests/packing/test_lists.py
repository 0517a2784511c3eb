import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from fixtures import broken, checkpoints, tiny
from modelintake.core.errors import UsageError
from modelintake.packing.lists.entries import ListEntry, read_list
from tests.provenance.signers import run

# The real command, with a fault when the Nth file of the stick is about to get its name, or to be written.
FAULTY = """
import errno, os, signal, sys
from modelintake.cli import main

stick, step, left, fault = *sys.argv[1:3], int(sys.argv[3]), sys.argv[4]
del sys.argv[1:5]

def hook(event, arguments):
    global left
    if event == step and str(arguments[0]).startswith(stick) and str(arguments[0]).endswith(".incomplete"):
        if (left := left - 1) == 0:
            if fault == "pull":
                os.rename(stick, stick + "-pulled")
                os.mkdir(stick)
            if fault in ("pull", "full"):
                raise OSError(errno.EIO if fault == "pull" else errno.ENOSPC, "a fault")
            os.kill(os.getpid(), getattr(signal, fault))

sys.addaudithook(hook)
main()
"""


class Workstation:
    def __init__(self, box, signer, folder, stick):
        self.box, self.signer, self.stick, self.list = box, signer, stick, folder / "models.yaml"
        self.arguments = ["pack", self.list, stick, "--key", signer.key]

    def write(self, *entries):
        self.list.write_text(json.dumps({"models": entries}))

    def pack(self, *options, expect=0):
        self.document = self.box.json(*self.arguments, *options, expect=expect)
        return [model["state"] for model in self.document["models"]]

    def serials(self):
        return [model["serial"] for model in self.document["models"]]

    def faulty(self, step, count, fault):
        command = [sys.executable, "-c", FAULTY, self.stick, step, count, fault, "--root", self.box.root]
        env = os.environ | {"TMPDIR": str(self.list.parent)}
        return subprocess.run(
            list(map(str, command + self.arguments)), capture_output=True, text=True, env=env
        )

    def accepted(self):
        return {
            r["name"]: r["serial"]
            for r in self.box.results("check", self.stick)
            if r["verdict"] == "accepted"
        }


@pytest.fixture
def desk(box, signer, tmp_path, stick):
    return Workstation(box, signer, tmp_path, stick)


def stamps(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {
        path.relative_to(folder).as_posix(): (path.stat().st_ino, path.stat().st_mtime_ns) for path in files
    }


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("models:\n  - source: a\n    nmae: b\n", "line 3: `nmae` is not a key. Did you mean `name`?"),
        ("model:\n  - source: a\n", "line 1: `model` is not a key. Did you mean `models`?"),
        ("models:\n  - source: a\n  - name: b\n", "line 3: `source` is missing"),
        ("models:\n  - source: a\n    name: my model\n", "line 3: `name` is `my model`"),
        ("models:\n  - {source: a, name: x}\n  - {source: b, name: X}\n", "line 3: X is in the list already"),
        (
            "models:\n  - source: hf:a/b\n    include: *Q4*\n",
            "line 3: not valid YAML: a value that starts with *",
        ),
        ("models:\n  - source: a\n    include: x\n", "line 3: `include` chooses"),
        ("models:\n  - source: a\n    convert: maybe\n", "line 3: `convert` is `maybe`"),
        ("models:\n  - https://example.org/a/b\n", "line 2: `source` is a web address"),
        ("models:\n  - source: hf:a/b/c\n", "line 2: 'hf:a/b/c' is not of the form"),
        ("models:\n  - a\n  - ~\n", "line 3: `source` is missing"),
        ("models:\n  - source:a\n", "line 2: `source:` needs a space"),
        ("models:\n  - source: hf:a/b\n    include: \u201c*Q4*\u201d\n", "line 3: `include` is in curly"),
        ('models:\n  - source: "C:\\Users\\a"\n', "line 2: not valid YAML: a \\ in double quotes"),
        ("models:\n  - a\n---\n", "line 3: not valid YAML: `---` starts a second document"),
        ("```yaml\nmodels: [a]\n```\n", "line 1: not valid YAML: a backtick"),
        ("- source: a\n", "line 1: the list, which starts with `models:`"),
        ("models:\n", "line 1: the list has no models"),
        ("", "line 1: the list is empty"),
    ],
)
def test_a_mistake_gives_its_line(tmp_path, content, said):
    (tmp_path / "a.yaml").write_text(content)
    with pytest.raises(UsageError) as raised:
        read_list(tmp_path / "a.yaml")
    assert said in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_as_people_save_it(tmp_path, encoding):
    content = "Models:\r\n\r\n- HF:a/b\r\n-\xa0Source:\xa01.10\r\n\xa0\xa0strip-code: yes\r\n"
    (tmp_path / "a.yaml").write_bytes(content.encode(encoding))
    assert read_list(tmp_path / "a.yaml") == (ListEntry("hf:a/b"), ListEntry("1.10", strip_code=True))


@pytest.mark.slow
def test_a_list_is_kept_to_its_lock_and_upgrades(desk, box, hub, tmp_path, stick):
    first = hub.publish("acme/tiny", published := tiny.safetensors(tmp_path / "published"))
    tiny.gguf(tmp_path / "a.gguf")
    desk.write({"source": "hf:acme/tiny"}, {"source": "a.gguf", "name": "a.gguf"})
    lines = box.run(*desk.arguments, expect=0).stdout.splitlines()
    assert "room" in lines[0] and lines[-1].startswith("2 of 2 signed") and first[:12] in lines[-3]
    assert [result["evidence"] for result in box.results("import", stick, expect=0)] == ["signed"] * 2
    lock, before, hub.sent = (tmp_path / "models.lock").read_text(), stamps(stick), []

    second = hub.publish("acme/tiny", tiny.safetensors(published, config={"rms_norm_eps": 1e-4}))
    assert desk.pack() == ["unchanged"] * 2
    assert (stamps(stick), hub.sent, (tmp_path / "models.lock").read_text()) == (before, [], lock)
    serials = desk.serials()

    tiny.gguf(tmp_path / "a.gguf", seed=1)
    shutil.rmtree(stick / "acme--tiny")
    assert desk.pack(expect=1) == ["packed", "refused"] and "--update" in desk.document["models"][1]["error"]
    assert (desk.document["models"][0]["commit"], desk.serials()[0]) == (first, serials[0])

    before, hub.sent = stamps(stick), []
    assert desk.pack("--update", "--serial", 1) == ["updated"] * 2
    assert (
        desk.serials() == [serial + 1 for serial in serials]
        and second in (tmp_path / "models.lock").read_text()
    )
    weights = "acme--tiny/model.safetensors"
    assert stamps(stick)[weights] == before[weights] and not hub.bytes_of("model.safetensors")
    for result in box.results("import", stick, expect=0):
        assert "replaced" in [item["code"] for item in result["findings"]]


@pytest.mark.slow
def test_an_update_asks_for_room_only_if_a_source_has_changed(desk, box, tmp_path):
    tiny.gguf(tmp_path / "a.gguf")
    desk.write("a.gguf")
    desk.pack()
    assert "about 0 B" in box.run(*desk.arguments, "--update", expect=0).stdout
    tiny.gguf(tmp_path / "a.gguf", seed=1)
    assert "about 0 B" not in box.run(*desk.arguments, "--update", expect=0).stdout


@pytest.mark.slow
def test_a_bad_entry_stops_no_other(desk, box, tmp_path, stick):
    broken.remote_code(tmp_path / "remote")
    checkpoints.model(tmp_path / "old", seed=1)
    tiny.adapter(tmp_path / "lora", base="acme/base")
    tiny.safetensors(
        tmp_path / "pipe",
        seed=2,
        files={"modular_model_index.json": {"vae": [None, None, {"repo": "acme/vae"}]}},
    )
    private = tiny.write(stick / "mine/config.json", "mine")
    good = {"source": "old", "convert": True}
    desk.write("absent", "remote", {**good, "name": "mine"}, good, "lora", "pipe")
    assert desk.pack(expect=2) == ["failed", "refused", "failed", "packed", "packed", "packed"]
    assert private.read_text() == "mine" and desk.accepted().keys() == {"old", "lora", "pipe"}
    assert ["hf:acme/base" in desk.document["notes"][0], "hf:acme/vae" in desk.document["notes"][1]] == [
        True
    ] * 2
    desk.write("remote")
    assert "`strip_code: true`" in box.run(*desk.arguments, expect=1).stdout
    desk.write({"source": "remote", "strip_code": True, "name": "acme/base"}, "lora")
    assert desk.pack() == ["packed", "unchanged"]
    assert desk.document["notes"] == ["The stick also has packages that this run did not check: old, pipe."]
    policy = tiny.write(tmp_path / "copy.yaml", "version: 1\nformats: [gguf]\n")
    assert desk.pack("--policy", policy, expect=1) == ["held"] * 2


@pytest.mark.slow
def test_an_entry_is_compared_with_its_original(desk, tmp_path, stick):
    for name, seed in (("original", 0), ("same", 0), ("other", 1)):
        tiny.safetensors(tmp_path / name, seed=seed)
    desk.write(*({"source": name, "against": "original"} for name in ("same", "other")))
    assert desk.pack(expect=1) == ["packed", "refused"]
    assert json.loads((stick / "same/modelintake.json").read_text())["against"][0]["original"] == "original"


@pytest.mark.slow
def test_rot_is_mended_and_an_edited_entry_leaves_no_old_file(desk, signer, tmp_path, stick):
    tiny.safetensors(tmp_path / "one", shards=2, files={"1_Pooling/config.json": {}})
    tiny.safetensors(tmp_path / "two", seed=1)
    desk.write({"source": "one", "name": "a"})
    desk.pack("--split", "20kB")
    before, serials, piece = stamps(stick), desk.serials(), min((stick / "a").glob("*.002"))
    piece.write_bytes(piece.read_bytes()[::-1])
    assert (desk.pack("--split", "20kB"), desk.serials()) == (["packed"], serials)
    written = {name for name, stamp in stamps(stick).items() if before[name] != stamp}
    assert written == {f"a/{piece.name}", "a/model.sig", "a/modelintake.json"}
    desk.write({"source": "two", "name": "a"})
    assert desk.pack() == ["updated"] and not (stick / "a/1_Pooling").exists()
    run(
        "model_signing",
        "verify",
        "key",
        stick / "a",
        "--signature",
        stick / "a/model.sig",
        "--public_key",
        signer.public,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "count", "fault"),
    [
        ("open", 6, "full"),
        ("open", 6, "pull"),
        ("open", 6, "SIGTERM"),
        ("open", 6, "SIGKILL"),
        ("os.rename", 8, "SIGKILL"),
    ],
)
def test_a_fault_leaves_no_half_package(desk, tmp_path, stick, step, count, fault):
    tiny.gguf(tmp_path / "a.gguf")
    tiny.safetensors(tmp_path / "b")
    desk.write("a.gguf", "b")
    assert desk.faulty(step, count, fault).returncode == (-signal.SIGKILL if fault == "SIGKILL" else 2)
    if fault == "pull":
        stick.rmdir()  # nothing went to the empty mount point
        (tmp_path / "stick-pulled").rename(stick)
    assert desk.accepted().keys() == {"a"}
    assert (stick / "b").exists() == (fault in ("pull", "SIGKILL"))
    left = set(stamps(stick).values())
    assert desk.pack() == ["unchanged", "packed"] and desk.accepted().keys() == {"a", "b"}
    assert (stamps(stick)["b/model.safetensors"] in left) == (fault in ("pull", "SIGKILL"))


@pytest.mark.slow
def test_an_upgrade_that_fails_leaves_the_old_package_or_none(desk, tmp_path, stick):
    desk.write(tiny.safetensors(tmp_path / "b").name)
    desk.pack()
    before = stamps(stick)
    desk.write({"source": tiny.safetensors(tmp_path / "c", seed=1).name, "name": "b"})
    assert "no-space" in desk.faulty("open", 2, "full").stdout and stamps(stick) == before
    desk.faulty("os.rename", 2, "SIGKILL")
    assert desk.accepted() == {}
    (serial,) = desk.serials()
    assert desk.pack() == ["updated"] and desk.accepted()["b"] > serial
