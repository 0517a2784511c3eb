"""Taking a model away always works, and is reported as done only once it is."""

import json
import os
import pwd
import signal
import subprocess

import pytest

from fixtures import servers, tiny
from tests.support import Box, Signer, wait_for
from tests.watching import (
    TRUST_IS_WRITTEN,
    ledger,
    logged_in_as,
    release,
    resume,
    served,
    sha256,
    stopped,
    update,
)

TYPO = "version: 1\nrequier: none\n"


def withdrawal(how, signer, result):
    """The command that takes this model away."""
    if how == "apply":
        return "trust", "apply", update(signer, 1, "--deny", result["digest"])
    return {
        "remove": ("remove", result["name"]),
        "revoke": ("trust", "revoke", signer.name),
        "deny": ("trust", "deny", result["digest"]),
    }[how]


def complaints(box):
    """What `status`, `doctor` and `verify` each find wrong, as text."""
    status = box.json("status")["warnings"]
    doctor = [check for check in box.json("doctor")["checks"] if check["status"] == "problem"]
    return [json.dumps(found) for found in (status, doctor, box.json("verify")["problems"])]


@pytest.fixture
def config(box):
    """The config file of the box's only runtime."""
    box.policy(runtimes=[{"kind": "llama-cpp-python"}], signers={"it-team": {"trust_updates": True}})
    return box.state / "runtimes/llama-cpp-python/config.json"


@pytest.mark.parametrize("how", ["remove", "deny", "apply"])
@pytest.mark.slow
def test_a_config_that_cannot_be_rewritten_is_named_with_the_cause(box, signer, config, how):
    result = box.one("import", release(signer, 1), expect=0)
    config.write_text(config.read_text() + "}")
    answer = box.json(*withdrawal(how, signer, result), expect=1)
    (left,) = answer["lingering"]
    assert (left["runtime"], left["target"]) == ("llama-cpp-python", str(config.parent))
    assert left["name"] == "acme/a" and "config.json cannot be read" in left["cause"] and left["fix"]
    assert how != "remove" or answer["pending"] == ["llama-cpp-python"]


@pytest.mark.slow
def test_a_rollback_says_where_the_newer_version_may_still_be_served(box, signer, config):
    box.run("import", release(signer, 1), expect=0)
    box.run("import", release(signer, 2), expect=0)
    said = " ".join(box.run("rollback", "acme/a", expect=0).stdout.split())
    assert "may keep the other version until it restarts" in said and "may still serve" not in said
    box.run("import", release(signer, 3), expect=0)
    config.write_text(config.read_text() + "}")
    assert "may still serve acme/a" in box.run("rollback", "acme/a", expect=1).stdout


@pytest.mark.slow
def test_an_upgrade_names_the_runtime_that_is_behind_and_only_a_held_rollback_exits_1(box, signer, config):
    def behind(*command, expect):
        answer = box.json(*command, expect=expect)
        assert [result["verdict"] for result in answer["results"]] == ["accepted"]
        return [(item["runtime"], item["name"], item["digests"]) for item in answer["lingering"]]

    old = box.one("import", release(signer, 1), expect=0)["digest"]
    sound = config.read_text()
    config.write_text(sound + "}")
    assert behind("import", release(signer, 2), expect=0) == [("llama-cpp-python", "acme/a", [old])]
    config.write_text(sound)
    box.run("verify", expect=0)
    (new,) = (result["digest"] for result in box.json("list")["results"])
    config.write_text(config.read_text() + "}")
    box.policy(runtimes=[{"kind": "llama-cpp-python"}], max_model_size="1 kB")
    held = box.one("rollback", "acme/a", expect=1)["id"]
    assert behind("approve", held, "--reason", "read", expect=1) == [("llama-cpp-python", "acme/a", [new])]


@pytest.mark.real
def test_a_rollback_beside_a_daemon_takes_the_aliases_along_before_it_ends(box, tmp_path, signer):
    with servers.Ollama(tmp_path / "ollama") as ollama:
        box.policy(runtimes=[{"kind": "ollama", "url": ollama.url}])
        box.run("import", release(signer, 1), expect=0)
        box.run("alias", "acme/a", "office/chat", expect=0)
        old = ollama.show("office/chat")["modelfile"]
        box.run("import", release(signer, 2), expect=0)
        assert ollama.show("office/chat")["modelfile"] != old
        box.start()
        assert box.json("rollback", "acme/a", expect=0)["lingering"] == []
        assert ollama.show("office/chat")["modelfile"] == old


