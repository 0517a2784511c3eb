"""One box's life: installed as the manual says, used, upgraded and removed.

Each test sets up what it needs, so any can be run alone. Together they share a guest, so those that need
a new box come first, and those that restore or remove it come last.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from fixtures import broken, real, tiny
from tests.delivery import sticks
from tests.support import COMMAND
from tests.vm import images, rig
from tests.vm.conftest import POLICY, checksummed, installed, stick, wait_for

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1800)]

DROP = "/srv/modelintake/drop"


@pytest.fixture(scope="module")
def guest(request):
    """A guest of its own only if a chosen test needs the loaders, because they take long to install."""
    if any("loaders" in item.fixturenames for item in request.session.items):
        with installed(loaders=True) as machine:
            yield machine
    else:
        yield request.getfixturevalue("_core_guest")


@pytest.fixture
def loaders(guest):
    guest.run("dpkg --status modelintake-loaders")


@pytest.fixture
def new_appliance(guest, loaders):
    """As the installer left it."""
    assert guest.sticks == 0, "this test must come before any that uses the box"
    return guest


@pytest.fixture
def appliance(guest):
    """With no stick plugged in, and with the usual policy."""
    for serial in guest.plugged():
        guest.pull(serial)
    guest.policy()
    return guest


@pytest.fixture
def signer(appliance):
    """A workstation whose key the box trusts."""
    appliance.write("/root/second.pub", appliance.signer.public.read_bytes())
    appliance.run(
        "grep -q second /etc/modelintake/trust/trust.json || modelintake trust add second /root/second.pub"
    )
    return appliance.signer


@pytest.fixture
def members(appliance):
    """`alice` may drop models, and `llama` may read them."""
    if appliance.run("id alice", expect=None).status:
        appliance.run("useradd -m alice; useradd -m llama")
        appliance.run_as("admin", rig.manual("Give others access"))


def bring(appliance, user, name, seed, content):
    """A checksummed model in the user's own home folder."""
    checksummed(content, name, seed)
    appliance.run_as(user, f"mkdir {name}")
    for path in (content / name).iterdir():
        appliance.write(f"/home/{user}/{name}/{path.name}", path.read_bytes())


def take_in(appliance, name, seed, content, expect=0):
    bring(appliance, "admin", name, seed, content)
    appliance.run_as("admin", f"sudo modelintake import {name}", expect=expect)


@pytest.mark.extended
def test_a_new_box_has_only_the_warnings_that_the_manual_names(new_appliance):
    checked = new_appliance.run_as("admin", rig.manual("Check the box")).stdout
    assert checked.startswith("2 warnings.\n") and "No runtime is known" in checked, checked


@pytest.mark.extended
def test_the_manual_leads_to_the_first_model_and_each_format_passes_its_trial(new_appliance, tmp_path):
    appliance = new_appliance
    tiny.gguf(tmp_path / "downloads/assistant/assistant.gguf")
    (tmp_path / "stick").mkdir()
    env = {
        **os.environ,
        "PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}",
        "MODELINTAKE_PASSPHRASE": "x y",
    }
    subprocess.run(["bash", "-ec", rig.manual("Sign a model")], cwd=tmp_path, env=env, check=True)
    command = [COMMAND, "pack", tiny.safetensors(tmp_path / "folder"), "stick/folder", "--key", "it-team.key"]
    subprocess.run(command, cwd=tmp_path, env=env, check=True)
    appliance.forget()
    serial = appliance.insert(image := stick(tmp_path / "stick", "exfat"))
    appliance.until("released")
    assert appliance.status() == "2 held: sudo modelintake review 1. Safe to remove. 0 models installed"
    appliance.run_as("admin", "sudo modelintake review 1")
    appliance.run_as("admin", rig.manual("Trust the key"))
    appliance.pull(serial)
    assert appliance.read(image) == {"acme/assistant": "accepted", "folder": "accepted"}
    assert "2 accepted. " in appliance.run_as("admin", rig.manual("Bring the model in")).stdout
    results = appliance.json("list")["results"]
    assert {(r["format"], r["trial"]["outcome"]) for r in results} == {
        ("gguf", "ran"),
        ("safetensors", "ran"),
    }
    assert {(r["source"]["label"], r["source"]["serial"]) for r in results} == {("MODELS", "STICK2")}
    assert appliance.read(image, again=True) == {} and appliance.events("recognised")


