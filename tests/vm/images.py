"""Disk images of sticks, filled on the host, which need not know their file systems."""

import hashlib
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support import program, wait_for

MIB = 2**20
_TYPES = {"dos": "c", "gpt": "EBD0A0A2-B9E5-4433-87C0-68B6B72699C7"}  # udev goes by content, not by these


def run(name, *arguments, **options):
    environment = {**os.environ, "LC_ALL": "C.UTF-8"}  # mtools takes file names from the locale
    command = [program(name), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert done.returncode == 0, (command, done.stdout, done.stderr)
    return done.stdout.strip()


def sha256(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def volume(image, file_system, content=None, *, label="MODELS", mib=40):
    """A file system with no partition table, holding what the folder `content` holds."""
    with open(image, "wb") as file:
        file.truncate(mib * MIB)
    _MAKERS[file_system](image, content, label)
    return image


def partitioned(image, table, *volumes):
    """A stick with an MBR ("dos") or a GPT ("gpt") around these volumes."""
    starts = [MIB]
    for part in volumes:
        starts.append(starts[-1] + part.stat().st_size)
    with open(image, "wb") as file:
        file.truncate(starts[-1] + MIB)
    rows = [f"label: {table}"]
    for part, start in zip(volumes, starts, strict=False):
        rows.append(f"start={start // 512},size={part.stat().st_size // 512},type={_TYPES[table]}")
        run("dd", f"if={part}", f"of={image}", "bs=1M", f"seek={start // MIB}", "conv=notrunc,sparse")
    run("sfdisk", "--quiet", "--no-tell-kernel", image, input="\n".join(rows) + "\n")
    return image


def leave_dirty(image):
    """Put a transaction in an ext4 volume's journal, as pulling it out without ejecting does."""
    run("debugfs", "-w", "-f", "-", image, input="jo\njw -b 30000 /dev/zero\njc\n")
    assert "needs_recovery" in run("dumpe2fs", "-h", image)


def _fat32(image, content, label):
    run("mkfs.vfat", "-F32", "-n", label, image)
    if content:
        run("mcopy", "-s", "-i", image, *content.iterdir(), "::")


def _ext(kind):
    def make(image, content, label):
        run("mke2fs", "-q", "-t", kind, "-L", label, *(("-d", content) if content else ()), image)

    return make


def _exfat(image, content, label):
    run("mkfs.exfat", "-L", label, image)
    loop = run("losetup", "--find", "--show", image)
    try:
        with _fuse("mount.exfat-fuse", "-d", loop) as place:
            run("cp", "-r", f"{content}/.", place)
    finally:
        run("losetup", "--detach", loop)


def _ntfs(image, content, label):
    run("mkntfs", "--quiet", "--force", "--fast", "--label", label, image)
    with _fuse("ntfs-3g", "-o", "no_detach", image) as place:
        run("cp", "-r", f"{content}/.", place)


def locked(image, key):
    """Encrypt a volume in place as LUKS2, with no help from the kernel."""
    os.truncate(image, image.stat().st_size + 32 * MIB)
    cheap = "--pbkdf=argon2id", "--pbkdf-memory=1024", "--pbkdf-force-iterations=4"
    options = (
        "--encrypt",
        "--type=luks2",
        "--reduce-device-size=32M",
        "--batch-mode",
        "--force-offline-reencrypt",
    )
    (key_file := image.with_suffix(".key")).write_bytes(key)
    run("cryptsetup", "reencrypt", *options, *cheap, f"--key-file={key_file}", image, cwd=image.parent)
    return image


def disc(image, content, *options):
    """ISO 9660 with the files' own owners and modes, or with `-udf` that too."""
    run(
        "genisoimage", "-quiet", "-R", "-input-charset", "utf-8", "-V", "DISC", *options, "-o", image, content
    )
    return image


@contextmanager
def _fuse(name, *arguments):
    """In the foreground, because the image is whole only once the program has ended."""
    place = Path(tempfile.mkdtemp())
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([program(name), *arguments, place], **quiet) as server:
        wait_for(lambda: place.is_mount() or server.poll() is not None)
        assert place.is_mount(), f"{name} could not mount"
        try:
            yield place
        finally:
            run("umount", place)
    place.rmdir()


_MAKERS = {
    "fat32": _fat32,
    "exfat": _exfat,
    "ntfs": _ntfs,
    "ext4": _ext("ext4"),
    "ext2": _ext("ext2"),
    "blank": lambda image, content, label: None,
}
