"""Who may vouch for what, through the real command."""

import shutil
import tarfile
from pathlib import Path

import pytest

from fixtures import tiny
from tests.support import Signer, codes
from tests.watching import drop, hashes, release, served, sha256

pytestmark = pytest.mark.slow

ACME_ONLY = {"it-team": {"names": ["acme/*"]}}


def card(license):
    return f"---\nlicense: {license}\n---\n# Tiny\n"


@pytest.mark.parametrize("flaw", ["retired", "out of scope", "held"])
def test_a_signature_that_did_not_count_keeps_no_model_from_a_revocation(box, signer, flaw):
    other = Signer(box, "other").trusted()
    box.run("import", release(signer, 1), expect=0)
    if flaw == "retired":
        box.run("trust", "retire", "other", expect=0)
    elif flaw == "out of scope":
        box.policy(signers={"other": {"names": ["other/*"]}})
    else:
        box.policy(formats=["safetensors"])
    (again,) = drop(box, release(other, 1, "acme/b" if flaw == "held" else "acme/a"))
    assert again["verdict"] == "held" or flaw != "held"
    assert [one["name"] for one in box.results("trust", "revoke", "it-team", expect=0)] == ["acme/a"]
    assert served(box) == []


def test_a_second_signer_keeps_a_model_until_both_are_revoked(box, signer):
    box.run("import", release(signer, 1), expect=0)
    drop(box, release(Signer(box, "other").trusted(), 1))
    assert box.results("trust", "revoke", "it-team", expect=0) == [] and served(box) == ["acme--a"]
    box.run("trust", "revoke", "other", expect=0)
    assert served(box) == []


@pytest.mark.parametrize("state", ["revoke", "retire"])
def test_a_stolen_keys_signature_cannot_turn_a_revocation_on_a_pinned_model(box, tmp_path, signer, state):
    box.policy(require="pinned")
    model = tiny.gguf(tmp_path / "a.gguf", seed=1)
    box.run("trust", "pin", sha256(model), expect=0)
    box.run("import", model, expect=0)
    box.run("trust", state, "it-team", expect=0)
    (result,) = drop(box, release(signer, 1, "a"))
    assert ("revoked" in codes(result)) == (state == "revoke")
    box.run("trust", "revoke", "it-team", expect=0)
    assert box.results("trust", "deny", "ab" * 32, expect=0) == [] and served(box) == ["a"]


def test_a_revoked_keys_signature_does_not_bar_a_model_that_comes_later(box, tmp_path, signer):
    box.run("trust", "revoke", "it-team", expect=0)
    assert codes(drop(box, release(signer, 1))[0], "refuse") == {"revoked"}
    box.run("import", tiny.gguf(tmp_path / "a.gguf", seed=1), expect=0)


def test_an_unsigned_file_in_an_old_package_does_not_get_it_past_the_serial(box, signer):
    box.policy(require="signed")
    old = release(signer, 1)
    box.run("import", release(signer, 2), expect=0)
    tiny.gguf(old / "b.gguf", seed=7)
    results = drop(box, old)
    assert served(box) == ["acme--a"] and "accepted" not in {one["verdict"] for one in results}
    (signed,) = [one for one in results if one["signer"]]
    assert signed["name"] == "acme/a" and "rollback" in codes(signed, "hold")


def test_a_denied_model_is_refused_under_any_file_name(box, tmp_path):
    model = tiny.gguf(tmp_path / "a.gguf")
    box.run("trust", "deny", box.one("import", model)["digest"], expect=0)
    renamed = model.rename(tmp_path / "b.gguf")
    for result in (*drop(box, renamed), box.one("check", renamed), box.one("import", renamed)):
        assert codes(result, "refuse") == {"revoked"}
    assert served(box) == []


def test_a_denial_reaches_a_copy_that_is_installed_under_another_file_name(box, tmp_path):
    digest = box.one("import", tiny.gguf(tmp_path / "a.gguf"), expect=0)["digest"]
    box.run("import", tiny.gguf(tmp_path / "b.gguf"), "--name", "b", expect=0)
    box.run("trust", "deny", digest, expect=0)
    assert served(box) == []


@pytest.mark.parametrize("voucher", ["pin", "signature"])
def test_denied_weights_with_other_small_files_are_held_until_vouched_for(box, tmp_path, signer, voucher):
    box.run("trust", "deny", box.one("import", tiny.safetensors(tmp_path / "one"))["digest"], expect=0)
    edited = tiny.safetensors(tmp_path / "two", config={"use_cache": False})
    held = box.one("import", edited, expect=1)
    assert (held["verdict"], codes(held, "hold")) == ("held", {"withdrawn"})
    if voucher == "pin":
        box.run("trust", "pin", held["digest"], expect=0)
        box.run("retry", held["id"], expect=0)
    else:
        box.run("import", signer.pack(edited, tmp_path / "package"), expect=0)


