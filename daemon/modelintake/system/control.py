"""How commands and the daemon reach each other: a lock, a few small files and SIGHUP."""

import errno
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from modelintake.core import limits
from modelintake.core.errors import UsageError
from modelintake.system import locks, patience, pulse
from modelintake.system.files import draw_on_reserve, read_bounded
from modelintake.system.root import Root

_RELOAD_SECONDS = 60


class Status(Struct, frozen=True):
    line: str = ""
    waiting: tuple[str, ...] = ()


class Reloaded(Struct, frozen=True):
    began: float  # on the monotonic clock, which all processes share
    problems: tuple[str, ...] = ()


def lock_path(root: Root) -> Path:
    """Locked by the running daemon, whose process id it holds."""
    return root.private / "daemon.lock"


def daemon_runs(root: Root) -> bool:
    with locks.attempt(lock_path(root)) as free:
        return not free


def publish_pid(root: Root) -> None:
    _write(root, lock_path(root), str(os.getpid()).encode())


def daemon_pid(root: Root) -> int | None:
    with locks.attempt(lock_path(root)) as free, suppress(ValueError):
        return None if free else int(read_bounded(lock_path(root), limits.KIB))
    return None


def publish_policy(root: Root, fingerprint: str) -> None:
    """Tell commands which policy this daemon has."""
    _publish(root, root.private / "daemon.policy", f"{os.getpid()} {fingerprint}".encode())


def daemon_agrees(root: Root, fingerprint: str) -> bool:
    """Whether the daemon has this policy, or none is running."""
    if (pid := daemon_pid(root)) is None:
        return True
    with suppress(FileNotFoundError):
        return read_bounded(root.private / "daemon.policy", limits.KIB) == f"{pid} {fingerprint}".encode()
    return False


def write_status(root: Root, status: Status) -> None:
    _publish(root, root.private / "status.json", msgspec.json.encode(status))


def read_status(root: Root) -> Status:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(
            read_bounded(root.private / "status.json", limits.REPORT_BYTES), type=Status
        )
    return Status()


def write_metrics(root: Root, text: bytes) -> None:
    _publish(root, root.metrics, text)


def write_reloaded(root: Root, reloaded: Reloaded) -> None:
    _publish(root, root.private / "reload.json", msgspec.json.encode(reloaded))


def reload_daemon(root: Root) -> tuple[str, ...]:
    """Have the daemon read its policy again, and return what it found wrong."""
    if (pid := daemon_pid(root)) is None:
        raise UsageError("The daemon is not running. It reads the policy when it starts.")
    answer, asked = root.private / "reload.json", time.monotonic()
    answer.unlink(missing_ok=True)
    os.kill(pid, signal.SIGHUP)
    while (waited := time.monotonic() - asked) < _RELOAD_SECONDS:
        pulse.beat()
        if waited > patience.QUIET_SECONDS:
            patience.current().say("for the daemon to read the policy")
        with suppress(FileNotFoundError):
            reloaded = msgspec.json.decode(read_bounded(answer, limits.REPORT_BYTES), type=Reloaded)
            if reloaded.began >= asked:
                return reloaded.problems
        time.sleep(0.05)
    raise UsageError(f"The daemon did not answer in {_RELOAD_SECONDS} s. See `journalctl -u modelintake`.")


def _publish(root: Root, path: Path, data: bytes) -> None:
    """Whole or not at all, and not durably: it means nothing after a restart."""
    temporary = path.with_suffix(".new")
    with suppress(OSError):
        if _write(root, temporary, data):
            temporary.replace(path)


def _write(root: Root, path: Path, data: bytes) -> bool:
    """A full disk is when the admin most needs to reach the daemon, so this may draw on the reserve."""
    for _ in range(2):
        try:
            path.write_bytes(data)
            return True
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                break
            draw_on_reserve(root.reserve, len(data) + 16 * limits.KIB)
    return False
