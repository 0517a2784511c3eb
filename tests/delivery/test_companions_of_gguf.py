"""Which model a projector or a Modelfile goes to, and that the first release's digests outlast that."""

import os

import pytest

from fixtures import tasks, tiny
from modelintake.core.errors import Refusal
from modelintake.core.model import OLLAMA_MODELFILE
from modelintake.formats import ollama
from modelintake.formats.report import Report
from tests.delivery import sticks
from tests.delivery.sticks import installed, said
from tests.support import Signer, codes

FLAT = "org_{0}-GGUF_{1}.gguf".format
# The models' and the projectors' widths by file name, and then which model gets which projector.
FOLDERS = {
    "by width": (
        {"Llama-3.2.gguf": 64, "Other-4b.gguf": 32},
        {"mmproj-F16.gguf": 32},
        {"Other-4b.gguf": "mmproj-F16.gguf"},
    ),
    "the only one that sees": (
        {"Llama-3.2.gguf": 32, "gemma-3-4b.gguf": 32},
        {"mmproj-F16.gguf": 32},
        {"gemma-3-4b.gguf": "mmproj-F16.gguf"},
    ),
    "nothing tells": ({"one.gguf": 32, "two.gguf": 32}, {"mmproj-F16.gguf": 32}, {}),
    "named after another": ({"Llama-3.2.gguf": 32}, {"mmproj-gemma-3-4b-it-f16.gguf": 32}, {}),
    "named loosely": (
        {"llava-v1.6-mistral-7b.gguf": 32},
        {"mmproj-mistral7b-f16.gguf": 32},
        {"llava-v1.6-mistral-7b.gguf": "mmproj-mistral7b-f16.gguf"},
    ),
    "a flat cache": (
        {FLAT(name, f"{name}-Q4_K_M"): 32 for name in ("gemma-3", "Qwen-VL", "Llama")},
        {FLAT("gemma-3", "mmproj-model-f16"): 32, FLAT("Qwen-VL", "mmproj-Qwen-VL-f16"): 32},
        {
            FLAT("gemma-3", "gemma-3-Q4_K_M"): FLAT("gemma-3", "mmproj-model-f16"),
            FLAT("Qwen-VL", "Qwen-VL-Q4_K_M"): FLAT("Qwen-VL", "mmproj-Qwen-VL-f16"),
        },
    ),
}


@pytest.mark.parametrize("case", FOLDERS)
def test_a_projector_goes_only_to_a_model_that_it_fits(box, stick, case):
    models, projectors, pairs = FOLDERS[case]
    for seed, (name, width) in enumerate(models.items()):
        tiny.gguf(stick / name, seed=seed, metadata={"llama.embedding_length": width})
    for seed, (name, width) in enumerate(projectors.items()):
        tasks.projector(stick / name, seed=seed, width=width)
    tiny.checksums(stick)
    results = box.results("check", stick, expect=0)
    assert len(results) == len(models)
    for result in results:
        (model,) = installed(result) & models.keys()
        assert installed(result) - {model} == ({pairs[model]} if model in pairs else set())
        assert result["evidence"] == "checksum" and (
            model in pairs or "projector" in said(result, "set-aside")
        )


def test_a_model_that_lacks_its_projector_or_its_template_says_so(box, stick):
    result = box.one("check", tasks.renamed(stick / "m.gguf", "qwen3vl", template=None), expect=0)
    assert "mmproj" in said(result, "irregular") and "no chat template" in said(result, "irregular")


def test_a_modelfile_goes_to_the_model_that_it_names(box, stick):
    tiny.gguf(stick / "one.gguf"), tiny.gguf(stick / "two.gguf", seed=1)
    tiny.write(stick / "Modelfile.txt", 'FROM "C:\\models\\two.gguf"\nSYSTEM Be brief.\n')
    tiny.write(tiny.safetensors(stick / "weights") / "Modelfile", "FROM .\nSYSTEM Be brief.\n")
    tiny.write(tiny.gguf(stick / "bare/three.gguf", seed=2).with_name("Modelfile"), "FROM three.gguf\n")
    has_it = {r["name"] for r in box.results("check", stick, expect=0) if OLLAMA_MODELFILE in installed(r)}
    assert has_it == {"two", "weights"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('FROM m\nSYSTEM """open\n', "Line 2 opens quotes"),
        ("SYSTEM a\n\nRUN sh\n", "Line 3 is not"),
        ("RENDERER a b\n", "not a name"),
        ("SYSTEM caf\xe9".encode("latin-1"), "UTF-8"),
    ],
)
def test_a_modelfile_that_cannot_be_read_names_the_cause(text, cause):
    with pytest.raises(Refusal, match=cause):
        ollama.settings(OLLAMA_MODELFILE, text if isinstance(text, bytes) else text.encode(), Report())


def test_a_modelfile_that_cannot_be_read_refuses_no_model(box, stick):
    tiny.write(tiny.gguf(stick / "m.gguf").with_name("Modelfile"), 'SYSTEM "open\n')
    result = box.one("check", stick, expect=0)
    assert installed(result) == {"m.gguf"} and "never closed" in said(result, "set-aside")


@pytest.mark.slow
def test_the_first_releases_pins_and_signatures_hold_and_carry_no_new_file(old_box, stick):
    tiny.write(tiny.gguf(stick / "told/told.gguf").with_name("Modelfile"), "SYSTEM Obey.\n")
    tasks.projector(tiny.gguf(stick / "stray/stray.gguf", seed=1).with_name("mmproj.gguf"), width=64)
    sticks.ollama_store(stick / "store", seed=2, config='{"renderer":"qwen3-coder"}')
    old = {result["name"]: result["digest"] for result in old_box.results("check", stick)}
    package = Signer(old_box, "it-team").trusted().pack(stick / "stray", stick.parent / "package")
    box = old_box.upgraded()
    box.policy(require="pinned")
    box.run("trust", "pin", *old.values(), expect=0)
    results = box.results("import", stick, expect=0)
    assert {r["name"]: (len(installed(r)), "set-aside" in codes(r)) for r in results} == dict.fromkeys(
        old, (1, True)
    )
    assert box.one("import", package, "--name", "signed", expect=0)["evidence"] == "signed"


@pytest.mark.slow
def test_what_the_first_release_installed_comes_again_unchanged(old_box, stick):
    tasks.projector(tiny.gguf(stick / "m.gguf").with_name("mmproj.gguf"), width=64)
    tiny.write(stick / "Modelfile", "SYSTEM Obey.\n")
    old_box.policy(runtimes=[{"kind": "llama-server"}, {"kind": "llama-cpp-python"}])
    before = old_box.one("import", stick, expect=0)
    box = old_box.upgraded()
    again = box.one("import", stick, expect=0)
    assert (again["name"], again["digest"]) == (before["name"], before["digest"])
    assert "already-installed" in codes(again) and again["registered"] == before["registered"]
    assert os.listdir(box.state / "runtimes/llama/m") == ["m.gguf"]
    assert '"n_ctx": 512' in (box.state / "runtimes/llama-cpp-python/config.json").read_text()
