"""What udev knows of a USB disk before anything on it is mounted, and whether it is ours to read."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyudev

from modelintake.core.text import printable

TAG = "modelintake"  # set by 90-modelintake.rules
RUN = Path("/run/modelintake")
FILE_SYSTEMS = ("vfat", "exfat", "ntfs", "ext2", "ext3", "ext4")

# Partitions that never hold files: MBR's extended ones, Microsoft's reserved one, and BIOS boot code.
_STRUCTURAL = (
    *("0x5", "0xf", "0x85"),
    *("e3c9e316-0b5c-4db8-817d-f92df00215ae", "21686148-6449-6e6f-744e-656564454649"),
)
_TAG_FOLDERS = {
    "UUID": "by-uuid",
    "LABEL": "by-label",
    "PARTUUID": "by-partuuid",
    "PARTLABEL": "by-partlabel",
}
# The tables that name the box's own disks, and the column that does.
_TABLES = {"/etc/fstab": 0, "/etc/crypttab": 1}


class Volume(NamedTuple):
    """A partition, or a whole disk that has none."""

    name: str  # the kernel's: sdb1
    file_system: str  # "" if udev knows none
    label: str
    encrypted: bool


class Stick(NamedTuple):
    sys_path: str
    insertion: str  # the kernel's count of media, which tells a swapped stick from the one before it
    vendor: str
    serial: str
    volumes: tuple[Volume, ...]

    def present(self) -> bool:
        try:
            return (
                Path(self.sys_path, "diskseq").read_text().strip() == self.insertion
                and Path(self.sys_path, "device/state").read_text().strip() == "running"
            )
        except OSError:
            return False


def disks(context: pyudev.Context) -> list[pyudev.Device]:
    return list(context.list_devices(subsystem="block", tag=TAG, DEVTYPE="disk"))


def describe(disk: pyudev.Device) -> Stick | None:
    """None for an empty card reader, a disk that has gone, or one that udev has yet to look at."""
    parts = _partitions(disk)
    insertion = _attribute(disk, "diskseq")
    usb = disk.find_parent("usb", "usb_device")
    # After a quick swap, udev's records may still be those of the stick before.
    probed = all(_property(device, "MODELINTAKE_INSERTION") == insertion for device in (disk, *parts))
    if usb is None or not probed or _attribute(disk, "size") in ("", "0"):
        return None
    volumes = [_volume(part) for part in parts if _property(part, "ID_PART_ENTRY_TYPE") not in _STRUCTURAL]
    whole = _volume(disk)
    # A FAT boot sector can pass for a partition table.
    if not volumes or (whole.file_system and not any(volume.file_system for volume in volumes)):
        volumes = [whole]
    maker = " ".join(filter(None, (_attribute(usb, "manufacturer"), _attribute(usb, "product"))))
    vendor = maker or f"{_attribute(usb, 'idVendor')}:{_attribute(usb, 'idProduct')}"
    return Stick(disk.sys_path, insertion, vendor, _attribute(usb, "serial"), tuple(volumes))


def in_use(disk: pyudev.Device) -> str | None:
    """Why this disk is the box's own, if it is. One partition in use speaks for the whole disk."""
    mounted, listed = _mounted(), _listed()
    for device in disk, *_partitions(disk):
        names = {device.device_node, _number(device), *_property(device, "DEVLINKS").split()}
        if place := next((mounted[name] for name in names if name in mounted), None):
            return f"it is mounted at {printable(place)}"
        if table := next((listed[name] for name in names if name in listed), None):
            return f"it is listed in {table}"
        with suppress(OSError):
            if os.listdir(Path(device.sys_path, "holders")):
                return "it is part of a RAID, LVM or encrypted volume"
    return None


def table_sources(text: str, column: int) -> list[str]:
    """The devices that an fstab or a crypttab names, each as the link that udev makes for it."""
    sources = []
    for fields in map(str.split, text.splitlines()):
        if len(fields) > column and not fields[0].startswith("#"):
            source = _unescape(fields[column])
            tag, _, value = source.partition("=")
            if tag in _TAG_FOLDERS:
                value = re.sub(r"[^\w#+\-.:=@\x80-\U0010ffff]", _hex_escape, value.strip("\"'"))
                source = f"/dev/disk/{_TAG_FOLDERS[tag]}/{value}"
            sources.append(f"/dev/disk/by-id/{value}" if tag == "ID" else source)
    return sources


def _listed() -> dict[str, str]:
    listed: dict[str, str] = {}
    for table, column in _TABLES.items():
        with suppress(FileNotFoundError, PermissionError):
            listed |= dict.fromkeys(table_sources(os.fsdecode(Path(table).read_bytes()), column), table)
    return listed


def _mounted() -> dict[str, str]:
    """Mount points by device number and by source: btrfs and FUSE make up their own numbers."""
    mounted = {}
    for line in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n")[:-1]:
        fields = line.split(" ")
        place = _unescape(fields[4])
        if not Path(place).is_relative_to(RUN):
            mounted[fields[2]] = mounted[fields[-2]] = place
    return mounted


def _partitions(disk: pyudev.Device) -> list[pyudev.Device]:
    parts = [child for child in disk.children if child.device_type == "partition"]
    return sorted(parts, key=lambda part: int(part.sys_number))


def _volume(device: pyudev.Device) -> Volume:
    escaped = os.fsencode(_property(device, "ID_FS_LABEL_ENC"))
    label = re.sub(rb"\\x([0-9a-f]{2})", lambda match: bytes([int(match[1], 16)]), escaped)
    encrypted = _property(device, "ID_FS_USAGE") == "crypto"
    return Volume(device.sys_name, _property(device, "ID_FS_TYPE"), printable(os.fsdecode(label)), encrypted)


def _property(device: pyudev.Device, name: str) -> str:
    try:
        return str(device.properties.get(name, ""))
    except UnicodeDecodeError:
        return ""


def _attribute(device: pyudev.Device, name: str) -> str:
    return printable(os.fsdecode(device.attributes.get(name) or b"").strip())


def _number(device: pyudev.Device) -> str:
    return f"{os.major(device.device_number)}:{os.minor(device.device_number)}"


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _hex_escape(match: re.Match[str]) -> str:
    return f"\\x{ord(match[0]):02x}"
