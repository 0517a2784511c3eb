"""`publish` against Debian's registry, read back by the clients that a site would use."""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from fixtures import real, tiny
from fixtures.registry import Registry
from fixtures.servers import Ollama
from tests.support import Signer, missing, program, wait_for

pytestmark = pytest.mark.real
EVERY_FORM = ["modelpack", "ollama", "modelcar"]


def install(box, signer, folder, name, *options):
    package = signer.pack(folder, folder.with_name(f"{folder.name}-package"), "--name", name, *options)
    return box.one("import", package, expect=0)


def weights(result):
    return next(file["sha256"] for file in result["files"] if file["path"].endswith(("tensors", "gguf")))


def verify_signed(folder, signer):
    command = [program("model_signing"), "verify", "key", folder, "--signature", folder / "model.sig"]
    done = subprocess.run([*command, "--public_key", signer.public], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "published" not in path.parts)
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def test_real_clients_take_it_over_tls_with_a_password(box, signer, secure_registry, tmp_path):
    registry = secure_registry
    box.policy(registries=[registry.rules | {"forms": EVERY_FORM}])
    install(box, signer, tiny.safetensors(tmp_path / "tiny"), "Acme/Tiny")
    before = snapshot(box.root)
    pushed = box.json("publish", expect=0)["pushed"]
    assert [one["reference"] for one in pushed] == ["acme/tiny:latest", "acme/tiny:latest-modelcar"]
    assert snapshot(box.root) == before

    registry.oras("pull", f"{registry.host}/acme/tiny:latest", "--output", tmp_path / "pulled")
    verify_signed(tmp_path / "pulled", signer)
    for one in pushed:
        assert one["manifest"] in registry.cosign_verify(one["reference"], box.root / "audit.pub").stdout
    with pytest.raises(AssertionError, match="no matching signatures"):
        registry.cosign_verify("acme/tiny:latest", signer.public)

    registry.oras("cp", f"{registry.host}/acme/tiny:latest-modelcar", "--to-oci-layout", tmp_path / "car:x")
    registry.tool("umoci", "unpack", "--rootless", "--image", tmp_path / "car:x", tmp_path / "bundle")
    verify_signed(tmp_path / "bundle/rootfs/models", signer)

    stored = snapshot(registry.storage)
    again = box.json("publish", expect=0)
    assert (again["pushed"], again["unchanged"]) == ([], pushed)
    assert snapshot(registry.storage) == stored


def test_each_fault_of_access_is_named(box, secure_registry, tmp_path):
    rules = secure_registry.rules
    login, right = Path(rules["credentials"]), Path(rules["credentials"]).read_text().strip()

    def problem(**changes):
        box.policy(registries=[{key: value for key, value in (rules | changes).items() if value}])
        (found,) = box.json("publish", expect=1)["problems"]
        assert "horse" not in json.dumps(found)
        return found["message"]

    assert "is not trusted" in problem(ca=None)
    assert "holds no certificate" in problem(ca=str(login))
    assert "wants a login" in problem(credentials=None)
    assert "cannot be read" in problem(credentials=str(tmp_path / "absent"))
    login.write_text("publisher:wrong horse")
    assert "With this login" in problem()
    login.write_text(f"{right}\r\n\r\n", encoding="utf-16")
    box.run("publish", expect=0)
    login.chmod(0o640)
    assert "Other users" in problem()


def test_ollama_pulls_the_gguf_and_answers(box, signer, registry, tmp_path):
    box.policy(registries=[registry.rules])
    (tmp_path / "smol").mkdir()
    shutil.copy(real.smollm_gguf(), tmp_path / "smol")
    install(box, signer, tmp_path / "smol", "Smol:Q4_K_M")
    box.run("publish", expect=0)
    assert {"Q4_K_M", "Q4_K_M-ollama"} <= registry.tags("smol")
    name = f"{registry.host}/library/smol:Q4_K_M-ollama"
    registry.cosign_verify(name.partition("/")[2], box.root / "audit.pub")
    with Ollama(tmp_path / "ollama") as ollama:
        pull = {"model": f"http://{name}", "insecure": True, "stream": False}
        assert ollama.call("/api/pull", pull) == {"status": "success"}
        assert "Paris" in ollama.chat(name, "What is the capital of France?")
        chat = [("system", "S"), ("user", "U {{ 1 }}"), ("assistant", "A"), ("user", "V")]
        messages = [{"role": role, "content": content} for role, content in chat]
        shown = ollama.call("/api/chat", {"model": name, "messages": messages, "_debug_render_only": True})
    turns = "".join(f"<|im_start|>{role}\n{content}<|im_end|>\n" for role, content in chat)
    assert shown["_debug_info"]["rendered_template"] == f"{turns}<|im_start|>assistant\n"


