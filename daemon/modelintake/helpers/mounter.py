"""The root helper behind modelintake-mount.socket.

The daemon connects and names a volume. The helper mounts it read-only and keeps it so for as long as the
connection lasts, so a daemon that dies leaves no mount behind. The helper believes nothing that it is
told: it mounts only a USB volume or a disc that the box is not using, at a place of its own choosing.
"""

import errno
import fcntl
import grp
import os
import socket
import struct
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
import pyudev

from modelintake.core import limits
from modelintake.core.text import printable, shorten
from modelintake.helpers import unlocking
from modelintake.helpers.programs import MountError, run
from modelintake.system import libc, sticks
from modelintake.system.privilege import SERVICE_USER
from modelintake.system.sticks import Stick, Volume

SOCKET = sticks.RUN / "mount.socket"
FLAGS = "ro,nosuid,nodev,noexec"

MESSAGE_BYTES = 16 * limits.KIB
_BLKROSET, _BLKROGET = 0x125D, 0x125E
_MASKS, _MODES = "fmask=0337,dmask=0227", "mode=0440,dmode=0550"
# What lets the service read every file, and spells each name in UTF-8.
_KERNEL_OPTIONS = {
    "vfat": f"{_MASKS},utf8",
    "exfat": f"{_MASKS},iocharset=utf8",
    "iso9660": f"{_MODES},overriderockperm,iocharset=utf8",
    "udf": f"{_MODES},iocharset=utf8",
}
_EXT_INCOMPATIBLE_FEATURES, _EXT_NEEDS_RECOVERY = 1024 + 0x60, 0x4


class Request(msgspec.Struct):
    volume: str
    insertion: str


class Mount(msgspec.Struct):
    path: str = ""
    unclean: bool = False  # not ejected, so the files written last may be missing
    label: str = ""  # of the file system, which udev cannot see inside an encrypted volume
    error: str | None = None
    locked: bool = False  # the error is why no key opened it


def serve(daemon: socket.socket, instance: str) -> None:
    with daemon.makefile("rb") as lines, ExitStack() as undo:
        try:
            request = msgspec.json.decode(lines.readline(MESSAGE_BYTES), type=Request)
            answer = _mount(request, instance, undo)
        except (MountError, OSError, msgspec.DecodeError) as error:
            undo.close()
            cause = printable(shorten(str(error), limits.MESSAGE_CHARS))
            answer = Mount(error=cause, locked=isinstance(error, unlocking.Locked))
        with suppress(OSError):
            daemon.sendall(msgspec.json.encode(answer))
            lines.read(1)
    with suppress(OSError):
        daemon.shutdown(socket.SHUT_RDWR)  # systemd holds a copy, so closing ours would say nothing


def _mount(request: Request, instance: str, undo: ExitStack) -> Mount:
    stick, volume = _vetted(request)
    node = f"/dev/{volume.name}"
    # While we hold it open, no other disk can be given this name.
    device = os.open(node, os.O_RDONLY)
    undo.callback(os.close, device)
    if not stick.present():
        raise MountError("the stick was swapped")
    _require_unclaimed(node)
    # `ro` alone is not enough: ext4 would replay its journal onto the stick.
    undo.callback(_restore, device, node, _ioctl(device, _BLKROGET))
    _ioctl(device, _BLKROSET, 1)
    if volume.file_system in sticks.ENCRYPTIONS:
        node, device = unlocking.open_volume(stick, volume, instance, undo)
        volume = _inside(node)

    place = _mount_point(sticks.RUN / "media" / instance, undo)
    owner = f"uid=0,gid={grp.getgrnam(SERVICE_USER).gr_gid}"
    unclean = False
    if volume.file_system in _KERNEL_OPTIONS:
        options = f"{FLAGS},{owner},{_KERNEL_OPTIONS[volume.file_system]}"
        run("mount", "-i", "-t", volume.file_system, "-o", options, node, place)
    elif volume.file_system == "ntfs":
        run("ntfs-3g", "-o", f"{FLAGS},{owner},{_MASKS}", node, place)
    else:
        unclean = bool(os.pread(device, 1, _EXT_INCOMPATIBLE_FEATURES)[0] & _EXT_NEEDS_RECOVERY)
        raw = _mount_point(sticks.RUN / "raw" / instance, undo)
        run("mount", "-i", "-t", "ext4", "-o", f"{FLAGS},noload", node, raw)
        libc.restrict_mount(raw)
        undo.callback(_unmount, place)  # the view must go before what it shows
        # The files belong to another machine's users, and may be 0600.
        run("bindfs", "-r", "-u", "root", "-g", SERVICE_USER, "-p", "0000,ug=rD", raw, place)
    libc.restrict_mount(place)
    return Mount(str(place), unclean, volume.label)


def _vetted(request: Request) -> tuple[Stick, Volume]:
    for disk in sticks.disks(pyudev.Context()):
        stick = sticks.describe(disk)
        if stick is None or stick.insertion != request.insertion:
            continue
        if reason := sticks.in_use(disk):
            raise MountError(reason)
        for volume in stick.volumes:
            if volume.name == request.volume and volume.is_readable:
                return stick, volume
    raise MountError("there is no such volume on a USB disk or a disc")


def _inside(node: str) -> Volume:
    """The file system in an unlocked volume."""
    facts: dict[str, str] = {}
    with suppress(MountError):  # blkid fails where it finds nothing
        facts = dict(line.partition("=")[::2] for line in run("blkid", "-p", "-o", "udev", node).splitlines())
    volume = Volume.of(node, lambda name: facts.get(name, ""))
    if volume.file_system not in sticks.FILE_SYSTEMS:
        found = volume.file_system or "no known file system"
        raise MountError(f"it was unlocked, and holds {found} where FAT32, exFAT, NTFS or ext4 is needed")
    return volume


def _require_unclaimed(node: str) -> None:
    """The kernel's own word, which also covers swap and mounts in other namespaces."""
    try:
        os.close(os.open(node, os.O_RDONLY | os.O_EXCL))
    except OSError as error:
        if error.errno == errno.EBUSY:
            raise MountError("something else on this box is using it") from error
        raise


def _restore(device: int, node: str, read_only: int) -> None:
    """So that the admin can mount the stick by hand afterwards, to take an audit away on it."""
    for _ in range(50):  # a FUSE program or a mapping lets go a moment after its unmount
        with suppress(MountError):
            with suppress(OSError):  # pulled
                _require_unclaimed(node)
                _ioctl(device, _BLKROSET, read_only)
            return
        time.sleep(0.1)


def _mount_point(folder: Path, undo: ExitStack) -> Path:
    folder.mkdir(mode=0o700)
    undo.callback(folder.rmdir)
    undo.callback(_unmount, folder)
    return folder


def _unmount(folder: Path) -> None:
    # Lazy, so that it works on a stick that was pulled.
    subprocess.run(["umount", "-i", "--lazy", "--no-canonicalize", folder], capture_output=True, check=False)


def _ioctl(device: int, request: int, value: int = 0) -> int:
    return int(struct.unpack("i", fcntl.ioctl(device, request, struct.pack("i", value)))[0])


if __name__ == "__main__":
    serve(socket.socket(fileno=os.dup(0)), sys.argv[1])
