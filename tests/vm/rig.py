"""The slow ingredients, a guest image and the packages, and a box installed from them as the manual says."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.manual import manual
from tests.support import CACHE, PROJECT, missing, program
from tests.vm import images

HERE = Path(__file__).parent
INSTALLER = "INSTALLER"  # the serial of the stick that holds the packages


@contextmanager
def alone(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def guest_image(release="bookworm"):
    """Built once for each version of its recipe."""
    recipe = (HERE / "build-guest").read_bytes() + (HERE / "agent.py").read_bytes()
    image = CACHE / f"guest-{release}" / hashlib.sha256(recipe).hexdigest()[:16]
    with alone(f"guest-{release}"):
        if not image.is_dir():
            program("mmdebstrap")
            if os.geteuid():
                missing("root, which building the guest needs,")
            shutil.rmtree(image.parent, ignore_errors=True)
            (unfinished := image.with_name("unfinished")).mkdir(parents=True)
            subprocess.run(["bash", HERE / "build-guest", unfinished, release], check=True)
            unfinished.rename(image)
    return image


def build(kind, folder, *options):
    """What `make deb` or `make rpm` builds from the source as it is now."""
    command = [sys.executable, PROJECT / "systemd/packages/build.py", kind, folder, *options]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return folder


def installer_stick(folder, *, loaders):
    content = folder / "installer"
    build("deb", content / "modelintake", "--arch=amd64", *["--loaders"] * loaders)
    return as_installer(content)


def as_installer(content):
    """A stick in place of the folder `content`, which holds a built `modelintake` folder."""
    mib = sum(path.stat().st_size for path in content.rglob("*")) // 2**20 + 64
    stick = images.volume(content.with_suffix(".img"), "fat32", content, label="INSTALL", mib=mib)
    shutil.rmtree(content)
    return stick


def install(machine, stick):
    machine.plug(INSTALLER, stick)
    machine.await_label("INSTALL")
    done = machine.run_as("admin", manual("Install on the box"), seconds=1500)
    machine.pull(INSTALLER)
    return done
