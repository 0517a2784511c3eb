"""Sticks: each one that is plugged in is read once, or gets a line that says why not."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import pyudev

from modelintake.core import wording
from modelintake.core.errors import UsageError
from modelintake.core.model import Source
from modelintake.core.results import Result
from modelintake.helpers.mounter import MountError
from modelintake.policy.schema import Usb
from modelintake.service.reporter import Reporter
from modelintake.service.usb.mount import mounted
from modelintake.source.tree import FolderTree
from modelintake.system import sticks
from modelintake.system.sticks import Stick, Volume

_SETTLE_SECONDS = 0.5  # a card reader announces its card first and the card's partitions later
_FORMATS = "Use FAT32, exFAT, NTFS or ext4"


@dataclass
class _Visit:
    """One stick, from plugging in to pulling out."""

    stick: Stick
    since: float
    done: bool = False
    refused_by: Usb | None = None  # so that it gets another look when the policy changes


@dataclass
class _Report:
    """What the status line will say of the sticks that were read in one go."""

    results: list[Result] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


class UsbWatcher:
    def __init__(self) -> None:
        self._context = pyudev.Context()
        self._visits: dict[str, _Visit] = {}

    def start(self, wake: Callable[[], None]) -> None:
        # Events only wake us. Each poll looks at what is really there, so none can be missed.
        monitor = pyudev.Monitor.from_netlink(pyudev.Context())
        monitor.filter_by_tag(sticks.TAG)
        self._observer = pyudev.MonitorObserver(monitor, callback=lambda _: wake(), name="udev")
        self._observer.start()

    def stop(self) -> None:
        self._observer.stop()

    def poll(self, reporter: Reporter) -> float | None:
        report = _Report()
        read: list[Stick] = []
        while waiting := self._look(reporter.policy.usb):
            visit, disk = waiting[0]
            if (pause := visit.since + _SETTLE_SECONDS - time.monotonic()) > 0:
                if not read:
                    return pause
                time.sleep(pause)  # nothing is "safe to remove" while another stick is about to be read
                continue
            visit.done, visit.refused_by = True, None
            if self._receive(reporter, visit, disk, report):
                read.append(visit.stick)
        if read:
            safe = ["Safe to remove"] if any(stick.present() for stick in read) else []
            reporter.conclude(report.results, ". ".join([*dict.fromkeys(report.remarks), *safe]))
            if safe:
                reporter.log.info(safe[0], kind="released")
        return None

    def _look(self, rules: Usb) -> list[tuple[_Visit, pyudev.Device]]:
        """Note what has come and gone, and return the sticks that have yet to be dealt with."""
        self._visits = {key: visit for key, visit in self._visits.items() if visit.stick.present()}
        waiting = []
        for disk in sticks.disks(self._context):
            with suppress(pyudev.DeviceNotFoundError):  # pulled just now
                if (stick := sticks.describe(disk)) and stick.present():
                    visit = self._visits.setdefault(stick.insertion, _Visit(stick, time.monotonic()))
                    if visit.stick != stick:
                        visit.stick, visit.since = stick, time.monotonic()
                    if not visit.done or visit.refused_by not in (None, rules):
                        waiting.append((visit, disk))
        return sorted(waiting, key=lambda pair: pair[0].since)

    def _receive(self, reporter: Reporter, visit: _Visit, disk: pyudev.Device, report: _Report) -> bool:
        """False for one of the box's own disks, which is none of our business."""
        stick, rules = visit.stick, reporter.policy.usb
        about = {"vendor": stick.vendor, "serial": stick.serial}
        if reason := sticks.in_use(disk):
            reporter.log.info(f"Leaving {disk.device_node} alone: {reason}", kind="own-disk", **about)
            return False
        reporter.log.info(f"Stick {stick.vendor}, serial {stick.serial or 'none'}", kind="stick", **about)

        def warn(kind: str, message: str) -> None:
            reporter.log.warning(message, kind=kind, **about)
            report.remarks.append(message)

        if objection := _objection(rules, stick):
            visit.refused_by = rules
            warn("stick-not-allowed", objection)
            return True
        before, empty = len(report.results), []
        for volume in stick.volumes:
            if problem := _unreadable(volume):
                warn("stick-unreadable", problem)
            elif remark := _read(reporter, stick, volume, report, warn):
                empty.append(remark)
        if len(report.results) == before:  # beside a model, an empty partition is not news
            report.remarks += empty[-1:]
        return True


def _read(
    reporter: Reporter, stick: Stick, volume: Volume, report: _Report, warn: Callable[[str, str], None]
) -> str | None:
    """Mount one volume, hand it in and unmount it. Returns what to say if it held no model."""
    name = _name(volume)
    source = Source("usb", f"/dev/{volume.name}", stick.vendor, stick.serial, volume.label)
    try:
        with mounted(stick, volume) as mount:
            if mount.unclean:
                warn("stick-unclean", f"{name} was not ejected, so the files copied last may be missing")
            outcome = reporter.take(FolderTree(mount.path, alive=stick.present, name=name), source)
    except (MountError, UsageError) as error:
        if stick.present():
            advice = "Check it on another computer, or run modelintake doctor"
            warn("stick-unreadable", f"{name} cannot be read: {error}. {advice}")
        else:
            warn("stick-lost", f"{name} was pulled before it was read. Plug it in again")
        return None
    report.results += outcome.results
    report.remarks += [wording.problem(n).rstrip(".") for n in outcome.notices if n.code != "no-model"]
    if outcome.recognised:
        report.remarks.append("Judged before")
    if outcome.results:
        return None
    if not stick.present():
        warn("stick-lost", f"{name} was pulled before it was read. Plug it in again")
        return None
    why = next((item for item in outcome.notices if item.code == "no-model"), None)
    return f"No model on {name}" + (f": {why.message.rstrip('.')}" if why else "")


def _objection(rules: Usb, stick: Stick) -> str | None:
    if not rules.enabled:
        return f"Stick {stick.vendor} was not mounted: the policy sets usb.enabled to false"
    if not rules.serials or stick.serial.casefold() in {serial.casefold() for serial in rules.serials}:
        return None
    if not stick.serial:
        return f"Stick {stick.vendor} is not allowed: it has no serial. Use one that is in usb.serials"
    return f"Stick {stick.serial} is not allowed. To allow it, add it to usb.serials in the policy and reload"


def _unreadable(volume: Volume) -> str | None:
    name = _name(volume)
    if volume.encrypted:
        return f"{name} is encrypted. Unlock and mount it, then run sudo modelintake import PATH"
    if not volume.file_system:
        return f"{name} has no known file system. {_FORMATS}"
    if volume.file_system not in sticks.FILE_SYSTEMS:
        return f"{name} is formatted as {volume.file_system}, which is not mounted here. {_FORMATS}"
    return None


def _name(volume: Volume) -> str:
    return volume.label or volume.name
