"""Each fault of the Hub, through the real client."""

import shutil

import pytest

from fixtures import broken, checkpoints, tiny
from modelintake.packing.choice import choose
from tests.support import codes

WEIGHTS = "model.safetensors"
BUSY = 503, {"Retry-After": "0"}


@pytest.fixture
def pack(box, signer, hub, tmp_path):
    hub.publish("acme/tiny", tiny.safetensors(tmp_path / "tiny"))

    def run(*options, expect, source="hf:acme/tiny"):
        document = box.json("pack", source, tmp_path / "out", "--key", signer.key, *options, expect=expect)
        assert (tmp_path / "out").exists() == (expect == 0)
        return document

    return run


@pytest.mark.slow
def test_what_asking_again_cannot_mend(pack, hub, monkeypatch):
    assert "does not exist" in pack(source="hf:acme/other", expect=2)["error"]
    assert "no such branch" in pack(source="hf:acme/tiny@v9", expect=2)["error"]
    monkeypatch.setenv("HF_TOKEN", "hf_not_a_real_token")
    for status, headers, said in (
        (403, {"X-Error-Code": "GatedRepo"}, "Accept its terms"),
        (403, {"X-Error-Message": "Please enable access to public gated repositories"}, "token's settings"),
        (401, {"X-Error-Message": "Invalid credentials in Authorization header"}, "with a new one"),
        (403, {"X-Error-Message": "Access to this resource is disabled."}, "Ask its owner"),
        (429, {"RateLimit": '"resolvers";r=0;t=3600'}, "Wait 60 min"),
    ):
        hub.faults["config.json"] = [(status, headers)]
        error = pack(expect=2)["error"]
        assert said in error and headers.get("X-Error-Message", "") in error and "network" not in error


@pytest.mark.slow
def test_a_rate_limit_and_dropped_connections_cost_no_byte_twice(pack, hub, tmp_path):
    hub.faults = {"api": [(429, {"Retry-After": "0"})], WEIGHTS: [30_000, *[BUSY] * 3]}
    assert "goes on where it stopped" in pack(expect=2)["error"]
    hub.git_hash = "sha256"
    tiny.write(tmp_path / "tiny/README.md", "A new commit")
    commit = hub.publish("acme/tiny", tmp_path / "tiny")
    hub.faults = {WEIGHTS: [30_000]}
    assert pack(expect=0)["package"]["commit"] == commit
    assert hub.bytes_of(WEIGHTS) == (tmp_path / "out" / WEIGHTS).stat().st_size
    assert not list((tmp_path / "hf/modelintake").iterdir())


@pytest.mark.slow
def test_a_refusal_keeps_the_download(pack, hub, tmp_path):
    hub.publish("acme/tiny", broken.remote_code(tmp_path / "remote"))
    assert "remote-code" in codes(pack(expect=1)["results"][0])
    pack("--strip-code", expect=0)
    assert hub.bytes_of(WEIGHTS) == (tmp_path / "out" / WEIGHTS).stat().st_size


@pytest.mark.slow
def test_converting_from_the_hub(pack, hub, tmp_path):
    source = checkpoints.model(tmp_path / "old", shards=2, legacy=True)
    broken.pickle(source / "training_args.bin")
    hub.publish("acme/tiny", source)
    assert "pack --convert" in pack(expect=1)["error"]
    listed = hub.listed
    hub.listed = lambda path, data: listed(path, data[::-1] if path.endswith(".bin") else data)
    assert codes(pack("--convert", expect=1)["results"][0], "refuse") == {"checksum-mismatch"}
    hub.listed = listed
    assert len(pack("--convert", expect=0)["package"]["converted"]) == 3
    assert "training_args.bin" not in dict(hub.sent)


def test_one_set_of_weights_and_one_projector():
    copies = ["consolidated.safetensors", "original/model.safetensors"]
    choice = choose(["config.json", WEIGHTS, *copies], ())
    assert (choice.paths, choice.left) == (["config.json", WEIGHTS], copies)
    ggufs = ["a-Q4_K_M.gguf", "a-Q8_0.gguf", "mmproj-BF16.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf"]
    assert choose(ggufs, ["Q4_K_M"]).paths == ["a-Q4_K_M.gguf", "mmproj-F16.gguf"]


@pytest.mark.slow
def test_repositories_with_no_weights_at_the_top(pack, hub, tmp_path):
    for seed, part in enumerate(("fast", "slow")):
        tiny.write(
            tmp_path / f"parts/{part}/{part}.safetensors",
            tiny.safetensors_bytes(tiny.safetensors_tensors(seed)),
        )
    for source in (tmp_path / "parts", tiny.safetensors(tmp_path / "words", files={WEIGHTS: None})):
        hub.publish("acme/tiny", source)
        (result,) = pack(expect=0)["results"]
        paths = {path.relative_to(source).as_posix() for path in source.rglob("*.*")}
        assert {file["path"] for file in result["files"] if file["installed"]} == paths
        shutil.rmtree(tmp_path / "out")


@pytest.mark.slow
def test_the_original_may_be_on_the_hub(pack, hub, tmp_path):
    commit = hub.publish("acme/tiny", tmp_path / "tiny")
    edited = tiny.safetensors(tmp_path / "edited", config={"rms_norm_eps": 0.1})
    assert "rms_norm_eps" in pack("--against", "hf:acme/tiny", source=edited, expect=1)["error"]
    assert "give its path" in pack("--against", "hf:acme/tiny", expect=2)["error"]
    packed = pack("--against", "hf:acme/tiny", source=tmp_path / "tiny", expect=0)
    (statement,) = packed["package"]["against"]
    assert (statement["original"], statement["weights"]) == (f"hf:acme/tiny@{commit}", "identical")
    assert statement["digest"] == packed["results"][0]["digest"]
