"""Linux calls that the `os` module lacks, at least where Python was built against an old C library."""

import ctypes
import os
from pathlib import Path

_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 0x1, 0x2
_F_ADD_SEALS = 1033
_SEAL_SEAL, _SEAL_SHRINK, _SEAL_GROW, _SEAL_WRITE, _SEAL_FUTURE_WRITE = 0x1, 0x2, 0x4, 0x8, 0x10
_RWF_NOWAIT = 0x8
_MS_RDONLY, _MS_NOSUID, _MS_NODEV, _MS_NOEXEC, _MS_REMOUNT = 0x1, 0x2, 0x4, 0x8, 0x20
_MS_NOSYMFOLLOW, _MS_BIND = 0x100, 0x1000


class _Iovec(ctypes.Structure):
    _fields_ = (("base", ctypes.c_void_p), ("length", ctypes.c_size_t))


def _call(function: str, *arguments: object) -> int:
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def memory_file(name: str) -> int:
    """The descriptor of a new file in memory, which `seal` can close to change."""
    return _call("memfd_create", name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)


def seal(descriptor: int, *, but_mappings: bool = False) -> None:
    """Fix a memory file's size and content. With `but_mappings`, those that exist can still write."""
    writing = _SEAL_FUTURE_WRITE if but_mappings else _SEAL_WRITE
    _call("fcntl", descriptor, _F_ADD_SEALS, _SEAL_SHRINK | _SEAL_GROW | writing | _SEAL_SEAL)


def read_if_cached(descriptor: int, offset: int) -> int:
    """Read one byte and give the count. Raises `OSError` if it is not in the page cache."""
    byte = ctypes.create_string_buffer(1)
    vector = _Iovec(ctypes.addressof(byte), 1)
    return _call("preadv2", descriptor, ctypes.byref(vector), 1, ctypes.c_int64(offset), _RWF_NOWAIT)


def restrict_mount(place: Path) -> None:
    """Make a mount `ro,nosuid,nodev,noexec,nosymfollow`. Linux before 5.10 ignores the last.

    FUSE programs drop that option, and `mount` knows it only from util-linux 2.38.
    """
    flags = _MS_RDONLY | _MS_NOSUID | _MS_NODEV | _MS_NOEXEC | _MS_NOSYMFOLLOW
    _call("mount", None, os.fsencode(place), None, ctypes.c_ulong(_MS_REMOUNT | _MS_BIND | flags), None)