@pytest.mark.extended
def test_the_bundled_server_answers(appliance, loaders, content):
    take_in(appliance, "served", 5, content)
    appliance.policy(runtimes=[{"kind": "llama-cpp-python"}])
    appliance.run_as("admin", rig.manual("Serve models with nothing else installed"))
    body = json.dumps({"model": "served", "prompt": "a", "max_tokens": 4}).encode()
    ask = (
        "from urllib.request import *; print(urlopen(Request('http://127.0.0.1:8000/v1/completions', "
        f"{body}, {{'Content-Type': 'application/json'}})).read())"
    )
    wait_for(lambda: "choices" in appliance.run(f"python3 -c {shlex.quote(ask)}", None).stdout, 300)
    appliance.run("systemctl disable --now modelintake-llama")


def test_the_service_is_active_and_hardened(appliance):
    assert appliance.run("systemctl is-active modelintake; ls /sys/class/net").stdout == "active\nlo\n"
    summary = appliance.run("systemd-analyze security modelintake").stdout
    assert float(re.search(r"Overall exposure level for .*: ([\d.]+)", summary)[1]) <= 1.0
    appliance.run("cd /usr/share; ls man/man1/modelintake.1.gz bash-completion/completions/modelintake")


def test_other_users_get_only_what_their_group_gives(appliance, members):
    for user, forbidden in (
        ("llama", "/var/lib/modelintake/private"),
        ("alice", "/var/lib/modelintake/models"),
    ):
        appliance.run_as(user, f"ls {forbidden}", expect=2)
    appliance.run_as("llama", "touch /var/lib/modelintake/models/x", expect=1)
    appliance.run("runuser -u modelintake cat /etc/modelintake/audit.key", expect=1)


@pytest.mark.parametrize(("seed", "file_system"), list(enumerate(["fat32", "exfat", "ntfs", "ext4"], 10)))
def test_a_signed_model_on_each_file_system(appliance, signer, members, content, seed, file_system):
    model = tiny.gguf(content.parent / "modèle-模型.gguf", seed=seed)
    (signer.pack(model, content / "a", "--name", file_system) / model.name).chmod(0o600)
    image = stick(content, file_system, mib=160 if file_system == "ext4" else 40)
    if file_system == "ext4":
        images.leave_dirty(image)
    assert appliance.read(image) == {file_system: "accepted"}
    assert appliance.events("verdict")[0]["MODELINTAKE_EVIDENCE"] == "signed"
    assert bool(appliance.events("stick-unclean")) == (file_system == "ext4")
    served = appliance.run_as(
        "llama", f"sha256sum /var/lib/modelintake/runtimes/llama/{file_system}/*"
    ).stdout
    assert served.split()[0] == images.sha256(model)


def test_three_verdicts_across_the_partitions_of_an_ssd(appliance, content):
    sticks.hub_cache(content / "one", "acme/cached", seed=20)
    broken.pickle(content / "two/pickled/pytorch_model.bin")
    broken.remote_code(content / "two/remote")
    parts = stick(content / "one", "ext4"), stick(content / "two")
    verdicts = appliance.read(images.partitioned(content / "ssd.img", "gpt", *parts), ssd=True)
    assert verdicts == {"acme/cached": "accepted", "pickled": "quarantined", "remote": "quarantined"}
    warnings = appliance.run("journalctl -u modelintake -p warning -o cat").stdout
    explained = appliance.run("journalctl -x -n 1 MODELINTAKE_KIND=verdict MODELINTAKE_NAME=pickled").stdout
    assert "The model pickled was refused" in explained and "@" not in explained
    assert "Quarantined pickled" in warnings and "remote-code" in warnings and "Accepted" not in warnings


def test_nothing_is_silent(appliance, content):
    tiny.write(content / "letter.txt", "no model")
    for kind, words in ("blank", "no known file system"), ("fat32", "No model on"):
        assert (
            appliance.read(images.partitioned(content.with_name("s.img"), "dos", stick(content, kind))) == {}
        )
        assert words in appliance.status()


def test_text_from_a_stick_stays_text(appliance, content):
    broken.pickle(content / os.fsdecode(b"\x1b[2J\nAccepted \xff.pkl"))
    appliance.read(stick(content, "ext4", label="../\x1b[2J\nX=1"))
    lines = appliance.run("systemctl status -l modelintake; journalctl -u modelintake -o cat --all").stdout
    assert "\\x1b[2J\\nX=1" in lines and "\x1b" not in lines and "\nX=1" not in lines


