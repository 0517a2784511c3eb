"""Running a command on a real pseudo-terminal, and reading what a person would see."""

import os
import pty
import re
import subprocess
import termios
from contextlib import suppress

_STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def raw(*command, columns=80, **env):
    """All that the command wrote, escape sequences included."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    inherited = {key: value for key, value in os.environ.items() if key not in ("NO_COLOR", "COLUMNS")}
    env = {**inherited, "TERM": "xterm", **env}
    with (
        subprocess.Popen(list(map(str, command)), stdin=theirs, stdout=theirs, stderr=theirs, env=env),
        open(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        seen = b""
        with suppress(OSError):  # how a terminal ends
            while piece := screen.read(4096):
                seen += piece
    return seen.decode()


def unstyled(written):
    return _STYLE.sub("", written)


def left_on_screen(written):
    """Without the progress bar, which erases its line."""
    lines = []
    for line in written.split("\r\n"):
        if "\x1b[1A" in line:
            lines.pop()
        lines.append(unstyled(line.rpartition("\x1b[2K")[2]).rpartition("\r")[2])
    return "\n".join(lines)
