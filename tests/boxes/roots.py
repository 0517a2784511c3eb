"""Other distributions as folders to chroot into. They run on this machine's kernel."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support import CACHE, missing, program
from tests.vm import images, rig

# In a mount namespace of its own, so that nothing stays mounted. rpm needs `/` to be a mount point.
_ENTER = """
    root=$1; shift
    mount --bind "$root" "$root"; mkdir -p "$root"/proc "$root"/dev "$root"/sys
    mount -t proc proc "$root/proc"; mount --rbind /dev "$root/dev"; mount --rbind /sys "$root/sys"
    exec chroot "$root" "$@"
"""
# The start of an AArch64 program, and the bits of it that count.
_ELF = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
_MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"


class Chroot:
    def __init__(self, folder):
        self.folder = folder

    def run(self, *command, expect=0):
        enter = ["unshare", "--mount", "sh", "-ec", _ENTER, "sh", self.folder]
        environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8", "HOME": "/root"}
        done = subprocess.run([*enter, *command], capture_output=True, text=True, env=environment)
        assert expect in (None, done.returncode), (command, done.stdout, done.stderr)
        return done

    def bring(self, folder, name):
        shutil.copytree(folder, self.folder / name)
        return f"/{name}"


def _fresh(name, make, place):
    if os.geteuid():
        missing("root, which a chroot needs,")
    kept = CACHE / "roots" / name
    with rig.alone(f"root-{name}"):
        if not kept.is_dir():
            shutil.rmtree(unfinished := kept.with_name(f"{name}-unfinished"), ignore_errors=True)
            kept.parent.mkdir(parents=True, exist_ok=True)
            make(unfinished)
            unfinished.rename(kept)
    images.run("cp", "--archive", kept, place)
    return Chroot(place)


def debian(release, place, architecture="amd64", packages=("systemd",)):
    """What Debian calls essential, and `packages`. It has no Python."""

    def make(folder):
        query = "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Codename: bookworm"
        mirror = images.run("apt-get", *query).split()[0]
        options = "--quiet", "--mode=root", "--variant=essential", f"--architectures={architecture}"
        more = f"--include={','.join(packages)}", "--skip=check/qemu", "--dpkgopt=force-unsafe-io"
        images.run("mmdebstrap", *options, *more, release, folder, f"deb {mirror} {release} main")

    return _fresh("-".join([release, architecture, *packages]), make, place)


def only_glibc(version, place):
    """AlmaLinux's C library, as conda-forge has it, and nothing else."""

    def make(folder):
        with tempfile.TemporaryDirectory() as work:
            options = "--yes", "--quiet", "--channel=conda-forge", "--always-copy", "--no-deps"
            images.run("micromamba", "create", *options, "-p", f"{work}/p", f"sysroot_linux-64={version}")
            shutil.move(f"{work}/p/x86_64-conda-linux-gnu/sysroot", folder)
        for name in "etc", "tmp":
            (folder / name).mkdir(exist_ok=True)
        (folder / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")

    return _fresh(f"glibc-{version}", make, place)


@contextmanager
def emulating_arm64():
    """Have the kernel run arm64 programs with QEMU, until the block ends."""
    with tempfile.TemporaryDirectory() as folder:
        images.run("mount", "-t", "binfmt_misc", "binfmt_misc", folder)
        entry = Path(folder, f"modelintake-{os.getpid()}")
        try:
            emulator = program("qemu-aarch64-static")
            Path(folder, "register").write_text(f":{entry.name}:M::{_ELF}:{_MASK}:{emulator}:F")
            yield
        finally:
            if entry.exists():
                entry.write_text("-1")
            images.run("umount", folder)