def test_a_file_whose_hash_is_denied_is_refused_whoever_signs_it(box, tmp_path, signer):
    model = tiny.safetensors(tmp_path / "tiny")
    package = signer.pack(model, tmp_path / "package")
    box.run("trust", "deny", sha256(model / "model.safetensors"), expect=0)
    assert codes(box.one("import", package, expect=1), "refuse") == {"revoked"}


@pytest.mark.parametrize("command", ["remove", "rollback"])
def test_a_version_that_was_taken_away_is_held_under_any_file_name(box, tmp_path, signer, command):
    for serial in (1, 2):
        box.run("import", release(signer, serial), expect=0)
    box.run(command, "acme/a", expect=0)
    before, gone = served(box), (1, 2) if command == "remove" else (2,)
    results = drop(box, *(tiny.gguf(tmp_path / f"copy{seed}.gguf", seed=seed) for seed in gone))
    assert [codes(one, "hold") for one in results] == [{"withdrawn"}] * len(gone) and served(box) == before
    box.run("import", tmp_path / "copy2.gguf", expect=0)


def test_removed_weights_with_other_small_files_are_held_in_the_drop_folder(box, tmp_path):
    box.run("import", tiny.safetensors(tmp_path / "one"), expect=0)
    box.run("remove", "one", expect=0)
    (result,) = drop(box, tiny.safetensors(tmp_path / "two", config={"use_cache": False}))
    assert codes(result, "hold") == {"withdrawn"}


@pytest.mark.parametrize("installed", [True, False], ids=["installed", "not yet seen"])
def test_denying_an_archives_hash_denies_what_is_in_it(box, tmp_path, installed):
    archive = tmp_path / "models.tar"
    with tarfile.open(archive, "w") as tar:
        tar.add(tiny.gguf(tmp_path / "a.gguf"), "a.gguf")
    if installed:
        box.run("import", archive, expect=0)
    box.run("trust", "deny", sha256(archive), expect=0)
    assert served(box) == []
    for source in (archive, tiny.gguf(tmp_path / "b.gguf")):
        assert codes(box.one("import", source, expect=1), "refuse") == {"revoked"}


def test_rollback_waives_only_what_the_approver_was_shown(box, tmp_path):
    def approved(path):
        return box.one("approve", box.one("import", path, expect=1)["id"], "--reason", "large", expect=0)

    small = {"max_model_size": "50 kB"}
    box.policy(**small)
    old = approved(tiny.gguf(tmp_path / "1/a.gguf"))
    new = approved(tiny.gguf(tmp_path / "2/a.gguf", seed=1, metadata={"general.license": "mit"}))
    box.policy(**small, licenses={"deny": ["apache-2.0"]})
    assert "apache-2.0" in box.run("rollback", "a", expect=1).stdout
    assert box.one("list")["digest"] == new["digest"]
    box.policy(**small)
    back = box.one("rollback", "a", expect=0)
    assert (back["digest"], back["approval"]["reason"]) == (old["digest"], "large")


@pytest.mark.parametrize(("require", "installed"), [("signed", []), ("checksum", ["a"])])
def test_a_dropped_checksum_must_meet_the_drop_folders_rule_too(box, tmp_path, require, installed):
    box.policy(require="checksum", drop={"require": require, "settle": "0.3s", "patience": "1s"})
    box.run("import", tiny.gguf(tmp_path / "stick/a.gguf"), expect=1)
    drop(box, tiny.checksums(tmp_path / "stick"))
    assert served(box) == installed


def test_an_unsigned_manifest_cannot_claim_a_signers_name(box, signer):
    box.policy(signers=ACME_ONLY)
    packages = release(signer, 1), release(signer, 2, "ACME/b"), release(signer, 3, "other/c")
    for package in packages:
        (package / "model.sig").unlink()
    results = {one["name"]: one for one in drop(box, *packages)}
    assert codes(results["acme/a"], "hold") == codes(results["ACME/b"], "hold") == {"against-policy"}
    assert served(box) == ["other--c"]
    box.run("approve", results["acme/a"]["id"], "--reason", "it is ours", expect=0)


