import hashlib
import io
import shutil
import subprocess
import tarfile
import zipfile

import numpy as np
import pytest

from fixtures import broken, tiny
from tests.delivery import sticks
from tests.delivery.sticks import said, traces, verdicts
from tests.support import codes, program

pytestmark = pytest.mark.slow

ENDINGS = ["zip", "tar", "tar.gz", "tar.zst", "tar.xz"]


def archive(path, content):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".zip":
        shutil.make_archive(path.with_suffix(""), "zip", content)
    else:
        program("zstd")
        subprocess.run(["tar", "--create", "--auto-compress", "--file", path, "-C", content, "."], check=True)
    return path


def tar_with(path, *members):
    with tarfile.open(path, "w:gz") as file:
        file.add(tiny.gguf(path.parent.parent / "a.gguf"), "a.gguf")
        for name, kind, target in members:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            file.addfile(info, io.BytesIO())
    return path


@pytest.mark.parametrize("ending", ENDINGS)
def test_read_as_a_folder(box, stick, tmp_path, ending):
    content = tmp_path / "content"
    sticks.local_dir(content / "download")
    sticks.hub_cache(content / "hub", seed=1)
    tiny.gguf(content / "two/a-Q4_0.gguf")
    tiny.gguf(content / "two/a-Q8_0.gguf", seed=1)
    tiny.gguf_projector(content / "two/mmproj-F16.gguf")
    broken.pickle(content / "pickled/pytorch_model.bin")
    tiny.write(content / "PERSONAL.docx", "PERSONAL")
    expected = {r["name"]: (r["verdict"], r["digest"], r["evidence"]) for r in box.results("check", content)}
    results = box.results("import", archive(stick / f"models.{ending}", content), expect=1)
    assert {r["name"]: (r["verdict"], r["digest"], r["evidence"]) for r in results} == expected
    assert len(expected) == 5 and not traces(box, "PERSONAL")
    box.run("verify", expect=0)


@pytest.mark.parametrize("ending", ENDINGS)
def test_cut_short(box, stick, tmp_path, ending):
    bulk = {"bulk": np.random.default_rng(0).random(2**17)}
    path = archive(stick / f"tiny.{ending}", tiny.safetensors(tmp_path / "tiny", tensors=bulk))
    broken.cut_short(path, path.stat().st_size // 3)
    assert codes(box.one("import", path, expect=1), "refuse") == {"incomplete"}


def test_a_signed_package_in_an_archive(box, stick, tmp_path, signer):
    signer.pack(tiny.safetensors(tmp_path / "tiny"), tmp_path / "package", "--name", "acme/tiny")
    result = box.one("import", archive(stick / "p.zip", tmp_path / "package"), expect=0)
    assert (result["name"], result["evidence"]) == ("acme/tiny", "signed")


@pytest.mark.parametrize("form", ["{}  tiny.tar.gz\n", "{}\n"])
def test_a_checksum_of_the_archive_stands_for_its_files(box, stick, tmp_path, form):
    box.policy(require="pinned")
    path = archive(stick / "tiny.tar.gz", tiny.safetensors(tmp_path / "tiny"))
    sidecar = tiny.write(
        stick / "tiny.tar.gz.sha256", form.format(hashlib.sha256(path.read_bytes()).hexdigest())
    )
    held = box.one("import", stick, expect=1)
    tiny.write(sidecar, form.format("ab" * 32))
    wrong = box.one("import", stick, expect=1)
    box.policy(require="checksum")
    assert "tiny.tar.gz" in said(box.one("retry", wrong["id"], expect=1), "checksum-mismatch")
    assert box.one("retry", held["id"], expect=0)["evidence"] == "checksum"


@pytest.mark.parametrize(
    "members",
    [
        [("../out.json", tarfile.REGTYPE, "")],
        [("/out.json", tarfile.REGTYPE, "")],
        [("b.gguf", tarfile.SYMTYPE, "/dev/null")],
        [("b.gguf", tarfile.LNKTYPE, "../a.gguf")],
        [("b.gguf", tarfile.CHRTYPE, "")],
        [("up", tarfile.SYMTYPE, ".."), ("up/out.json", tarfile.REGTYPE, "")],
    ],
)
def test_no_link_device_or_path_leads_out(box, stick, tmp_path, members):
    results = box.results("import", tar_with(stick / "a.tar.gz", *members), expect=1)
    assert "unsafe-path" in set().union(*map(codes, results)) and not list(tmp_path.rglob("out.json"))


def test_a_torch_checkpoint_stays_a_pickle(box, stick):
    assert codes(box.one("import", broken.torch_zip(stick / "model.zip"), expect=1), "refuse") == {"pickle"}


def test_a_damaged_zip(box, stick, tmp_path):
    with zipfile.ZipFile(stick / "a.zip", "w") as file:
        file.write(tiny.gguf(tmp_path / "a.gguf"), "a.gguf")
    tiny.write(stick / "a.zip", (stick / "a.zip").read_bytes().replace(b"llama", b"lamas", 1))
    assert "damaged" in said(box.one("import", stick, expect=1), "malformed")


def test_a_dropped_archive_goes_only_when_nothing_in_it_would_be_lost(box, tmp_path):
    archive(box.drop / "one.tar", sticks.local_dir(tmp_path / "one"))
    tiny.write(tiny.safetensors(tmp_path / "two", seed=1) / "letter.docx", "private")
    archive(box.drop / "two.zip", tmp_path / "two")
    assert verdicts(box.results("run", "--once")) == {"one": "accepted", "two": "accepted"}
    assert [path.name for path in box.drop.iterdir()] == ["two.zip"]
    assert box.results("run", "--once") == []
