"""The root helper that lets the daemon read and remove what users put in a drop folder.

`cp -r` makes folders that only their owner can empty, and with a umask of 077 nobody else can read them.
So each such file and folder is given to the service's group. Its owner stays, so a copy that is still
running is not disturbed. Nothing is read, and every change is made through a descriptor that was checked.
"""

import os
import pwd
import stat
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from modelintake.core import limits
from modelintake.core.errors import UsageError
from modelintake.policy.load import load_policy
from modelintake.system import owners
from modelintake.system.privilege import SERVICE_USER
from modelintake.system.root import Root

_PAUSE_SECONDS = 0.5
_REST_RATIO = 20  # a folder full of leftovers costs at most a twentieth of a core


class Handover:
    def __init__(self, uid: int, gid: int) -> None:
        """The service's user, and the group that only it is in."""
        self._uid, self._gid = uid, gid

    def sweep(self, drop: Path) -> None:
        with suppress(OSError), _opened(drop, None, os.O_DIRECTORY) as top:
            facts = os.fstat(top)
            # Only root can give a folder to the service, so a link on the way cannot lead us elsewhere.
            if facts.st_uid == self._uid:
                self._sweep(top, facts, limits.FOLDER_DEPTH)

    def _sweep(self, folder: int, drop: os.stat_result, depth: int) -> None:
        with _opened(".", folder, os.O_DIRECTORY, os.O_RDONLY) as readable, os.scandir(readable) as listing:
            for item in listing:
                # O_PATH: this opens no device and no FIFO, and a link is opened as the link.
                with suppress(OSError), _opened(item.name, folder, os.O_NOFOLLOW) as entry:
                    facts = os.fstat(entry)
                    if not _is_delivered(facts, drop):
                        continue
                    self._grant(entry, facts)
                    if stat.S_ISDIR(facts.st_mode) and depth:
                        self._sweep(entry, drop, depth - 1)

    def _grant(self, entry: int, facts: os.stat_result) -> None:
        mode = stat.S_IMODE(facts.st_mode)
        if stat.S_ISDIR(facts.st_mode):
            # Write, to empty it. Not sticky, which would prevent that, and no new file inherits our group.
            wanted = mode & 0o777 | stat.S_IRWXG
        elif mode & stat.S_IROTH and mode & stat.S_IRGRP:
            return
        else:
            wanted = mode & 0o707 | stat.S_IRGRP
        if facts.st_uid != self._uid and (facts.st_gid, mode) != (self._gid, wanted):
            itself = f"/proc/self/fd/{entry}"
            os.chown(itself, -1, self._gid)
            os.chmod(itself, wanted)


def _is_delivered(facts: os.stat_result, drop: os.stat_result) -> bool:
    """Whether this was put here by someone with the right to give it away."""
    is_folder = stat.S_ISDIR(facts.st_mode)
    # A file with a second name may be anyone's, linked in from anywhere.
    if not (is_folder or (stat.S_ISREG(facts.st_mode) and facts.st_nlink == 1)):
        return False
    if is_folder and facts.st_dev != drop.st_dev:
        return False
    # One can move another's private file without being able to read it. That must not open it.
    return bool(facts.st_mode & stat.S_IROTH) or _may_drop(facts.st_uid, drop)


def _may_drop(uid: int, drop: os.stat_result) -> bool:
    if uid in (0, drop.st_uid) or drop.st_mode & stat.S_IWOTH:
        return True
    try:
        user = pwd.getpwuid(uid)
    except KeyError:
        return False
    return drop.st_gid in os.getgrouplist(user.pw_name, user.pw_gid)


@contextmanager
def _opened(name: str | Path, parent: int | None, flags: int, access: int = os.O_PATH) -> Iterator[int]:
    descriptor = os.open(name, access | flags, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def main() -> None:
    root = Root.at(None)
    user = pwd.getpwnam(SERVICE_USER)
    handover = Handover(user.pw_uid, user.pw_gid)
    threading.Thread(target=owners.serve, args=(owners.listen(user.pw_gid),), daemon=True).start()
    # A folder is never forgotten: the daemon goes on watching it until it is reloaded.
    folders, read_at = {root.drop}, None
    while True:
        try:
            if (changed_at := root.policy.stat().st_ctime_ns) != read_at:
                read_at = changed_at
                folders |= {root.config / name for name in load_policy(root.policy).drop.folders}
        except FileNotFoundError:
            pass
        except (UsageError, OSError):
            print("The policy cannot be read, so the drop folders stay as they were.", file=sys.stderr)
        started = time.process_time()
        for folder in folders:
            handover.sweep(folder)
        time.sleep(max(_PAUSE_SECONDS, _REST_RATIO * (time.process_time() - started)))


if __name__ == "__main__":
    main()