def test_a_pull_in_the_middle_of_a_copy(appliance, content):
    checksummed(content, "large", 30, tensors={"bulk": np.ones(2**22, "<f4")})
    appliance.forget()
    serial = appliance.insert(image := stick(content, mib=64), bytes_per_second=2**19)
    wait_for(lambda: re.fullmatch(r"Copying large, [1-9]\d?%, .* left", appliance.status()))
    appliance.pull(serial)
    (verdict,) = appliance.until("verdict")
    assert (verdict["MODELINTAKE_VERDICT"], verdict["MODELINTAKE_CODES"]) == ("failed", "source-lost")
    appliance.assert_no_mount()
    assert appliance.read(image) == {"large": "accepted"}


@pytest.mark.extended
def test_a_quick_swap_and_two_at_once(appliance, content):
    made = []
    for seed, name in enumerate(["gone", "left", "right"], 40):
        checksummed(content / name, name, seed)
        made.append(images.volume(content / f"{name}.img", "fat32", content / name))
    appliance.forget()
    serial = appliance.insert(made[0])
    appliance.await_label("MODELS")
    appliance.pull(serial)
    serials = [appliance.insert(image) for image in made[1:]]
    wait_for(lambda: {"left", "right"} <= appliance.verdicts().keys() and "Safe to" in appliance.status())
    assert (appliance.verdicts()["left"], appliance.verdicts()["right"]) == ("accepted", "accepted")
    assert appliance.verdicts().get("gone") in (None, "failed", "accepted")
    appliance.assert_no_mount()
    for serial in serials:
        appliance.pull(serial)


def test_a_stick_that_is_not_allowed_is_never_mounted(appliance, content):
    checksummed(content, "stranger", 50)
    appliance.policy(usb={"serials": ["OURS"]})
    mounts = "systemctl show --value --property=NAccepted modelintake-mount.socket"
    before = appliance.run(mounts).stdout
    image = stick(content)
    assert appliance.read(image) == {} and "is not allowed" in appliance.status()
    assert appliance.run(mounts).stdout == before
    appliance.plug("OURS", image)
    appliance.until("released", 2)
    appliance.pull("OURS")
    assert appliance.verdicts() == {"stranger": "accepted"} and appliance.run(mounts).stdout != before
    seen = appliance.events("stick")[-1]
    assert seen["MODELINTAKE_SERIAL"] == "OURS" and "MODELINTAKE_VENDOR" in seen


def test_a_broken_policy_fails_the_reload_and_the_old_one_stays(appliance, content):
    appliance.write(POLICY, "version: 1\n\nrequire: singed\n")
    appliance.run("systemctl reload modelintake", expect=1)
    assert "line 3" in appliance.run("systemctl status -l modelintake").stdout
    checksummed(content, "still", 60)
    assert appliance.read(stick(content)) == {"still": "accepted"}
    appliance.run("systemctl restart modelintake", expect=1)
    shown = appliance.run(
        "sleep 8; systemctl show -p ExecMainStatus,NRestarts,ActiveState modelintake"
    ).stdout
    assert set(shown.split()) == {"ExecMainStatus=78", "NRestarts=0", "ActiveState=failed"}
    appliance.write(POLICY, "version: 1\n")
    appliance.run("systemctl start modelintake")


@pytest.mark.parametrize("umask", ["022", "077"])
def test_a_member_drops_a_model(appliance, members, content, umask):
    bring(appliance, "alice", f"m{umask}", int(umask) + 100, content)
    appliance.forget()
    appliance.run_as("alice", f"umask {umask}; cp -r m{umask} {DROP}/")
    wait_for(lambda: not appliance.run(f"ls -A {DROP}").stdout)
    assert [event["MODELINTAKE_VERDICT"] for event in appliance.events("verdict")] == ["accepted"]
    # The unit's user namespace hides the owner from the daemon, which has to ask the handover helper.
    assert appliance.json(f"show m{umask}")["results"][0]["source"]["owner"] == "alice"


