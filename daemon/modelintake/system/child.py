"""Run a function in a confined child, and take nothing from it but a validated answer.

A function that runs in a child takes one annotated argument. It and the result travel as JSON, checked
against their types. A `Refusal` or `Failure` raised there is raised here.
"""

import os
import queue
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import UnionType
from typing import IO, NamedTuple, Protocol, Self, TypeVar

import msgspec

from modelintake.core import limits
from modelintake.core.codes import Effect
from modelintake.core.errors import Failure, Refusal
from modelintake.core.text import printable
from modelintake.system import processes, pulse
from modelintake.system.warden import Warden
from modelintake.system.worker import Call, Reply, Setup

T = TypeVar("T")
Expected = type[T] | UnionType

_BEAT_SECONDS = 0.2
_SENT_SECONDS = 30  # for a thread to end whose message has been read


class Jail(NamedTuple):
    """All that a child may reach, beside Python and the system's libraries."""

    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    programs: Sequence[Path] = ()
    memory: int = limits.PARSER_MEMORY_BYTES
    seconds: float = limits.PARSER_SECONDS  # for each call
    file_size: int = 2**62
    env: Mapping[str, str] = {}
    mapped: int = 0  # bytes of files that it may map copy-on-write, on top of `memory`
    disk: int | None = None  # all that the `write` folders may hold
    answer: int = limits.REPORT_BYTES


class Answerer(Protocol):
    """Answers the questions that a child asks in the middle of a call."""

    def answer(self, question: str, /) -> str: ...

    def work_ahead(self) -> None:
        """Called once each answer is on its way."""


def seconds_for(size: int) -> float:
    """The time that a parser gets for this many bytes."""
    return limits.PARSER_SECONDS + size / limits.SLOWEST_DISK_BYTES


class ChildError(Failure):
    """The child gave no answer. Unless the caller knows better, that is an `internal-error`."""

    def __init__(self, message: str, stderr: str = "") -> None:
        super().__init__("internal-error", message)
        self.stderr = stderr


class ChildTimeout(ChildError):
    pass


class ChildOutOfMemory(ChildError):
    pass


class ChildDied(ChildError):
    def __init__(self, status: int, stderr: str) -> None:
        how = f"signal {-status}" if status < 0 else f"status {status}"
        last_words = printable(stderr.strip().rpartition("\n")[2])
        super().__init__(f"a confined child ended with {how}: {last_words}".removesuffix(": "), stderr)
        self.status = status


