"""OCI layouts as deliveries: those that real clients make, and others built from the specifications."""

import gzip
import hashlib
import io
import json
import shutil
import tarfile

import pytest

from fixtures import tiny
from modelintake.delivery.find import find
from modelintake.source.tree import FolderTree
from tests.support import Box, codes, wait_for

RAW, IMAGE = "application/vnd.cncf.model.weight.v1.raw", "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"


def blob(layout, media_type, content, path=None):
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    digest = hashlib.sha256(data).hexdigest()
    tiny.write(layout / "blobs/sha256" / digest, data)
    labels = {} if path is None else {"annotations": {"org.cncf.model.filepath": path}}
    return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(data), **labels}


def build(layout, layers, config=("application/vnd.cncf.model.config.v1+json", {}), reference="latest"):
    """Each layer is its media type, its bytes and perhaps a path."""
    manifest = {
        "schemaVersion": 2,
        "config": blob(layout, *config),
        "layers": [blob(layout, *one) for one in layers],
    }
    entry = blob(layout, "application/vnd.oci.image.manifest.v1+json", manifest)
    entry["annotations"] = {"org.opencontainers.image.ref.name": reference}
    tiny.write(layout / "index.json", {"schemaVersion": 2, "manifests": [entry]})
    tiny.write(layout / "oci-layout", {"imageLayoutVersion": "1.0.0"})
    return manifest


