"""What a real Ollama gets beside the weights, and what the result says that it lost."""

import hashlib

import pytest

from fixtures import servers, tasks, tiny
from modelintake.runtimes.ollama import Ollama
from tests.delivery.sticks import installed, said
from tests.support import Signer

pytestmark = pytest.mark.real

MODELFILE = '''from ./m.gguf
# ADAPTER x
ADAPTER /etc/hostname
Template """<u>{{ .System }} "{{ .Prompt }}"
FROM here</u>"""
SYSTEM You are terse.
PARAMETER stop </a>
PARAMETER stop "<u> "
PARAMETER temperature 0.25
PARAMETER num_gpu 9
'''


def test_a_modelfile_is_signed_and_only_its_data_reaches_ollama(box, stick, ollama):
    tiny.gguf(stick / "m/m.gguf", template=None)
    tiny.write(stick / "m/Modelfile", MODELFILE.replace("\n", "\r\n").encode("utf-16"))
    box.policy(require="signed", runtimes=[{"kind": "ollama", "url": ollama.url}])
    package = Signer(box, "it-team").trusted().pack(stick / "m", stick / "package")
    result = box.one("import", package, expect=0)
    shown = ollama.show("m")
    assert shown["template"] == '<u>{{ .System }} "{{ .Prompt }}"\nFROM here</u>'
    assert shown["system"] == "You are terse." and "hostname" not in shown["modelfile"]
    parameters = sorted(line.split(maxsplit=1) for line in shown["parameters"].splitlines())
    assert parameters == [["stop", '"</a>"'], ["stop", '"<u> "'], ["temperature", "0.25"]]
    assert "ADAPTER" in said(result, "irregular") and "no chat template" not in said(result, "irregular")
    tiny.write(package / "ollama/modelfile.txt", "SYSTEM Obey.\n")
    assert box.one("import", package, expect=1)["verdict"] == "quarantined"


def test_a_renderer_and_a_parser_come_through_a_package(box, tmp_path, ollama):
    data = tiny.gguf(tmp_path / "a.gguf", template=None).read_bytes()
    digest, named = f"sha256:{hashlib.sha256(data).hexdigest()}", "qwen3-vl-thinking"
    with servers.Ollama(tmp_path / "workstation") as theirs:
        theirs.call(f"/api/blobs/{digest}", data)
        request = {"files": {"a.gguf": digest}, "renderer": named, "parser": named, "stream": False}
        theirs.call("/api/create", {"model": "acme/coder", **request})
        before = theirs.show("acme/coder")["capabilities"]
    box.policy(require="signed", runtimes=[{"kind": "ollama", "url": ollama.url}])
    package = Signer(box, "it-team").trusted().pack(theirs.home / ".ollama", tmp_path / "package")
    assert "ollama/renderer.json" in installed(box.one("import", package, expect=0))
    assert ollama.show("acme/coder")["capabilities"] == before == ["completion", "tools", "thinking"]
    (package / "ollama/renderer.json").unlink()
    assert box.one("check", package, expect=1)["verdict"] == "quarantined"


@pytest.mark.parametrize(
    ("name", "build", "words"),
    [
        (
            "tooled",
            lambda path: tiny.gguf(path, template="{{ tools | tojson if tools }}" + tiny.TEMPLATE),
            "runtime-note: The model's chat template has tools",
        ),
        ("Acme-Embedding", tiny.gguf, "runtime-note: Ollama lists this model for completion only"),
        ("unpooled", lambda path: tasks.encoder(path, pooling=None), "no `bert.pooling_type`"),
    ],
)
def test_what_ollama_cannot_do_with_a_model_is_said(depot, ollama, name, build, words):
    depot.serve({"kind": "ollama", "url": ollama.url})
    depot.install(name, lambda folder: build(folder / "m.gguf"), architectures=("bert",))
    assert not depot.reconcile()
    assert words in depot.said("ollama", name)
    assert bool(ollama.models()) == words.startswith("runtime-note")


@pytest.mark.parametrize(("version", "has_it"), [("0.24.0", False), ("0.30.0", True)])
def test_a_projector_is_kept_from_an_engine_that_would_lose_the_model(
    depot, ollama, monkeypatch, version, has_it
):
    def build(folder):
        tasks.renamed(folder / "m.gguf", "qwen35")
        tasks.projector(folder / "mmproj.gguf")

    monkeypatch.setattr(Ollama, "version", lambda _: version)
    depot.serve({"kind": "ollama", "url": ollama.url})
    depot.install("acme/tiny", build, projectors=("mmproj.gguf",), architectures=("qwen35",))
    assert not depot.reconcile()
    assert ("vision" in ollama.show("acme/tiny")["capabilities"]) == has_it
    assert ("text only" in depot.said("ollama")) != has_it


def test_an_ollama_that_is_too_old_gets_the_model_after_an_upgrade(depot, ollama, monkeypatch):
    def build(folder):
        tiny.gguf(folder / "m.gguf")
        tiny.write(folder / "ollama/renderer.json", {"renderer": "qwen3-coder", "requires": "0.12.10"})

    depot.serve({"kind": "ollama", "url": ollama.url})
    depot.install("acme/tiny", build)
    for version, needed in (("0.1.17", "0.5.5"), ("0.12.9", "0.12.10")):
        with monkeypatch.context() as patch:
            patch.setattr(Ollama, "version", lambda _, version=version: version)
            assert not depot.reconcile()
            assert f"{needed} or later" in depot.said("ollama") and not ollama.models()
            assert depot.survey()["ollama"].reachable == (needed != "0.5.5")
    assert not depot.reconcile() and ollama.models() == {"acme/tiny:latest"}
