"""The root helper behind modelintake-mount.socket.

The daemon connects and names a volume. The helper mounts it read-only and keeps it so for as long as the
connection lasts, so a daemon that dies leaves no mount behind. The helper believes nothing that it is
told: it mounts only a USB volume that the box is not using, at a place of its own choosing.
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
from modelintake.system import sticks
from modelintake.system.privilege import SERVICE_USER
from modelintake.system.sticks import Volume

SOCKET = sticks.RUN / "mount.socket"
FLAGS = "ro,nosuid,nodev,noexec,nosymfollow"

MOUNT_SECONDS = 120
MESSAGE_BYTES = 16 * limits.KIB
_BLKROSET, _BLKROGET, _BLKGETDISKSEQ = 0x125D, 0x125E, 0x80081280
_EXT_INCOMPATIBLE_FEATURES, _EXT_NEEDS_RECOVERY = 1024 + 0x60, 0x4


class Request(msgspec.Struct):
    volume: str
    insertion: str


class Mount(msgspec.Struct):
    path: str = ""
    unclean: bool = False  # not ejected, so the files written last may be missing
    error: str | None = None


class MountError(Exception):
    pass


def serve(daemon: socket.socket, instance: str) -> None:
    with daemon.makefile("rb") as lines, ExitStack() as undo:
        try:
            request = msgspec.json.decode(lines.readline(MESSAGE_BYTES), type=Request)
            answer = _mount(request, instance, undo)
        except (MountError, OSError, msgspec.DecodeError, subprocess.TimeoutExpired) as error:
            undo.close()
            answer = Mount(error=printable(shorten(str(error), limits.MESSAGE_CHARS)))
        with suppress(OSError):
            daemon.sendall(msgspec.json.encode(answer))
            lines.read(1)
    with suppress(OSError):
        daemon.shutdown(socket.SHUT_RDWR)  # systemd holds a copy, so closing ours would say nothing


def _mount(request: Request, instance: str, undo: ExitStack) -> Mount:
    volume = _vetted(request)
    node = f"/dev/{volume.name}"
    # While we hold it open, no other disk can be given this name.
    device = os.open(node, os.O_RDONLY)
    undo.callback(os.close, device)
    if str(_ioctl(device, _BLKGETDISKSEQ, "Q")) != request.insertion:
        raise MountError("the stick was swapped")
    _require_unclaimed(node)
    # `ro` alone is not enough: ext4 would replay its journal onto the stick.
    undo.callback(_restore, device, node, _ioctl(device, _BLKROGET, "i"))
    _ioctl(device, _BLKROSET, "i", 1)

    place = _mount_point(sticks.RUN / "media" / instance, undo)
    owner = f"uid=0,gid={grp.getgrnam(SERVICE_USER).gr_gid},fmask=0337,dmask=0227"
    unclean = False
    if volume.file_system in ("vfat", "exfat"):
        names = "utf8" if volume.file_system == "vfat" else "iocharset=utf8"
        _run("mount", "-i", "-t", volume.file_system, "-o", f"{FLAGS},{owner},{names}", node, place)
    elif volume.file_system == "ntfs":
        _run("ntfs-3g", "-o", f"ro,nosuid,nodev,noexec,{owner}", node, place)
    else:
        unclean = bool(os.pread(device, 1, _EXT_INCOMPATIBLE_FEATURES)[0] & _EXT_NEEDS_RECOVERY)
        raw = _mount_point(sticks.RUN / "raw" / instance, undo)
        _run("mount", "-i", "-t", "ext4", "-o", f"{FLAGS},noload", node, raw)
        undo.callback(_unmount, place)  # the view must go before what it shows
        # The files belong to another machine's users, and may be 0600.
        _run("bindfs", "-r", "-u", "root", "-g", SERVICE_USER, "-p", "0000,ug=rD", raw, place)
    _run("mount", "-i", "-o", f"remount,bind,{FLAGS}", place)  # FUSE programs drop `nosymfollow`
    return Mount(str(place), unclean)


def _vetted(request: Request) -> Volume:
    for disk in sticks.disks(pyudev.Context()):
        stick = sticks.describe(disk)
        if stick is None or stick.insertion != request.insertion:
            continue
        if reason := sticks.in_use(disk):
            raise MountError(reason)
        for volume in stick.volumes:
            if volume.name == request.volume and volume.file_system in sticks.FILE_SYSTEMS:
                return volume
    raise MountError("there is no such volume on a USB disk")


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
    for _ in range(50):  # a FUSE program lets go a moment after its unmount
        with suppress(MountError):
            with suppress(OSError):  # pulled
                _require_unclaimed(node)
                _ioctl(device, _BLKROSET, "i", read_only)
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


def _ioctl(device: int, request: int, layout: str, value: int = 0) -> int:
    return int(struct.unpack(layout, fcntl.ioctl(device, request, struct.pack(layout, value)))[0])


def _run(*command: str | Path) -> None:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=MOUNT_SECONDS, check=False
    )
    if done.returncode:
        said = os.fsdecode(done.stderr).strip().partition("\n")[0]
        raise MountError(f"{command[0]} failed: {said.rpartition(': ')[2].rstrip('.')}")


if __name__ == "__main__":
    serve(socket.socket(fileno=os.dup(0)), sys.argv[1])
