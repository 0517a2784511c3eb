"""What it takes to reach a registry. It is read before root is given up."""

import os
import ssl
from pathlib import Path
from typing import NamedTuple

from modelintake.core import limits
from modelintake.core.errors import UsageError
from modelintake.policy.schema import RegistryPolicy
from modelintake.system.files import decode, read_bounded


class RegistryError(Exception):
    """Something could not be done in a registry. Both parts are whole sentences."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.cause, self.fix = cause, fix


class Unreachable(RegistryError):
    """No other request to this registry would fare better."""


class Access(NamedTuple):
    tls: ssl.SSLContext
    login: bytes | None  # USER:PASSWORD


def read_access(rules: RegistryPolicy) -> Access | Unreachable:
    try:
        return Access(_tls(rules), _login(Path(rules.credentials)) if rules.credentials else None)
    except Unreachable as error:
        return error
    except (OSError, UsageError) as error:
        cause = f"{error.filename} cannot be read: {error.strerror}." if isinstance(error, OSError) else error
        return Unreachable(str(cause), "Check the path under `registries` in the policy.")


def _tls(rules: RegistryPolicy) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if rules.ca:
        data = read_bounded(Path(rules.ca), limits.KEY_FILE_BYTES)
        pem = decode(data).encode("ascii", errors="ignore").decode()
        try:
            context.load_verify_locations(cadata=pem if "BEGIN" in pem else data)
        except (ssl.SSLError, ValueError):
            raise Unreachable(f"{rules.ca} holds no certificate.", "Give the CA's, in PEM or DER.") from None
    elif rules.url.startswith("https:"):
        context.load_default_certs()
        # The packages' own OpenSSL does not know where Debian and Red Hat keep these.
        for bundle in filter(os.path.isfile, ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/cert.pem")):
            context.load_verify_locations(bundle)
    return context


def _login(path: Path) -> bytes:
    facts = path.stat()
    if facts.st_mode & 0o077 or facts.st_uid != os.geteuid():
        owner = "root" if os.geteuid() == 0 else "$USER"
        raise Unreachable(
            f"Other users can get at {path}, so it was not used.",
            f"Run `chown {owner} {path}` and `chmod 600 {path}`.",
        )
    lines = [line for line in decode(read_bounded(path, limits.KEY_FILE_BYTES)).splitlines() if line.strip()]
    if len(lines) != 1 or ":" not in lines[0] or lines[0].startswith("{"):
        raise Unreachable(f"{path} is not one line of USER:PASSWORD.", "Write it in that form.")
    return lines[0].encode()
