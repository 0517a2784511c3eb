"""For `sudo modelintake import`: one small process stays root, and only lists and opens the delivery.

The command itself becomes the service user, and gets read-only descriptors from here. So it can read a
delivery in an admin's private folder, and nothing that parses a delivery is ever root.
"""

import errno
import json
import os
import signal
import socket
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from modelintake.core import limits
from modelintake.source.tree import Entry, FolderTree, Tree
from modelintake.system.privilege import account_to_become
from modelintake.system.root import Root

_LENGTH = struct.Struct("=I")
_REQUEST_BYTES = 8 * limits.FOLDER_DEPTH * limits.NAME_BYTES  # the longest path, every byte escaped
_REPLY_BYTES = 2**32


@contextmanager
def open_tree(path: Path, root: Root | None) -> Iterator[Tree]:
    """The delivery at `path`, still readable after `become_service_user`. Call before any thread starts."""
    tree = FolderTree(path)
    if root is None or account_to_become(root) is None:
        yield tree
        return
    ours, theirs = socket.socketpair()
    if (pid := os.fork()) == 0:
        ours.close()
        _serve(tree, theirs)
    theirs.close()
    try:
        yield _BrokeredTree(tree, ours)
    finally:
        with ours, suppress(OSError):
            ours.shutdown(socket.SHUT_RDWR)  # by now we may not signal it, so this is what ends it
        os.waitpid(pid, 0)


class _BrokeredTree:
    def __init__(self, tree: Tree, channel: socket.socket) -> None:
        self.name = tree.name
        self.above = tree.above
        self.focus = tree.focus
        self._channel = channel
        self._lock = threading.Lock()

    def entries(self, folder: str) -> list[Entry]:
        rows, _ = self._ask("entries", folder)
        return [Entry(*row) for row in rows]

    def open(self, path: str) -> int:
        _, descriptors = self._ask("open", path)
        if not descriptors:  # the kernel drops one that does not fit
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        os.set_inheritable(descriptors[0], False)
        return descriptors[0]

    def alive(self) -> bool:
        with suppress(OSError):
            return bool(self._ask("alive", "")[0])
        return False

    def _ask(self, verb: str, path: str) -> tuple[Any, list[int]]:
        with self._lock:
            _send(self._channel, [verb, path])
            (error, value), descriptors = _receive(self._channel, _REPLY_BYTES, descriptors=1)
        if error:
            raise OSError(error, value)
        return value, descriptors


def _serve(tree: Tree, channel: socket.socket) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command unwinds first, then hangs up
        while True:
            (verb, path), _ = _receive(channel, _REQUEST_BYTES, descriptors=0)
            _answer(tree, channel, verb, path)
    finally:
        os._exit(0)


def _answer(tree: Tree, channel: socket.socket, verb: str, path: str) -> None:
    opened: list[int] = []
    value: object = None
    try:
        if verb == "entries":
            value = tree.entries(path)
        elif verb == "open":
            opened.append(tree.open(path))
        else:
            value = tree.alive()
    except OSError as error:
        _send(channel, [error.errno or errno.EIO, error.strerror])
        return
    _send(channel, [0, value], opened)
    for descriptor in opened:
        os.close(descriptor)


def _send(channel: socket.socket, message: object, descriptors: Sequence[int] = ()) -> None:
    data = json.dumps(message).encode()  # unlike msgspec, this carries names that are not valid Unicode
    socket.send_fds(channel, [_LENGTH.pack(len(data))], descriptors)
    channel.sendall(data)


def _receive(channel: socket.socket, most: int, descriptors: int) -> tuple[Any, list[int]]:
    head, received, _, _ = socket.recv_fds(channel, _LENGTH.size, descriptors)
    if len(head) != _LENGTH.size or (length := _LENGTH.unpack(head)[0]) > most:
        raise OSError(errno.EPIPE, "the process that reads the delivery has gone")
    data = bytearray()
    while len(data) < length:
        if not (chunk := channel.recv(min(length - len(data), limits.MIB))):
            raise OSError(errno.EPIPE, "the process that reads the delivery has gone")
        data += chunk
    return json.loads(data), received
