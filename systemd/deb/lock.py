"""Pin the newest releases that pyproject.toml allows, by hash. Usage: python systemd/deb/lock.py"""

import json
import re
import tempfile
from pathlib import Path

from environment import HERE, METADATA, llama_wheel, pip

TORCH = "torch==2.13.0+cpu"  # the default build carries several GB of CUDA libraries
HEADING = "# Written by lock.py, for Python 3.11 on Debian 12, amd64.\n"


def resolve(requirements: list[str]) -> dict[str, str]:
    """The lock's line for each package that these requirements bring in."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        pip(
            "install",
            "--dry-run",
            "--ignore-installed",
            "--only-binary=:all:",
            "--report",
            report,
            *requirements,
        )
        chosen = json.loads(report.read_text())["install"]
    lines = {}
    for item in chosen:
        name = re.sub(r"[-_.]+", "-", item["metadata"]["name"]).lower()
        sha256 = item["download_info"]["archive_info"]["hashes"]["sha256"]
        lines[name] = f"{name}=={item['metadata']['version']} --hash=sha256:{sha256}\n"
    return lines


def main() -> None:
    extras = METADATA["optional-dependencies"]
    core = [*METADATA["dependencies"], *extras["keyless"]]
    # Both packages end up on one path, so their versions are chosen together.
    everything = resolve([*core, *extras["transformers"], TORCH, f"{llama_wheel()}[server]"])
    del everything["llama-cpp-python"]
    in_core = set(resolve(core)) & set(everything)
    for package, names in ("modelintake", in_core), ("modelintake-loaders", set(everything) - in_core):
        (HERE / f"{package}.lock").write_text(HEADING + "".join(everything[name] for name in sorted(names)))


if __name__ == "__main__":
    main()
