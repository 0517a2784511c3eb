"""What the programs and libraries of a package need from a box."""

import re
from pathlib import Path

from targets import GLIBC, BuildError, files_in, run

_GLIBC_PARTS = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|util|pthread|resolv))\.so\.\d")


def oldest_glibc(tree: Path, *beside: Path) -> tuple[int, ...]:
    """The oldest glibc that runs all of `tree`.

    Raises `BuildError` if it needs a library that neither glibc, `tree` nor the trees `beside` it have.
    """
    programs = [path for path in files_in(tree) if _is_elf(path)]
    listing = run("readelf", "--wide", "--dynamic", "--version-info", *programs)
    carried = {path.name for folder in (tree, *beside) for path in folder.rglob("*.so*")}
    needed = set(re.findall(r"\(NEEDED\).*\[(.*)\]", listing))
    if foreign := sorted(name for name in needed - carried if not _GLIBC_PARTS.fullmatch(name)):
        raise BuildError(f"The package would need these from the box: {', '.join(foreign)}")
    versions = re.findall(r"Name: GLIBC_(\d+)\.(\d+)\S* +Flags", listing)
    return max(GLIBC, *((int(major), int(minor)) for major, minor in versions))


def _is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"
