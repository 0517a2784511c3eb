"""Build the folder that installs a box with no network: our packages, Debian's, and an installer.

Usage, on Debian 12 for amd64: python systemd/deb/build.py [--loaders] [FOLDER]
"""

import argparse
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from string import Template

import environment
from environment import CACHE, HERE, HOME, METADATA, PROJECT

SYSTEMD = HERE.parent
UNITS = "lib/systemd/system"
LAUNCHER = f"#!/{HOME}/bin/python -I\nfrom modelintake.cli import main\n\nmain()\n"


def run(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def place(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def units(*, llama: bool) -> list[Path]:
    found = (path for path in SYSTEMD.iterdir() if path.suffix in (".service", ".socket", ".timer", ".path"))
    return sorted(path for path in found if path.name.startswith("modelintake-llama") == llama)


def build_core(out: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder)
        environment.add_core(tree)
        (tree / "usr/bin").mkdir()
        (tree / "usr/bin/modelintake").write_text(LAUNCHER)
        (tree / "usr/bin/modelintake").chmod(0o755)
        for unit in units(llama=False):
            place(unit, tree / UNITS / unit.name)
        place(SYSTEMD / "90-modelintake.rules", tree / "lib/udev/rules.d/90-modelintake.rules")
        for kind in "sysusers", "tmpfiles":
            place(SYSTEMD / f"modelintake.{kind}", tree / f"usr/lib/{kind}.d/modelintake.conf")
        for page in PROJECT / "README.md", *PROJECT.glob("docs/*.*"), *PROJECT.glob("policies/*"):
            place(page, tree / "usr/share/doc/modelintake" / page.relative_to(PROJECT))
        run(tree / HOME / "bin/python", "-I", "-B", HERE / "manual.py", tree / "usr/share")
        seal("modelintake", tree, out)


def build_loaders(out: Path) -> None:
    """This takes minutes and seldom changes, so the last build is kept."""
    inputs = [environment.llama_wheel(), *units(llama=True), *sorted(HERE.glob("modelintake-loaders/*"))]
    inputs += [HERE / name for name in ("modelintake-loaders.lock", "environment.py", "build.py")]
    key = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()[:16]
    kept = CACHE / "loaders" / f"{METADATA['version']}-{key}"
    if not kept.is_dir():
        shutil.rmtree(kept.parent, ignore_errors=True)
        (unfinished := kept.with_name("unfinished")).mkdir(parents=True)
        with tempfile.TemporaryDirectory() as folder:
            tree = Path(folder)
            environment.add_loaders(tree)
            for unit in units(llama=True):
                place(unit, tree / UNITS / unit.name)
            seal("modelintake-loaders", tree, unfinished)
        unfinished.rename(kept)
    shutil.copytree(kept, out, dirs_exist_ok=True)


def seal(package: str, tree: Path, out: Path) -> None:
    files = sorted(path for path in tree.rglob("*") if path.is_file() and not path.is_symlink())
    sums = (f"{hashlib.md5(path.read_bytes()).hexdigest()}  {path.relative_to(tree)}\n" for path in files)
    size = sum(path.stat().st_size for path in files) // 1024
    (tree / "DEBIAN").mkdir()
    (tree / "DEBIAN/md5sums").write_text("".join(sums))  # for `dpkg --verify`
    for script in (HERE / package).glob("p*"):
        place(script, tree / "DEBIAN" / script.name)
        (tree / "DEBIAN" / script.name).chmod(0o755)
    control = Template((HERE / package / "control").read_text())
    (tree / "DEBIAN/control").write_text(control.substitute(version=METADATA["version"], size=size))
    tree.chmod(0o755)
    run("dpkg-deb", "--root-owner-group", "-Zzstd", "-z3", "--build", tree, out)


def add_debian_packages(out: Path) -> None:
    """All that ours depend on, as if the box had nothing. The installer takes only what it lacks."""
    depends = ",".join(run("dpkg-deb", "--field", deb, "Depends") for deb in out.glob("*.deb"))
    wanted = [item.strip() for item in depends.split(",") if "modelintake" not in item]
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
    run(*apt, "--download-only", "satisfy", *wanted)
    (out / "debian").mkdir()
    plan = run(*apt, "--simulate", "satisfy", *wanted)
    for name, version in re.findall(r"^Inst (\S+) \((\S+) ", plan, re.MULTILINE):
        (deb,) = downloads.glob(f"{name}_{version.replace(':', '%3a')}_*.deb")
        shutil.copyfile(deb, out / "debian" / f"{name}.deb")  # a name that any file system can hold


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loaders", action="store_true", help="also build the package that runs trials")
    parser.add_argument("folder", nargs="?", type=Path, default=PROJECT / "dist/modelintake")
    arguments = parser.parse_args()
    system = platform.freedesktop_os_release().get("VERSION_CODENAME"), platform.machine()
    if (*system, *sys.version_info[:2]) != ("bookworm", "x86_64", 3, 11):
        sys.exit("Build on what the box runs: Debian 12 on amd64, with Python 3.11. A container will do.")
    out = arguments.folder.resolve()
    if (out / "install").exists() and (out / "Packages").exists():  # an earlier build
        shutil.rmtree(out)
    elif out.exists() and any(out.iterdir()):
        sys.exit(f"{out} holds other files. Name a new folder.")
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as folder:
        made = Path(folder, "made")
        made.mkdir()
        build_core(made)
        if arguments.loaders:
            build_loaders(made)
        add_debian_packages(made)
        (made / "Packages").write_text(run("dpkg-scanpackages", ".", cwd=made))
        shutil.copy(HERE / "install", made)
        shutil.copytree(made, out, dirs_exist_ok=True)
    print(f"Copy {out} to a stick. On the box: sudo sh {out.name}/install")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"This step failed (see above): {' '.join(map(str, error.cmd))}")