class Child:
    """A process of its own that answers calls to `module`. Never use one for two deliveries."""

    def __init__(self, module: str, jail: Jail, *, pass_fds: Sequence[int] = ()) -> None:
        self._seconds, self._answer_bytes = jail.seconds, jail.answer
        self._lines: queue.Queue[bytes] = queue.Queue(maxsize=1)
        self._stderr = b""
        self._greeted = self._ended = False
        self._unconfined: str | None = None
        self._sender: threading.Thread | None = None
        self._status: int | None = None
        self._process = processes.start(module, jail.env, pass_fds)
        self._readers = [
            threading.Thread(target=self._read_lines, args=(self._process.stdout,), daemon=True),
            threading.Thread(target=self._read_stderr, args=(self._process.stderr,), daemon=True),
        ]
        for reader in self._readers:
            reader.start()
        read, write, programs = ([os.path.abspath(p) for p in paths] for paths in jail[:3])
        self._warden = Warden(self._process.pid, jail.memory, jail.write, jail.disk)
        self._send(Setup(module, read, write, programs, jail.memory + jail.mapped, jail.file_size))

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def stderr(self) -> str:
        """The end of what the child has printed."""
        return self._stderr.decode(errors="replace")

    @property
    def peak_memory(self) -> int:
        """The most that was resident at once, in bytes. Final once the child is closed."""
        return self._warden.peak_memory

    @property
    def unconfined(self) -> str | None:
        """Why this machine could not confine the child, or None. Said before it saw any outside data."""
        if not self._greeted:
            self._unconfined = msgspec.json.decode(self._receive(limits.PARSER_SECONDS), type=str | None)
            self._greeted = True
        return self._unconfined

    def call(
        self,
        function: str,
        argument: object,
        answer: Expected[T],
        seconds: float | None = None,
        *,
        server: Answerer | None = None,
    ) -> T:
        """The `server` works on this thread, and the child's time stands still meanwhile."""
        _ = self.unconfined
        call = Call(function, msgspec.Raw(msgspec.json.encode(argument)))
        try:
            reply = self._converse(call, seconds or self._seconds, server)
            if found := reply.finding:
                error = Failure if found.effect is Effect.FAIL else Refusal
                raise error(found.code, found.message, file=found.file, fix=found.fix)
            if reply.out_of_memory:
                raise ChildOutOfMemory("a confined child ran out of memory", self.stderr)
            if reply.error is not None:
                raise ChildError(f"a confined child failed: {reply.error}", self.stderr)
            value: T = msgspec.json.decode(reply.value, type=answer)
            return value
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ChildError(f"a confined child gave an answer that is not valid: {error}") from error

    def close(self) -> None:
        if self._status is None:
            self._warden.stop()
            self._status = self._process.end()
        while not self._ended:
            self._ended = not self._lines.get()
        for reader in self._readers:
            reader.join()
        with suppress(OSError):
            self._process.stdin.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _converse(self, message: object, seconds: float, server: Answerer | None) -> Reply:
        used = 0.0
        while True:
            self._send(message)
            if server:
                server.work_ahead()
            began = time.monotonic()
            reply = msgspec.json.decode(self._receive(seconds, used), type=Reply)
            if reply.question is None:
                return reply
            if server is None or not self._has_sent():
                raise ChildError("a confined child asked a question out of turn", self.stderr)
            used += time.monotonic() - began
            message = server.answer(reply.question)

    def _send(self, message: object) -> None:
        """Never waits, because a child that has stopped reading must still run into its time-out."""
        line = msgspec.json.encode(message) + b"\n"
        if rest := line[self._write_what_fits(line) :]:
            self._sender = threading.Thread(target=self._write, args=(rest,), daemon=True)
            self._sender.start()

    def _write_what_fits(self, line: bytes) -> int:
        if (
            sys.platform != "linux"
            or self._process.stdin.closed
            or (self._sender and self._sender.is_alive())
        ):
            return 0
        os.set_blocking(pipe := self._process.stdin.fileno(), False)
        try:
            return os.write(pipe, line)
        except OSError:  # it is full, or the child has died
            return 0
        finally:
            os.set_blocking(pipe, True)

    def _has_sent(self) -> bool:
        if self._sender:
            self._sender.join(_SENT_SECONDS)
        return not (self._sender and self._sender.is_alive())

    def _write(self, line: bytes) -> None:
        with suppress(OSError, ValueError):  # it has died or been closed, and the next read says so
            self._process.stdin.write(line)
            self._process.stdin.flush()

    def _receive(self, seconds: float, used: float = 0) -> bytes:
        deadline = time.monotonic() + seconds - used
        while (left := deadline - time.monotonic()) > 0:
            pulse.beat()
            try:
                line = b"" if self._ended else self._lines.get(timeout=min(left, _BEAT_SECONDS))
            except queue.Empty:
                continue
            if line:
                return line
            self._ended = True
            self.close()
            if self._warden.breach == "memory":
                raise ChildOutOfMemory("a confined child ran out of memory", self.stderr)
            if self._warden.breach:
                raise ChildError(
                    f"a confined child went past its limit on {self._warden.breach}", self.stderr
                )
            raise ChildDied(self._status or 0, self.stderr)
        self.close()
        raise ChildTimeout(f"a confined child gave no answer in {seconds:.0f} s", self.stderr)

    def _read_lines(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(self._answer_bytes):
                self._lines.put(line)
        self._lines.put(b"")

    def _read_stderr(self, stream: IO[bytes]) -> None:
        with stream:
            while chunk := os.read(stream.fileno(), limits.CHILD_STDERR_BYTES):
                self._stderr = (self._stderr + chunk)[-limits.CHILD_STDERR_BYTES :]


def run_confined(target: str, argument: object, answer: type[T], jail: Jail) -> T:
    """Call `module:function` once."""
    module, _, function = target.partition(":")
    with Child(module, jail) as child:
        return child.call(function, argument, answer)
