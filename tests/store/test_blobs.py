"""Shelving a file that the store has already."""

import hashlib

import pytest

from modelintake.store.blobs import BLOBS, BlobStore
from modelintake.store.store import lay_out
from modelintake.system.root import Root

DATA = b"a tokenizer"
NAME = hashlib.sha256(DATA).hexdigest()


@pytest.mark.parametrize("harm", [None, "bytes", "mode", "link"])
def test_a_sound_blob_stays_and_any_other_is_replaced(tmp_path, harm):
    lay_out(root := Root.at(tmp_path))
    store, blob = BlobStore(root), root.blobs / NAME
    first, second = tmp_path / "first", tmp_path / "second"
    first.write_bytes(DATA.upper() if harm == "bytes" else DATA)
    second.write_bytes(DATA)
    store.put(BLOBS, {NAME: first})
    if harm == "mode":
        blob.chmod(0o666)
    if harm == "link":
        blob.unlink()
        blob.symlink_to(first)
    store.put(BLOBS, {NAME: second})
    assert blob.lstat().st_ino == (second if harm else first).stat().st_ino
    assert blob.read_bytes() == DATA
