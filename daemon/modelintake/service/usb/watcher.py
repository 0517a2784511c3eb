"""Sticks and discs: each one that is plugged in is read once, or gets a line that says why not."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import pyudev

from modelintake.core import wording
from modelintake.core.errors import UsageError
from modelintake.core.model import Source
from modelintake.core.results import Result
from modelintake.helpers.programs import MountError
from modelintake.helpers.unlocking import Locked
from modelintake.policy.schema import Usb
from modelintake.service.reporter import Reporter
from modelintake.service.usb import rules
from modelintake.service.usb.mount import mounted
from modelintake.source.tree import FolderTree
from modelintake.system import sticks
from modelintake.system.sticks import Stick, Volume

_SETTLE_SECONDS = 0.5  # a card reader announces its card first and the card's partitions later
_OFFER_SECONDS = 1.0  # between looks for a typed password, while a stick is locked
_SAFE = "Safe to remove"


@dataclass
class _Visit:
    """One stick, from plugging in to pulling out."""

    stick: Stick
    since: float
    done: bool = False
    refused_by: Usb | None = None  # so that it gets another look when the policy changes
    in_use: str | None = None  # why the box itself has it, as of the last look
    locked: dict[Volume, str] = field(default_factory=dict)  # with what to say of each
    offers: set[int] = field(default_factory=set)  # when each password that was tried was offered

    def newly_offered(self) -> dict[Volume, int]:
        """The locked volumes for which `unlock` waits with a password."""
        found = {}
        for volume in self.locked:
            with suppress(OSError):
                found[volume] = sticks.offer(self.stick, volume).stat().st_mtime_ns
        return {volume: when for volume, when in found.items() if when not in self.offers}


@dataclass
class _Report:
    """What the status line will say of the sticks that were read in one go."""

    results: list[Result] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


class UsbWatcher:
    def __init__(self) -> None:
        self._context = pyudev.Context()
        self._visits: dict[str, _Visit] = {}
        self._seen: set[str] | None = None  # the devices at the last look, by their place in sysfs

    def start(self, wake: Callable[[], None]) -> None:
        # Events only wake us. Each poll looks at what is really there, so none can be missed.
        monitor = pyudev.Monitor.from_netlink(pyudev.Context())
        monitor.filter_by_tag(sticks.TAG)
        self._observer = pyudev.MonitorObserver(monitor, callback=lambda _: wake(), name="udev")
        self._observer.start()

    def stop(self) -> None:
        self._observer.stop()

    def poll(self, reporter: Reporter) -> float | None:
        report, read = _Report(), False
        self._mention_others(reporter)
        while waiting := self._look(reporter.policy.usb):
            visit, disk = waiting[0]
            reporter.note("sticks", None)  # nothing is "safe to remove" while a stick is about to be read
            if (pause := visit.since + _SETTLE_SECONDS - time.monotonic()) > 0:
                if not read:
                    return pause
                time.sleep(pause)
                continue
            self._receive(reporter, visit, disk, report)
            read |= not visit.in_use
        if read:
            reporter.conclude(report.results, ". ".join(dict.fromkeys(report.remarks)))
        present = [visit for visit in self._visits.values() if not visit.in_use]
        locked = [line for visit in present for line in visit.locked.values()]
        ready = _SAFE if present else None
        reporter.note("sticks", f"{locked[0]}: {reporter.root.command} unlock" if locked else ready)
        if read and present:
            reporter.log.info(_SAFE, kind="released")
        return _OFFER_SECONDS if locked else None

    def _mention_others(self, reporter: Reporter) -> None:
        """One line for each device that is passed over, which the status line keeps while that holds.

        Those that were there at the start, such as an empty card reader, go only to the journal.
        """
        seen, at_start = {}, self._seen is None
        for disk in sticks.disks(self._context):
            with suppress(pyudev.DeviceNotFoundError):
                seen[disk.sys_path] = why = sticks.passed_over(disk)
                if not why or disk.sys_path in (self._seen or ()):
                    continue
                if reason := sticks.in_use(disk):
                    reporter.log.info(f"Leaving {disk.device_node} alone: {reason}", kind="own-disk")
                elif at_start:
                    reporter.log.info(why, kind="passed-over")
                else:
                    reporter.log.warning(why, kind="passed-over")
                    reporter.note(disk.sys_path, why)
        for place in self._seen or ():
            if not seen.get(place):
                reporter.note(place, None)
        self._seen = set(seen)

    def _look(self, policy: Usb) -> list[tuple[_Visit, pyudev.Device]]:
        """Note what has come and gone, and return the sticks that have yet to be dealt with."""
        self._visits = {key: visit for key, visit in self._visits.items() if visit.stick.present()}
        waiting = []
        for disk in sticks.disks(self._context):
            with suppress(pyudev.DeviceNotFoundError):  # pulled just now
                if (stick := sticks.describe(disk)) and stick.present():
                    visit = self._visits.setdefault(stick.insertion, _Visit(stick, time.monotonic()))
                    visit.in_use = sticks.in_use(disk)
                    if visit.stick != stick:
                        visit.stick, visit.since = stick, time.monotonic()
                    if not visit.done or visit.refused_by not in (None, policy) or visit.newly_offered():
                        waiting.append((visit, disk))
        return sorted(waiting, key=lambda pair: pair[0].since)

    def _receive(self, reporter: Reporter, visit: _Visit, disk: pyudev.Device, report: _Report) -> None:
        stick, offered = visit.stick, visit.newly_offered()
        about = {"vendor": stick.vendor, "serial": stick.serial}
        visit.done, visit.refused_by = True, None
        visit.offers.update(offered.values())
        if visit.in_use:
            reporter.log.info(f"Leaving {disk.device_node} alone: {visit.in_use}", kind="own-disk", **about)
            return
        reporter.log.info(f"Stick {stick.vendor}, serial {stick.serial or 'none'}", kind="stick", **about)

        def warn(kind: str, message: str) -> None:
            reporter.log.warning(message, kind=kind, **about)
            report.remarks.append(message)

        if objection := rules.objection(reporter.policy.usb, stick):
            visit.refused_by, visit.locked = reporter.policy.usb, {}
            warn("stick-not-allowed", objection)
            return
        before, empty = len(report.results), []
        for volume in offered or stick.volumes:
            visit.locked.pop(volume, None)
            try:
                if problem := rules.unreadable(volume):
                    warn("stick-unreadable", problem)
                elif remark := _read(reporter, stick, volume, report, warn):
                    empty.append(remark)
            except Locked as error:
                visit.locked[volume] = line = rules.locked(volume, str(error))
                advice = f"Run sudo modelintake unlock, or put its key in {sticks.KEYS} and plug it in again"
                reporter.log.warning(f"{line}. {advice}", kind="stick-locked", **about)
        if len(report.results) == before:  # beside a model, an empty partition is not news
            report.remarks += empty[-1:]


def _read(
    reporter: Reporter, stick: Stick, volume: Volume, report: _Report, warn: Callable[[str, str], None]
) -> str | None:
    """Mount one volume, hand it in and unmount it. Returns what to say if it held no model. Raises Locked."""
    name = volume.title
    try:
        with mounted(stick, volume) as mount:
            name = mount.label or name
            if mount.unclean:
                warn("stick-unclean", f"{name} was not ejected, so the files copied last may be missing")
            label = mount.label or volume.label
            source = Source("usb", f"/dev/{volume.name}", stick.vendor, stick.serial, label)
            outcome = reporter.take(FolderTree(mount.path, alive=stick.present, name=name), source)
    except (MountError, UsageError) as error:
        if not stick.present():
            warn("stick-lost", f"{name} was pulled before it was read. Plug it in again")
        elif isinstance(error, Locked):
            raise
        else:
            advice = "Run sudo modelintake doctor, or check it on another computer"
            warn("stick-unreadable", f"{name} cannot be read: {error}. {advice}")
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
