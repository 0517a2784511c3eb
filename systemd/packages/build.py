"""Build the folder that installs a box with no network: the packages, an installer and their checksums."""

import argparse
import hashlib
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import ModuleType

import bom
import deb
import environment
import linkage
import rpm
from targets import (
    ARCHITECTURES,
    CORE,
    GLIBC,
    HERE,
    HOME,
    LOADERS,
    PROJECT,
    SYSTEMD,
    VERSION,
    Architecture,
    BuildError,
    Package,
    builder,
    files_in,
    run,
)

FORMATS = {"deb": deb, "rpm": rpm}
LAUNCHER = f"#!/{HOME}/bin/python -I\nfrom modelintake.cli import main\n\nmain()\n"


def place(source: Path, target: Path, mode: int = 0o644) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(mode)


def units(package: str) -> list[Path]:
    found = (path for path in SYSTEMD.iterdir() if path.suffix in (".service", ".socket", ".timer", ".path"))
    return sorted(path for path in found if path.name.startswith("modelintake-llama") == (package == LOADERS))


def lay_out_core(tree: Path, architecture: Architecture, format: ModuleType) -> None:
    environment.add_core(tree, architecture)
    (tree / "usr/bin").mkdir()
    (tree / "usr/bin/modelintake").write_text(LAUNCHER)
    (tree / "usr/bin/modelintake").chmod(0o755)
    place(HERE / "service", tree / HOME / "bin/service", 0o755)
    (tree / HOME / "ssl").mkdir()
    (tree / HOME / "ssl/cert.pem").symlink_to(format.CA_BUNDLE)  # our OpenSSL trusts what the box trusts
    for rules in SYSTEMD.glob("*.rules"):
        place(rules, tree / format.RULES / rules.name)
    for catalog in SYSTEMD.glob("*.catalog"):
        place(catalog, tree / "usr/lib/systemd/catalog" / catalog.name)
    for kind in "sysusers", "tmpfiles":
        place(SYSTEMD / f"modelintake.{kind}", tree / f"usr/lib/{kind}.d/modelintake.conf")
    manual = (page for folder in ("docs", "policies", "schemas") for page in files_in(PROJECT / folder))
    for page in PROJECT / "README.md", *manual:
        if page.suffix not in (".py", ".pyc"):
            place(page, tree / "usr/share/doc/modelintake" / page.relative_to(PROJECT))
    run(sys.executable, "-B", HERE / "manual.py", tree / "usr/share")


def build(name: str, architecture: Architecture, format: ModuleType, out: Path) -> None:
    """Put one package and its bill of materials into `out`."""
    with tempfile.TemporaryDirectory() as folder:
        (tree := Path(folder, "tree")).mkdir()
        if name == CORE:
            lay_out_core(tree, architecture, format)
            if (glibc := linkage.oldest_glibc(tree)) > GLIBC:
                raise BuildError(f"A library needs glibc {glibc[0]}.{glibc[1]}. Pin an older release of it.")
        else:
            environment.add_loaders(tree, architecture)
            glibc = linkage.oldest_glibc(tree, environment.runtime(architecture))
        for unit in units(name):
            place(unit, tree / format.UNITS / unit.name)
        package = Package(name, architecture, tree, ".".join(map(str, glibc)))
        (out / f"{name}_{VERSION}_{architecture.name}.cdx.json").write_text(bom.describe(package))
        format.build(package, out)


def add_loaders(kind: str, out: Path) -> None:
    """These take minutes and seldom change, so the last build is kept."""
    if not (lock := builder().lock(LOADERS)).exists():
        raise BuildError(f"There are no loaders for {builder().name}. Build without them.")
    recipes = *files_in(HERE / "debian" / LOADERS), HERE / f"specs/{LOADERS}.spec"
    inputs = lock, environment.llama_wheel(), *units(LOADERS), *recipes
    make = partial(build, LOADERS, builder(), FORMATS[kind])
    shutil.copytree(environment.cached(f"loaders-{VERSION}-{kind}", inputs, make), out, dirs_exist_ok=True)


def publish(made: Path, out: Path, kind: str) -> None:
    """Replace what an earlier build of this kind, or of another release, left in `out`."""
    out.mkdir(parents=True, exist_ok=True)
    other = ".rpm" if kind == "deb" else ".deb"
    for old in out.iterdir():
        if old.is_dir():
            if kind == "deb":
                shutil.rmtree(old)
        elif not (VERSION in old.name and old.name.endswith((other, ".cdx.json"))):
            old.unlink()
    shutil.copytree(made, out, dirs_exist_ok=True)
    place(HERE / "install", out / "install", 0o755)
    sums = [f"{_sha256(path)}  {path.relative_to(out)}\n" for path in files_in(out)]
    (out / "SHA256SUMS").write_text("".join(sums))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=FORMATS)
    parser.add_argument("folder", nargs="?", type=Path, default=PROJECT / "dist/modelintake")
    parser.add_argument("--arch", action="append", choices=ARCHITECTURES, help="only this architecture")
    parser.add_argument("--loaders", action="store_true", help="also build the package that runs trials")
    arguments = parser.parse_args()
    out = arguments.folder.resolve()
    if (
        out.exists()
        and any(out.iterdir())
        and not ((out / "install").exists() and any(out.glob(f"{CORE}_*")))
    ):
        raise BuildError(f"{out} holds other files. Name a new folder.")
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as folder:
        (made := Path(folder, "made")).mkdir()
        for architecture in arguments.arch or ARCHITECTURES:
            build(CORE, ARCHITECTURES[architecture], FORMATS[arguments.kind], made)
        if arguments.loaders:
            add_loaders(arguments.kind, made)
        deb.add_optional_programs(made)
        publish(made, out, arguments.kind)
    print(f"Copy {out} to a stick. On the box: sudo sh {out.name}/install")


if __name__ == "__main__":
    try:
        main()
    except BuildError as error:
        sys.exit(str(error))