def test_a_revoked_model_goes_and_shared_blobs_stay(box, signer, registry, tmp_path):
    box.policy(registries=[registry.rules | {"forms": EVERY_FORM}])
    other = Signer(box, "other").trusted()
    bad = install(box, signer, tiny.safetensors(tmp_path / "a"), "acme/tiny:a")
    good = install(box, other, tiny.safetensors(tmp_path / "b", seed=1), "acme/tiny:b")
    box.run("publish", expect=0)
    shared = {f["sha256"] for f in bad["files"]} & {f["sha256"] for f in good["files"]}
    car = registry.manifest("acme/tiny:a-modelcar")["layers"][0]["digest"]

    said = box.run("trust", "revoke", "it-team", expect=1).stdout
    assert "The registry still has it, as acme/tiny:a" in said and "keeps trying" not in said
    assert "The registry still has it" in box.run("status").stdout

    registry.stop()
    assert "Connection refused" in box.run("publish", expect=1).stdout
    registry.settings["storage"]["delete"]["enabled"] = False
    registry.start()
    refused = box.json("publish", expect=1)
    assert "refuses to delete" in refused["problems"][0]["message"] and not refused["removed"]
    assert registry.manifest("acme/tiny:a") and "refuses to delete" in box.run("status").stdout

    registry.settings["storage"]["delete"]["enabled"] = True
    registry.restart()
    assert len(box.json("publish", expect=0)["removed"]) == 2
    assert len(registry.tags("acme/tiny")) == 4 and not registry.manifest("acme/tiny:a")
    assert not registry.has_blob("acme/tiny", weights(bad)) and not registry.has_blob("acme/tiny", car)
    assert shared and all(registry.has_blob("acme/tiny", blob) for blob in {*shared, weights(good)})
    assert "registry" not in box.run("status").stdout


def test_it_leaves_alone_what_others_pushed(box, signer, registry, tmp_path):
    box.policy(registries=[registry.rules])
    folder = tiny.safetensors(tmp_path / "tiny")
    result = install(box, signer, folder, "acme/tiny")
    registry.oras("push", f"{registry.host}/acme/tiny:latest", "config.json", cwd=folder)
    theirs = registry.manifest("acme/tiny:latest")
    assert "no record of pushing" in box.run("publish", expect=1).stdout
    assert registry.manifest("acme/tiny:latest") == theirs

    box.run("rename", "acme/tiny", "acme/tiny:ours", expect=0)
    box.run("publish", expect=0)
    registry.oras("push", f"{registry.host}/acme/tiny:later", "tokenizer.json", cwd=folder)
    assert "The registry still has it" in box.run("remove", "acme/tiny:ours", expect=1).stdout
    assert "keeps 2 blobs" in box.run("publish", expect=0).stdout
    assert registry.tags("acme/tiny") == {"latest", "later"}
    assert not registry.has_blob("acme/tiny", weights(result))
    for name in ("config.json", "tokenizer.json"):
        assert registry.has_blob("acme/tiny", hashlib.sha256((folder / name).read_bytes()).hexdigest())


