"""The runtimes that read a folder, with no server running."""

import json
import shutil
from pathlib import Path

import pytest

from fixtures import tiny

HOSTILE = "a\x1b[2J\n[x]\nmodel = b\"'\\ $(c) %s"


def served(depot):
    return {entry["model_alias"]: entry for entry in json.loads(depot.config.read_text())["models"]}


def test_each_runtime_gets_the_formats_that_it_takes(depot):
    gguf, folder = depot.gguf("acme/tiny:Q4"), depot.safetensors("acme/plain")
    assert not depot.reconcile()
    assert {key: (row.state, row.alias) for key, row in depot.rows().items()} == {
        ("llama-server", "acme/tiny:Q4"): ("registered", "acme--tiny:Q4"),
        ("llama-cpp-python", "acme/tiny:Q4"): ("registered", "acme/tiny:Q4"),
        ("hub-cache", "acme/plain"): ("registered", "acme/plain"),
    }
    assert (depot.llama / "acme--tiny:Q4/tiny.gguf").resolve() == Path(gguf.path, "tiny.gguf")
    assert served(depot)["acme/tiny:Q4"]["model"] == f"{gguf.path}/tiny.gguf"
    repo = depot.hub / "models--acme--plain"
    assert (repo / "snapshots" / (repo / "refs/main").read_text()).resolve() == Path(folder.path)


def test_a_second_run_writes_nothing(depot):
    depot.gguf(), depot.safetensors("acme/plain")
    depot.reconcile()

    def stamps():
        return {path: path.lstat().st_ctime_ns for path in depot.root.runtimes.rglob("*")}

    before = stamps()
    assert not depot.reconcile()
    assert stamps() == before


def test_a_replacement_and_a_removal_leave_nothing_behind(depot):
    old = [depot.gguf(), depot.safetensors("acme/plain")]
    depot.reconcile()
    new = [depot.gguf(seed=1), depot.safetensors("acme/plain", seed=1)]
    assert not depot.reconcile()
    picture = str(depot.picture())
    assert [model.digest in picture for model in (*old, *new)] == [False, False, True, True]
    depot.models.clear()
    assert not depot.reconcile()
    assert (depot.picture(), depot.rows()) == ({}, {})


def test_a_replacement_in_another_format_moves_between_runtimes(depot):
    depot.gguf()
    depot.reconcile()
    depot.safetensors()
    depot.reconcile()
    assert list(depot.rows()) == [("hub-cache", "acme/tiny")]
    assert all(path.startswith("hub/") for path in depot.picture())


def test_a_replacement_may_spell_the_name_in_another_case(depot):
    depot.gguf()
    depot.reconcile()
    depot.models.clear()
    depot.gguf("Acme/Tiny", seed=1)
    assert not depot.reconcile()
    assert [path.name for path in depot.llama.iterdir()] == ["Acme--Tiny"]
    assert list(served(depot)) == ["Acme/Tiny"]


def test_filters_choose_the_models_and_a_runtime_that_leaves_the_policy_is_emptied(depot):
    depot.gguf(), depot.gguf("other/tiny", seed=1), depot.safetensors("acme/plain")
    depot.reconcile()
    depot.serve({"kind": "llama-server", "names": ["ACME/*"]}, {"kind": "hub-cache", "formats": ["gguf"]})
    assert not depot.reconcile()
    assert list(depot.picture()) == ["llama/acme--tiny", "llama/acme--tiny/tiny.gguf"]


@pytest.mark.parametrize(
    "lost", ["llama", "llama/acme--tiny/tiny.gguf", "hub/models--acme--plain/refs/main", "llama-cpp-python"]
)
def test_what_somebody_deletes_comes_back(depot, lost):
    depot.gguf(), depot.safetensors("acme/plain")
    depot.reconcile()
    whole, path = depot.picture(), depot.root.runtimes / lost
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert not depot.reconcile()
    assert depot.picture() == whole


