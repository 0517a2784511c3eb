"""Runs in a confined child, and says what it finds there."""

import os
import time
from pathlib import Path

remembered = []


def remember(word: str) -> list[str]:
    remembered.append(word)
    return remembered


def surroundings(_: None) -> dict:
    descriptors = [number for number in range(1024) if os.path.lexists(f"/proc/self/fd/{number}")]
    environment = Path("/proc/self/environ").read_text()
    return {
        "parent": os.getppid(),
        "descriptors": descriptors,
        "environment": environment,
    }


def read(descriptor: int) -> str:
    return os.read(descriptor, 100).decode()


def leave(status: int) -> None:
    os.write(2, b"last words\n")
    os._exit(status)


def linger(_: None) -> None:
    os.write(3, b"{}\n")  # an answer, on the worker's own channel
    time.sleep(60)
