"""The inside of a confined child: confine first, then import one module and answer calls to it.

Each message is one line of JSON. `child.py` is the other end.
"""

import importlib
import os
import sys
import traceback
from typing import BinaryIO, get_type_hints

import msgspec
from msgspec import Raw, Struct

from modelintake.core.errors import Failure, Refusal
from modelintake.core.findings import Finding
from modelintake.core.text import printable

NUMBER = "=i"  # how the fork server sends a child's id, and later its exit status


class ForkOrder(Struct):
    """To the fork server. With no `numbers` it only imports the module."""

    module: str
    numbers: list[int]  # what the child is to call the descriptors that come with the order


class Setup(Struct):
    module: str
    read: list[str]
    write: list[str]
    programs: list[str]
    memory: int
    file_size: int


class Call(Struct):
    function: str
    argument: Raw


class Reply(Struct):
    value: Raw = Raw(b"null")
    finding: Finding | None = None  # of a Refusal or a Failure
    out_of_memory: bool = False
    error: str | None = None
    question: str | None = None  # the call goes on once the parent has answered this


class _Parent:
    channel: BinaryIO


def _confine(setup: Setup) -> str | None:
    """None once confined, else the reason why not."""
    if sys.platform != "linux":
        return "confinement needs Linux"
    from modelintake.system import sandbox

    sandbox.limit(setup.memory, setup.file_size)
    try:
        sandbox.confine(setup.read, setup.write, setup.programs)
    except sandbox.Unavailable as error:
        return str(error)
    return None


def _answer(module: str, call: Call) -> Reply:
    try:
        function = getattr(sys.modules[module], call.function)
        argument_type = next(iter(get_type_hints(function).values()))
        value = function(msgspec.json.decode(call.argument, type=argument_type))
        return Reply(Raw(msgspec.json.encode(value)))
    except (Refusal, Failure) as error:
        return Reply(finding=error.finding)
    except MemoryError:
        return Reply(out_of_memory=True)
    except Exception as error:
        traceback.print_exc()
        return Reply(error=printable(f"{type(error).__name__}: {error}"))


def _send(channel: BinaryIO, message: object) -> None:
    channel.write(msgspec.json.encode(message) + b"\n")
    channel.flush()


def ask(question: str) -> str:
    """In the middle of a call, put a question to the `server` that the parent gave with it."""
    _send(_Parent.channel, Reply(question=question))
    return msgspec.json.decode(sys.stdin.buffer.readline(), type=str)


def main() -> None:
    # Native libraries print to standard output, so the answers take a descriptor of their own.
    # It stays open to the very end, because a child is killed once it closes, and may have more to say.
    with open(os.dup(1), "wb", closefd=False) as channel:
        os.dup2(2, 1)
        _Parent.channel = channel
        setup = msgspec.json.decode(sys.stdin.buffer.readline(), type=Setup)
        _send(channel, _confine(setup))
        importlib.import_module(setup.module)
        for line in sys.stdin.buffer:
            _send(channel, _answer(setup.module, msgspec.json.decode(line, type=Call)))


if __name__ == "__main__":
    main()
