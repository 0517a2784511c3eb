"""What the packages are built for, from what, and where their files go on a box."""

import os
import platform
import subprocess
import tomllib
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
SYSTEMD = HERE.parent
PROJECT = SYSTEMD.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "modelintake"
METADATA = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
VERSION: str = METADATA["version"]

CORE, LOADERS = "modelintake", "modelintake-loaders"
PYTHON = "3.11"
GLIBC = (2, 28)
HOME = Path("usr/lib/modelintake")
LIBRARY = HOME / f"lib/python{PYTHON}/site-packages"
LOADERS_HOME = Path("usr/lib/modelintake-loaders")


class Architecture(NamedTuple):
    name: str  # Debian's, and ours
    machine: str  # the kernel's, and rpm's
    subdir: str  # conda's

    def lock(self, what: str) -> Path:
        return HERE / "pins" / f"{what}-{self.name}.lock"

    def wheel_options(self) -> list[str]:
        """pip's options for wheels that run on this architecture with the oldest glibc that we list."""
        tags = [*(f"manylinux_2_{minor}" for minor in range(GLIBC[1], 4, -1)), "manylinux2014", "manylinux1"]
        platforms = (f"--platform={tag}_{self.machine}" for tag in tags)
        return ["--only-binary=:all:", f"--python-version={PYTHON}", *platforms]


ARCHITECTURES = {
    "amd64": Architecture("amd64", "x86_64", "linux-64"),
    "arm64": Architecture("arm64", "aarch64", "linux-aarch64"),
}


class Package(NamedTuple):
    """The files of one package, laid out under `tree` as on a box."""

    name: str
    architecture: Architecture
    tree: Path
    glibc: str  # the oldest that its programs and libraries run on


class BuildError(Exception):
    """The build cannot go on, and the message says what to do."""


def builder() -> Architecture:
    """This machine's architecture."""
    for architecture in ARCHITECTURES.values():
        if (platform.system(), platform.machine()) == ("Linux", architecture.machine):
            return architecture
    raise BuildError("Build on Linux, on amd64 or arm64. A container will do.")


def run(*command: str | Path, cwd: Path | None = None) -> str:
    """A program's output."""
    try:
        return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout
    except FileNotFoundError:
        raise BuildError(f"The build needs {command[0]}. See docs/install.md.") from None
    except subprocess.CalledProcessError:
        raise BuildError(f"This step failed (see above): {' '.join(map(str, command))}") from None


def files_in(tree: Path) -> list[Path]:
    return sorted(path for path in tree.rglob("*") if path.is_file() and not path.is_symlink())
