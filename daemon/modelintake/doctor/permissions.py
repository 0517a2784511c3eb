"""Who owns each folder, and who else may read or write it."""

import grp
import os
import pwd
import shlex
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from modelintake.doctor.check import Check, ok, problem
from modelintake.system.privilege import SERVICE_USER
from modelintake.system.root import Root
from modelintake.trust.store import STORE_FILE

DROP_GROUP, READ_GROUP = "modelintake-drop", "modelintake-read"

_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
_OTHERS_ANY = stat.S_IRWXG | stat.S_IRWXO


def layout(root: Root) -> dict[Path, tuple[int, str, str]]:
    """The mode, owner and group that the package gives the service's folders."""
    return {
        root.state: (0o755, SERVICE_USER, SERVICE_USER),
        root.private: (0o700, SERVICE_USER, SERVICE_USER),
        root.models: (0o750, SERVICE_USER, READ_GROUP),
        root.runtimes: (0o750, SERVICE_USER, READ_GROUP),
        root.drop: (0o1770, SERVICE_USER, DROP_GROUP),
    }


def permissions(root: Root) -> list[Check]:
    faults = [*_authority(root), *(_packaged(root) if root.is_system else _closed(root, root.private))]
    faults += _closed(root, root.config / "audit.key")
    return faults or [ok("permissions", "owners and modes are as they should be")]


def _authority(root: Root) -> Iterator[Check]:
    """Whoever can write one of these decides what gets in."""
    for path in root.config, root.policy, root.trust, root.trust / STORE_FILE, root.config / "audit.key":
        with suppress(OSError):
            facts, quoted = path.stat(), shlex.quote(str(path))
            if root.is_system and facts.st_uid != 0:
                yield problem("permissions", f"{path} does not belong to root.", f"sudo chown root {quoted}")
            # Under a umask of 002, a user's own group is that user alone.
            if facts.st_mode & (_OTHERS_WRITE if root.is_system else stat.S_IWOTH):
                fix = f"{'sudo ' * root.is_system}chmod go-w {quoted}"
                yield problem("permissions", f"Other users can change {path}.", fix)


def _closed(root: Root, path: Path) -> Iterator[Check]:
    with suppress(OSError):
        if path.stat().st_mode & _OTHERS_ANY:
            fix = f"{'sudo ' * root.is_system}chmod go= {shlex.quote(str(path))}"
            yield problem("permissions", f"{path} is open to other users.", fix)


def _packaged(root: Root) -> Iterator[Check]:
    fix = "sudo systemd-sysusers modelintake.conf && sudo systemd-tmpfiles --create modelintake.conf"
    for path, wanted in layout(root).items():
        try:
            facts = os.stat(path)
        except OSError as error:
            yield problem("permissions", f"{path}: {error.strerror}.", fix)
            continue
        found = stat.S_IMODE(facts.st_mode), _user(facts.st_uid), _group(facts.st_gid)
        if found != wanted:
            described = ("{1}:{2} {0:04o}".format(*each) for each in (found, wanted))
            yield problem("permissions", "{} is {}, and should be {}.".format(path, *described), fix)


def _user(uid: int) -> str:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return str(uid)


def _group(gid: int) -> str:
    with suppress(KeyError):
        return grp.getgrgid(gid).gr_name
    return str(gid)
