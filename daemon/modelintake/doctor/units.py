"""On an installed box: the systemd units, the udev rule, and the programs that mount a stick."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from modelintake.core import text
from modelintake.doctor.check import Check, ok, problem, warning
from modelintake.system.sticks import KEYS, is_private

_SERVICE, _TIMER, _VERIFY = "modelintake.service", "modelintake-verify.timer", "modelintake-verify.service"
_WITHOUT = {
    _SERVICE: "nothing is taken from sticks or drop folders",
    "modelintake-mount.socket": "no stick can be mounted",
    "modelintake-handover.service": "what users drop may be neither read nor removed",
    _TIMER: "the store is not checked each week",
}
_RULE = "90-modelintake.rules"
# The programs that some distributions lack, and what is lost without each.
_FOR_STICKS = {
    "ntfs-3g": "NTFS sticks cannot be read",
    "bindfs": "ext4 sticks cannot be read",
    "cryptsetup": "LUKS and BitLocker sticks cannot be unlocked",
}
_REINSTALL = "Install the package again."


def units() -> list[Check]:
    if not os.path.isdir("/run/systemd/system"):
        return [problem("units", "systemd is not running.", "Start the daemon with `modelintake run`.")]
    return list(_faults()) or [ok("units", f"{text.some(_WITHOUT)} are active")]


def sticks() -> list[Check]:
    faults = [
        warning("usb", f"{program} is missing, so {loss}.", f"Install {program}, if you need them.")
        for program, loss in _FOR_STICKS.items()
        if not shutil.which(program, path="/usr/sbin:/usr/bin:/sbin:/bin")
    ]
    own = Path("/etc/udev/rules.d", _RULE)
    if own.exists() and not own.stat().st_size:
        faults.append(problem("usb", "The udev rule is masked, so no stick is seen.", f"sudo rm {own}"))
    elif not own.exists() and not Path("/lib/udev/rules.d", _RULE).exists():
        faults.append(problem("usb", "The udev rule is missing, so no stick is seen.", _REINSTALL))
    if KEYS.exists() and not is_private(KEYS):
        message = f"{KEYS} is open to other users, so its keys are not used."
        faults.append(problem("usb", message, f"sudo chown root {KEYS} && sudo chmod 700 {KEYS}"))
    return faults or [ok("usb", f"the udev rule, {text.some(_FOR_STICKS)} are installed")]


def _faults() -> Iterator[Check]:
    for unit, consequence in _WITHOUT.items():
        state, report = _state(unit), warning if unit == _TIMER else problem
        if state["LoadState"] == "masked":
            yield report("units", f"{unit} is masked, so {consequence}.", f"sudo systemctl unmask {unit}")
        elif state["LoadState"] != "loaded":
            yield report("units", f"{unit} is not installed, so {consequence}.", _REINSTALL)
        elif state["ActiveState"] not in ("active", "reloading"):
            fix = f"See `sudo journalctl -u {unit}`, then run `sudo systemctl start {unit}`."
            yield report("units", f"{unit} is {state['ActiveState']}, so {consequence}.", fix)
        if state["UnitFileState"] == "disabled":
            yield warning("units", f"{unit} will not start at boot.", f"sudo systemctl enable {unit}")
    if _state(_VERIFY)["ActiveState"] == "failed":
        fix = f"Run `sudo modelintake verify`. Once all is well: `sudo systemctl reset-failed {_VERIFY}`"
        yield problem("units", "The last weekly check of the store failed.", fix)


def _state(unit: str) -> dict[str, str]:
    query = ["systemctl", "show", "--property=LoadState,ActiveState,UnitFileState", "--all", unit]
    lines = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    return dict(line.split("=", 1) for line in lines)
