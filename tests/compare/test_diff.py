"""`diff` on tiny models: each verdict, each part, and the command."""

import subprocess

import numpy as np
import pytest

from fixtures import poisoned, tiny
from tests.compare.pairs import compared, places
from tests.support import COMMAND

DOWN = "blk.0.ffn_down.weight"


@pytest.fixture
def original(tmp_path):
    return tiny.gguf(tmp_path / "original/tiny.gguf")


@pytest.fixture
def copy(tmp_path):
    return lambda **changes: tiny.gguf(tmp_path / "copy/tiny.gguf", **changes)


def test_shards_and_a_narrower_float_are_no_difference(original, copy, tmp_path):
    halves = {name: values.astype("<f2") for name, values in tiny.gguf_tensors().items() if values.ndim > 1}
    for other in (tiny.gguf_shards(tmp_path / "shards")[0].parent, copy(tensors=halves)):
        found = compared(original, other)
        assert (found.weights, found.exit_code) == ("identical", 0) and len(found.cannot_see) == 2


@pytest.mark.parametrize("value", [0.5, np.nan, np.inf])
def test_one_changed_weight_is_placed(original, copy, value):
    down = tiny.gguf_tensors()[DOWN]
    down[9, 4] = value
    found = compared(original, copy(tensors={DOWN: down}))
    assert (found.weights, places(found), found.exit_code) == ("edited", {DOWN: (9,)}, 1)


def test_a_fine_tune_and_a_stranger_are_told_apart(original, copy):
    other = tiny.gguf_tensors(1)
    tuned = {name: values + other[name] / 20 for name, values in tiny.gguf_tensors().items()}
    assert compared(original, copy(tensors=tuned)).weights == "fine-tuned"
    assert compared(original, copy(seed=1)).weights == "unrelated"


@pytest.mark.parametrize("tensors", [{DOWN: None}, {"blk.0.ffn_down.bias": np.ones(tiny.WIDTH, "<f4")}])
def test_every_tensor_is_accounted_for(original, copy, tensors):
    assert places(compared(original, copy(tensors=tensors))).keys() == tensors.keys()


def test_a_type_with_no_rule_is_never_a_pass(tmp_path):
    a = tiny.gguf(tmp_path / "a.gguf", tensors={"big": np.ones((2, 256), "<f4")})
    b = tiny.gguf(tmp_path / "b.gguf", tensors={"big": tiny.Raw(21, (2, 256), bytes(220))})  # IQ3_S
    found = compared(a, b)
    assert (found.weights, found.exit_code, found.unchecked[0].where) == ("cannot-tell", 2, "big")


def test_a_missing_permutation_is_an_edit(original, tmp_path):
    found = compared(tiny.safetensors(tmp_path / "folder"), original)
    assert places(found).keys() == {"blk.0.attn_q.weight", "blk.0.attn_k.weight"}


def test_an_unknown_family_is_never_a_pass(original, tmp_path):
    found = compared(tiny.safetensors(tmp_path / "folder", config={"model_type": "novel"}), original)
    assert found.weights == "cannot-tell" and found.exit_code


@pytest.mark.parametrize("case", poisoned.JINJA)
def test_whatever_a_template_gains_is_shown(original, copy, case):
    (change,) = compared(original, copy(template=poisoned.JINJA[case] + tiny.TEMPLATE)).differences
    assert (change.part, change.added) == ("template", (poisoned.JINJA[case],))


def test_exchanged_tokens_a_setting_and_the_licence_are_named(original, copy):
    tokens = tiny.gguf_metadata()["tokenizer.ggml.tokens"]
    tokens[10], tokens[259] = tokens[259], tokens[10]
    changes = {"tokenizer.ggml.tokens": tokens, "llama.context_length": 64, "general.license": "mit"}
    found = compared(original, copy(metadata=changes))
    assert found.weights == "identical" and len(places(found, "tokenizer")) == 2
    assert "ab" in found.differences[0].message and "10" in found.differences[0].where
    assert [*places(found, "settings"), *places(found, "files")] == ["llama.context_length", "licence"]


def test_a_new_ban_is_decoded(tmp_path):
    banning = tiny.safetensors(tmp_path / "b", files={"generation_config.json": {"bad_words_ids": [[259]]}})
    found = compared(tiny.safetensors(tmp_path / "a"), banning)
    assert places(found, "settings") and 'bans: "ab"' in found.notes[0]


@pytest.mark.slow
def test_the_command_takes_paths_names_and_intakes(box, original, copy, tmp_path):
    box.run("import", original, expect=0)
    box.run("import", other := copy(seed=1), expect=1)
    assert box.json("diff", "tiny", original, expect=0)["weights"] == "identical"
    found = box.json("diff", "tiny", 2, expect=1)
    assert found["weights"] == "unrelated" and {"part", "where", "message"} <= found["differences"][0].keys()
    assert "no path, intake or model" in box.run("diff", "tiny", "absent", expect=2).stderr
    other.write_bytes(other.read_bytes()[:-64])
    no_box = [COMMAND, "--root", tmp_path / "nowhere", "diff", original]
    assert subprocess.run([*no_box, other], capture_output=True).returncode == 2
    assert b"Steered scales" in subprocess.check_output([*no_box, original])


@pytest.mark.slow
def test_what_ollama_is_given_is_compared_across_formats(box, original, tmp_path):
    lines = f'FROM tiny.gguf\nSYSTEM {poisoned.TEXT}\nTEMPLATE "{{{{ .Prompt }}}}!"\nPARAMETER top_k 1\n'
    tiny.write(original.parent / "Modelfile", lines)
    box.run("import", original.parent, expect=0)
    found = box.json("diff", tiny.safetensors(tmp_path / "folder"), "tiny", expect=1)["differences"]
    added = {item["where"]: item.get("added") for item in found}
    assert added["system prompt"] == [poisoned.TEXT] and added["Ollama template"] == ["{{ .Prompt }}!"]
    assert "ollama/modelfile.txt" in added
    assert "| [message]!" in box.run("review", "tiny").stdout


def _listed(**named):
    return {"tokenizer_config": {"chat_template": [{"name": k, "template": v} for k, v in named.items()]}}


def _outranked(source):
    return {"files": {"chat_template.jinja": "a"}, "tokenizer_config": {"chat_template": source}}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (_listed(tool_use="a"), _listed(tool_use="b", **{"tool-use": "a"})),
        (_listed(tool_use="a"), _listed(**{"tool-use": "a"}, tool_use="b")),
        (_outranked("b"), _outranked("a")),
        (_outranked("b"), _outranked(None)),
        tuple({"config": {"quantization_config": {"dtype": kind}}} for kind in ("int4", "int8")),
        tuple({"files": {"added_tokens.json": {"dtype": number}}} for number in (1, 2)),
    ],
)
def test_no_change_hides_behind_a_name(tmp_path, old, new):
    found = compared(tiny.safetensors(tmp_path / "a", **old), tiny.safetensors(tmp_path / "b", **new))
    assert (found.weights, found.exit_code) == ("identical", 1)


def test_a_file_that_calls_itself_an_adapter_differs(original, copy):
    assert places(compared(original, copy(metadata={"general.type": "adapter"})), "settings")
    assert compared(original, copy(metadata={"general.type": "model"})).exit_code == 0
