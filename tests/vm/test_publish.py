"""The optional unit that publishes after each change."""

import json
import shutil

import pytest

from tests.support import program
from tests.vm import rig
from tests.vm.conftest import checksummed, stick, wait_for

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1800)]

HOST = "127.0.0.1:15000"
TAG = "/run/registry/docker/registry/v2/repositories/library/published/_manifests/tags/latest-ollama"


@pytest.mark.extended
def test_the_unit_follows_the_ledger(core_box, content):
    box = core_box
    box.policy(usb={"enabled": False}, registries=[{"url": f"http://{HOST}", "names": ["published"]}])
    checksummed(content, "published", 400)
    shutil.copy(program("docker-registry"), content)
    serial = box.insert(stick(content, "ext4", label="REGISTRY", mib=96))
    box.await_label("REGISTRY")
    box.run("mkdir /opt/brought; mount -o ro LABEL=REGISTRY /mnt; cp -r /mnt/* /opt/brought; umount /mnt")
    box.pull(serial)
    storage = {"filesystem": {"rootdirectory": "/run/registry"}, "delete": {"enabled": True}}
    box.write("/run/registry.yml", json.dumps({"version": "0.1", "storage": storage, "http": {"addr": HOST}}))
    box.run("chmod +x /opt/brought/docker-registry")
    box.run("systemd-run --unit=registry /opt/brought/docker-registry serve /run/registry.yml")

    wait_for(lambda: "listening on" in box.run("journalctl -u registry").stdout)

    def is_published():
        return box.run(f"test -e {TAG}/current/link", expect=None).status == 0

    try:
        box.run_as("admin", rig.manual("After each change", "registries"))
        wait_for(lambda: "Published and signed" in box.run("journalctl -u modelintake-publish").stdout)
        box.run("cp -r /opt/brought/published /srv/modelintake/drop")
        wait_for(is_published)
        box.run("modelintake remove published", expect=None)
        wait_for(lambda: not is_published() and "registry" not in box.run("modelintake status").stdout)
    finally:
        print(box.run("journalctl -u modelintake-publish").stdout)
        box.run("systemctl disable --now modelintake-publish.path; systemctl stop registry")
