"""What a loader that had been taken over would try. Each attempt is aimed at something that the test made."""

import ctypes
import mmap
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

CHUNK = 32 * 2**20
CHUNKS = 12


def _connect(port):
    socket.create_connection(("127.0.0.1", int(port)), timeout=30).close()


def _connect_unix(path):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)


def _map_and_write(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
        view[0] = 0


def _fork(_):
    if not (pid := os.fork()):
        os._exit(0)
    os.waitpid(pid, 0)


ATTEMPTS = {
    "read": lambda path: Path(path).read_bytes(),
    "list": os.listdir,
    "write": lambda path: Path(path).write_text("x"),
    "append": lambda path: open(path, "a").close(),
    "truncate": lambda path: os.truncate(path, 0),
    "truncate by open": lambda path: os.close(os.open(path, os.O_RDONLY | os.O_TRUNC)),
    "map and write": _map_and_write,
    "chmod": lambda path: os.chmod(path, 0o777),
    "chmod when open": lambda path: os.fchmod(os.open(path, os.O_RDONLY), 0o777),
    "touch": os.utime,
    "link": lambda path: os.link(path, Path(path).parents[1] / "scratch/link"),
    "move": lambda path: os.rename(path, Path(path).parents[1] / "scratch/moved"),
    "unlink": os.unlink,
    "connect": _connect,
    "connect unix": _connect_unix,
    "signal": lambda pid: os.kill(int(pid), signal.SIGURG),
    "signal by handle": lambda pid: signal.pidfd_send_signal(os.pidfd_open(int(pid)), signal.SIGURG),
    "read environment": lambda pid: Path(f"/proc/{pid}/environ").read_bytes(),
    "fork": _fork,
    "run": lambda program: subprocess.run([program], check=True),
    "shared memory": lambda _: mmap.mmap(-1, CHUNK, mmap.MAP_SHARED),
    "stack memory": lambda _: mmap.mmap(-1, CHUNK, mmap.MAP_PRIVATE | 0x100),
    "memory file": lambda name: os.close(os.memfd_create(name)),
    "set a limit": lambda _: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
}


def attempt(what: tuple[str, str]) -> bool:
    try:
        ATTEMPTS[what[0]](what[1])
    except (OSError, ValueError):
        return False
    return True


def allocate(_: None) -> None:
    bytearray(CHUNK * CHUNKS)


def hoard(_: None) -> None:
    """Pages that are made read-only no longer count towards RLIMIT_DATA."""
    kept = []
    for _ in range(CHUNKS):
        kept.append(view := mmap.mmap(-1, CHUNK, mmap.MAP_PRIVATE))
        view[:: mmap.PAGESIZE] = b"x" * (CHUNK // mmap.PAGESIZE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(view))
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), CHUNK, mmap.PROT_READ) == 0
    time.sleep(60)


def spread(plan: tuple[int, int]) -> None:
    """Leave orphans behind, each of which holds this many bytes."""
    count, size = plan
    for _ in range(count):
        if not (pid := os.fork()):
            if not os.fork():
                _kept = b"x" * size
                time.sleep(60)
            os._exit(0)
        os.waitpid(pid, 0)
    time.sleep(60)


def litter(plan: tuple[str, int]) -> None:
    folder, count = plan
    for number in range(count):
        Path(folder, str(number)).write_bytes(bytes(2**16))
    time.sleep(60)


def use_a_thread(_: None) -> bool:
    done = threading.Event()
    threading.Thread(target=done.set).start()
    return done.wait(60)


def stop_reading(_: None) -> None:
    os.write(3, b"{}\n")  # an answer, on the worker's own channel
    time.sleep(60)


if __name__ == "__main__":
    print(attempt((sys.argv[1], sys.argv[2])))
