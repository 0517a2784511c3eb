"""A throw-away Debian guest under QEMU, with no network card and with USB ports to plug sticks into."""

import base64
import itertools
import json
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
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


class Channel:
    """Lines of JSON over a Unix socket, as both QEMU's monitor and the guest's agent speak them."""

    def __init__(self, path):
        self._socket = socket.socket(socket.AF_UNIX)
        wait_for(lambda: self._socket.connect_ex(str(path)) == 0)
        self._lines = self._socket.makefile("rb")
        self._ids = itertools.count()

    def call(self, patience, **request):
        request["id"] = next(self._ids)
        self._socket.settimeout(patience)
        self._socket.sendall(json.dumps(request).encode() + b"\n")
        for line in self._lines:
            if (reply := json.loads(line)).get("id") == request["id"]:
                return reply
        raise EOFError("QEMU has ended")

    def close(self):
        self._lines.close()
        self._socket.close()


class Machine:
    def __init__(self, image, folder):
        """`image` is from build-guest and is never changed. The guest's writes are kept in `folder`."""
        self.image, self.disk, self.console = image, folder / "disk.qcow2", folder / "console.log"
        self.accelerator = os.environ.get("MODELINTAKE_VM_ACCEL") or _accelerator(image)
        self.read_only_disks = []
        self.plugged = set()
        self._qemu = None
        overlay = ["create", "-q", "-f", "qcow2", "-F", "raw", "-b", image / "disk.img", self.disk]
        subprocess.run([program("qemu-img"), *overlay], check=True)

    def power_on(self):
        self._sockets = Path(tempfile.mkdtemp(prefix="vm-"))  # a socket's path must be short
        options = [
            *_board(self.image, self.accelerator),
            *("-m", "3G", "-smp", os.environ.get("MODELINTAKE_VM_CPUS", "1")),
            *("-append", KERNEL_LINE, "-serial", f"file:{self.console}"),
            *("-drive", f"file={self.disk},if=virtio,format=qcow2"),
            *("-qmp", f"unix:{self._sockets}/monitor,server=on,wait=off"),
            *("-chardev", f"socket,id=agent,path={self._sockets}/agent,server=on,wait=off"),
            *("-device", "virtio-serial", "-device", "virtserialport,chardev=agent,name=agent"),
            *("-device", "qemu-xhci,id=usb,p2=8,p3=8"),
        ]
        for disk in self.read_only_disks:
            options += ["-drive", f"file={disk},if=virtio,format=raw,readonly=on"]
        self._qemu = subprocess.Popen(options, stdin=subprocess.DEVNULL)
        self._monitor = Channel(self._sockets / "monitor")
        self._agent = Channel(self._sockets / "agent")
        self._control("qmp_capabilities")

    def wait_until_up(self):
        try:
            self.run("systemctl is-system-running --wait", expect=None, seconds=600)
        except (TimeoutError, EOFError) as error:
            raise AssertionError(self.console.read_text(errors="replace")[-4000:]) from error

    def cut_power(self):
        """Whatever the guest's kernel had not yet written is lost."""
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
            self._qemu = None
            self.plugged.clear()
            self._monitor.close()
            self._agent.close()
            shutil.rmtree(self._sockets)

    def run(self, script, expect=0, seconds=300):
        """Run a bash script as root."""
        reply = self._agent.call(seconds + 60, script=script, seconds=seconds)
        done = Done(reply["status"], reply["stdout"], reply["stderr"])
        assert expect in (None, done.status), f"{script}\n[{done.status}]\n{done.stdout}{done.stderr}"
        return done

    def run_as(self, user, script, **options):
        return self.run(f"runuser --login {user} --command {shlex.quote('set -e; ' + script)}", **options)

    def write(self, path, data):
        data = data.encode() if isinstance(data, str) else data
        self.run(f": > {path}")
        for start in range(0, len(data), 90_000):  # what fits in one argument
            self.run(f"echo {base64.b64encode(data[start : start + 90_000]).decode()} | base64 -d >> {path}")

    def plug(self, serial, image, *, ssd=False, bytes_per_second=0):
        """The stick is writable, so a guest that wrote to it would change `image`."""
        limits = {"bps-read": bytes_per_second}
        self._control("object-add", **{"qom-type": "throttle-group"}, id=f"pace-{serial}", limits=limits)
        file = {"driver": "raw", "file": {"driver": "file", "filename": str(image)}}
        node = {"node-name": serial, "throttle-group": f"pace-{serial}"}
        self._control("blockdev-add", driver="throttle", file=file, **node)
        port = {"id": serial, "bus": "usb.0", "serial": serial}
        if ssd:
            self._control("device_add", driver="usb-uas", **port)
            self._control("device_add", driver="scsi-hd", bus=f"{serial}.0", drive=serial)
            self._control("qom-set", path=serial, property="attached", value=True)
        else:
            self._control("device_add", driver="usb-storage", drive=serial, removable=True, **port)
        self.plugged.add(serial)

    def pull(self, serial):
        self._control("device_del", id=serial)
        wait_for(lambda: self._attempt("blockdev-del", **{"node-name": serial}))
        wait_for(lambda: self._attempt("object-del", id=f"pace-{serial}"))
        self.plugged.remove(serial)

    def _control(self, command, **arguments):
        reply = self._monitor.call(120, execute=command, arguments=arguments)
        assert "error" not in reply, reply

    def _attempt(self, command, **arguments):
        return "error" not in self._monitor.call(120, execute=command, arguments=arguments)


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
