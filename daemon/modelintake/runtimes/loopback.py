"""HTTP to a server on this machine: no proxy, no redirect, no name look-up, bounded in time and size."""

import http.client
import ipaddress
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

import msgspec

from modelintake.core import limits, text
from modelintake.runtimes.protocol import Died, Down, NotNow
from modelintake.system import pulse

T = TypeVar("T")

_BEAT_SECONDS = 0.2


class Response(NamedTuple):
    status: int
    body: bytes


class Server:
    def __init__(self, url: str) -> None:
        self.url = url
        self._silent: NotNow | None = (
            None  # remembered, so that a hung server costs one wait, not one a model
        )

    def call(self, method: str, path: str, body: object = None, *, size: int = 0) -> Response:
        """`body` is a file to stream or a value to send as JSON. `size`, in bytes of work, buys more time."""
        if self._silent:
            raise self._silent
        seconds = limits.RUNTIME_SECONDS + size / limits.SLOWEST_DISK_BYTES
        with self._connect() as link:
            try:
                return _within(seconds, link, lambda: self._exchange(link, method, path, body))
            except TimeoutError:
                self._silent = NotNow(
                    f"{self.url} gave no answer in {text.duration(seconds)}.", "Restart it."
                )
                raise self._silent from None
            except (ConnectionError, http.client.IncompleteRead) as error:
                raise Died(f"{self.url} broke off the call ({error}).") from error
            except http.client.HTTPException as error:
                raise self.strange(path, type(error).__name__) from error

    def json(self, method: str, path: str, answer: type[T], body: object = None) -> T:
        reply = self.call(method, path, body)
        if reply.status != 200:
            raise self.strange(path, f"HTTP {reply.status}")
        return self.parse(path, reply.body, answer)

    def parse(self, path: str, data: bytes, answer: type[T]) -> T:
        try:
            return msgspec.json.decode(data, type=answer)
        except (ValueError, RecursionError) as error:
            raise self.strange(path, str(error)) from error

    def strange(self, path: str, what: str) -> NotNow:
        return NotNow(
            f"{self.url} gave an unexpected answer to {path} ({what}).",
            "Read the runtime's log, and check its `url` in the policy.",
        )

    def _connect(self) -> socket.socket:
        # The policy has checked this already, but a URL may also come back out of the ledger.
        try:
            parts = urlsplit(self.url)
            address = (parts.hostname or "", parts.port or 80)
            local = parts.scheme == "http" and ipaddress.ip_address(address[0]).is_loopback
        except ValueError:
            local = False
        if not local:
            raise NotNow(f"{self.url} is not a plain HTTP address on this machine.", "Correct the policy.")
        try:
            link = socket.create_connection(address, timeout=limits.RUNTIME_SECONDS)
        except TimeoutError:
            self._silent = NotNow(f"{self.url} accepts no connection.", "Restart it.")
            raise self._silent from None
        except OSError as error:
            raise Down(f"Nothing answers at {self.url} ({error.strerror}).") from error
        link.settimeout(None)
        return link

    def _exchange(self, link: socket.socket, method: str, path: str, body: object) -> Response:
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, blocksize=limits.MIB)
        connection.sock, connection.auto_open = link, 0
        if isinstance(body, Path):
            with body.open("rb") as file:
                connection.request(method, path, file, {"Content-Length": str(body.stat().st_size)})
        else:
            data = None if body is None else msgspec.json.encode(body)
            connection.request(method, path, data, {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            data = response.read(limits.RUNTIME_REPLY_BYTES + 1)
        if len(data) > limits.RUNTIME_REPLY_BYTES:
            raise self.strange(path, f"more than {text.size(limits.RUNTIME_REPLY_BYTES)}")
        return Response(response.status, data)


def _within(seconds: float, link: socket.socket, work: Callable[[], Response]) -> Response:
    """One deadline for a whole call, which a socket's own time-out is not, and a pulse while it lasts."""
    outcome: list[Response | Exception] = []

    def run() -> None:
        try:
            outcome.append(work())
        except Exception as error:
            outcome.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    deadline = time.monotonic() + seconds
    try:
        while not outcome:
            if time.monotonic() > deadline:
                raise TimeoutError
            pulse.beat()
            thread.join(_BEAT_SECONDS)
    finally:
        with suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]