@pytest.mark.extended
def test_a_second_drop_folder(appliance, members, content):
    appliance.run_as("admin", rig.manual("Add a drop folder"))
    appliance.write(
        POLICY, json.dumps({"version": 1, "drop": {"folders": ["/srv/inbox"], "patience": "20s"}})
    )
    appliance.run("systemctl reload modelintake", expect=1)
    assert "ReadWritePaths=/srv/inbox" in appliance.run("systemctl status -l modelintake").stdout
    appliance.run("systemctl restart modelintake")
    bring(appliance, "alice", "inbox", 70, content)
    appliance.forget()
    appliance.run_as("alice", "cp -r inbox /srv/inbox/")
    wait_for(lambda: not appliance.run("ls -A /srv/inbox").stdout)
    assert appliance.verdicts() == {"inbox": "held"}


def test_sudo_reads_a_private_home_and_never_writes_through_a_planted_link(appliance, content):
    bring(appliance, "admin", "mine", 80, content)
    heads = appliance.json("verify")["heads_compared"]
    planted = "/var/lib/modelintake/private/reserve"
    appliance.run(f"chmod -R go= /home/admin; runuser -u modelintake -- ln -sf /etc/planted {planted}")
    appliance.run_as("admin", "sudo env SUDO_USER=somebody modelintake import mine")
    appliance.run(f"test ! -e /etc/planted; rm {planted}")
    assert appliance.json("show mine")["history"][0]["actor"] == "admin"
    appliance.run_as("admin", "sudo modelintake audit export audit; modelintake audit verify audit")
    assert appliance.json("verify")["heads_compared"] >= heads + 2  # the intake and the export
    appliance.run(
        "systemctl start modelintake-verify; grep -q ^modelintake_models /var/lib/modelintake/metrics.prom"
    )


@pytest.mark.extended
def test_a_real_model_is_refused_mended_upgraded_and_rolled_back(appliance, signer, content):
    def pack(source, serial):
        shutil.rmtree(content / "smol", ignore_errors=True)
        return signer.pack(source, content / "smol", "--name", "smol", "--serial", serial)

    source = real.smollm_gguf()
    os.truncate(pack(source, 1) / source.name, 2**22)
    assert appliance.read(stick(content)) == {"smol": "quarantined"}
    assert "incomplete" in appliance.run(appliance.status().split(": sudo ")[1].split(".")[0]).stdout
    pack(source, 1)
    assert appliance.read(stick(content, "exfat", mib=160)) == {"smol": "accepted"}
    pack(tiny.gguf(content.parent / "next.gguf", seed=90), 2)
    assert appliance.read(stick(content)) == {"smol": "accepted"}
    assert appliance.json("rollback smol")["results"][0]["serial"] == 1
    appliance.run("modelintake remove smol")


@pytest.mark.extended
def test_the_runbook_backs_up_and_restores(appliance, content):
    appliance.policy(require="pinned")
    take_in(appliance, "saved", 95, content, expect=1)
    (held,) = [one for one in appliance.json("status")["waiting"] if one["name"] == "saved"]
    appliance.run_as("admin", f"sudo {held['next']}")
    before = appliance.json("list")
    appliance.run_as("admin", rig.manual("Back up", "runbook"))
    appliance.run("modelintake remove saved")
    appliance.run_as("admin", rig.manual("Restore", "runbook"))
    assert appliance.json("list") == before
    assert "it once had the head" in appliance.run("modelintake verify", expect=1).stdout
    assert appliance.json('verify --since "$(date +@%s)"')["problems"] == []


@pytest.mark.extended
def test_an_upgrade_and_a_removal_keep_the_policy_and_the_models(appliance, content):
    take_in(appliance, "lasting", 96, content)
    kept = f"sha256sum {POLICY} /etc/modelintake/audit.key /var/lib/modelintake/models/*/*"
    before = appliance.run(kept).stdout, appliance.json("list")
    appliance.plug(rig.INSTALLER, appliance.installer)
    appliance.await_label("INSTALL")
    appliance.run(
        "systemctl stop modelintake; "
        "mount -o ro LABEL=INSTALL /mnt; dpkg --install /mnt/modelintake/modelintake_*.deb; umount /mnt"
    )
    appliance.pull(rig.INSTALLER)
    appliance.run("systemctl is-active modelintake")
    assert (appliance.run(kept).stdout, appliance.json("list")) == before
    appliance.run_as("admin", rig.manual("Remove"))
    appliance.run("test ! -e /usr/bin/modelintake -a ! -e /usr/lib/modelintake")
    assert appliance.run(kept).stdout == before[0]
