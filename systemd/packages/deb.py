"""Packages for Debian and Ubuntu."""

import hashlib
import os
import platform
import re
import shutil
from pathlib import Path
from string import Template

from targets import CACHE, CORE, HERE, VERSION, Package, builder, files_in, run

UNITS, RULES = "lib/systemd/system", "lib/udev/rules.d"
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


def build(package: Package, out: Path) -> None:
    tree, recipe = package.tree, HERE / "debian" / package.name
    files = files_in(tree)
    sums = (f"{hashlib.md5(path.read_bytes()).hexdigest()}  {path.relative_to(tree)}\n" for path in files)
    (tree / "DEBIAN").mkdir()
    (tree / "DEBIAN/md5sums").write_text("".join(sums))  # for `dpkg --verify`
    for script in recipe.glob("p*"):
        shutil.copyfile(script, tree / "DEBIAN" / script.name)
        (tree / "DEBIAN" / script.name).chmod(0o755)
    control = Template((recipe / "control").read_text()).substitute(
        version=VERSION,
        architecture=package.architecture.name,
        glibc=package.glibc,
        size=sum(path.stat().st_size for path in files) // 1024,
    )
    (tree / "DEBIAN/control").write_text(control)
    # Debian 11's dpkg reads no zstd. A box whose glibc runs the loaders does.
    compression = "gzip" if package.name == CORE else "zstd"
    run("dpkg-deb", "--root-owner-group", f"-Z{compression}", "-z3", "--build", tree, out)


def add_optional_programs(out: Path) -> None:
    """The distribution's packages of what ours recommend, for boxes that run what this machine runs.

    They come with all that they depend on, as if the box had nothing. The installer takes only what it lacks.
    """
    release = platform.freedesktop_os_release().get("VERSION_CODENAME")
    ours = list(out.glob(f"{CORE}_*_{builder().name}.deb"))
    if not (release and ours and shutil.which("apt-get")):
        return
    wanted = run("dpkg-deb", "--field", ours[0], "Recommends").strip()
    (downloads := CACHE / "debian").joinpath("partial").mkdir(parents=True, exist_ok=True)
    settings = {
        "Dir::State::status": os.devnull,
        "Dir::Cache": downloads,
        "Dir::Cache::archives": downloads,
        "Debug::NoLocking": "true",
        "APT::Install-Recommends": "false",
        "APT::Sandbox::User": "root",
    }
    apt = ["apt-get", "--quiet", "--yes", *(f"-o{name}={value}" for name, value in settings.items())]
    run(*apt, "--download-only", "satisfy", wanted)
    (folder := out / f"{release}-{builder().name}").mkdir()
    plan = run(*apt, "--simulate", "satisfy", wanted)
    for name, version in re.findall(r"^Inst (\S+) \((\S+) ", plan, re.MULTILINE):
        (deb,) = downloads.glob(f"{name}_{version.replace(':', '%3a')}_*.deb")
        shutil.copyfile(deb, folder / f"{name}.deb")  # a name that any file system can hold
    (folder / "Packages").write_text(run("dpkg-scanpackages", ".", cwd=folder))