@pytest.mark.parametrize("finisher", ["daemon", "command"])
@pytest.mark.slow
def test_a_model_that_lingers_is_shown_until_it_is_gone(box, signer, config, finisher):
    box.run("import", release(signer, 1), expect=0)
    sound = config.read_text()
    config.write_text(sound + "}")
    said = box.run("trust", "revoke", "it-team", expect=1)
    assert "config.json cannot be read" in said.stdout + said.stderr and "every runtime" not in said.stdout
    assert all("llama-cpp-python" in found and "acme/a" in found for found in complaints(box))
    box.run("verify", expect=1)
    box.run("trust", "revoke", "it-team", expect=1)
    if finisher == "daemon":
        box.start()
    config.write_text(sound)
    if finisher == "command":
        box.run("verify", expect=0)
    wait_for(lambda: not config.exists() and "acme/a" not in str(box.json("status")["warnings"]))
    assert complaints(box)[1:] == ["[]", "[]"]


@pytest.mark.real
@pytest.mark.parametrize("how", ["remove", "revoke"])
def test_an_ollama_that_is_down_is_named_and_the_daemon_keeps_trying(box, tmp_path, signer, how):
    with servers.Ollama(tmp_path / "ollama") as ollama:
        box.policy(runtimes=[{"kind": "ollama", "url": ollama.url}])
        result = box.one("import", release(signer, 1), expect=0)
        assert ollama.models()
        ollama.stop()
        (left,) = box.json(*withdrawal(how, signer, result), expect=1)["lingering"]
        assert (left["runtime"], left["target"]) == ("ollama", ollama.url) and "refused" in left["cause"]
        assert all("ollama" in found and "acme/a" in found for found in complaints(box))
        box.start()
        ollama.start()
        wait_for(lambda: not ollama.models() and "acme/a" not in str(box.json("status")["warnings"]))
        box.run("verify", expect=0)


@pytest.mark.parametrize("how", ["remove", "deny"])
def test_with_no_url_a_withdrawal_says_what_it_cannot_see(box, signer, how):
    result = box.one("import", release(signer, 1), expect=0)
    assert "restart" in box.run(*withdrawal(how, signer, result), expect=0).stdout and served(box) == []


@pytest.mark.slow
def test_a_previous_version_is_called_that_and_the_current_one_stays(box, signer):
    old = box.one("import", release(signer, 1), expect=0)
    box.run("import", release(signer, 2), expect=0)
    said = box.run("trust", "deny", old["digest"], expect=0).stdout
    assert "previous version" in said and "every runtime" not in said and served(box) == ["acme--a"]
    box.run("rollback", "acme/a", expect=1)


@pytest.mark.slow
def test_a_model_that_the_daemon_withdrew_first_is_still_reported(box, signer):
    box.run("import", release(signer, 1), expect=0)
    daemon = box.start()
    with stopped(box, TRUST_IS_WRITTEN, "trust", "revoke", "it-team") as revoke:
        daemon.send_signal(signal.SIGHUP)
        wait_for(lambda: not served(box), 30)
        done = resume(revoke)
    assert done.returncode == 0 and "acme/a" in done.stdout and "No installed model" not in done.stdout


@pytest.mark.parametrize("how", ["remove", "deny"])
@pytest.mark.slow
def test_a_typo_in_the_policy_does_not_stop_a_withdrawal(box, tmp_path, signer, how):
    folder = tmp_path / "elsewhere"
    box.policy(runtimes=[{"kind": "llama-server", "dir": str(folder)}])
    result = box.one("import", release(signer, 1), expect=0)
    box.run("import", release(signer, 2, "b"), expect=0)
    (box.root / "policy.yaml").write_text(TYPO)
    box.run(*withdrawal(how, signer, result), expect=0)
    assert [path.parent.name for path in folder.glob("*/*.gguf")] == ["b"]


def test_with_a_typo_in_the_policy_no_trust_is_added_and_verify_works(box):
    new = Signer(box, "new")
    (box.root / "policy.yaml").write_text(TYPO)
    box.run("trust", "add", "new", new.public, expect=2)
    box.run("trust", "pin", "ab" * 32, expect=2)
    trust = box.json("trust", "list")
    assert (trust["keys"], trust["pins"]) == ([], []) and "error" not in box.json("verify")


