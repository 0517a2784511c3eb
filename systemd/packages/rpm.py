"""Packages for RHEL and its kin."""

import tempfile
from pathlib import Path

from targets import HERE, VERSION, Package, run

UNITS, RULES = "usr/lib/systemd/system", "usr/lib/udev/rules.d"
CA_BUNDLE = "/etc/pki/tls/cert.pem"


def build(package: Package, out: Path) -> None:
    with tempfile.TemporaryDirectory() as work:
        macros = {
            "package_version": VERSION,
            "glibc": package.glibc,
            "tree": package.tree,
            "_topdir": work,
            "_dbpath": f"{work}/db",
            "_rpmdir": out,
            "_rpmfilename": "%%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm",
            "_buildhost": "localhost",
            "_binary_payload": "w3.gzdio",
            # The files go in as they are: not stripped, not compiled again, and with no build-id links.
            "__os_install_post": "%{nil}",
            "_build_id_links": "none",
        }
        defines = (f"--define={name} {value}" for name, value in macros.items())
        target = f"--target={package.architecture.machine}-linux"
        run("rpmbuild", "-bb", "--quiet", "--nodeps", target, *defines, HERE / f"specs/{package.name}.spec")
