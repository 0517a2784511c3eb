"""The lock files: each line names one file that goes into a package, by its hash."""

import re
from pathlib import Path
from typing import NamedTuple

_LINE = re.compile(r"(\S+)==([^\s=]+)(?:=(\S+))? --hash=sha256:([0-9a-f]{64})")


class Pin(NamedTuple):
    name: str
    version: str
    build: str  # conda's build string; empty for a Python package
    sha256: str


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def read(lock: Path) -> list[Pin]:
    return [Pin(*found) for found in _LINE.findall(lock.read_text())]


def write(lock: Path, pins: list[Pin]) -> None:
    lines = (
        f"{name}=={version}{build and '='}{build} --hash=sha256:{sha256}\n"
        for name, version, build, sha256 in sorted(pins)
    )
    lock.write_text("# Written by `make locks`.\n" + "".join(lines))
