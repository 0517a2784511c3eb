"""A journal socket of the test's own, which a command finds in the usual place."""

import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tests.support import missing, program


@contextmanager
def private():
    """Gives a command's prefix, and a list that holds the entries once the block has ended."""
    with tempfile.TemporaryDirectory() as run, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
        hidden = 'mount --bind "$0" /run && exec "$@"'
        prefix = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", hidden, run]
        if subprocess.run([*prefix, "true"], capture_output=True).returncode:
            missing("a mount namespace")
        (address := Path(run, "systemd/journal/socket")).parent.mkdir(parents=True)
        journal.bind(str(address))
        entries = []
        with ThreadPoolExecutor() as pool:
            received = pool.submit(lambda: list(iter(lambda: journal.recv(2**20), b"")))
            try:
                yield prefix, entries
            finally:
                journal.sendto(b"", str(address))
        entries += map(_entry, received.result())


def _entry(data):
    """A field is `NAME=value`, or its name and then a value with a length."""
    entry = {}
    while data:
        line, _, data = data.partition(b"\n")
        name, plain, value = line.partition(b"=")
        if not plain:
            end = 8 + int.from_bytes(data[:8], "little")
            value, data = data[8:end], data[end + 1 :]
        entry[name.decode()] = value.decode()
    return entry
