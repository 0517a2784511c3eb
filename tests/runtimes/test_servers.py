"""Against a real llama-server and llama-cpp-python's real server."""

import pytest

from fixtures import servers, tiny

pytestmark = pytest.mark.real


@pytest.fixture
def router(depot, tmp_path):
    with servers.LlamaServer(tmp_path / "llama", depot.llama) as server:
        depot.serve({"kind": "llama-server", "url": server.url})
        yield server


def test_llama_server_follows_a_replacement_and_a_removal_with_no_restart(depot, router):
    answers = []
    for seed in (0, 1):
        depot.gguf("acme/tiny:Q4", seed=seed)
        assert not depot.reconcile()
        assert router.models() == {"acme--tiny:Q4"}
        assert [one["status"]["value"] for one in router.call("/models")["data"]] == ["unloaded"]
        answers.append(router.chat("acme--tiny:Q4", "Hello"))
    assert all(answers) and answers[0] != answers[1]
    depot.models.clear()
    assert not depot.reconcile()
    assert not router.models()
    with pytest.raises(OSError, match="not found"):
        router.chat("acme--tiny:Q4", "Hello")


def test_llama_server_loads_any_file_name_and_shards(depot, router):
    depot.install("odd:q4_k_m", lambda folder: tiny.gguf(folder / 'mmproj "x"\n--lora y-of-.gguf'))
    depot.install("split", tiny.gguf_shards)
    assert not depot.reconcile()
    odd, split = (router.chat(row.alias, "Hello") for row in depot.rows().values())
    assert odd and odd == split


def test_llama_server_is_given_the_projector(depot, router):
    def build(folder):
        tiny.gguf(folder / "tiny.gguf")
        tiny.gguf_projector(folder / "vision.gguf")

    depot.install("tiny", build, projectors=("vision.gguf",))
    assert not depot.reconcile()
    (listed,) = router.call("/models")["data"]
    arguments = listed["status"]["args"]
    assert arguments[arguments.index("--mmproj") + 1] == str(depot.llama / "tiny/mmproj.gguf")


def test_llama_server_catches_up_after_it_was_down(depot, router):
    router.stop()
    depot.gguf()
    assert depot.reconcile()
    assert depot.row("llama-server").state == "pending"
    router.start()
    assert not depot.reconcile()
    assert router.models() == {"acme--tiny"}


def test_llama_cpp_python_serves_what_its_config_lists_once_it_is_restarted(depot, tmp_path):
    server = servers.LlamaCppPython(tmp_path / "home", depot.config)
    depot.serve({"kind": "llama-cpp-python", "url": server.url})
    depot.install("tiny", lambda folder: tiny.gguf(folder / 'a "b"\n\x1b.gguf'))
    depot.install("tuned", lambda folder: tiny.gguf_adapter(folder / "a.gguf"), kind="adapter", base="tiny")
    assert depot.reconcile()
    with server:
        assert not depot.reconcile()
        assert server.chat("tiny", "Hello") and server.chat("tuned", "Hello")
        del depot.models["tuned"]
        assert depot.reconcile()
        assert "only at start" in depot.said("llama-cpp-python", "tuned")
    with server:
        assert not depot.reconcile()
        assert server.models() == {"tiny"}
