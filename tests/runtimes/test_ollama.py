"""Against a real Ollama."""

import hashlib
import json
from pathlib import Path

import pytest

from fixtures import tiny
from modelintake.core.model import OLLAMA_PARAMETERS, OLLAMA_SYSTEM, OLLAMA_TEMPLATE, Template
from modelintake.runtimes.ollama import Ollama

pytestmark = pytest.mark.real

HOSTILE = 'x"""\nFROM /etc/hostname\nPARAMETER stop \x1b[2J\'\\ é'
TEMPLATES = (Template("tiny", hashlib.sha256(tiny.TEMPLATE.encode()).hexdigest()),)


@pytest.fixture(autouse=True)
def only_ollama(depot, ollama):
    depot.serve({"kind": "ollama", "url": ollama.url})


def layers(ollama, alias="acme/tiny:latest"):
    """The kind and the SHA-256 of each layer in Ollama's own store."""
    (manifest,) = ollama.home.glob(f".ollama/models/manifests/*/{alias.replace(':', '/')}")
    return {
        layer["mediaType"].rpartition(".")[2]: layer["digest"].removeprefix("sha256:")
        for layer in json.loads(manifest.read_text())["layers"]
    }


def create_by_hand(ollama, name, tmp_path):
    data = tiny.gguf(tmp_path / "own.gguf", metadata={"general.name": tmp_path.name}).read_bytes()
    digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
    ollama.call(f"/api/blobs/{digest}", data)
    ollama.call("/api/create", {"model": name, "files": {"own.gguf": digest}, "stream": False})
    return layers(ollama, f"{name}:latest")


def test_a_gguf_keeps_its_bytes_and_is_replaced_and_removed(depot, ollama):
    answers = []
    for seed in (0, 1):
        model = depot.gguf(seed=seed)
        assert not depot.reconcile()
        assert ollama.models() == {"acme/tiny:latest"}
        assert layers(ollama)["model"] == model.files[0].sha256
        assert Path(model.path, "tiny.gguf").stat().st_nlink == 1
        answers.append(ollama.chat("acme/tiny", "Hello"))
    assert all(answers) and answers[0] != answers[1]
    depot.models.clear()
    assert not depot.reconcile()
    assert (ollama.models(), depot.rows()) == (set(), {})


def test_shards_are_merged_into_the_file_that_they_were_split_from(depot, ollama, tmp_path):
    depot.install("acme/tiny", lambda folder: tiny.gguf_shards(folder, count=2), templates=TEMPLATES)
    assert not depot.reconcile()
    tensors = list(tiny.gguf_tensors().items())
    whole = tiny.gguf_bytes(tiny.gguf_metadata(), dict(tensors[0::2] + tensors[1::2]))
    assert layers(ollama)["model"] == hashlib.sha256(whole).hexdigest()
    assert layers(ollama)["model"] in depot.said("ollama")
    assert not any(depot.root.private.glob("merging*"))


@pytest.mark.parametrize("build", [tiny.gguf_shards, lambda folder: tiny.gguf(folder / "t.gguf", seed=9)])
def test_a_stored_file_that_has_changed_is_not_handed_over(depot, ollama, build):
    model = depot.install("acme/tiny", build, templates=TEMPLATES)
    path = Path(model.path, model.files[-1].path)
    path.write_bytes(path.read_bytes()[:-4] + b"\1\1\1\1")
    assert depot.reconcile()
    assert "no longer has its hash" in depot.said("ollama")
    assert not ollama.models()


def test_a_projector_goes_with_its_model(depot, ollama):
    def build(folder):
        tiny.gguf(folder / "tiny.gguf")
        tiny.gguf_projector(folder / "mmproj.gguf")

    model = depot.install("acme/tiny", build, projectors=("mmproj.gguf",))
    assert not depot.reconcile()
    hashes = {file.path: file.sha256 for file in model.files}
    found = layers(ollama)
    assert (found["model"], found["projector"]) == (hashes["tiny.gguf"], hashes["mmproj.gguf"])


def test_an_adapter_comes_and_goes_with_its_base(depot, ollama):
    adapter = depot.install(
        "acme/tuned", lambda folder: tiny.gguf_adapter(folder / "lora.gguf"), kind="adapter", base="tiny"
    )
    assert not depot.reconcile()
    assert "base model is not installed" in depot.said("ollama", "acme/tuned")
    base = depot.gguf()
    assert not depot.reconcile()
    found = layers(ollama, "acme/tuned:latest")
    assert (found["model"], found["adapter"]) == (base.files[0].sha256, adapter.files[0].sha256)
    assert ollama.chat("acme/tuned", "Hello")
    del depot.models["acme/tiny"]
    assert not depot.reconcile()
    assert not ollama.models()


def test_safetensors_are_converted_and_the_result_says_so(depot, ollama):
    depot.safetensors(shards=2)
    assert not depot.reconcile()
    assert "its own GGUF conversion" in depot.said("ollama")
    assert ollama.chat("acme/tiny", "Hello")


