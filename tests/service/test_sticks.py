import re
import subprocess
from pathlib import Path

import pytest

from modelintake.core.findings import Verdict
from modelintake.helpers.unlocking import spellings
from modelintake.service.catalog import MESSAGE_IDS, message_id
from modelintake.system.sticks import table_sources
from tests.support import PROJECT, program


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("/dev/sdb1 /media/usb0 auto rw,user,noauto 0 0", []),
        ("/dev/cdrom /media/cdrom0 udf,iso9660 noauto 0 0", []),
        ("/dev/sdb1 /data ext4 defaults 0 2", ["/dev/sdb1"]),
        ("/dev/sdb1 /data ext4 noauto_da_alloc", ["/dev/sdb1"]),
        ("UUID=1234-ABCD /backup vfat noauto 0 0", ["/dev/disk/by-uuid/1234-ABCD"]),
        ("/dev/disk/by-id/usb-X /backup ext4 noauto", ["/dev/disk/by-id/usb-X"]),
        ("LABEL=My\\040Disk /data", ["/dev/disk/by-label/My\\x20Disk"]),
    ],
)
def test_fstab_names_the_boxs_own_disks_and_not_whatever_is_plugged_in(line, named):
    assert table_sources(line, 0) == named


@pytest.mark.parametrize("ending", ["", "\n", "\r\n", "\r\n\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_password_file_works_as_editors_save_it(ending, encoding):
    saved = f" pässword {ending}".encode(encoding)
    assert list(spellings(saved)) == list(dict.fromkeys([saved, " pässword ".encode()]))


@pytest.mark.parametrize("key", [b"\xff\x00\x01\n", b"\x00\x01\n"])
def test_a_binary_key_is_tried_only_as_it_is(key):
    assert list(spellings(key)) == [key]


def test_the_catalog_explains_each_verdict(tmp_path):
    (folder := tmp_path / "usr/lib/systemd/catalog").mkdir(parents=True)
    (folder / "modelintake.catalog").write_bytes(Path(PROJECT, "systemd/modelintake.catalog").read_bytes())
    journalctl = [program("journalctl"), f"--root={tmp_path}"]
    subprocess.run([*journalctl, "--update-catalog"], check=True)
    listed = subprocess.check_output([*journalctl, "--list-catalog"], text=True)
    assert set(re.findall(r"^(\w{32}) modelintake: ", listed, re.MULTILINE)) == set(MESSAGE_IDS.values())
    assert all(message_id("verdict", verdict.value) for verdict in Verdict)
    assert message_id("finding", "held") is None
