"""The inside of the fork server: it imports the parsers once, and each child is a fork of it.

It is started by exec, has one thread, and is told only the names of modules and the numbers of descriptors,
which it never reads. So a fork holds no secret and nothing of any delivery. `processes.py` is the other end.
"""

import fcntl
import gc
import importlib
import os
import select
import signal
import socket
import struct
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NoReturn

import msgspec

from modelintake.system import worker
from modelintake.system.worker import ForkOrder

_IDLE_SECONDS = 5
_ORDER_BYTES = 2**16
_DESCRIPTORS = 253  # the most that Linux passes in one message


class _Server:
    def __init__(self, orders: socket.socket) -> None:
        self._orders = orders
        self._wanted: list[str] = []  # modules to import when there is nothing else to do
        self._children: dict[int, int] = {}  # process ids, by the descriptor that each is held with
        self._watched = select.poll()
        self._watched.register(orders, select.POLLIN)
        self._is_open = True

    def run(self) -> None:
        """Until no more orders can come and the last child has ended."""
        while self._is_open or self._children:
            events = self._watched.poll(0 if self._wanted else 1000 * _IDLE_SECONDS)
            for descriptor, _ in events:
                if descriptor in self._children:
                    self._end(descriptor)
                else:
                    self._take_order()
            if not events and self._wanted:
                _load(self._wanted.pop(0))
            elif not events and not self._children:
                # An order that was sent before this is still served. A later one fails, and is sent anew.
                self._orders.shutdown(socket.SHUT_RD)

    def _take_order(self) -> None:
        message, descriptors, _, _ = socket.recv_fds(self._orders, _ORDER_BYTES, _DESCRIPTORS)
        if not message:
            self._watched.unregister(self._orders)
            self._is_open, self._wanted = False, []
            return
        order = msgspec.json.decode(message, type=ForkOrder)
        if not order.numbers:
            self._wanted.append(order.module)
            return
        _load(order.module)
        if len(descriptors) == 1 + len(order.numbers):  # the kernel drops those that do not fit
            with suppress(OSError):  # no room for a process; the leash closes, which says so
                self._fork(descriptors[0], descriptors[1:], order.numbers)
        for descriptor in descriptors:
            if descriptor not in self._children:
                os.close(descriptor)

    def _fork(self, leash: int, descriptors: Sequence[int], numbers: Sequence[int]) -> None:
        gc.freeze()  # or each child's collector would copy every page
        if (pid := os.fork()) == 0:
            _become_child(descriptors, numbers)
        self._children[leash] = pid
        self._watched.register(leash, select.POLLIN)
        _tell(leash, pid)

    def _end(self, leash: int) -> None:
        """A child is reaped only now, so that its id is its own for as long as it is held."""
        pid = self._children.pop(leash)
        self._watched.unregister(leash)
        os.kill(pid, signal.SIGKILL)  # it may not yet have a group
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        _tell(leash, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os.close(leash)


def _tell(leash: int, number: int) -> None:
    with suppress(OSError):  # nobody holds the other end any more
        os.write(leash, struct.pack(worker.NUMBER, number))


@cache
def _load(module: str) -> None:
    """Import it and call its `warm_up`, if it has one: that does what every fork would do for itself."""
    with suppress(Exception):  # the child meets the same fault, and reports it
        if warm_up := getattr(importlib.import_module(module), "warm_up", None):
            warm_up()


def _become_child(descriptors: Sequence[int], numbers: Sequence[int]) -> NoReturn:
    """Keep the descriptors under these numbers, close every other, and go on as a new worker would."""
    status = 1
    try:
        os.setsid()
        above = max(numbers) + 1
        moved = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, above) for descriptor in descriptors]
        for descriptor, number in zip(moved, numbers, strict=True):
            os.dup2(descriptor, number)
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))).difference(numbers):
            with suppress(OSError):  # the listing's own
                os.close(descriptor)
        gc.enable()
        worker.main()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # never unwind into the server's frames


def main() -> None:
    gc.disable()
    for module in ("modelintake.system.sandbox", "pyseccomp"):
        _load(module)
    _Server(socket.socket(fileno=os.dup(0))).run()
    os._exit(0)