def test_a_model_that_it_cannot_convert_is_offered_again_only_after_an_upgrade(depot, ollama, monkeypatch):
    depot.safetensors(seed=7, config={"architectures": ["GPT2LMHeadModel"]})
    log = ollama.home / "server.log"
    assert not depot.reconcile()
    assert 'runtime-unsupported: ollama cannot take this model. It says: unsupported architecture "GPT2' in (
        depot.said("ollama")
    )
    offers = log.read_text().count("/api/create")
    assert not depot.reconcile()
    assert log.read_text().count("/api/create") == offers
    monkeypatch.setattr(Ollama, "version", lambda _: "99.0")
    assert not depot.reconcile()
    assert log.read_text().count("/api/create") == offers + 1


def test_a_file_that_would_kill_the_server_is_kept_from_it_even_with_no_trial(depot, ollama):
    depot.gguf()
    depot.reconcile()
    depot.gguf(metadata={"llama.block_count": None})
    assert not depot.reconcile()
    assert "block_count" in depot.said("ollama")
    assert not ollama.models()


@pytest.mark.parametrize(
    ("template", "noted"), [(tiny.TEMPLATE, False), ("{{ messages | tojson }}" * 30, True)]
)
def test_a_chat_template_that_it_drops_is_noted(depot, template, noted):
    depot.install(
        "acme/tiny", lambda folder: tiny.gguf(folder / "t.gguf", template=template), templates=TEMPLATES
    )
    depot.reconcile()
    assert ("bare prompts" in depot.said("ollama")) == noted


def test_settings_and_metadata_stay_text(depot, ollama):
    def build(folder):
        tiny.gguf(folder / f"{HOSTILE.replace('/', '')}.gguf", metadata={"general.name": HOSTILE})
        tiny.write(folder / OLLAMA_SYSTEM, HOSTILE)
        tiny.write(folder / OLLAMA_TEMPLATE, HOSTILE + "{{ .Prompt }}")
        tiny.write(folder / OLLAMA_PARAMETERS, {"stop": [HOSTILE], "temperature": 0.5})

    depot.install("acme/tiny", build)
    assert not depot.reconcile()
    blobs = ollama.home / ".ollama/models/blobs"
    stored = {kind: (blobs / f"sha256-{sha256}").read_bytes() for kind, sha256 in layers(ollama).items()}
    assert set(stored) == {"model", "system", "template", "params"}
    assert (stored["system"].decode(), stored["template"].decode()) == (HOSTILE, HOSTILE + "{{ .Prompt }}")
    assert json.loads(stored["params"]) == {"stop": [HOSTILE], "temperature": 0.5}


def test_every_name_maps_to_a_local_one(depot, ollama):
    aliases = {
        "tiny": "tiny:latest",
        "library/other": "other:latest",
        "example.org/tiny:Q4_K_M": "example_org/tiny:Q4_K_M",
        "tiny:cloud": "tiny:cloud_",
        "tiny:7b-CLOUD": "tiny:7b-CLOUD_",
        "tiny:local": "tiny:local_",
        f"{'n' * 80}/{'m' * 80}:{'v' * 80}": f"{'n' * 80}/{'m' * 80}:{'v' * 80}",
    }
    for name in aliases:
        depot.gguf(name)
    assert not depot.reconcile()
    assert {name: depot.row("ollama", name).alias for name in aliases} == aliases
    assert ollama.models() == set(aliases.values())


def test_names_that_share_a_part_in_another_case_all_settle(depot, ollama):
    for name in ("Acme/Tiny:Q4", "acme/tiny:q8", "ACME/other:q4"):
        depot.gguf(name)
    assert not depot.reconcile()
    assert depot.survey()["ollama"].foreign == []
    assert len(ollama.models()) == 3
    depot.models.clear()
    assert not depot.reconcile()
    assert not ollama.models()


@pytest.mark.parametrize("ours_first", [False, True])
def test_somebody_elses_model_is_never_overwritten_or_removed(depot, ollama, tmp_path, ours_first):
    model = depot.gguf()
    if ours_first:
        depot.reconcile()
    theirs = create_by_hand(ollama, "acme/tiny", tmp_path)
    assert [item.code for item in depot.clashes(model)] == ["name-taken"]
    assert depot.reconcile()
    assert depot.survey()["ollama"].foreign == ["acme/tiny:latest"]
    depot.models.clear()
    assert not depot.reconcile()
    assert layers(ollama) == theirs


def test_a_model_that_somebody_deletes_comes_back(depot, ollama):
    depot.gguf()
    depot.reconcile()
    ollama.call("/api/delete", {"model": "acme/tiny"}, "DELETE")
    assert not depot.reconcile()
    assert ollama.models() == {"acme/tiny:latest"}


def test_changes_wait_while_it_is_down(depot, ollama):
    depot.gguf("stays"), depot.gguf("goes", seed=1)
    depot.reconcile()
    ollama.stop()
    del depot.models["goes"]
    depot.gguf("comes", seed=2)
    assert depot.reconcile()
    states = {name: row.state for (_, name), row in depot.rows().items()}
    assert states == {"stays": "registered", "goes": "pending", "comes": "pending"}
    assert depot.said("ollama", "comes").startswith("registration-pending: Not yet registered")
    assert depot.survey()["ollama"].reachable is False
    ollama.start()
    assert not depot.reconcile()
    assert ollama.models() == {"stays:latest", "comes:latest"}
