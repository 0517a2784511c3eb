"""What has been done with each dropped file. It holds no name."""

from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from modelintake.core import filenames
from modelintake.service.drop.machine import DropReceipt
from modelintake.system.files import write_durably


class Handled(Struct, omit_defaults=True):
    """The files of one entry, each known by its mark."""

    seen: set[str] = set()  # judged or reported, and not to be taken again
    receipts: dict[str, DropReceipt] = {}  # those that are to be removed
    # While it may still grow: the ledger's last intake before the entry's first.
    grows_since: int | None = None


class Memory:
    """Lasts over a restart, so that a removal is finished, and nothing is judged or said twice."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved = b"{}"
        self._folders: dict[str, dict[str, Handled]] = {}
        # Without it, files are judged and reported again, and that is all.
        with suppress(OSError, msgspec.DecodeError):
            self._saved = path.read_bytes()
            self._folders = msgspec.json.decode(self._saved, type=dict[str, dict[str, Handled]])
        self.is_stale = False  # set by whoever changes a record

    def of(self, folder: Path) -> dict[str, Handled]:
        """By the key of each entry."""
        return self._folders.setdefault(filenames.unicode(str(folder)), {})

    def save(self) -> None:
        if not self.is_stale:
            return
        blank = Handled()
        folders = {
            path: {key: record for key, record in handled.items() if record != blank}
            for path, handled in self._folders.items()
        }
        data = msgspec.json.encode({path: handled for path, handled in folders.items() if handled})
        with suppress(OSError):
            if data != self._saved:
                write_durably(self._path, data, 0o600)
            self._saved, self.is_stale = data, False
