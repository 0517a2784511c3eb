"""Starting and ending the process of a confined child: a fork of the fork server, or else a new Python."""

import atexit
import errno
import os
import signal
import site
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import msgspec

from modelintake.core import limits
from modelintake.system import privilege
from modelintake.system.worker import NUMBER, ForkOrder

# What a child needs to start as we did and to see the clock that we see. No secret is passed on.
_INHERITED = ("PATH", "PYTHONPATH", "PYTHONHOME", "LD_", "FAKETIME", "OPENBLAS_", "SYSTEMROOT", "TZ")
_FORKS = sys.platform == "linux"


class Spawned:
    """A new Python."""

    def __init__(self, env: Mapping[str, str], descriptors: Sequence[int]) -> None:
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._process = process = _python("worker", _environment() | dict(env), pass_fds=descriptors, **pipes)
        assert process.stdin and process.stdout and process.stderr
        self.pid, self.stdin, self.stdout, self.stderr = (
            process.pid,
            process.stdin,
            process.stdout,
            process.stderr,
        )

    def end(self) -> int:
        """Kill it and all that it has started. Gives its exit status, or the negated signal."""
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self.pid, signal.SIGKILL)
        return self._process.wait()


class Forked:
    """A fork of the server, held by a socket: the server kills it when that is shut, or when we die."""

    def __init__(self, module: str, descriptors: Sequence[int]) -> None:
        with ExitStack() as ours:
            with ExitStack() as theirs:
                self._leash, far = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
                ours.enter_context(self._leash).settimeout(limits.PARSER_SECONDS)
                ends = [theirs.enter_context(far).fileno()]

                def pipe(mode: str) -> IO[bytes]:
                    reading, writing = os.pipe()
                    own, other = (writing, reading) if mode == "wb" else (reading, writing)
                    theirs.callback(os.close, other)
                    ends.append(other)
                    return ours.enter_context(open(own, mode))

                self.stdin, self.stdout, self.stderr = pipe("wb"), pipe("rb"), pipe("rb")
                _server.send(ForkOrder(module, [0, 1, 2, *descriptors]), [*ends, *descriptors])
            if (pid := self._hear()) is None:
                raise OSError(errno.ECHILD, "the fork server could not start a confined child")
            self.pid = pid
            ours.pop_all()

    def end(self) -> int:
        """Kill it and all that it has started. Gives its exit status, or the negated signal."""
        with self._leash:
            self._leash.shutdown(socket.SHUT_WR)
            if (status := self._hear()) is not None:
                return status
        with suppress(ProcessLookupError, PermissionError):  # the server has died; programs may be left
            os.killpg(self.pid, signal.SIGKILL)
        return -signal.SIGKILL

    def _hear(self) -> int | None:
        with suppress(OSError, struct.error):
            return int(struct.unpack(NUMBER, self._leash.recv(struct.calcsize(NUMBER)))[0])
        return None


def start(module: str, env: Mapping[str, str], descriptors: Sequence[int]) -> Spawned | Forked:
    """A worker that has these descriptors. Libraries read `env` as they load, so that takes a new Python."""
    return Forked(module, descriptors) if _FORKS and not env else Spawned(env, descriptors)


def preload(*modules: str) -> None:
    """Have the fork server import these while it has nothing else to do. Returns at once."""
    for module in modules if _FORKS else ():
        with suppress(OSError):  # starting the child will say what is wrong
            _server.send(ForkOrder(module, []), ())


class _ServerLink:
    """This process's fork server. It is started when it is needed, and ends by itself when it is idle."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._orders: socket.socket | None = None
        self._env: dict[str, str] = {}
        self._running: list[subprocess.Popen[bytes]] = []

    def send(self, order: ForkOrder, descriptors: Sequence[int]) -> None:
        message, env = [msgspec.json.encode(order)], _environment()
        with self._lock:
            if self._orders and env == self._env:
                with suppress(ConnectionError):
                    socket.send_fds(self._orders, message, descriptors)
                    return
            socket.send_fds(self._start(env), message, descriptors)

    def stop(self) -> None:
        """Its children die with it."""
        with self._lock:
            self._hang_up()
            while self._running:
                process = self._running.pop()
                process.kill()
                process.wait()

    def disown(self) -> None:
        """In a fork of this process, which may become another user and must not keep a line to this one's."""
        self._hang_up()
        self._lock, self._running = threading.Lock(), []

    def _start(self, env: dict[str, str]) -> socket.socket:
        self._hang_up()
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._orders, self._env = ours, env
        with theirs:
            process = _python("fork_server", env, stdin=theirs, stdout=subprocess.DEVNULL)
        self._running = [*(old for old in self._running if old.returncode is None), process]
        threading.Thread(target=process.wait, daemon=True).start()
        return ours

    def _hang_up(self) -> None:
        if self._orders:
            self._orders.close()
        self._orders = None


def _python(module: str, env: Mapping[str, str], **options: Any) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-P", "-B", "-c", f"from modelintake.system.{module} import main; main()"]
    return subprocess.Popen(command, cwd=os.path.abspath(os.sep), env=env, start_new_session=True, **options)


def _environment() -> dict[str, str]:
    env = {name: os.environ[name] for name in os.environ if name.startswith(_INHERITED)}
    env |= {"PYTHONUTF8": "1", "PYTHONUSERBASE": site.getuserbase(), "OPENBLAS_NUM_THREADS": "1"}
    if "PYTHONPATH" in env:
        env["PYTHONPATH"] = _anchored(env["PYTHONPATH"])
    return env


def _anchored(search_path: str) -> str:
    """A child may read all of its search path, where "" or "." would mean the whole disk."""
    home = os.fspath(Path(__file__).parents[2])
    folders = map(os.path.abspath, search_path.split(os.pathsep))
    return os.pathsep.join(folder for folder in folders if folder == home or folder != os.getcwd())


_server = _ServerLink()
if sys.platform == "linux":
    atexit.register(_server.stop)
    os.register_at_fork(after_in_child=_server.disown)
    privilege.before_drop.append(_server.stop)