@pytest.mark.parametrize(
    ("runtime", "path", "content", "alias"),
    [
        ("llama-server", "llama/acme--tiny/own.gguf", "theirs", "acme--tiny"),
        ("llama-server", "llama/ACME--tiny.gguf", "theirs", "ACME--tiny"),
        ("hub-cache", "hub/models--acme--tiny/snapshots/abc/config.json", "theirs", "acme/tiny"),
        (
            "llama-cpp-python",
            "llama-cpp-python/config.json",
            {"models": [{"model": "/srv/own.gguf", "model_alias": "acme/tiny"}]},
            "acme/tiny",
        ),
    ],
)
def test_somebody_elses_model_is_never_overwritten_or_removed(depot, runtime, path, content, alias):
    depot.serve({"kind": runtime})
    tiny.write(depot.root.runtimes / path, content)
    theirs = depot.picture()
    model = depot.safetensors() if runtime == "hub-cache" else depot.gguf()
    assert [item.code for item in depot.clashes(model)] == ["name-taken"]
    assert depot.survey()[runtime].foreign == [alias]
    assert depot.reconcile()
    assert "did not come through modelintake" in depot.said(runtime)
    assert depot.picture() == theirs
    depot.models.clear()
    assert not depot.reconcile()
    assert depot.picture() == theirs


def test_two_names_that_a_runtime_cannot_tell_apart_clash(depot):
    first = depot.safetensors("acme/tiny-fp16")
    depot.reconcile()
    second = depot.safetensors("acme/tiny:fp16", seed=1)
    (clash,) = depot.clashes(second)
    assert "acme/tiny-fp16" in clash.message
    assert depot.reconcile()
    assert first.digest in str(depot.picture()) and second.digest not in str(depot.picture())


def test_an_upgrade_does_not_clash_with_the_version_that_it_replaces(depot):
    depot.gguf()
    depot.reconcile()
    assert depot.clashes(depot.gguf(seed=1)) == []


def test_the_admins_own_settings_stay_in_the_config(depot):
    depot.gguf()
    depot.reconcile()
    own = {"model": "/srv/own.gguf", "model_alias": "own"}
    config = {"api_key": "k", "models": [served(depot)["acme/tiny"] | {"n_ctx": 8192}, own]}
    depot.config.write_bytes(json.dumps(config, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    new = depot.gguf(seed=1)
    depot.reconcile()
    assert served(depot)["acme/tiny"] == {
        "model_alias": "acme/tiny",
        "model": f"{new.path}/tiny.gguf",
        "n_ctx": 8192,
    }
    depot.models.clear()
    depot.reconcile()
    assert json.loads(depot.config.read_text()) == {"api_key": "k", "models": [own]}


def test_one_broken_runtime_is_reported_and_holds_up_no_other(depot):
    tiny.write(depot.config, "{half")
    depot.gguf()
    assert depot.reconcile()
    assert "cannot be read" in depot.said("llama-cpp-python")
    assert depot.config.read_text() == "{half"
    assert depot.row("llama-server").state == "registered"
    assert depot.survey()["llama-cpp-python"].reachable is False


def test_a_name_that_the_hubs_client_rejects_is_turned_down(depot):
    depot.safetensors("acme/tiny.git")
    assert not depot.reconcile()
    assert depot.row("hub-cache", "acme/tiny.git").state == "unsupported"


def test_a_file_name_stays_text_in_every_config(depot):
    model = depot.install("acme/tiny", lambda folder: tiny.gguf(folder / f"{HOSTILE}.gguf"))
    assert not depot.reconcile()
    assert [path.name for path in (depot.llama / "acme--tiny").iterdir()] == ["model.gguf"]
    assert json.loads(depot.config.read_text()) == {
        "models": [{"model_alias": "acme/tiny", "model": f"{model.path}/{HOSTILE}.gguf", "n_ctx": 512}]
    }
    assert "\x1b" not in depot.config.read_text()


def test_a_strangers_name_stays_text_in_the_survey(depot):
    tiny.write(depot.llama / f"{HOSTILE}\udcff.gguf", "theirs")
    (name,) = depot.survey()["llama-server"].foreign
    assert name.isprintable() and name.startswith("a\\x1b[2J\\n") and name.endswith("\\xff")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "call"), [("model.safetensors", "from_pretrained"), ("pytorch_model.bin", "snapshot_download")]
)
def test_the_client_line_is_one_that_finds_the_weights(box, tmp_path, name, call):
    folder = tiny.safetensors(tmp_path / "chat")
    (folder / "model.safetensors").rename(folder / name)
    box.policy(runtimes=[{"kind": "hub-cache"}])
    box.run("import", folder, expect=0)
    assert call in box.run("show", "chat").stdout
