"""A guest to try things in by hand. Usage, as root: python -m tests.vm --help"""

import os
import select
import shutil
import socket
import sys
import tempfile
import termios
import tty
from pathlib import Path

import click

from tests.vm import images, rig
from tests.vm.machine import Machine

_EXISTING = click.Path(exists=True, path_type=Path)


@click.group()
@click.option("--folder", type=Path, default=Path(tempfile.gettempdir(), "modelintake-vm"), show_default=True)
@click.pass_context
def main(context, folder):
    """A Debian 12 guest with no network card. It runs until `down`."""
    context.obj = Machine(folder.resolve())


@main.command()
@click.option("--loaders", is_flag=True, help="Install the loaders' package too.")
@click.option("--bare", is_flag=True, help="Install nothing.")
@click.pass_obj
def up(machine, loaders, bare):
    """Boot a new guest, build the packages and install them."""
    if machine.folder.exists():
        raise click.ClickException(f"{machine.folder} exists. Run `down` first, or give another --folder.")
    machine.folder.mkdir()
    machine.create(rig.guest_image())
    machine.power_on()
    stick = None if bare else rig.installer_stick(machine.folder, loaders=loaders)
    machine.wait_until_up()
    if stick:
        click.echo(rig.install(machine, stick).stdout, nl=False)


@main.command()
@click.argument("script")
@click.pass_obj
def run(machine, script):
    """Run a bash script as the user `admin`, who may use sudo."""
    done = machine.run_as("admin", script, expect=None, seconds=1500)
    click.echo(done.stdout, nl=False)
    click.echo(done.stderr, nl=False, err=True)
    sys.exit(done.status)


@main.command()
@click.pass_obj
def shell(machine):
    """A terminal as `admin`. Ctrl-] leaves it."""
    getty = "agetty --autologin admin --noclear hvc0 xterm"
    machine.run(f"systemctl -q is-active terminal || systemd-run -q -u terminal -p Restart=always {getty}")
    machine.hang_up()
    saved = termios.tcgetattr(0)
    with socket.socket(socket.AF_UNIX) as guest:
        guest.connect(str(machine.folder / "terminal"))
        guest.sendall(b"\r")
        tty.setraw(0)
        try:
            while True:
                source = select.select([0, guest.fileno()], [], [])[0][0]
                data = os.read(source, 4096)
                if not data or (source == 0 and b"\x1d" in data):
                    break
                os.write(guest.fileno() if source == 0 else 1, data)
        finally:
            termios.tcsetattr(0, termios.TCSADRAIN, saved)


@main.command()
@click.argument("content", type=_EXISTING)
@click.option("--serial", default="STICK1", show_default=True)
@click.option("--label", default="MODELS", show_default=True)
@click.option("--as", "file_system", type=click.Choice(["fat32", "exfat", "ntfs", "ext4"]), default="exfat")
@click.pass_obj
def plug(machine, content, serial, label, file_system):
    """Plug in a stick that holds what the folder CONTENT holds, or the disk image CONTENT."""
    if content.is_dir():
        mib = sum(path.lstat().st_size for path in content.rglob("*")) * 12 // 10 // images.MIB + 64
        content = images.volume(machine.folder / f"{serial}.img", file_system, content, label=label, mib=mib)
    machine.plug(serial, content)


@main.command()
@click.option("--serial", default="STICK1", show_default=True)
@click.pass_obj
def pull(machine, serial):
    """Pull a stick out."""
    machine.pull(serial)


@main.command()
@click.argument("file", type=_EXISTING)
@click.argument("path")
@click.pass_obj
def put(machine, file, path):
    """Copy a small FILE to PATH in the guest."""
    machine.write(path, file.read_bytes())


@main.command()
@click.pass_obj
def down(machine):
    """Stop the guest and delete its folder."""
    if not (machine.folder / "disk.qcow2").exists():
        raise click.ClickException(f"There is no guest in {machine.folder}.")
    machine.cut_power()
    shutil.rmtree(machine.folder, ignore_errors=True)  # QEMU removes its sockets meanwhile


if __name__ == "__main__":
    main()
