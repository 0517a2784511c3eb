"""Where everything lives: under one folder, or in the system's own places."""

import shlex
from pathlib import Path
from typing import NamedTuple


class Root(NamedTuple):
    config: Path
    state: Path
    drop: Path
    is_system: bool

    @classmethod
    def at(cls, folder: str | Path | None) -> "Root":
        if folder is None:
            return cls(
                Path("/etc/modelintake"), Path("/var/lib/modelintake"), Path("/srv/modelintake/drop"), True
            )
        top = Path(folder).resolve()
        return cls(top, top / "state", top / "drop", False)

    @property
    def command(self) -> str:
        """How an admin starts the program for this root."""
        return "sudo modelintake" if self.is_system else f"modelintake --root {shlex.quote(str(self.config))}"

    @property
    def policy(self) -> Path:
        return self.config / "policy.yaml"

    @property
    def trust(self) -> Path:
        return self.config / "trust"

    @property
    def audit_key(self) -> Path:
        """Only root can read it. Its public half lies beside it."""
        return self.config / "audit.key"

    @property
    def metrics(self) -> Path:
        return self.state / "metrics.prom"

    @property
    def models(self) -> Path:
        """Installed trees, which runtimes read."""
        return self.state / "models"

    @property
    def runtimes(self) -> Path:
        """The folders that runtimes are pointed at."""
        return self.state / "runtimes"

    @property
    def published(self) -> Path:
        """What `publish` has pushed, and all that it writes."""
        return self.state / "published"

    @property
    def private(self) -> Path:
        """Mode 0700: the ledger, blobs, quarantine, staging and locks."""
        return self.state / "private"

    @property
    def ledger(self) -> Path:
        return self.private / "ledger.db"

    @property
    def reserve(self) -> Path:
        """Room that is put by, so that a removal can be recorded on a full disk."""
        return self.private / "reserve"

    @property
    def blobs(self) -> Path:
        return self.private / "blobs"

    @property
    def quarantine(self) -> Path:
        return self.private / "quarantine"

    @property
    def staging(self) -> Path:
        return self.private / "staging"
