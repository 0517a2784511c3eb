"""A source that changes between being listed, read and removed."""

import shutil

import pytest

from fixtures import tiny
from modelintake.core.errors import Failure
from modelintake.delivery.find import find
from modelintake.service.drop import clearing
from modelintake.source.tree import FolderTree
from modelintake.staging.stage import stage


def swap_folder(model, outside):
    shutil.rmtree(model)
    model.symlink_to(outside)


def swap_file(model, outside):
    (model / "tokenizer.json").unlink()
    (model / "tokenizer.json").symlink_to(outside / "tokenizer.json")


def rewrite(model, outside):
    shutil.copy2(outside / "model.safetensors", model)


@pytest.mark.parametrize("change", [swap_folder, swap_file, rewrite])
def test_it_is_neither_judged_nor_removed(stick, tmp_path, change):
    model, outside = tiny.safetensors(stick / "tiny"), tiny.safetensors(tmp_path / "outside", seed=1)
    tree = FolderTree(stick)
    (candidate,) = find(tree, keep_all=True).candidates
    changes = [change]

    def once_copying(step, name, done, total):
        if done and changes:
            changes.pop()(model, outside)

    options = {"keep_all": True, "max_size": 2**40, "min_free": 0}
    with pytest.raises(Failure) as failure:
        list(stage(tree, candidate, tmp_path / "staging", progress=once_copying, **options))
    assert failure.value.finding.code == "source-changed"
    clearing.remove(tree, candidate.parts)
    assert len(list(outside.iterdir())) == 4 and any(model.iterdir())
