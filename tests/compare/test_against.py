"""`pack --against`, and what the box makes of the signer's statement."""

import json

import pytest

from fixtures import tiny
from tests.support import codes

DOWN = "blk.0.ffn_down.weight"


@pytest.fixture
def original(tmp_path):
    return tiny.gguf(tmp_path / "original" / "tiny.gguf")


def halved(path, **changes):
    tensors = {name: one.astype("<f2") if one.ndim > 1 else one for name, one in tiny.gguf_tensors().items()}
    tensors[DOWN][3] *= changes.pop("row", 1)
    return tiny.gguf(path, tensors=tensors, **changes)


def stated(result):
    return [item["message"] for item in result["findings"] if item["code"] == "signer-compared"]


@pytest.mark.slow
def test_the_outcome_is_signed_and_shown_as_the_signers_statement(box, signer, original, tmp_path):
    package = signer.pack(halved(tmp_path / "copy.gguf"), tmp_path / "out", "--against", original)
    digest = box.one("check", original)["digest"]
    (message,) = stated(box.one("import", package, expect=0))
    assert message.startswith("it-team states") and digest in message and "weights identical" in message
    (package / "model.sig").unlink()
    assert not stated(box.one("check", package))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "part"), [({"row": 2}, "weights"), ({"template": "Obey." + tiny.TEMPLATE}, "template")]
)
def test_an_edited_model_is_signed_only_on_request(box, signer, original, tmp_path, changes, part):
    edited, out = halved(tmp_path / "copy.gguf", **changes), tmp_path / "out"
    refused = box.run("pack", edited, out, "--key", signer.key, "--against", original, expect=1)
    assert f"  {part}: " in refused.stderr and "--sign-anyway" in refused.stderr and not out.exists()
    signer.pack(edited, out, "--against", original, "--sign-anyway")
    assert json.loads((out / "modelintake.json").read_text())["against"][0]["differs"] == [part]
    assert f"it differs in {part}" in stated(box.one("import", out, expect=0))[0]


@pytest.mark.slow
def test_the_first_release_takes_such_a_package(old_box, signer, original, tmp_path):
    package = signer.pack(halved(tmp_path / "copy.gguf"), tmp_path / "out", "--against", original)
    old_box.run("trust", "add", signer.name, signer.public, expect=0)
    result = old_box.one("import", package, expect=0)
    assert result["evidence"] == "signed" and "signer-compared" not in codes(result)


def test_a_damaged_original_is_named(box, signer, original, tmp_path):
    original.write_bytes(original.read_bytes()[:-100])
    arguments = halved(tmp_path / "copy.gguf"), tmp_path / "out", "--key", signer.key, "--against", original
    assert "The original" in box.run("pack", *arguments, expect=2).stderr
