"""A real model reaches a real Ollama by its signature, and leaves it when the key is revoked."""

import shutil
import subprocess

import pytest

from fixtures import real, servers
from tests.support import wait_for

pytestmark = pytest.mark.real

QUESTION = "What is the capital of France?"


@pytest.fixture(autouse=True)
def free_the_disk(tmp_path):
    yield
    subprocess.run(["find", tmp_path, "-type", "f", "-size", "+10M", "-delete"])


def test_smollm_answers_through_ollama_until_its_signer_is_revoked(box, tmp_path, signer):
    package = signer.pack(real.download(real.SMOLLM), tmp_path / "package", "--name", "acme/smol")
    with servers.Ollama(tmp_path / "ollama") as ollama:
        box.policy(require="signed", runtimes=[{"kind": "ollama", "url": ollama.url}])
        box.start()
        shutil.move(package, box.drop)
        (event,) = wait_for(lambda: box.events("verdict"), 600)
        result = box.one("show", event["id"])
        assert (result["verdict"], result["evidence"], result["approval"]) == ("accepted", "signed", None)
        (registered,) = wait_for(lambda: box.one("show", event["id"])["registered"], 600, pause=2)
        assert "Paris" in ollama.chat(registered["name"], QUESTION)

        answer = box.json("trust", "revoke", "it-team", expect=0)
        assert not ollama.models()
        with pytest.raises(OSError, match="HTTP 404"):
            ollama.chat(registered["name"], QUESTION)
        assert [one["name"] for one in answer["results"]] == ["acme/smol"] and answer["lingering"] == []
        wait_for(lambda: not ollama.call("/api/ps")["models"], 30)
        box.run("verify", expect=0)
