"""A throw-away Debian guest under QEMU, with no network card and with USB ports to plug sticks into.

All that there is to know about a guest is in its folder, so one process may start it and others use it.
"""

import base64
import json
import os
import shlex
import socket
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tests.support import program, wait_for

KERNEL_LINE = "root=/dev/vda rw console=ttyS0 mitigations=off cryptomgr.notests no_timer_check loglevel=4"
KVM_SECONDS = 20  # working KVM boots the kernel in one or two


class Done(NamedTuple):
    status: int
    stdout: str
    stderr: str


class Machine:
    def __init__(self, folder):
        """`folder` holds sockets, so its path must be short."""
        self.folder = Path(folder)
        self._qemu = None
        self._channels = {}

    def create(self, image):
        """`image` is from build-guest and is never changed. The guest's writes are kept in its folder."""
        (self.folder / "image").symlink_to(image)
        overlay = ["-f", "qcow2", "-F", "raw", "-b", image / "disk.img", self.folder / "disk.qcow2"]
        subprocess.run([program("qemu-img"), "create", "-q", *overlay], check=True)

    def power_on(self, **sticks):
        """Start to boot, with these images plugged in under these serials."""
        image, here = self.folder / "image", self.folder
        options = [
            *_board(image, _accelerator(image)),
            *("-m", "3G", "-S", "-append", KERNEL_LINE, "-serial", f"file:{here}/console.log"),
            *("-drive", f"file={here}/disk.qcow2,if=virtio,format=qcow2"),
            *("-qmp", f"unix:{here}/monitor,server=on,wait=off"),
            *("-device", "qemu-xhci,id=usb,p2=8,p3=8", "-device", "virtio-serial"),
        ]
        for name, device in ("agent", "virtserialport"), ("terminal", "virtconsole"):
            options += ["-chardev", f"socket,id={name},path={here}/{name},server=on,wait=off"]
            options += ["-device", f"{device},chardev={name},name={name}"]
        with open(here / "qemu.log", "w") as log:
            self._qemu = subprocess.Popen(options, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        for serial, stick in sticks.items():
            self.plug(serial, stick)
        self._control("cont")

    def wait_until_up(self):
        try:
            self.run("systemctl is-system-running --wait", expect=None, seconds=600)
        except (TimeoutError, EOFError) as error:
            raise AssertionError((self.folder / "console.log").read_text(errors="replace")[-4000:]) from error

    def cut_power(self):
        """Whatever the guest's kernel had not yet written is lost."""
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
        else:
            with suppress(EOFError, ConnectionError):
                self._control("quit")
        self._qemu = None
        self.hang_up()

    def hang_up(self):
        """Each socket takes one caller at a time."""
        while self._channels:
            for end in self._channels.popitem()[1]:
                end.close()

    def run(self, script, expect=0, seconds=600):
        """Run a bash script as root."""
        reply = self._call("agent", seconds + 60, script=script, seconds=seconds)
        done = Done(reply["status"], reply["stdout"], reply["stderr"])
        assert expect in (None, done.status), f"{script}\n[{done.status}]\n{done.stdout}{done.stderr}"
        return done

    def run_as(self, user, script, **options):
        """Run a script as after a login: with the kernel's login id, which `runuser` alone leaves unset."""
        login = f'echo "$(id -u {user})" > /proc/self/loginuid; runuser --login {user}'
        return self.run(f"{login} --command {shlex.quote('set -e; ' + script)}", **options)

    def write(self, path, data):
        data = data.encode() if isinstance(data, str) else data
        self._call("agent", 300, path=path, data=base64.b64encode(data).decode())

    def await_label(self, label):
        self.run(f"until test -e /dev/disk/by-label/{label}; do sleep 1; done", seconds=300)

    def plug(self, serial, image, *, ssd=False, disc=False, bytes_per_second=0):
        """The stick is writable, so a guest that wrote to it would change `image`."""
        limits = {"bps-read": bytes_per_second}
        self._control("object-add", **{"qom-type": "throttle-group"}, id=f"pace-{serial}", limits=limits)
        file = {"driver": "raw", "file": {"driver": "file", "filename": str(Path(image).resolve())}}
        node = {"node-name": serial, "throttle-group": f"pace-{serial}"}
        self._control("blockdev-add", driver="throttle", file=file, **node)
        port = {"id": serial, "bus": "usb.0", "serial": serial}
        if ssd or disc:
            self._control("device_add", driver="usb-bot" if disc else "usb-uas", **port)
            self._control(
                "device_add", driver="scsi-cd" if disc else "scsi-hd", bus=f"{serial}.0", drive=serial
            )
            self._control("qom-set", path=serial, property="attached", value=True)
        else:
            self._control("device_add", driver="usb-storage", drive=serial, removable=True, **port)

    def plugged(self):
        devices = self._control("qom-list", path="/machine/peripheral")
        return [item["name"] for item in devices if item["type"].startswith("child<usb-")]

    def bytes_read(self, serial):
        nodes = self._control("query-blockstats")
        return sum(node["stats"]["rd_bytes"] for node in nodes if node.get("node-name") == serial)

    def pull(self, serial):
        self._control("device_del", id=serial)
        wait_for(lambda: "error" not in self._ask("blockdev-del", **{"node-name": serial}))
        wait_for(lambda: "error" not in self._ask("object-del", id=f"pace-{serial}"))

    def _control(self, command, **arguments):
        reply = self._ask(command, **arguments)
        assert "error" not in reply, reply
        return reply["return"]

    def _ask(self, command, **arguments):
        if "monitor" not in self._channels:
            self._call("monitor", 120, execute="qmp_capabilities")
        return self._call("monitor", 120, execute=command, arguments=arguments)

    def _call(self, channel, patience, **request):
        """Both QEMU's monitor and the guest's agent speak lines of JSON."""
        if channel not in self._channels:
            end = socket.socket(socket.AF_UNIX)
            wait_for(lambda: end.connect_ex(str(self.folder / channel)) == 0, 30)
            self._channels[channel] = end, end.makefile("rb")
        end, lines = self._channels[channel]
        request["id"] = uuid.uuid4().hex
        end.settimeout(patience)
        end.sendall(json.dumps(request).encode() + b"\n")
        for line in lines:
            if request["id"].encode() in line:  # any other answers a caller who gave up
                return json.loads(line)
        raise EOFError(f"QEMU has ended: {(self.folder / 'qemu.log').read_text()}")


def _board(image, accelerator):
    # The loaders need AVX2. Emulated, the plainest processor that has it is the quickest.
    processor = "host" if accelerator == "kvm" else "Haswell-v4,check=off"
    return [
        *(program("qemu-system-x86_64"), "-accel", accelerator, "-cpu", processor, "-M", "q35"),
        *("-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"),
        *("-kernel", str(image / "vmlinuz"), "-initrd", str(image / "initrd.img")),
    ]


def _accelerator(image):
    """KVM if it really boots a kernel: nested in another guest, /dev/kvm may open and still not work."""
    assisted = {"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split())
    if assisted and os.access("/dev/kvm", os.R_OK | os.W_OK):
        no_root = ["-m", "512M", "-serial", "stdio", "-append", "console=ttyS0 rdinit=/none panic=-1"]
        with suppress(subprocess.TimeoutExpired):
            command = [*_board(image, "kvm"), *no_root]
            probe = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=KVM_SECONDS
            )
            if b"Unable to mount root" in probe.stdout:
                return "kvm"
    return "tcg"