def test_a_name_in_a_signers_scope_is_for_that_signer_or_an_admin_who_types_it(box, tmp_path, signer):
    box.policy(signers=ACME_ONLY)
    repo = tmp_path / "hub/models--acme--tiny"
    tiny.safetensors(repo / "snapshots" / ("a" * 40))
    tiny.write(repo / "refs/main", "a" * 40)
    for source in (repo, release(Signer(box, "other").trusted(), 1)):
        result = box.one("import", source, expect=1)
        assert result["name"].startswith("acme/") and codes(result, "hold") == {"against-policy"}
    box.run("import", tiny.gguf(tmp_path / "b.gguf", seed=2), "--name", "acme/b", expect=0)


@pytest.mark.parametrize("extra", ["NOTICE.md", "README.md"])
def test_an_unsigned_copy_of_an_installed_model_adds_nothing_to_the_box(box, tmp_path, signer, extra):
    box.policy(require="signed")
    source = tiny.safetensors(tmp_path / "tiny", files={"README.md": card("mit")})
    installed = box.one("import", signer.pack(source, tmp_path / "package"), expect=0)
    added = tiny.write(source / extra, card("gpl-3.0") + "words\n" * 100_000)
    sums = tiny.checksums(source)
    drop(box, source)
    assert not {sha256(added), sha256(sums)} & hashes(box.state)
    assert sha256(added) in hashes(box.drop), "the box cannot give this file back, so it stays"
    assert box.one("list") == installed


@pytest.mark.parametrize("second_name", ["acme/two", "acme/one"])
def test_a_record_and_its_installed_card_name_the_same_licence(box, tmp_path, signer, second_name):
    for serial, (name, license) in enumerate([("acme/one", "mit"), (second_name, "apache-2.0")], 1):
        source = tiny.safetensors(tmp_path / license, files={"README.md": card(license)})
        package = signer.pack(source, tmp_path / f"package-{serial}", "--name", name, "--serial", serial)
        box.run("import", package, expect=0)
    results = box.results("list")
    assert len(results) == len({"acme/one", second_name})
    for result in results:
        assert Path(result["path"], "README.md").read_text() == card(*result["licenses"])
        listed = {file["sha256"] for file in result["files"] if file["installed"]}
        assert listed == hashes(Path(result["path"]))
    if second_name == "acme/two":
        box.run("remove", "acme/one", expect=0)
        assert sha256(tmp_path / "apache-2.0/README.md") in hashes(box.state / "runtimes/hub")
    box.run("verify", expect=0)


@pytest.mark.parametrize("rival", ["ours", "foreign"])
def test_check_sees_a_clash_of_names_in_a_runtime(box, tmp_path, signer, rival):
    if rival == "ours":
        box.run("import", tiny.safetensors(tmp_path / "one"), "--name", "acme/chat:q4", expect=0)
        source = signer.pack(
            tiny.safetensors(tmp_path / "2", seed=1), tmp_path / "p", "--name", "acme/chat-q4"
        )
    else:
        source = tiny.gguf(tmp_path / "a.gguf")
        (box.state / "runtimes/llama").mkdir(exist_ok=True)
        shutil.copy(source, box.state / "runtimes/llama")
    for command in ("check", "import"):
        assert codes(box.one(command, source, expect=1), "hold") == {"name-taken"}


@pytest.mark.parametrize(
    "content",
    [
        b"---\nlicense:\tcc-by-nc-4.0\n---\n",
        card("cc-by-nc-4.0").encode("utf-16"),
        b"\xff" + card("cc-by-nc-4.0").encode(),
        b"---\nlicense: \xa0cc-by-nc-4.0\n---\n",
        b"---\nlicense: [cc-by-nc-4.0\n---\n",
    ],
    ids=["tab", "utf-16", "stray byte first", "stray byte in the value", "open bracket"],
)
def test_a_card_that_cannot_be_read_does_not_pass_a_denied_licence(box, tmp_path, content):
    model = tiny.safetensors(tmp_path / "tiny", files={"README.md": content})
    box.run("check", model, expect=0)
    box.policy(licenses={"deny": ["cc-by-nc*"]})
    (hold,) = [item for item in box.one("import", model, expect=1)["findings"] if item["effect"] == "hold"]
    assert hold["code"] == "against-policy"
    assert "README.md" in f"{hold['file']} {hold['message']}" or "cc-by-nc-4.0 is in" in hold["message"]


def test_a_card_that_states_no_licence_passes_a_list_of_denied_ones(box, tmp_path):
    box.policy(licenses={"deny": ["cc-by-nc*"]})
    box.run("import", tiny.safetensors(tmp_path / "tiny", files={"README.md": "# Tiny\n"}), expect=0)
