"""The outside programs that verify OpenPGP, SSH and minisign signatures."""

import shutil
from pathlib import Path

PROGRAMS = {"openpgp": "gpgv", "ssh": "ssh-keygen", "minisign": "minisign"}
PACKAGES = {"openpgp": "gpgv", "ssh": "openssh-client", "minisign": "minisign"}

# ssh-keygen will not start unless it can look up its own user.
_USER_DATABASE = (Path("/etc/passwd"), Path("/etc/nsswitch.conf"))


def verifier(kind: str) -> Path | None:
    found = shutil.which(PROGRAMS[kind])
    return Path(found) if found else None


def verifiers() -> list[Path]:
    """What a confined child must reach to verify signatures: the installed programs and their files."""
    found = [path for kind in PROGRAMS if (path := verifier(kind))]
    return [*found, *_USER_DATABASE] if verifier("ssh") else found
