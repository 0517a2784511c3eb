import hashlib
import io
import json
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load, load_file

from fixtures import broken, checkpoints, tiny
from fixtures.checkpoints import Call, View, checkpoint_bytes
from modelintake.core import limits
from modelintake.core.errors import Refusal
from modelintake.packing.checkpoint import values
from modelintake.packing.checkpoint.container import read_checkpoint
from modelintake.packing.checkpoint.rewrite import write_safetensors
from tests.support import codes

FLAT = np.arange(4000, dtype="<f4")


def converted(data):
    write_safetensors(read_checkpoint(io.BytesIO(data), io.BytesIO()), out := io.BytesIO(), len(data))
    return load(out.getvalue())


def same(found, wanted):
    return found.keys() == wanted.keys() and all(np.array_equal(found[name], wanted[name]) for name in wanted)


@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(0, 150)), max_size=4), st.integers(0, 99), st.booleans()
)
def test_any_view_has_numpys_values(axes, offset, legacy):
    shape, strides = (tuple(axis[side] for axis in axes) for side in (0, 1))
    wanted = np.lib.stride_tricks.as_strided(FLAT[offset:], shape, [4 * step for step in strides])
    data = checkpoint_bytes({"a": View(FLAT, offset, shape, strides)}, legacy=legacy)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(values, "_BLOCK_BYTES", 64)
        patch.setattr(values, "_READ_BYTES", 32)
        assert same(converted(data), {"a": wanted})


def test_a_compressed_training_checkpoint():
    data = checkpoint_bytes({"epoch": 3, "state_dict": {"a": FLAT}}, compression=zipfile.ZIP_DEFLATED)
    assert same(converted(data), {"a": FLAT})


@pytest.mark.parametrize(
    ("saved", "names"),
    [
        ({"model": {"a": FLAT}, "milestones": Call("collections.Counter", ({3: 1},))}, ["a"]),
        ({"model": {"a": FLAT}, "device": Call("torch.device", ("cuda", 0))}, ["a"]),
        ({"model": {"layers": 2}, "module": {"a": FLAT}}, ["a"]),
        ({"net": {"a": FLAT}, "adam": {"state": {0: {"exp_avg": FLAT}}, "param_groups": []}}, ["net.a"]),
        ({"a": FLAT, "heads": [FLAT, FLAT], "sizes": [1, 2]}, ["a", "heads.0", "heads.1"]),
    ],
)
def test_the_weights_among_what_training_code_saves(saved, names):
    assert same(converted(checkpoint_bytes(saved)), dict.fromkeys(names, FLAT))


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize(
    ("state", "code"),
    [
        ({"a": View(FLAT, 1, (4000,), (1,))}, "malformed"),
        ({"a": View(FLAT, 9, (2,), (-1,))}, "malformed"),
        ({"a": View(FLAT, 0, (2**30, 2**30), (0, 0))}, "over-limit"),
        ({"a": View(FLAT, 0, (1,) * 17, (1,) * 17)}, "over-limit"),
        ({"a" * (limits.CHECKPOINT_NAME_CHARS + 1): FLAT}, "over-limit"),
        ({"a": Call("builtins.len", ("",))}, "pickle"),
        ({"a": 1}, "unsupported-format"),
    ],
)
def test_what_the_reader_refuses(state, code, legacy):
    with pytest.raises(Refusal) as raised:
        converted(checkpoint_bytes(state, legacy=legacy))
    assert raised.value.finding.code == code


@pytest.mark.parametrize("legacy", [False, True])
def test_a_checkpoint_that_is_cut_short(legacy):
    with pytest.raises(Refusal, match="cut short"):
        converted(checkpoint_bytes({"a": FLAT}, legacy=legacy)[:-100])


@pytest.mark.slow
@pytest.mark.parametrize(("shards", "legacy"), [(1, True), (12, False)])
def test_a_model_converts_and_is_accepted(box, signer, tmp_path, shards, legacy):
    source = checkpoints.model(tmp_path / "tiny", shards=shards, legacy=legacy)
    for name in ("training_args.bin", "optimizer.pt"):
        tiny.write(source / name, checkpoint_bytes({"a": Call("builtins.len", ("",))}))
    assert "pack --convert" in box.run("check", source, expect=1).stdout
    package = signer.pack(tiny.checksums(source).parent, tmp_path / "package", "--convert")
    tensors = {name: t for file in package.glob("*.safetensors") for name, t in load_file(file).items()}
    assert same(tensors, tiny.safetensors_tensors(0))
    records = json.loads((package / "modelintake.json").read_text())["converted"]
    assert {record["source"]: record["source_sha256"] for record in records} == {
        file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in source.glob("pytorch_model*")
    }
    assert not [*package.glob("*.bin*"), *package.glob("*.pt")]
    assert box.one("import", package, expect=0)["evidence"] == "signed"


def pack(box, signer, source, *options, expect):
    out = source.parent / "package"
    result = box.one("pack", source, out, "--key", signer.key, "--convert", *options, expect=expect)
    assert out.exists() == (expect == 0)
    return result


def test_a_pickle_that_would_make_a_folder(box, signer, tmp_path):
    source = checkpoints.model(tmp_path / "tiny", extra={"a": Call("os.mkdir", (str(tmp_path / "made"),))})
    (refusal,) = pack(box, signer, source, expect=1)["findings"]
    assert (refusal["code"], refusal["file"]) == ("pickle", "pytorch_model.bin")
    assert "os.mkdir" in refusal["message"] and not (tmp_path / "made").exists()


def test_a_checkpoint_that_differs_from_its_checksum(box, signer, tmp_path):
    source = tiny.checksums(checkpoints.model(tmp_path / "tiny", legacy=True)).parent
    weights = source / "pytorch_model.bin"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert codes(pack(box, signer, source, expect=1), "refuse") == {"checksum-mismatch"}


@pytest.mark.slow
def test_a_part_in_a_sub_folder(box, signer, tmp_path):
    modules = [{"path": "2_Dense", "type": "sentence_transformers.models.Dense"}]
    files = {"modules.json": json.dumps(modules), "2_Dense/config.json": {}}
    files["2_Dense/pytorch_model.bin"] = checkpoint_bytes({"linear.weight": FLAT})
    pack(box, signer, tiny.safetensors(tmp_path / "tiny", files=files), expect=0)
    assert same(load_file(tmp_path / "package/2_Dense/model.safetensors"), {"linear.weight": FLAT})


@pytest.mark.slow
def test_an_archive_with_code_to_strip(box, signer, tmp_path):
    source = checkpoints.model(tmp_path / "tiny", config={"auto_map": {"AutoModel": "modeling_tiny.Tiny"}})
    broken.script(source / "modeling_tiny.py")
    archive = tmp_path / shutil.make_archive(source, "gztar", tmp_path, "tiny")
    assert codes(pack(box, signer, archive, expect=1), "refuse") == {"remote-code"}
    pack(box, signer, archive, "--strip-code", expect=0)
    assert same(load_file(tmp_path / "package/model.safetensors"), tiny.safetensors_tensors(0))
