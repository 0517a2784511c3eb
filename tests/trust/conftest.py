import pytest

from fixtures import tiny
from tests.provenance import signers
from tests.provenance.keyring import Keyring


@pytest.fixture
def ring():
    made = Keyring()
    yield made
    made.close()


@pytest.fixture(params=["box", "old_box"])
def cosigned(request, tmp_path):
    """A box where lab signed `one`, and lab and acme signed `both`; and each signer's public key."""
    box = request.getfixturevalue(request.param)
    made = {"lab": signers.ssh(tmp_path), "acme": signers.minisign(tmp_path)}
    for name, (public, _) in made.items():
        box.run("trust", "add", name, public, expect=0)
    for seed, model in enumerate(("one", "both")):
        made["lab"][1](folder := tiny.gguf(tmp_path / model / f"{model}.gguf", seed=seed).parent)
        if model == "both":
            signers.run("minisign", "-S", "-s", tmp_path / "minisign.key", "-m", folder / "SHA256SUMS")
        box.run("import", folder, expect=0)
    box = box.upgraded() if request.param == "old_box" else box
    return box, {name: public for name, (public, _) in made.items()}
