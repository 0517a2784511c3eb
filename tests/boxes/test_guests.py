"""Whole boxes: an older systemd and kernel, and an upgrade from the first release."""

import subprocess
import sys

import pytest

from fixtures import broken, tiny
from tests import releases
from tests.vm import rig
from tests.vm.conftest import POLICY, booting, installed, stick

pytestmark = [pytest.mark.boxes, pytest.mark.timeout(3600)]


def trust_the_workstation(box):
    box.write("/root/it-team.pub", box.signer.public.read_bytes())
    box.run("modelintake trust add it-team /root/it-team.pub")


def signed_stick(box, content, name, seed):
    content.mkdir()
    box.signer.pack(tiny.gguf(content.with_suffix(".gguf"), seed=seed), content / name, "--name", name)
    return content


def test_debian_11_boots_with_its_own_systemd(tmp_path):
    """Linux 5.10 has no Landlock and no count of media, and its `mount` knows no `nosymfollow`."""
    with installed(loaders=False, release="bullseye") as box:
        assert box.run("systemctl --version").stdout.startswith("systemd 247")
        box.run("systemctl is-active modelintake modelintake-handover modelintake-mount.socket")
        complaints = box.run(
            "systemd-analyze verify --man=no /lib/systemd/system/modelintake* 2>&1", None
        ).stdout
        assert [
            line for line in complaints.splitlines() if "modelintake" in line and "PrivateIPC" not in line
        ] == []
        trust_the_workstation(box)
        for seed, name in enumerate(["first", "second"]):
            assert box.read(stick(signed_stick(box, tmp_path / name, name, seed))) == {name: "accepted"}
        assert "unconfined" in [event["MODELINTAKE_CODE"] for event in box.events("finding")]
        assert "Parsers run unconfined" in box.run("modelintake doctor", expect=1).stdout


def test_a_box_of_the_first_release_upgrades_and_keeps_everything(tmp_path):
    with booting() as box:
        old = [
            sys.executable,
            releases.installed() / "source/systemd/deb/build.py",
            tmp_path / "old/modelintake",
        ]
        subprocess.run(old, check=True, stdout=subprocess.DEVNULL)
        box.wait_until_up()
        rig.install(box, rig.as_installer(tmp_path / "old"))
        assert box.run("modelintake --version; ls /sys/class/net").stdout.split() == [
            "modelintake",
            "0.1.0",
            "lo",
        ]
        box.policy(require="signed", max_model_size="7 GB")
        trust_the_workstation(box)
        content = signed_stick(box, tmp_path / "before", "kept", 1)
        tiny.gguf(content / "unsigned/unsigned.gguf", seed=2)
        broken.pickle(content / "pickled/pytorch_model.bin")
        assert box.read(stick(content)) == {"kept": "accepted", "unsigned": "held", "pickled": "quarantined"}

        def state():
            files = f"sha256sum {POLICY} /etc/modelintake/audit.key /var/lib/modelintake/models/*/*"
            results = [
                (r["id"], r["verdict"], r["digest"], r["path"]) for r in box.json("list --all")["results"]
            ]
            return (
                box.run(files).stdout,
                results,
                box.run("grep -c it-team /etc/modelintake/trust/trust.json"),
            )

        before = state()
        rig.install(box, rig.installer_stick(box.folder, loaders=False))
        assert "0.1.0" not in box.run("modelintake --version").stdout
        box.run("systemctl is-active modelintake; systemctl is-enabled modelintake modelintake-verify.timer")
        assert state() == before and box.json("verify")["problems"] == []
        box.run('modelintake doctor; test -z "$(dpkg --verify modelintake | grep -v /usr/share/doc)"')
        assert box.read(stick(signed_stick(box, tmp_path / "after", "new", 3))) == {"new": "accepted"}
        (held,) = [one["id"] for one in box.json("status")["waiting"] if one["verdict"] == "held"]
        box.run(f"modelintake approve {held} --reason 'after the upgrade'")
