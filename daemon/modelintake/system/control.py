"""How commands and the daemon reach each other: a lock, a few small files and SIGHUP."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from modelintake.core import limits
from modelintake.core.errors import UsageError
from modelintake.system import locks
from modelintake.system.files import read_bounded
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


def daemon_pid(root: Root) -> int | None:
    with locks.attempt(lock_path(root)) as free, suppress(ValueError):
        return None if free else int(read_bounded(lock_path(root), limits.KIB))
    return None


def publish_policy(root: Root, fingerprint: str) -> None:
    """Tell commands which policy this daemon has."""
    _publish(root.private / "daemon.policy", f"{os.getpid()} {fingerprint}".encode())


def daemon_agrees(root: Root, fingerprint: str) -> bool:
    """Whether the daemon has this policy, or none is running."""
    if (pid := daemon_pid(root)) is None:
        return True
    with suppress(FileNotFoundError):
        return read_bounded(root.private / "daemon.policy", limits.KIB) == f"{pid} {fingerprint}".encode()
    return False


def write_status(root: Root, status: Status) -> None:
    _publish(root.private / "status.json", msgspec.json.encode(status))


def read_status(root: Root) -> Status:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(
            read_bounded(root.private / "status.json", limits.REPORT_BYTES), type=Status
        )
    return Status()


def write_metrics(root: Root, text: bytes) -> None:
    _publish(root.metrics, text)


def write_reloaded(root: Root, reloaded: Reloaded) -> None:
    _publish(root.private / "reload.json", msgspec.json.encode(reloaded))


def reload_daemon(root: Root) -> tuple[str, ...]:
    """Have the daemon read its policy again, and return what it found wrong."""
    if (pid := daemon_pid(root)) is None:
        raise UsageError("The daemon is not running. It reads the policy when it starts.")
    answer, asked = root.private / "reload.json", time.monotonic()
    answer.unlink(missing_ok=True)
    os.kill(pid, signal.SIGHUP)
    while time.monotonic() < asked + _RELOAD_SECONDS:
        with suppress(FileNotFoundError):
            reloaded = msgspec.json.decode(read_bounded(answer, limits.REPORT_BYTES), type=Reloaded)
            if reloaded.began >= asked:
                return reloaded.problems
        time.sleep(0.05)
    raise UsageError(f"The daemon did not answer in {_RELOAD_SECONDS} s. See `journalctl -u modelintake`.")


def _publish(path: Path, data: bytes) -> None:
    """Whole or not at all, and not durably: it means nothing after a restart."""
    with suppress(OSError):
        temporary = path.with_suffix(".new")
        temporary.write_bytes(data)
        temporary.replace(path)
