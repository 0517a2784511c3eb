"""What a service says to systemd: its state, its pulse, and journal entries with fields.

See sd_notify(3) and systemd.journal-fields(7). Each message is one datagram on a Unix socket.
"""

import errno
import os
import socket
import struct
import sys
from collections.abc import Mapping
from contextlib import suppress

from modelintake.core.text import printable

JOURNAL_SOCKET = "/run/systemd/journal/socket"
_SEND_SECONDS = 10


def notify(**fields: object) -> None:
    """`notify(READY=1, STATUS="Waiting")`. Does nothing outside systemd."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    # A line break in a stick's label must not become a second field.
    lines = (f"{name.upper()}={printable(str(value))}\n" for name, value in fields.items())
    with suppress(OSError), _datagrams() as sender:  # a status line is never worth an intake
        sender.sendto("".join(lines).encode(), "\0" + address[1:] if address[0] == "@" else address)


def watchdog_interval() -> float | None:
    """The seconds of silence after which systemd kills this process, or None if it is not watching."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    return int(microseconds) / 1e6 or None if ours and microseconds.isdecimal() else None


def journal_connected() -> bool:
    """Whether standard error goes to the journal. The variable alone may have been inherited."""
    try:
        stream = os.fstat(2)
    except OSError:
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


def journal_send(message: str, priority: int, fields: Mapping[str, str]) -> None:
    """Write one entry. Field names are letters, digits and `_`, and are sent in upper case."""
    named = {name.upper(): value for name, value in fields.items()}
    entry = {"SYSLOG_IDENTIFIER": "modelintake", **named, "MESSAGE": message, "PRIORITY": str(priority)}
    try:
        _send_entry(b"".join(_field(name, value) for name, value in entry.items()))
    except OSError:
        with suppress(OSError):
            print(f"<{priority}>{printable(message)}", file=sys.stderr, flush=True)


def _field(name: str, value: str) -> bytes:
    """The form with a length, in which no value can start another field."""
    data = value.encode(errors="backslashreplace")
    return name.encode() + b"\n" + struct.pack("<Q", len(data)) + data + b"\n"


def _send_entry(entry: bytes) -> None:
    with _datagrams() as sender:
        sender.connect(JOURNAL_SOCKET)
        try:
            sender.send(entry)
        except OSError as error:
            if error.errno not in (errno.EMSGSIZE, errno.ENOBUFS):
                raise
            _send_as_file(sender, entry)


def _send_as_file(sender: socket.socket, entry: bytes) -> None:
    """An entry too large for a datagram travels in a sealed memory file."""
    from modelintake.system import libc

    with open(libc.memory_file("entry"), "wb") as file:
        file.write(entry)
        file.flush()
        libc.seal(file.fileno())
        socket.send_fds(sender, [], [file.fileno()])


def _datagrams() -> socket.socket:
    sender = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    sender.settimeout(_SEND_SECONDS)
    return sender
