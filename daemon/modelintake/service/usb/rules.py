"""Why a stick or a volume is not read, as a sentence with the next step."""

from modelintake.policy.schema import Usb
from modelintake.system import sticks
from modelintake.system.sticks import Stick, Volume


def objection(rules: Usb, stick: Stick) -> str | None:
    if not rules.enabled:
        return f"Stick {stick.vendor} was not mounted: the policy sets usb.enabled to false"
    if not rules.serials or stick.serial.casefold() in {serial.casefold() for serial in rules.serials}:
        return None
    if not stick.serial:
        return f"Stick {stick.vendor} is not allowed: it has no serial. Use one that is in usb.serials"
    return f"Stick {stick.serial} is not allowed. To allow it, add it to usb.serials in the policy and reload"


def unreadable(volume: Volume) -> str | None:
    formats = "Use FAT32, exFAT, NTFS or ext4"
    if volume.is_readable:
        return None
    if volume.file_system:
        return f"{volume.title} is formatted as {volume.file_system}, which is not mounted here. {formats}"
    return (
        f"{volume.title} has no known file system. {formats}. "
        "If it is a VeraCrypt volume, mount it and run sudo modelintake import PATH"
    )


def locked(volume: Volume, cause: str) -> str:
    kind = sticks.ENCRYPTIONS[volume.file_system]
    return f"{volume.title} is locked ({kind}){cause and ', and '}{cause}"
