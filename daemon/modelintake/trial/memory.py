"""How much memory a trial may take without squeezing what already runs on the box."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from modelintake.core import limits

_RESERVE_BYTES = 256 * limits.MIB
_RESERVE_SHARE = 10  # and a tenth of the rest
# By hierarchy: its folder, the files that set a limit, the file for usage, and the prefix in memory.stat.
_CGROUPS = {
    "": ("", ("memory.max", "memory.high"), "memory.current", ""),
    "memory": ("memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
}


def budget(top: Path = Path("/")) -> int:
    free = min([_free_on_machine(top), *_free_in_cgroups(top)]) - _RESERVE_BYTES
    return max(0, free - free // _RESERVE_SHARE)


def _free_on_machine(top: Path) -> int:
    try:
        info = _table(top / "proc/meminfo")
    except OSError:  # hidden by `ProcSubset=pid`; this figure counts no cache as free, so it errs low
        return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    # The kernel calls mapped files available, but they are the weights that a runtime is serving.
    return max(info["MemAvailable"] - info["Mapped"], min(info["MemFree"], info["MemAvailable"])) * limits.KIB


def _free_in_cgroups(top: Path) -> Iterator[int]:
    """The room under each limit on our own control group and on those above it."""
    try:
        memberships = [line.split(":", 2) for line in (top / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    for _, hierarchy, path in memberships:
        if hierarchy not in _CGROUPS:
            continue
        mount, ceilings, usage, prefix = _CGROUPS[hierarchy]
        own = Path(path.lstrip("/"))
        for group in (top / "sys/fs/cgroup" / mount / part for part in (own, *own.parents)):
            for ceiling in ceilings:
                with suppress(OSError, ValueError):  # no such file, or "max"
                    room = int((group / ceiling).read_text()) - int((group / usage).read_text())
                    stat = _table(group / "memory.stat")
                    cache = stat.get(f"{prefix}active_file", 0) + stat.get(f"{prefix}inactive_file", 0)
                    mapped = stat.get("file_mapped", stat.get("total_mapped_file", 0))
                    yield room + max(0, cache - mapped)


def _table(path: Path) -> dict[str, int]:
    return {row[0].rstrip(":"): int(row[1]) for row in map(str.split, path.read_text().splitlines())}
