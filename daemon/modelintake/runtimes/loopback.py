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
from modelintake.core.errors import UsageError
from modelintake.runtimes.protocol import Died, Down, NotNow, Silent
from modelintake.system import patience, pulse
from modelintake.system.files import decode, read_bounded

T = TypeVar("T")

_BEAT_SECONDS = 0.2
_BYTES_ACKED = slice(120, 128)  # in struct tcp_info


class Response(NamedTuple):
    status: int
    body: bytes


class Server:
    """One that stays silent is remembered, so that it costs one wait and not one for each model."""

    def __init__(self, url: str, key_file: str | None = None) -> None:
        self.url, self._key_file = url, key_file
        self._patience = patience.current()
        self._silent: str | None = None
        self._glance = self._patience.glance

    def call(self, method: str, path: str, body: object = None, *, size: int = 0) -> Response:
        """`body` is a file to stream or a value to send as JSON.

        `size`, in bytes of work, buys more time, for as long as the server answers other calls. The time
        starts anew whenever it takes more of a file.
        """
        if why := self._silent or (not self._patience.asks_again and self._patience.silent.get(self.url)):
            raise Silent(why, "Restart it.")
        try:
            if self._glance:
                self._look_for_life(self._glance)
                self._glance = None
            reply = self._call(method, path, body, limits.RUNTIME_SECONDS, size)
        except Down:
            self._patience.silent.pop(self.url, None)
            raise
        if reply.status == 401 and self._key_file:
            raise NotNow(f"{self.url} rejects the API key in {self._key_file}.", "Put its key in that file.")
        if reply.status == 401:
            fix = "Put the key in a file, and name that as the runtime's `api_key_file` in the policy."
            raise NotNow(f"{self.url} wants an API key, and the runtime has no `api_key_file`.", fix)
        return reply

    def _authorization(self) -> dict[str, str]:
        """The file is read for each call, so that a new key needs no reload. Its first key counts."""
        if not self._key_file:
            return {}
        fix = "Put the key in that file, on a line of its own, and let the service user read it."
        try:
            lines = decode(read_bounded(Path(self._key_file), limits.API_KEY_BYTES)).splitlines()
        except (OSError, UsageError) as error:
            raise NotNow(f"The API key in {self._key_file} cannot be read: {error}", fix) from error
        key = next((line for line in map(str.strip, lines) if line and not line.startswith("#")), "")
        if not (key and key.isascii() and key.isprintable()):
            raise NotNow(f"{self._key_file} holds no API key.", fix)
        return {"Authorization": f"Bearer {key}"}

    def _call(self, method: str, path: str, body: object, seconds: float, size: int = 0) -> Response:
        began = time.monotonic()
        with self._connect(seconds) as link:
            exchange = _Exchange(link, lambda: self._exchange(link, method, path, body))
            try:
                self._await(exchange, began, seconds, size, is_upload=isinstance(body, Path))
                return exchange.response()
            except (ConnectionError, http.client.IncompleteRead) as error:
                raise Died(f"{self.url} broke off the call ({error}).") from error
            except http.client.HTTPException as error:
                raise self.strange(path, type(error).__name__) from error
            finally:
                with suppress(OSError):
                    link.shutdown(socket.SHUT_RDWR)

    def _await(self, exchange: "_Exchange", began: float, seconds: float, size: int, is_upload: bool) -> None:
        """One deadline for a whole call, which a socket's own time-out is not, and a pulse while it lasts."""
        advanced = heard = began
        said, allowed = False, seconds + size / limits.SLOWEST_DISK_BYTES
        while not exchange.ends_within(min(_BEAT_SECONDS, seconds)):
            pulse.beat()
            now = time.monotonic()
            if not said and now - began > patience.QUIET_SECONDS:
                said = True
                self._patience.say(f"for {self.url} to {'take the model' if size else 'answer'}")
            if is_upload and exchange.has_advanced():
                advanced = heard = now
                self._patience.silent.pop(self.url, None)
            if now - advanced > allowed:
                raise self._give_up(f"gave no answer in {text.duration(allowed)}")
            if size and now - heard > seconds / 4:
                self._look_for_life(seconds * 3 / 4)
                heard = time.monotonic()
        self._patience.silent.pop(self.url, None)

    def _look_for_life(self, seconds: float) -> None:
        """Any answer will do, and so will a closed door. Raises Silent."""
        try:
            self._call("GET", "/", None, seconds)
        except Silent:
            raise
        except NotNow:
            return

    def _give_up(self, what: str) -> Silent:
        self._silent = self._patience.silent[self.url] = f"{self.url} {what}."
        return Silent(self._silent, "Restart it.")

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

    def _connect(self, seconds: float) -> socket.socket:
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
            link = socket.create_connection(address, timeout=seconds)
        except TimeoutError:
            raise self._give_up("accepts no connection") from None
        except OSError as error:
            raise Down(f"Nothing answers at {self.url} ({error.strerror}).") from error
        link.settimeout(None)
        return link

    def _exchange(self, link: socket.socket, method: str, path: str, body: object) -> Response:
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, blocksize=limits.MIB)
        connection.sock, connection.auto_open = link, 0
        headers = self._authorization()
        if isinstance(body, Path):
            with body.open("rb") as file:
                connection.request(method, path, file, headers | {"Content-Length": str(body.stat().st_size)})
        else:
            data = None if body is None else msgspec.json.encode(body)
            connection.request(method, path, data, headers | {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            data = response.read(limits.RUNTIME_REPLY_BYTES + 1)
        if len(data) > limits.RUNTIME_REPLY_BYTES:
            raise self.strange(path, f"more than {text.size(limits.RUNTIME_REPLY_BYTES)}")
        return Response(response.status, data)


class _Exchange:
    """A call that runs on a thread of its own, and ends when its socket is shut down."""

    def __init__(self, link: socket.socket, work: Callable[[], Response]) -> None:
        self._link, self._unread = link, ""
        self._outcome: list[Response | Exception] = []
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self._thread.start()

    def _run(self, work: Callable[[], Response]) -> None:
        try:
            self._outcome.append(work())
        except Exception as error:
            self._outcome.append(error)

    def ends_within(self, seconds: float) -> bool:
        self._thread.join(seconds)
        return bool(self._outcome)

    def response(self) -> Response:
        if isinstance(self._outcome[0], Exception):
            raise self._outcome[0]
        return self._outcome[0]

    def has_advanced(self) -> bool:
        """Whether the server has read more since this was last asked.

        The buffers between us hold megabytes, so the kernel is asked what still lies at the server's end.
        """
        before, self._unread = self._unread, ""
        with suppress(OSError):
            info = self._link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_ACKED.stop)
            self._unread = info[_BYTES_ACKED].hex()
            ports = [f"{end[1]:04X}" for end in (self._link.getpeername(), self._link.getsockname())]
            for table in ("tcp", "tcp6"):
                with open(f"/proc/self/net/{table}") as rows:
                    ours = (r for r in map(str.split, rows) if [r[1][-4:], r[2][-4:]] == ports)
                    self._unread += "".join(row[4].partition(":")[2] for row in ours)
        return self._unread != before
