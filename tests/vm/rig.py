"""The slow ingredients, a guest image and the packages, and a box installed from them as the manual says."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support import CACHE, PROJECT, missing, program
from tests.vm import images

HERE = Path(__file__).parent
INSTALLER = "INSTALLER"  # the serial of the stick that holds the packages


@contextmanager
def _alone(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def guest_image():
    """Built once for each version of its recipe."""
    recipe = (HERE / "build-guest").read_bytes() + (HERE / "agent.py").read_bytes()
    image = CACHE / "guest" / hashlib.sha256(recipe).hexdigest()[:16]
    with _alone("guest"):
        if not image.is_dir():
            program("mmdebstrap")
            if os.geteuid():
                missing("root, which building the guest needs,")
            shutil.rmtree(image.parent, ignore_errors=True)
            (unfinished := image.with_name("unfinished")).mkdir(parents=True)
            subprocess.run(["bash", HERE / "build-guest", unfinished], check=True)
            unfinished.rename(image)
    return image


def installer_stick(folder, *, loaders):
    """A stick with what `make deb` or `make deb-loaders` builds from the source as it is now."""
    content = folder / "installer"
    build = [
        sys.executable,
        PROJECT / "systemd/packages/build.py",
        "deb",
        content / "modelintake",
        "--arch=amd64",
    ]
    subprocess.run([*build, *["--loaders"] * loaders], check=True, stdout=subprocess.DEVNULL)
    size = sum(path.stat().st_size for path in content.rglob("*"))
    stick = images.volume(folder / "installer.img", "fat32", content, label="INSTALL", mib=size // 2**20 + 64)
    shutil.rmtree(content)
    return stick


def manual(heading, name="install"):
    """The commands that a page of the manual gives under this heading."""
    page = (PROJECT / f"docs/{name}.md").read_text()
    (section,) = re.findall(rf"^#+ {re.escape(heading)}\n(.*?)(?=^##+ |\Z)", page, re.MULTILINE | re.DOTALL)
    blocks = re.findall(r"^```sh\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
    assert blocks, heading
    return "".join(blocks)


def install(machine, stick):
    machine.plug(INSTALLER, stick)
    machine.run("udevadm wait --timeout=120 /dev/disk/by-label/INSTALL")
    done = machine.run_as("admin", manual("Install on the box"), seconds=1500)
    machine.pull(INSTALLER)
    return done