def test_a_full_disk_does_not_stop_a_denial(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=16M", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("only root can mount a small disk")
    try:
        box = Box(tmp_path / "root")
        box.policy(min_free_space="0 B")
        models = [tiny.gguf(tmp_path / f"{name}.gguf", seed=seed) for seed, name in enumerate("ab")]
        for model in models:
            box.run("import", model, expect=0)
        for model, left in zip(models, (["b"], []), strict=True):
            subprocess.run(["dd", "if=/dev/zero", f"of={model}.filler", "bs=4k"], capture_output=True)
            box.run("trust", "deny", sha256(model), expect=0)
            assert served(box) == left
        assert box.json("trust", "list")["denied"] == sorted(map(sha256, models))
    finally:
        subprocess.run(["umount", tmp_path], check=True)


@pytest.mark.parametrize("command", [["verify"], ["list"], ["trust", "pin", "ab" * 32]], ids=lambda c: c[0])
def test_a_denial_that_was_interrupted_is_shown_and_then_finished(box, tmp_path, command):
    digest = box.one("import", tiny.gguf(tmp_path / "a.gguf"), expect=0)["digest"]
    before = box.json("status")["warnings"]
    with stopped(box, TRUST_IS_WRITTEN, "trust", "deny", digest):
        pass
    if command == ["verify"]:
        assert set(box.json("status")["warnings"]) - set(before)
        box.run("doctor", expect=1)
    assert served(box) == ["a"]
    box.run(*command)
    assert served(box) == []


def test_an_interrupted_revocation_is_recorded_in_the_name_of_who_made_it(box, signer):
    first = next(user for user in pwd.getpwall() if user.pw_uid != os.getuid())
    box.run("import", release(signer, 1), expect=0)
    with stopped(box, TRUST_IS_WRITTEN, "trust", "revoke", "it-team", prefix=logged_in_as(first.pw_uid)):
        pass
    box.run("trust", "pin", "ab" * 32, expect=0)
    events = ledger(box)
    _, revoked, pinned = (event for event in events if event["kind"] == "trust")
    (withdrawn,) = (event for event in events if event["kind"] == "revoke")
    assert revoked["actor"] == withdrawn["actor"] == first.pw_name != pinned["actor"]


def test_a_withdrawal_says_what_stays(box, tmp_path):
    source = tiny.safetensors(tmp_path / "a", files={"README.md": "A card.\n"})
    for name in ("one", "two"):
        box.run("import", source, "--name", name, expect=0)
    assert "still installed as two" in box.run("remove", "one", expect=0).stdout
    assert "two keeps its document" in box.run("trust", "deny", sha256(source / "README.md"), expect=0).stdout


@pytest.mark.parametrize("how", ["remove", "deny"])
def test_a_runtime_that_has_only_an_alias_is_named_too(box, signer, how):
    box.policy(runtimes=[{"kind": "llama-server", "names": ["office/*"]}])
    result = box.one("import", release(signer, 1), expect=0)
    box.run("alias", "acme/a", "office/chat", expect=0)
    assert served(box) == ["office--chat"]
    said = box.run(*withdrawal(how, signer, result), expect=0).stdout
    assert "llama-server" in said and "restart" in said and served(box) == []


@pytest.mark.parametrize("how", ["remove", "deny"])
@pytest.mark.slow
def test_an_alias_that_is_stuck_on_an_earlier_version_fails_a_withdrawal(box, signer, config, how):
    box.policy(runtimes=[{"kind": "llama-cpp-python", "names": ["office/*"]}])
    box.run("import", release(signer, 1), expect=0)
    box.run("alias", "acme/a", "office/chat", expect=0)
    config.write_text(config.read_text() + "}")
    result = box.one("import", release(signer, 2))
    (left,) = box.json(*withdrawal(how, signer, result), expect=1)["lingering"]
    assert left["name"] == "office/chat"


@pytest.mark.slow
def test_remove_names_an_earlier_version_under_an_alias_that_has_lapsed(box, signer, config):
    box.policy(runtimes=[{"kind": "llama-cpp-python", "names": ["office/*"]}])
    box.run("import", release(signer, 1), expect=0)
    box.run("alias", "acme/a", "office/chat", expect=0)
    config.write_text(config.read_text() + "}")
    box.run("remove", "acme/a", expect=1)
    box.run("import", release(signer, 2))
    assert [left["name"] for left in box.json("remove", "acme/a", expect=1)["lingering"]] == ["office/chat"]


@pytest.mark.slow
def test_a_withdrawal_gives_the_way_back_to_a_served_name(box, signer):
    first, second = (box.one("import", release(signer, serial), expect=0) for serial in (1, 2))
    box.run("alias", "acme/a", "chat", expect=0)
    assert "`modelintake rollback acme/a`" in box.run("rollback", "chat", expect=2).stderr
    said = box.run("trust", "deny", second["digest"], expect=0).stdout
    assert "`modelintake rollback acme/a`" in said and "answered to chat" in said
    assert box.one("rollback", "acme/a", expect=0)["digest"] == first["digest"]
    box.run("alias", "acme/a", "chat", expect=0)
    assert served(box) == ["acme--a", "chat"]
    box.run("import", release(signer, 3), expect=0)
    assert "run `modelintake rollback" not in box.run("trust", "revoke", signer.name, expect=0).stdout
