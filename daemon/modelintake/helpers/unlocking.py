"""Opening an encrypted volume read-only, for the mount helper.

A secret goes from a root-only file, or from `modelintake unlock`, through this process to cryptsetup's
standard input. It reaches no command line, no log and no other user.
"""

import os
import socket
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from modelintake.core import limits
from modelintake.helpers.programs import MountError, ProgramError, run
from modelintake.system import sticks
from modelintake.system.files import decode, read_bounded
from modelintake.system.sticks import Stick, Volume

OPENED = b"\n"  # what `unlock` is told, where it would otherwise get the reason

_TYPES = {"crypto_LUKS": "luks", "BitLocker": "bitlk"}
_WRONG_KEY = 2  # cryptsetup's exit code
_OFFER_SECONDS = 10


class Locked(MountError):
    """No key at hand opens the volume. The message says why, and may be empty."""


def open_volume(stick: Stick, volume: Volume, instance: str, undo: ExitStack) -> tuple[str, int]:
    """The node and a descriptor of the plain text, which stays mapped until `undo` closes that."""
    mapping = f"modelintake-{instance}"
    with socket.socket(socket.AF_UNIX) as admin:
        admin.settimeout(_OFFER_SECONDS)
        if admin.connect_ex(str(sticks.offer(stick, volume))) == 0:
            _with_password(admin, volume, mapping)
        else:
            _with_key_files(volume, mapping)
    node = f"/dev/mapper/{mapping}"
    try:
        plain = os.open(node, os.O_RDONLY)
        undo.callback(os.close, plain)
    finally:
        # The kernel then ends the mapping when its last user has gone, even if this process is killed.
        run("cryptsetup", "close", "--deferred", mapping)
    return node, plain


def _with_password(admin: socket.socket, volume: Volume, mapping: str) -> None:
    with admin.makefile("rb") as stream:
        password = stream.read(limits.STICK_KEY_BYTES)
    answer = b""
    try:
        if not _opens(volume, mapping, password):
            raise Locked("the password is wrong")
        answer = OPENED
    except MountError as error:
        answer = os.fsencode(str(error))
        raise
    finally:
        with suppress(OSError):
            admin.sendall(answer)


def _with_key_files(volume: Volume, mapping: str) -> None:
    files = key_files(sticks.KEYS, volume)
    refusal = None
    for key in (key for path in files for key in spellings(read_bounded(path, limits.STICK_KEY_BYTES))):
        try:
            if _opens(volume, mapping, key):
                return
        except MountError as error:  # such as a key of the wrong kind, where the next may fit
            refusal = str(error)
    raise Locked(refusal or (f"no key in {sticks.KEYS} opens it" if files else ""))


def key_files(folder: Path, volume: Volume) -> list[Path]:
    """The keys to try. One that is named after the volume's UUID or label comes first."""
    if not folder.is_dir():
        return []
    if not sticks.is_private(folder):
        raise Locked(f"{folder} is open to other users, so its keys are not used")
    files = [path for path in sorted(folder.iterdir()) if _is_key(path.lstat())]
    own = {volume.uuid.casefold(), volume.label.casefold()}
    return sorted(files, key=lambda path: path.stem.casefold() not in own)[: limits.STICK_KEYS]


def spellings(key: bytes) -> Iterator[bytes]:
    """A key file as it is, and then the password in it without what an editor adds: a BOM and line ends."""
    text = decode(key).strip("\r\n")
    if key:
        yield key
    if text and text.isprintable() and "\ufffd" not in text and text.encode() != key:
        yield text.encode()


def _is_key(facts: os.stat_result) -> bool:
    return stat.S_ISREG(facts.st_mode) and facts.st_size <= limits.STICK_KEY_BYTES


def _opens(volume: Volume, mapping: str, key: bytes) -> bool:
    options = "--readonly", f"--type={_TYPES[volume.file_system]}", "--key-file=-"
    try:
        run("cryptsetup", "open", *options, f"/dev/{volume.name}", mapping, given=key)
    except ProgramError as error:
        if error.status == _WRONG_KEY:
            return False
        raise
    return True
