"""Most bad deliveries are accidents. Each message names the cause and the way out."""

import os
import shutil

import numpy as np
import pytest

from fixtures import broken, tiny
from tests.delivery import sticks
from tests.delivery.sticks import said, traces
from tests.formats.looking import assert_only
from tests.support import codes


def refused(box, stick):
    return box.one("import", stick, expect=1)


def test_a_git_lfs_pointer(box, stick):
    broken.lfs_pointer(tiny.safetensors(stick / "tiny") / "model.safetensors")
    words = said(refused(box, stick), "not-downloaded")
    assert "269.1 MB" in words and "git lfs pull" in words


def test_a_web_page(box, stick):
    broken.web_page(stick / "tiny.gguf")
    assert "/resolve/" in said(refused(box, stick), "not-downloaded")


def test_dangling_links(box, stick, tmp_path):
    shutil.copytree(sticks.hub_cache(tmp_path / "hub"), stick / "tiny", symlinks=True)
    result = refused(box, stick)
    assert "cp -rL" in said(result, "not-downloaded") and codes(result, "refuse") == {"not-downloaded"}


@pytest.mark.parametrize(
    "name", ["a.gguf", "a.gguf.incomplete", "a.gguf.part", "a.gguf.crdownload", "incomplete-a.gguf"]
)
def test_cut_short(box, stick, name):
    broken.cut_short(tiny.gguf(stick / name))
    assert "1,000 of" in said(refused(box, stick), "incomplete")


def test_cut_by_fat32(stick):
    tiny.write(
        stick / "a.gguf", tiny.gguf_bytes({"general.architecture": "x"}, {"w": tiny.Raw(24, (2**33,), b"")})
    )
    os.truncate(stick / "a.gguf", 2**32 - 1)
    assert "exFAT" in assert_only(stick / "a.gguf", "incomplete", "FAT32").fix


def test_zeros_at_the_end(box, stick):
    path = tiny.gguf(stick / "a.gguf", tensors={"last": np.ones(2**19, "<f4")})
    sums = tiny.checksums(stick)
    path.write_bytes(path.read_bytes()[: -(2**20)] + bytes(2**20))
    assert "stopped early" in said(refused(box, stick), "checksum-mismatch")
    sums.unlink()
    assert codes(refused(box, stick), "hold") == {"bad-values"}


def test_an_index_that_names_an_absent_shard(box, stick):
    (tiny.safetensors(stick / "tiny", shards=2) / "model-00002-of-00002.safetensors").unlink()
    assert "model-00002-of-00002" in said(refused(box, stick), "incomplete")


def test_missing_companions(box, stick):
    (tiny.safetensors(stick / "a") / "tokenizer.json").unlink()
    (tiny.safetensors(stick / "b") / "config.json").rename(stick / "b/config.json.txt")
    first, second = box.results("import", stick, expect=1)
    assert "tokenizer" in said(first, "missing-companion")
    assert "config.json.txt" in said(second, "missing-companion")


@pytest.mark.slow
def test_a_stopped_download_and_a_changed_package_do_not_read_alike(box, stick, tmp_path, signer):
    for name in ("changed", "short"):
        signer.pack(tiny.gguf(tmp_path / "a.gguf"), stick / name, "--name", name)
    broken.cut_short(stick / "short/a.gguf")
    tiny.gguf(stick / "changed/a.gguf", seed=1)
    changed, short = (str(result["findings"]) for result in box.results("import", stick, expect=1))
    assert "changed after it was signed" in changed and "stopped" not in changed
    assert "cut short" in short and "after it was signed" not in short


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lists_pins_and_keys_in_any_ordinary_spelling(box, stick, tmp_path, signer, encoding):
    def respell(text):
        return text.replace("\n", "\r\n").encode(encoding)

    model = tiny.gguf(stick / "a.gguf")
    digest = tiny.checksums(stick).read_text().split()[0].upper()
    tiny.write(stick / "SHA256SUMS", respell(f"# Checksums\n\n{digest} *A.GGUF\n\n"))
    assert box.one("check", stick)["evidence"] == "checksum"
    box.run("trust", "pin", stick / "SHA256SUMS", expect=0)
    assert box.one("check", model)["evidence"] == "pinned"
    key = tiny.write(tmp_path / "saved.pub", respell(signer.public.read_text()))
    assert "already" in box.run("trust", "add", signer.name, key, expect=0).stdout


@pytest.mark.parametrize("kind", ["link", "link to a folder", "fifo"])
def test_nothing_outside_is_read(box, stick, tmp_path, kind):
    outside = tiny.write(tmp_path / "outside/config.json", '{"OUTSIDE": 1}')
    model = tiny.safetensors(stick / "tiny")
    if kind == "link to a folder":
        (model / "1_Pooling").symlink_to(outside.parent)
    elif kind == "link":
        (model / "generation_config.json").symlink_to(outside)
    else:
        os.mkfifo(model / "generation_config.json")
    assert codes(refused(box, stick), "refuse") == {"unsafe-path"} and not traces(box, "OUTSIDE")
