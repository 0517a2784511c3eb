"""Pin the newest releases that pyproject.toml allows, by hash. Usage: make locks"""

import json
import sys
import tempfile
from pathlib import Path

import locks
from environment import LLAMA_LOCK, llama_wheel, micromamba, pip
from locks import Pin
from targets import ARCHITECTURES, CORE, LOADERS, METADATA, PYTHON, Architecture, BuildError

TORCH = "torch==2.13.0+cpu"  # the default build carries several GB of CUDA libraries
EXTRAS = METADATA["optional-dependencies"]
# numpy needs libstdc++. A box whose build has no libseccomp uses the one that its systemd needs.
INTERPRETER = {"amd64": ["libstdcxx", "libseccomp"], "arm64": ["libstdcxx"]}
# What conda's Python asks for and the program never loads: a window kit, line editing and build tools.
UNNEEDED = "tk ncurses readline libnsl libxcrypt libgomp _openmp_mutex libpython tzdata ca-certificates"
TOOLS = ("pip", "setuptools", "wheel", "packaging", "ld_impl_")


def interpreter(architecture: Architecture) -> list[Pin]:
    with tempfile.TemporaryDirectory() as folder:
        wanted = f"python={PYTHON}", *INTERPRETER[architecture.name]
        plan = json.loads(micromamba(architecture, Path(folder, "python"), "--dry-run", "--json", *wanted))
    return [
        Pin(item["name"], item["version"], item["build"], item["sha256"])
        for item in plan["actions"]["LINK"]
        if item["name"] not in UNNEEDED.split() and not item["name"].startswith(TOOLS)
    ]


def resolve(*arguments: str) -> dict[str, Pin]:
    """Each package that pip would install."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        pip("install", "--dry-run", "--ignore-installed", "--target", folder, "--report", report, *arguments)
        chosen = json.loads(report.read_text())["install"]
    pins = (
        Pin(
            locks.canonical(item["metadata"]["name"]),
            item["metadata"]["version"],
            "",
            item["download_info"]["archive_info"]["hashes"]["sha256"],
        )
        for item in chosen
    )
    return {pin.name: pin for pin in pins}


def main() -> None:
    if not sys.version.startswith(f"{PYTHON}."):
        raise BuildError(f"Run this with Python {PYTHON}, for which pip then reads the requirements.")
    core = [*METADATA["dependencies"], *EXTRAS["keyless"]]
    llama = llama_wheel()
    source = resolve("--no-deps", f"llama-cpp-python=={llama.name.split('-')[1]}")
    locks.write(LLAMA_LOCK, list(source.values()))
    for architecture in ARCHITECTURES.values():
        locks.write(architecture.lock("python"), interpreter(architecture))
        wheels = architecture.wheel_options()
        pins = resolve(*wheels, *core)
        if architecture.lock(LOADERS).exists():
            # Both packages end up on one path, so their versions are chosen together.
            own = f"--platform=linux_{architecture.machine}", f"{llama}[server]"
            both = resolve(*wheels, *core, *EXTRAS["transformers"], TORCH, *own)
            pins = {name: both[name] for name in pins.keys() & both.keys()}
            loaders = [pin for name, pin in both.items() if name not in pins.keys() | source.keys()]
            locks.write(architecture.lock(LOADERS), loaders)
        locks.write(architecture.lock(CORE), list(pins.values()))


if __name__ == "__main__":
    try:
        main()
    except BuildError as error:
        sys.exit(str(error))
