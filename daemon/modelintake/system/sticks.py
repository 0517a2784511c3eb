"""What udev knows of a USB disk or a disc before it is mounted, and whether it is ours to read."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyudev

from modelintake.core.text import printable

TAG = "modelintake"  # set by 90-modelintake.rules
RUN = Path("/run/modelintake")
KEYS = Path("/etc/modelintake/stick-keys")
FILE_SYSTEMS = ("vfat", "exfat", "ntfs", "ext2", "ext3", "ext4", "iso9660", "udf")
ENCRYPTIONS = {"crypto_LUKS": "LUKS", "BitLocker": "BitLocker"}  # udev's word, and people's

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
_OTHER_BUSES = {"mmcblk": "a card in a built-in slot", "nvme": "a Thunderbolt or PCIe disk"}
# The tables that name the box's own disks, and the column that does. Both have options in the fourth.
_TABLES = {"/etc/fstab": 0, "/etc/crypttab": 1}


class Volume(NamedTuple):
    """A partition, or a whole disk that has none."""

    name: str  # the kernel's: sdb1
    file_system: str  # "" if udev knows none
    label: str
    uuid: str

    @classmethod
    def of(cls, name: str, properties: Callable[[str], str]) -> "Volume":
        """From what udev, or `blkid -o udev`, says of it."""
        escaped = os.fsencode(properties("ID_FS_LABEL_ENC"))
        label = re.sub(rb"\\x([0-9a-f]{2})", lambda match: bytes([int(match[1], 16)]), escaped)
        return cls(name, properties("ID_FS_TYPE"), printable(os.fsdecode(label)), properties("ID_FS_UUID"))

    @property
    def title(self) -> str:
        return self.label or self.name

    @property
    def is_readable(self) -> bool:
        return self.file_system in FILE_SYSTEMS or self.file_system in ENCRYPTIONS


class Stick(NamedTuple):
    """A USB disk, or a disc in a drive."""

    sys_path: str
    insertion: str  # tells a swapped stick from the one before it
    vendor: str
    serial: str
    volumes: tuple[Volume, ...]

    def present(self) -> bool:
        try:
            running = Path(self.sys_path, "device/state").read_text().strip() == "running"
            return running and _insertion(self.sys_path) == self.insertion
        except OSError:
            return False


def disks(context: pyudev.Context) -> list[pyudev.Device]:
    return list(context.list_devices(subsystem="block", tag=TAG, DEVTYPE="disk"))


def describe(disk: pyudev.Device) -> Stick | None:
    """None for an empty drive, and for a disk that is passed over, has gone or is not yet probed."""
    parts = _partitions(disk)
    usb = disk.find_parent("usb", "usb_device")
    # An empty optical drive gives a size all the same.
    loaded = _property(disk, "ID_CDROM_MEDIA") if _is_optical(disk) else usb and _has_size(disk)
    # After a quick swap, udev's records may still be those of the stick before.
    count = _attribute(disk, "diskseq")
    if not loaded or any(_property(device, "MODELINTAKE_INSERTION") != count for device in (disk, *parts)):
        return None
    volumes = [_volume(part) for part in parts if _property(part, "ID_PART_ENTRY_TYPE") not in _STRUCTURAL]
    whole = _volume(disk)
    # A FAT boot sector can pass for a partition table.
    if not volumes or (whole.file_system and not any(volume.file_system for volume in volumes)):
        volumes = [whole]
    try:
        return Stick(disk.sys_path, _insertion(disk.sys_path), *_identity(disk, usb), tuple(volumes))
    except OSError:
        return None


def passed_over(disk: pyudev.Device) -> str | None:
    """Why a removable device is not read whatever it holds, and what to do. None if it is read."""
    if _is_optical(disk):
        return None
    node = disk.device_node
    if disk.find_parent("usb", "usb_device"):
        return (
            None
            if _has_size(disk)
            else f"{node} is locked or empty. Unlock it on its keypad, or put a card in"
        )
    what = next((what for bus, what in _OTHER_BUSES.items() if disk.sys_name.startswith(bus)), "not on USB")
    return f"{node} is {what}, so it is not read. Mount it and run sudo modelintake import PATH"


def offer(stick: Stick, volume: Volume) -> Path:
    """The socket on which `unlock` offers this volume's password to the mount helper."""
    return RUN / "unlock" / f"{stick.insertion}-{volume.name}"


def is_private(folder: Path) -> bool:
    """Whether only root can enter it."""
    facts = folder.stat()
    return facts.st_uid == 0 and not facts.st_mode & 0o077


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
    """The devices that an fstab or a crypttab names, each as the link that udev makes for it.

    A `noauto` line for `/dev/sdb1` or `/dev/cdrom` is about whatever is put there, and names no disk.
    """
    sources = []
    for fields in map(str.split, text.splitlines()):
        if len(fields) > column and not fields[0].startswith("#"):
            source = _unescape(fields[column])
            tag, _, value = source.partition("=")
            if tag in _TAG_FOLDERS:
                value = re.sub(r"[^\w#+\-.:=@\x80-\U0010ffff]", _hex_escape, value.strip("\"'"))
                source = f"/dev/disk/{_TAG_FOLDERS[tag]}/{value}"
            elif tag == "ID":
                source = f"/dev/disk/by-id/{value}"
            if source.startswith("/dev/disk/") or "noauto" not in "".join(fields[3:4]).split(","):
                sources.append(source)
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
    return Volume.of(device.sys_name, lambda name: _property(device, name))


def _insertion(sys_path: str) -> str:
    """The kernel's count of media. Before Linux 5.15 there is none, and a new device or size has to do."""
    if (count := Path(sys_path, "diskseq")).exists():
        return count.read_text().strip()
    return f"{os.stat(sys_path).st_ino}.{Path(sys_path, 'size').read_text().strip()}"


def _identity(disk: pyudev.Device, usb: pyudev.Device | None) -> tuple[str, str]:
    """The vendor and the serial."""
    if usb is None:
        model, serial = (printable(_property(disk, name)) for name in ("ID_MODEL", "ID_SERIAL_SHORT"))
        return model or disk.sys_name, serial
    maker = " ".join(filter(None, (_attribute(usb, "manufacturer"), _attribute(usb, "product"))))
    return maker or f"{_attribute(usb, 'idVendor')}:{_attribute(usb, 'idProduct')}", _attribute(usb, "serial")


def _is_optical(disk: pyudev.Device) -> bool:
    return bool(disk.sys_name.startswith("sr"))


def _has_size(disk: pyudev.Device) -> bool:
    return _attribute(disk, "size") not in ("", "0")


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
