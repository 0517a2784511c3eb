"""Encrypted sticks, discs, and devices that are passed over."""

import configparser
import os
import re
import subprocess

import numpy as np
import pytest

from tests.support import corpus
from tests.vm import images, rig
from tests.vm.conftest import checksummed, stick, wait_for

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1800)]

KEYS = "/etc/modelintake/stick-keys"
PASSWORD = "correct hörse"


@pytest.fixture
def box(core_box):
    core_box.run(f"rm -f {KEYS}/*; chmod 700 {KEYS}")
    yield core_box
    assert_no_mapping(core_box)


def assert_no_mapping(box):
    wait_for(lambda: box.run("dmsetup ls").stdout == "No devices found\n", 60)


def unlock(box, password, expect):
    """The password is piped from a file, so that sudo's own log cannot be where it leaks."""
    box.write("/run/typed", f"{password}\n")
    return box.run_as("admin", "sudo modelintake unlock < /run/typed", expect=expect)


def test_a_key_file_unlocks_a_luks_stick(box, content):
    checksummed(content, "by-key-file", 300)
    key = os.urandom(63) + b"\n"
    box.write(f"{KEYS}/another.key", "not this one")
    box.write("/home/admin/office.key", key)
    box.run_as("admin", rig.manual("With a key file", "sticks"))
    image = images.partitioned(content / "stick.img", "gpt", images.locked(stick(content, "ext4"), key))
    assert box.read(image) == {"by-key-file": "accepted"}
    assert box.json("show by-key-file")["results"][0]["source"]["label"] == "MODELS"
    box.run(f"runuser -u modelintake cat {KEYS}/office.key", expect=1)

    box.run(f"chmod 755 {KEYS}")
    assert box.read(image) == {}
    assert "open to other users" in box.events("stick-locked")[0]["MESSAGE"]


@pytest.mark.extended
def test_a_typed_password_unlocks_a_luks_stick_and_a_wrong_key_does_not(box, content):
    checksummed(content, "by-password", 301)
    image = images.locked(stick(content), PASSWORD.encode())
    before = images.sha256(image)
    box.write(f"{KEYS}/wrong.key", "wrong\n")
    box.forget()
    serial = box.insert(image)
    box.until("released")
    assert re.match(
        r"sd. is locked \(LUKS\), and no key in .* opens it: sudo modelintake unlock\. ", box.status()
    )
    assert_no_mapping(box)

    assert "the password is wrong" in unlock(box, "wrong", expect=1).stderr
    assert_no_mapping(box)
    assert "Unlocked" in unlock(box, PASSWORD, expect=0).stdout
    wait_for(lambda: box.status().startswith("1 accepted. Safe to remove"))
    assert box.verdicts() == {"by-password": "accepted"}
    box.assert_no_mount()
    box.pull(serial)
    wait_for(lambda: "Safe to remove" not in box.status())
    assert images.sha256(image) == before
    assert "correct h" not in box.run("journalctl -o export").stdout
    box.run("grep -rl 'correct h' /run/modelintake /var/lib/modelintake", expect=1)
    assert "No LUKS or BitLocker stick" in unlock(box, PASSWORD, expect=2).stderr


@pytest.mark.extended
def test_a_pull_while_unlocked_leaves_no_mapping(box, content):
    checksummed(content, "pulled", 302, tensors={"bulk": np.ones(2**22, "<f4")})
    image = images.locked(stick(content, mib=64), PASSWORD.encode())
    before = images.sha256(image)
    box.write(f"{KEYS}/notepad.txt", f"\ufeff{PASSWORD}\r\n")
    box.forget()
    serial = box.insert(image, bytes_per_second=2**19)
    wait_for(lambda: re.match(r"Copying pulled, [1-9]\d?%", box.status()))
    assert box.run("dmsetup info -c --noheadings -o readonly").stdout.strip() == "Read-only"
    box.pull(serial)
    assert box.until("verdict")[0]["MODELINTAKE_CODES"] == "source-lost"
    box.assert_no_mount()
    assert images.sha256(image) == before


@pytest.mark.extended
def test_a_bitlocker_stick_unlocks_and_mounts(box, content):
    """All but the headers of the public images was zeroed, so the mounted volume cannot be listed."""
    archive, name = corpus("bitlocker", "bitlk-images.tar.xz"), "bitlk-togo-aes-xts-128"
    subprocess.run(["tar", "xf", archive, "--strip-components=1", "--no-same-owner"], cwd=content, check=True)
    (known := configparser.ConfigParser(strict=False)).read(content / "images.conf")
    assert box.read(content / f"{name}.img") == {}
    assert "is locked (BitLocker)" in box.events("stick-locked")[0]["MESSAGE"]
    box.write(f"{KEYS}/recovery.txt", known[name]["RP"] + "\r\n")
    assert list(box.read(content / f"{name}.img").values()) == ["failed"]
    assert "cannot be listed" in box.events("finding")[0]["MESSAGE"] and not box.events("stick-locked")


@pytest.mark.parametrize(("seed", "options"), [(310, ()), (311, ("-udf",))], ids=["iso9660", "udf"])
def test_a_disc_is_taken_like_a_stick(box, content, seed, options):
    """Debian's installer writes this line into fstab."""
    box.run(
        "grep -q sr0 /etc/fstab || echo '/dev/sr0 /media/cdrom0 udf,iso9660 user,noauto 0 0' >> /etc/fstab"
    )
    checksummed(content, name := f"disc{seed}", seed)
    (content / name / f"{name}.gguf").chmod(0o600)
    image = images.disc(content.with_name("disc.iso"), content, *options)
    assert box.read(image, disc=True) == {name: "accepted"}


@pytest.mark.extended
def test_a_device_that_is_passed_over_gets_one_line(box, content):
    box.forget()
    (empty := content / "empty.img").touch()
    box.insert(empty)
    assert "is locked or empty" in box.until("passed-over")[0]["MESSAGE"]
    box.run("modprobe scsi_debug removable=1")
    wait_for(lambda: "is not on USB, so it is not read" in box.status())
    box.run("udevadm trigger --subsystem-match=block --settle; sleep 3; modprobe -r scsi_debug")
    wait_for(lambda: "is not on USB" not in box.status())
    assert len(box.events("passed-over")) == 2
