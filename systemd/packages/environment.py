"""The Python that the packages carry, and its libraries: pinned by hash, trimmed and byte-compiled."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import locks
from targets import (
    CACHE,
    CORE,
    HERE,
    HOME,
    LIBRARY,
    LOADERS,
    LOADERS_HOME,
    PROJECT,
    PYTHON,
    Architecture,
    BuildError,
    builder,
    run,
)

LLAMA_LOCK = HERE / "pins/llama-cpp-python.lock"
LICENSES = HOME / "share/licenses"

_STANDARD = f"lib/python{PYTHON}"
# ctypes finds a library of ours only by its name with no version.
_INTERPRETER = ("bin/python", f"bin/python{PYTHON}", "lib/*.so.*", "lib/libseccomp.so", _STANDARD)
_UNUSED_IN_INTERPRETER = (
    *(f"lib/lib{name}*" for name in ("python", "atomic", "itm", "quadmath", "icuio", "icut")),
    *(f"{_STANDARD}/{name}" for name in ("config-*", "ensurepip", "idlelib", "lib2to3", "pydoc_data")),
    *(f"{_STANDARD}/{name}" for name in ("test", "tkinter", "turtle*", "curses", "**/__pycache__")),
    *(f"{_STANDARD}/lib-dynload/{name}*" for name in ("_tkinter", "_curses", "readline", "nis", "_crypt")),
    *(f"{_STANDARD}/lib-dynload/{name}*" for name in ("_test", "_ctypes_test", "_xx", "xx")),
)
# Scripts, tests, and what building on a library needs.
_UNUSED_IN_LIBRARIES = (
    *("bin", "lib", "include", "torch/include", "torch/test", "torch/share", "numpy/**/tests"),
    "*.dist-info/direct_url.json",  # names the builder's own folders
)


def pip(*arguments: str | Path) -> None:
    run(sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)


def micromamba(architecture: Architecture, prefix: Path, *arguments: str) -> str:
    options = "--yes", "--quiet", "--channel=conda-forge", "--override-channels", "--no-pyc", "--always-copy"
    return run("micromamba", "create", *options, "--platform", architecture.subdir, "-p", prefix, *arguments)


def llama_wheel() -> Path:
    """llama-cpp-python is published only as source, so the lock pins that, and the wheel is our own build."""
    version = locks.read(LLAMA_LOCK)[0].version if LLAMA_LOCK.exists() else "*"
    for wheel in (CACHE / "wheels").glob(f"llama_cpp_python-{version}-*.whl"):
        return wheel
    raise BuildError(f"There is no llama-cpp-python wheel in {CACHE / 'wheels'}. Run: make llama-wheel")


def cached(name: str, inputs: Iterable[Path], make: Callable[[Path], None]) -> Path:
    """A folder that `make` fills, once for each state of `inputs` and of the build's own code."""
    sources = *inputs, *sorted(HERE.glob("*.py"))
    key = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    kept = CACHE / "packages" / name / key
    kept.parents[1].mkdir(parents=True, exist_ok=True)
    with open(f"{kept.parent}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kept.is_dir():
            shutil.rmtree(kept.parent, ignore_errors=True)
            (unfinished := kept.with_name("unfinished")).mkdir(parents=True)
            make(unfinished)
            unfinished.rename(kept)
    return kept


def add_core(tree: Path, architecture: Architecture) -> None:
    """Python, its libraries and the program, from the source as it is now."""
    shutil.copytree(runtime(architecture), tree, symlinks=True, dirs_exist_ok=True)
    _install(tree / LIBRARY, "--upgrade", PROJECT)
    _compile(tree, LIBRARY / CORE)
    # Python passes over this line until the second package is installed.
    (tree / LIBRARY / f"{LOADERS}.pth").write_text(f"/{LOADERS_HOME}\n")


def add_loaders(tree: Path, architecture: Architecture) -> None:
    _install_locked(tree / LOADERS_HOME, architecture, LOADERS)
    _install(tree / LOADERS_HOME, llama_wheel())
    _compile(tree, LOADERS_HOME)


def runtime(architecture: Architecture) -> Path:
    """Python and the libraries of the first package, laid out as on a box."""

    def make(tree: Path) -> None:
        shutil.copytree(_interpreter(architecture), tree, symlinks=True, dirs_exist_ok=True)
        _install_locked(tree / LIBRARY, architecture, CORE)
        _compile(tree, HOME / _STANDARD)

    inputs = architecture.lock("python"), architecture.lock(CORE)
    return cached(f"runtime-{architecture.name}", inputs, make)


def _interpreter(architecture: Architecture) -> Path:
    lock = architecture.lock("python")

    def make(tree: Path) -> None:
        pins = locks.read(lock)
        specs = (f"{pin.name}[version={pin.version},build={pin.build},sha256={pin.sha256}]" for pin in pins)
        with tempfile.TemporaryDirectory() as folder:
            whole = Path(folder, "python")
            micromamba(architecture, whole, "--no-deps", f"--relocate-prefix=/{HOME}", *specs)
            records = [json.loads(path.read_text()) for path in whole.glob("conda-meta/*.json")]
            if {record["sha256"] for record in records} != {pin.sha256 for pin in pins}:
                raise BuildError(f"micromamba did not install what {lock} pins.")
            _delete(whole, _UNUSED_IN_INTERPRETER)
            for path in [path for pattern in _INTERPRETER for path in whole.glob(pattern)]:
                (target := tree / HOME / path.relative_to(whole)).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, target)
        for record in records:
            (target := tree / LICENSES / record["name"]).mkdir(parents=True)
            (target / "SPDX").write_text(record["license"] + "\n")
            for texts in Path(record["extracted_package_dir"]).glob("info/licenses"):
                shutil.copytree(texts, target, dirs_exist_ok=True)

    return cached(f"python-{architecture.name}", [lock], make)


def _install_locked(target: Path, architecture: Architecture, package: str) -> None:
    _install(target, "--require-hashes", *architecture.wheel_options(), "-r", architecture.lock(package))


def _install(target: Path, *arguments: str | Path) -> None:
    pip("install", "--no-deps", "--no-compile", "--root-user-action=ignore", "--target", target, *arguments)
    _delete(target, _UNUSED_IN_LIBRARIES)


def _delete(folder: Path, patterns: Iterable[str]) -> None:
    for pattern in patterns:
        for path in list(folder.glob(pattern)):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)


def _compile(tree: Path, folder: Path) -> None:
    """The service cannot write here, so it would compile at every start. Bytecode suits any architecture."""
    python = _interpreter(builder()) / HOME / "bin/python"
    # Hashes, because package managers change times.
    options = "-qq", "-f", f"-j{os.cpu_count()}", "--invalidation-mode=unchecked-hash", "-s", tree, "-p", "/"
    # No check: some libraries ship a file for a newer Python, which they never import on this one.
    subprocess.run([python, "-I", "-B", "-W", "ignore", "-m", "compileall", *options, tree / folder])
