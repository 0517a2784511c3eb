"""Timing whole processes, and printing each figure beside its target."""

import os
import statistics
import subprocess
import tempfile
import time
from typing import NamedTuple

from tests.support import program

ROUNDS = 5
misses = []


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the most that any one process had resident


def timed(*command, statuses=(0,), **options):
    with tempfile.NamedTemporaryFile("r") as memory:
        began = time.perf_counter()
        measured = ["/usr/bin/time", "--quiet", "--format=%M", "--output", memory.name, *map(str, command)]
        done = subprocess.run(measured, capture_output=True, **options)
        seconds = time.perf_counter() - began
        assert done.returncode in statuses, (command, done.stdout[-2000:], done.stderr[-2000:])
        return Cost(seconds, int(memory.read()) * 1024 / 10**6)


def called(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return Cost(time.perf_counter() - began, 0)


def in_turns(*runs, rounds=ROUNDS):
    """Each one's median time and highest memory. They take turns, so that a slow minute hits all alike."""
    costs = zip(*([run() for run in runs] for _ in range(rounds)), strict=True)
    return [
        Cost(statistics.median(c.seconds for c in some), max(c.megabytes for c in some)) for some in costs
    ]


def forget(*paths):
    """Take files out of the page cache."""
    for path in paths:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cached_bytes(*paths):
    command = [program("fincore"), "--bytes", "--noheadings", "--output=RES", *paths]
    return sum(map(int, subprocess.check_output(command).split()))


def report(what, value, *, most=None, least=None, detail=""):
    holds = (most is None or value <= most) and (least is None or value >= least)
    target = f"<= {most:g}" if most is not None else f">= {least:g}" if least is not None else ""
    print(f"{what:<58} {value:>8.3g}  {target:<8} {'' if holds else 'MISSED '}{detail}", flush=True)
    if not holds:
        misses.append(what)


def compare(what, ours, theirs, **target):
    detail = f"{ours.seconds:.3f} s / {theirs.seconds:.3f} s"
    report(what, ours.seconds / theirs.seconds, detail=detail, **target)
