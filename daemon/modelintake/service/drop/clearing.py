"""Removing dropped files: only those that are durable on the box, and only while they are unchanged."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from modelintake.core import filenames
from modelintake.core.results import Result
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import Part
from modelintake.source.tree import FolderTree
from modelintake.staging.copy import Copy
from modelintake.system.files import write_durably


class Handled(Struct):
    """What has been done with the files of one entry, each known by its mark."""

    seen: set[str] = set()  # judged or reported, and not to be taken again
    spent: set[str] = set()  # those of them that may be removed


class Memory:
    """Lasts over a restart, so that a removal that was cut short is finished, and nothing is said twice."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved = b"{}"
        self.folders: dict[str, dict[str, Handled]] = {}
        # Without it, files are judged and reported again, and that is all.
        with suppress(OSError, msgspec.DecodeError):
            self._saved = path.read_bytes()
            self.folders = msgspec.json.decode(self._saved, type=dict[str, dict[str, Handled]])

    def of(self, folder: Path) -> dict[str, Handled]:
        """By the key of each entry."""
        return self.folders.setdefault(filenames.unicode(str(folder)), {})

    def save(self) -> None:
        folders = {
            path: {k: v for k, v in handled.items() if v.seen} for path, handled in self.folders.items()
        }
        data = msgspec.json.encode({path: handled for path, handled in folders.items() if handled})
        if data != self._saved:
            with suppress(OSError):
                write_durably(self._path, data, 0o600)
                self._saved = data


def removable(
    candidate: Candidate, copies: Sequence[Copy], results: Sequence[Result], safe: Collection[str]
) -> Iterator[Part]:
    """The files of a candidate that has its verdicts. `safe` has the origins of those that are durable."""
    holds = [copy.archive_holds for copy in copies if copy.archive_holds is not None]
    emptied = bool(holds) and all(origin in safe for origins in holds for origin in origins)
    for member in candidate.members.values():
        origin = filenames.unicode(member.file.origin)
        if origin in safe or (emptied and origin == candidate.origin):
            yield from member.file.parts
    yield from candidate.spent
    # A Hub cache whose links became files has everything twice. A blob goes with the file that matches it.
    if not any(item.code == "checksum-mismatch" for result in results for item in result.findings):
        claims = {f.claimed: f.size for copy in copies for f in copy.staged.files if f.origin in safe}
        for folder in candidate.folder.upwards():
            yield from (twin for claim, twin in folder.twins.items() if claims.get(claim) == twin.entry.size)


def remove(tree: FolderTree, parts: Iterable[Part]) -> list[OSError]:
    """A file that has changed since it was listed stays, and so does a folder that is not empty."""
    errors = []
    for part in sorted(parts, reverse=True):  # what is in a folder comes before the folder
        try:
            tree.remove(*part)
        except FileNotFoundError:
            continue
        except OSError as error:
            errors += [error] if part.entry.kind != "folder" else []
    return errors