def tar(files, top=""):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(top + name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def blob_file(layout, entry):
    return layout / "blobs" / entry["digest"].replace(":", "/")


@pytest.fixture
def files(tmp_path):
    return {path.name: path.read_bytes() for path in tiny.safetensors(tmp_path / "plain").iterdir()}


@pytest.mark.real
def test_a_second_box_takes_what_real_clients_copy(box, signer, registry, tmp_path, stick):
    box.policy(registries=[registry.rules | {"forms": ["modelpack", "modelcar"]}])
    sources = {"Acme/Tiny": tiny.safetensors(tmp_path / "a"), "Acme/G:Q8_0": tiny.gguf(tmp_path / "b/g.gguf")}
    for number, (name, source) in enumerate(sources.items()):
        signer.pack(source, tmp_path / f"packages/{number}", "--name", name)
    first = {r["name"]: r["digest"] for r in box.results("import", tmp_path / "packages", expect=0)}
    box.run("publish", expect=0)
    registry.oras("cp", f"{registry.host}/acme/tiny:latest", "--to-oci-layout", stick / "oras:latest")
    for reference, target in [
        ("tiny:latest", f"oci-archive:{stick}/pack.tar"),
        ("g:Q8_0", f"oci:{stick}/gguf:x"),
        ("tiny:latest-modelcar", f"oci:{stick}/car:x"),
        ("g:Q8_0-modelcar", f"oci-archive:{stick}/car.tar"),
    ]:
        source = f"docker://{registry.host}/acme/{reference}"
        registry.tool("skopeo", "copy", "--src-tls-verify=false", "--src-no-creds", source, target)
    second = Box(tmp_path / "second")
    second.policy(require="signed")
    second.run("trust", "add", "it-team", signer.public, expect=0)
    checked = second.results("check", stick, expect=0)
    assert [(r["evidence"], r["digest"]) for r in checked] == [("signed", first[r["name"]]) for r in checked]
    assert len(checked) == 5
    second.run("import", stick, expect=0)
    assert {r["name"]: r["digest"] for r in second.results("list")} == first


@pytest.mark.slow
def test_each_format_gives_the_folders_digest(box, files, stick, tmp_path):
    small = {name: data for name, data in files.items() if name != "model.safetensors"}
    weights, docker = files["model.safetensors"], "application/vnd.docker.ai."
    build(stick / "a", [(RAW, data, name) for name, data in files.items()], reference="host.example/Org/a:v1")
    packed = [(f"{RAW[:-3]}tar+gzip", gzip.compress(tar({name: data})), name) for name, data in files.items()]
    build(
        stick / "b", packed, ("application/vnd.cnai.model.config.v1+json", {"descriptor": {"name": "titled"}})
    )
    kit = "application/vnd.kitops.modelkit."
    layers = [(f"{kit}model.v1.tar", tar(files, "model/")), (f"{kit}dataset.v1.tar", b"never read")]
    build(stick / "c", layers, (f"{kit}config.v1+json", {"package": {"name": "kit"}}))
    layers = [(f"{docker}safetensors", weights), (f"{docker}vllm.config.tar", tar(small))]
    tiny.write(stick / "d/manifest.json", build(stick / "d", layers, (f"{docker}model.config.v0.1+json", {})))
    for name in ("index.json", "oci-layout"):
        (stick / "d" / name).unlink()
    base = tar({"bin/sh": b"\x7fELF", "models/old.safetensors": b"", "models/config.json": b"{}"})
    car = [base, tar({".wh.old.safetensors": b"", **files}, "models/")]
    build(stick / "e", [(LAYER, gzip.compress(layer)) for layer in car], (IMAGE, {}))
    build(stick / "no-model", [(LAYER, gzip.compress(tar({"lib/x.pkl": b"x"})))], (IMAGE, {}))
    for name in ("b", "no-model"):
        shutil.make_archive(stick / f"{name}-packed", "tar", stick / name)
    digest = box.one("check", tmp_path / "plain")["digest"]
    results = box.results("check", stick, expect=0)
    assert [result["name"] for result in results] == ["Org/a:v1", "titled", "titled", "kit", "d", "e"]
    assert {(result["digest"], result["evidence"]) for result in results} == {(digest, "checksum")}


@pytest.mark.parametrize(
    "path", ["../x", "/etc/x", "a/../../x", "..\\x", "C:\\x", "", "x\0", "config.json", "config.json/x"]
)
def test_a_hostile_path_refuses_the_model(files, stick, path):
    build(stick, [*((RAW, data, name) for name, data in files.items()), (RAW, b"x", path)])
    (candidate,) = find(FolderTree(stick), keep_all=False).candidates
    assert [item.code for item in candidate.findings] == ["unsafe-path"]


@pytest.mark.slow
def test_damage_and_code_are_refused_as_in_a_folder(box, files, stick):
    raw = [(RAW, data, name) for name, data in sorted(files.items(), key=lambda item: -len(item[1]))]
    packed = [(f"{RAW[:-3]}tar", tar(files))]
    for name, layers in (("1-raw", raw), ("2-tar", packed)):
        path = blob_file(stick / name, build(stick / name, layers)["layers"][0])
        path.write_bytes(path.read_bytes()[:-4] + b"\0\0\1\0")
    blob_file(stick / "3-cut", build(stick / "3-cut", raw)["layers"][1]).unlink()
    build(stick / "4-index", raw)
    (stick / "4-index/index.json").write_text("{")
    build(stick / "5-escape", [*packed, (packed[0][0], tar({"../x": b"x"}))])
    config = {"model_type": "own", "auto_map": {"AutoModel": "own.Model"}}
    coded = files | {"config.json": json.dumps(config).encode(), "own.py": b"pass\n"}
    build(stick / "6-code", [(RAW, data, name) for name, data in coded.items()])
    expected = [
        "checksum-mismatch",
        "checksum-mismatch",
        "incomplete",
        "malformed",
        "unsafe-path",
        "remote-code",
    ]
    for result, code in zip(box.results("import", stick, expect=1), expected, strict=True):
        assert result["verdict"] == "quarantined" and code in codes(result), result


@pytest.mark.slow
def test_a_dropped_layout_goes_only_if_it_can_be_given_back(box, files, stick, tmp_path):
    build(stick / "raw", [(RAW, data, name) for name, data in files.items()])
    weights = tiny.gguf(tmp_path / "g.gguf").read_bytes()
    car = build(stick / "car", [(LAYER, gzip.compress(tar({"models/g.gguf": weights})))], (IMAGE, {}))
    box.start()
    for name in ("car", "raw"):
        (stick / name).rename(box.drop / name)
    wait_for(lambda: len(box.events("verdict")) >= 2 and not (box.drop / "raw").exists(), 60)
    box.stop()
    assert [result["name"] for result in box.results("list", "--all")] in (["car", "raw"], ["raw", "car"])
    assert blob_file(box.drop / "car", car["layers"][0]).exists() and (box.drop / "car/index.json").exists()
