"""Tell a pickle of protocol 0 or 1, which has no magic and can be valid text, from text.

Most letters are opcodes, so a word list can begin like a pickle: `cat`, `dog` imports `at.dog`. A file is
a pickle if an unpickler would get as far as calling something, or would read all of it. Arguments are
skipped and never parsed: `pickletools.genops` gives up on some that the unpicklers accept.
"""

import os
import pickletools
import re
import sys
from collections.abc import Iterator
from typing import BinaryIO

from modelintake.core import limits
from modelintake.formats.layout import over_limit

_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_NAMED_IMPORTS = {"GLOBAL", "INST"}
_IMPORTS = _NAMED_IMPORTS | {"STACK_GLOBAL", "EXT1", "EXT2", "EXT4"}
_CALLS = {"REDUCE", "INST", "OBJ", "NEWOBJ", "NEWOBJ_EX", "BUILD"}
_CONTAINERS = {"EMPTY_TUPLE", "EMPTY_LIST", "EMPTY_DICT", "EMPTY_SET", "TUPLE1", "TUPLE2", "TUPLE3"}
_MODULE_AND_NAME = re.compile(rb"([\w\x80-\xff-]++)[\w\x80-\xff.-]*+\r?\n[\w\x80-\xff.]+.?\n?")


def is_pickle(file: BinaryIO) -> bool:
    """Raises `Refusal` for a file that goes on reading as opcodes past the limit."""
    imports = is_real_module = has_container = False
    protocol = 0
    for opcode, argument in _steps(file):
        if opcode.name in _NAMED_IMPORTS:
            if not (found := _MODULE_AND_NAME.fullmatch(argument)):
                return False
            module = found[1].decode(errors="replace")
            is_real_module |= module in sys.stdlib_module_names or module == "__builtin__"
        imports |= opcode.name in _IMPORTS
        has_container |= opcode.name in _CONTAINERS or pickletools.markobject in opcode.stack_before
        protocol = max(protocol, opcode.proto)
        # Words can pass for a name and a call, but they name no real module and build no arguments.
        if imports and (is_real_module or has_container) and opcode.name in {*_CALLS, "STOP"}:
            return True
        # `MIT.` is a whole pickle of protocol 1, which holds a number.
        if opcode.name == "STOP" and (has_container or not protocol) and _is_at_end(file):
            return True
    return False


def _steps(file: BinaryIO) -> Iterator[tuple[pickletools.OpcodeInfo, bytes]]:
    """Each opcode with its lines, until any unpickler must fail. PyTorch reads on after a `STOP`."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    items = marks = 0  # the most that the stack can hold
    for _ in range(limits.PICKLE_OPCODES):
        if not (opcode := _OPCODES.get(file.read(1))):
            return
        if pickletools.markobject in opcode.stack_before:
            marks -= 1
        elif len(opcode.stack_before) > items:
            return
        else:
            items += len(opcode.stack_after) - len(opcode.stack_before)
            marks += opcode.name == "MARK"
        lines, length = b"", opcode.arg.n if opcode.arg else 0
        if length == pickletools.UP_TO_NEWLINE:
            count, length = 2 if opcode.name in _NAMED_IMPORTS else 1, 0
            lines = b"".join(file.readline(limits.TEXT_BYTES) for _ in range(count))
        elif length in _LENGTH_BYTES:
            length = int.from_bytes(file.read(_LENGTH_BYTES[length]), "little")
        if marks < 0 or file.tell() + length > size:
            return
        file.seek(length, os.SEEK_CUR)
        yield opcode, lines
    raise over_limit("pickle opcodes in a row", limits.PICKLE_OPCODES)


def _is_at_end(file: BinaryIO) -> bool:
    """Apart from the line end that an editor adds."""
    rest = file.read(3)
    file.seek(-len(rest), os.SEEK_CUR)
    return rest in (b"", b"\n", b"\r\n")
