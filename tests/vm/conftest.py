import json
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from fixtures import tiny
from tests import support
from tests.support import Box, Signer
from tests.vm import images, rig
from tests.vm.machine import Machine

POLICY = "/etc/modelintake/policy.yaml"


def pytest_collection_modifyitems(items):
    """That file may share the others' guest, and ends by removing the package from it."""
    items.sort(key=lambda item: item.path.name == "test_appliance.py")


def wait_for(condition, seconds=300):
    """Seldom, because each look takes the guest's one processor from a daemon that gives way."""
    return support.wait_for(condition, seconds, pause=3)


def checksummed(folder, name, seed, **options):
    tiny.checksums(tiny.gguf(folder / name / f"{name}.gguf", seed=seed, **options).parent)


def stick(content, file_system="fat32", **options):
    return images.volume(content.with_name(f"{file_system}.img"), file_system, content, **options)


class Appliance(Machine):
    """A guest with the packages installed, and the workstation that signs for it."""

    def __init__(self, folder):
        super().__init__(folder)
        self.signer = Signer(Box(self.folder / "workstation/root"), "it-team")
        self.sticks = 0
        self._since = None

    def policy(self, **keys):
        """Put a policy in force. Unless told otherwise it needs a checksum and no trial."""
        quick = {"require": "checksum", "trial": {"mode": "off"}, "drop": {"settle": "2s", "patience": "20s"}}
        if (policy := json.dumps({"version": 1, **quick, **keys})) != self.run(f"cat {POLICY}").stdout:
            self.write(POLICY, policy)
            self.run("systemctl reload modelintake")

    def json(self, command, expect=0):
        return json.loads(self.run(f"modelintake {command} --json", expect).stdout)

    def status(self):
        return self.run("systemctl show --value --property=StatusText modelintake").stdout.strip()

    def forget(self):
        """`events` begins here."""
        self._since = self.run("date +%s.%6N").stdout.strip()

    def _query(self, kind):
        return f"journalctl -q -o json --all --no-tail --since=@{self._since} MODELINTAKE_KIND={kind}"

    def events(self, kind):
        return [json.loads(line) for line in self.run(self._query(kind)).stdout.split("\n")[:-1]]

    def until(self, kind, count=1):
        follow = f"exec 3< <(exec {self._query(kind)} --follow); head -n {count} <&3; kill $!"
        done = self.run(follow, expect=None, seconds=900)
        assert done.status == 0, f"no {kind}:\n{self.run('journalctl -n 60').stdout}"
        return [json.loads(line) for line in done.stdout.split("\n")[:-1]]

    def verdicts(self):
        return {event["MODELINTAKE_NAME"]: event["MODELINTAKE_VERDICT"] for event in self.events("verdict")}

    def insert(self, image, *, again=False, **options):
        self.sticks += not again
        self.plug(serial := f"STICK{self.sticks}", image, **options)
        return serial

    def read(self, image, **options):
        """Plug a stick in, pull it when it may go, and check that it is unchanged. Gives the verdicts."""
        before = images.sha256(image)
        self.forget()
        serial = self.insert(image, **options)
        self.until("released")
        self.assert_no_mount()
        self.pull(serial)
        assert images.sha256(image) == before
        return self.verdicts()

    def assert_no_mount(self):
        wait_for(lambda: not self.run("find /run/modelintake/media /run/modelintake/raw -mindepth 1").stdout)
        assert "/run/modelintake/" not in self.run("cat /proc/self/mountinfo").stdout


@contextmanager
def booting(release="bookworm"):
    with tempfile.TemporaryDirectory(prefix="vm-") as folder:  # short, because it holds sockets
        machine = Appliance(Path(folder))
        machine.create(rig.guest_image(release))
        machine.power_on()
        try:
            yield machine
        finally:
            machine.cut_power()


@contextmanager
def installed(*, loaders, release="bookworm"):
    with booting(release) as machine:
        machine.installer = rig.installer_stick(machine.folder, loaders=loaders)
        machine.wait_until_up()
        rig.install(machine, machine.installer)
        yield machine


@pytest.fixture(scope="session")
def _core_guest():
    with installed(loaders=False) as machine:
        yield machine


@pytest.fixture
def core_box(_core_guest):
    """A guest with only the core package, which files share. It has no stick, and the usual policy."""
    for serial in _core_guest.plugged():
        _core_guest.pull(serial)
    _core_guest.policy()
    return _core_guest


@pytest.fixture
def content(tmp_path):
    """A folder for what a stick is to hold."""
    (folder := tmp_path / "content").mkdir()
    yield folder
    shutil.rmtree(tmp_path)