def test_upgrades_damage_and_leaving_the_policy(box, signer, registry, tmp_path):
    box.policy(registries=[registry.rules])
    first = install(box, signer, tiny.safetensors(tmp_path / "1"), "_a._b", "--serial", "1")
    box.run("publish", expect=0)
    second = install(box, signer, tiny.safetensors(tmp_path / "2", seed=1), "_a._b", "--serial", "2")
    blob = box.state / "private/blobs" / weights(second)
    blob.chmod(0o644)
    whole = blob.read_bytes()
    blob.write_bytes(whole[:-1] + b"\1")
    assert "modelintake verify" in box.run("publish", expect=1).stdout
    blob.write_bytes(whole)
    box.run("publish", expect=0)
    assert registry.has_blob("a-b", weights(second)) and not registry.has_blob("a-b", weights(first))
    assert registry.get(f"a-b/blobs/sha256:{weights(second)}", "DELETE")[0] == 202
    assert box.json("publish", expect=0)["pushed"] and registry.has_blob("a-b", weights(second))

    box.policy()
    assert "no longer in the policy" in box.run("publish", expect=1).stdout
    box.policy(registries=[registry.rules | {"names": []}])
    box.run("publish", expect=0)
    assert not registry.tags("a-b") and not list((box.state / "published").glob("*.json"))
    box.policy(registries=[registry.rules])
    box.run("publish", expect=0)
    box.policy()
    box.run("publish", "--forget", registry.url, expect=0)
    box.run("remove", "_a._b", expect=0)


def test_a_registry_with_a_new_address_is_taken_over(box, signer, registry, tmp_path):
    box.policy(registries=[registry.rules])
    kept = install(box, signer, tiny.safetensors(tmp_path / "kept"), "acme/kept")
    gone = install(box, signer, tiny.safetensors(tmp_path / "gone", seed=1), "acme/gone")
    box.run("publish", expect=0)
    registry.stop()
    with Registry(registry.home) as moved:
        box.policy(registries=[moved.rules])
        box.run("remove", "acme/gone", expect=1)
        assert [one["subject"] for one in box.json("publish", expect=1)["problems"]] == [registry.url]
        assert not moved.tags("acme/gone") and not moved.has_blob("acme/gone", weights(gone))
        box.run("publish", "--forget", registry.url, expect=0)
        assert f"{moved.host}/acme/kept" in moved.cosign_verify("acme/kept", box.root / "audit.pub").stdout
        box.run("remove", "acme/kept", expect=1)
        box.run("publish", expect=0)
        assert not moved.tags("acme/kept") and not moved.has_blob("acme/kept", weights(kept))
    assert not list((box.state / "published").glob("*.json"))


def test_a_damaged_record_is_reported_and_kept(box, signer, registry, tmp_path):
    box.policy(registries=[registry.rules])
    install(box, signer, tiny.safetensors(tmp_path / "a"), "acme/tiny:a")
    install(box, signer, tiny.safetensors(tmp_path / "b", seed=1), "acme/tiny:b")
    box.run("publish", expect=0)
    (record,) = (box.state / "published").glob("*.json")
    whole = record.read_bytes()
    record.write_text("{")
    assert record.name in box.run("remove", "acme/tiny:a", expect=1).stdout
    assert record.name in box.run("status").stdout
    assert record.name in box.run("publish", expect=1).stdout
    assert record.read_text() == "{"
    record.write_bytes(whole)
    box.run("publish", expect=0)
    assert {"a", "b"} & registry.tags("acme/tiny") == {"b"}


def test_the_status_line_names_a_registry_until_it_is_rid_of_the_model(box, signer, registry, tmp_path):
    def line():
        return " ".join(box.json("status")["activity"])

    box.policy(registries=[registry.rules])
    install(box, signer, tiny.safetensors(tmp_path / "tiny"), "acme/tiny")
    box.run("publish", expect=0)
    box.run("remove", "acme/tiny", expect=1)
    box.start()
    wait_for(lambda: "registry may still serve acme/tiny" in line())
    box.run("publish", expect=0)
    wait_for(lambda: "may still serve" not in line())


def test_a_full_registry_is_finished_later(box, signer, registry, tmp_path):
    box.policy(registries=[registry.rules])
    install(box, signer, tiny.safetensors(tmp_path / "tiny"), "acme/tiny")
    registry.storage.mkdir(exist_ok=True)
    mount = ["mount", "-t", "tmpfs", "-o", "size=32k", "tmpfs", registry.storage]
    if subprocess.run(mount, capture_output=True).returncode:
        missing("the right to mount a tmpfs")
    try:
        assert "has no room" in box.run("publish", expect=1).stdout
        assert not registry.manifest("acme/tiny:latest")
        subprocess.run(["mount", "-o", "remount,size=64m", registry.storage], check=True)
        box.run("publish", expect=0)
        registry.cosign_verify("acme/tiny:latest", box.root / "audit.pub")
    finally:
        subprocess.run(["umount", "--lazy", registry.storage], check=True)
