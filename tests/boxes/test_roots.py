"""The packages on other distributions and on arm64, each with a signed model."""

import json
import shutil
import subprocess

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from fixtures import tiny
from tests.boxes import roots
from tests.support import Box, Signer, codes
from tests.vm import images, rig

pytestmark = [pytest.mark.boxes, pytest.mark.timeout(3600)]

# Stands for the distribution's own entries in rpm's database.
BASE_SPEC = """Name: base\nVersion: 1\nRelease: 1\nSummary: -\nLicense: -\nBuildArch: noarch
Provides: glibc = 2.28, systemd = 239, /bin/sh\n%description\n%files\n"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist") / "modelintake"
    return rig.build("rpm", rig.build("deb", folder))


@pytest.fixture(scope="module")
def stick(tmp_path_factory):
    work = tmp_path_factory.mktemp("workstation")
    signer = Signer(Box(work / "root"), "it-team")
    (work / "stick").mkdir()
    signer.pack(tiny.gguf(work / "one.gguf"), work / "stick/one", "--name", "acme/one")
    signer.pack(tiny.safetensors(work / "two"), work / "stick/two", "--name", "acme/two")
    shutil.copy(signer.public, work / "stick")
    return work / "stick"


@pytest.fixture
def place(tmp_path):
    yield tmp_path / "root"
    shutil.rmtree(tmp_path)


def take_in(root, stick, *options):
    """Gives the codes of all the findings."""
    command, brought = ("/usr/bin/modelintake", *options), root.bring(stick, "stick")
    root.run(*command, "trust", "add", "it-team", f"{brought}/it-team.pub")
    results = json.loads(root.run(*command, "import", brought, "--json").stdout)["results"]
    assert [(result["verdict"], result["evidence"]) for result in results] == [("accepted", "signed")] * 2
    root.run(*command, "verify")
    return set().union(*map(codes, results))


@pytest.mark.parametrize("release", ["bullseye", "trixie"])
def test_the_deb_installs_on_debian(dist, stick, place, release):
    root = roots.debian(release, place)
    root.run("sh", root.bring(dist, "dist") + "/install")
    assert "unconfined" not in take_in(root, stick)
    assert root.run("dpkg", "--verify", "modelintake").stdout == ""
    checks = json.loads(root.run("modelintake", "doctor", "--json", expect=None).stdout)["checks"]
    lost = [check["message"] for check in checks if check["status"] == "warning"]
    for program in "ntfs-3g", "bindfs", "cryptsetup", "minisign":
        assert any(message.startswith(f"{program} is missing, so ") for message in lost)
    root.run("dpkg", "--purge", "modelintake")
    assert not (place / "usr/lib/modelintake").exists()


@pytest.mark.parametrize("version", ["2.28", "2.34"])
def test_the_files_need_only_glibc(dist, stick, place, version):
    root = roots.only_glibc(version, place)
    (deb,) = dist.glob("modelintake_*_amd64.deb")
    files = subprocess.check_output(["dpkg-deb", "--fsys-tarfile", deb])
    subprocess.run(["tar", "--extract", "--keep-directory-symlink"], input=files, cwd=place, check=True)
    ask = "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))"
    assert root.run("/usr/lib/modelintake/bin/python", "-c", ask).stdout == f"glibc {version}\n"
    root.run("/usr/bin/modelintake", "--root=/box", "init")
    assert "unconfined" not in take_in(root, stick, "--root=/box")


def test_the_deb_installs_on_arm64(dist, stick, place):
    """User-mode emulation has no seccomp, so the result may say `unconfined`."""
    with roots.emulating_arm64():
        root = roots.debian("bookworm", place, "arm64")
        assert root.run("uname", "-m").stdout == "aarch64\n"
        root.run("sh", root.bring(dist, "dist") + "/install")
        take_in(root, stick)


def test_the_rpm_is_installed_verified_and_removed(dist, stick, place):
    root = roots.debian("trixie", place, packages=("systemd", "rpm"))
    (place / "var/lib/dpkg/status").write_text("")
    (place / "base.spec").write_text(BASE_SPEC)
    root.run("sh", "-ec", "rpmbuild -bb base.spec; rpm --install ~/rpmbuild/RPMS/noarch/base-*.rpm")
    installer = root.bring(dist, "dist") + "/install"
    root.run("sh", installer)
    assert "unconfined" not in take_in(root, stick)
    assert root.run("systemctl", "is-enabled", "modelintake").stdout == "enabled\n"
    root.run("sh", installer)
    assert root.run("rpm", "--verify", "modelintake").stdout == ""
    root.run("rpm", "--erase", "modelintake")
    assert not (place / "usr/lib/modelintake").exists() and not (place / "usr/bin/modelintake").exists()
    assert len(list(place.glob("var/lib/modelintake/models/*"))) == 2


def test_the_builder_can_sign_the_list_and_the_installer_keeps_to_it(dist, place, tmp_path):
    shutil.copytree(dist, copy := tmp_path / "dist/modelintake")
    images.run("minisign", "-G", "-W", "-p", "builder.pub", "-s", "builder.key", cwd=tmp_path)
    images.run("bash", "-ec", rig.manual("Sign the packages"), cwd=tmp_path)
    images.run("minisign", "-V", "-p", "builder.pub", "-m", copy / "SHA256SUMS", cwd=tmp_path)
    (deb,) = copy.glob("modelintake_*_amd64.deb")
    deb.write_bytes(deb.read_bytes()[:-1])
    root = roots.debian("trixie", place)
    assert "not as it was built" in root.run("sh", root.bring(copy, "dist") + "/install", expect=2).stderr


def test_each_package_has_a_bill_of_materials(dist):
    bills = list(dist.glob("*.cdx.json"))
    assert len(bills) == 2
    for bill in bills:
        document = json.loads(bill.read_text())
        validator = JsonStrictValidator(SchemaVersion.from_version(document["specVersion"]))
        assert validator.validate_str(bill.read_text()) is None
        assert {"python", "openssl", "cryptography"} <= {part["name"] for part in document["components"]}
