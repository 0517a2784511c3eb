"""The Python environment that the packages carry: pinned by hash, byte-compiled, on Debian's Python."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "modelintake"
METADATA = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]

PYTHON = "/usr/bin/python3.11"
HOME = Path("usr/lib/modelintake")
LIBRARY = HOME / "lib/python3.11/site-packages"
LOADERS = Path("usr/lib/modelintake-loaders")

_UNUSED = ("bin", "torch/include", "torch/test", "torch/share")  # scripts, and what building on torch needs


def pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def llama_wheel() -> Path:
    """llama-cpp-python is published only as source, so its wheel is our own build and has no fixed hash."""
    wheels = list((CACHE / "wheels").glob("llama_cpp_python-*.whl"))
    if not wheels:
        sys.exit(f"There is no llama-cpp-python wheel in {CACHE / 'wheels'}. Run: make llama-wheel")
    return max(wheels, key=os.path.getmtime)


def add_core(tree: Path) -> None:
    _install(tree, LIBRARY, HERE / "modelintake.lock", PROJECT)
    (tree / HOME / "bin").mkdir()
    (tree / HOME / "bin/python").symlink_to(PYTHON)
    (tree / HOME / "pyvenv.cfg").write_text("home = /usr/bin\ninclude-system-site-packages = false\n")
    # Python passes over this line until the second package is installed.
    (tree / LIBRARY / "modelintake-loaders.pth").write_text(f"/{LOADERS}\n")
    (tree / LIBRARY).joinpath(f"modelintake-{METADATA['version']}.dist-info/direct_url.json").unlink()


def add_loaders(tree: Path) -> None:
    _install(tree, LOADERS, HERE / "modelintake-loaders.lock", llama_wheel())
    for record in (tree / LOADERS).glob("*.dist-info/direct_url.json"):  # names the builder's own folders
        record.unlink()


def _install(tree: Path, folder: Path, lock: Path, local: Path) -> None:
    target = tree / folder
    install = ("install", "--no-deps", "--no-compile", "--root-user-action=ignore", "--target", target)
    pip(*install, "--require-hashes", "--only-binary=:all:", "--requirement", lock)
    shutil.rmtree(target / "bin", ignore_errors=True)
    pip(*install, local)
    for unused in _UNUSED:
        shutil.rmtree(target / unused, ignore_errors=True)
    # The service cannot write here, so it would compile at every start. Hashes, because dpkg changes times.
    options = ("-qq", "-j0", "--invalidation-mode=unchecked-hash", "-s", tree, "-p", "/")
    # No check: some libraries ship a file for a newer Python, which they never import on this one.
    subprocess.run([PYTHON, "-I", "-W", "ignore", "-m", "compileall", *options, target], check=False)
