"""Which dropped files the box can give back, and removing them while they are unchanged."""

from collections.abc import Iterable, Iterator

from modelintake.core import filenames
from modelintake.delivery.bookkeeping import is_bookkeeping
from modelintake.delivery.listing import Part
from modelintake.intake import Taken
from modelintake.service.drop.machine import DropReceipt
from modelintake.source.tree import FolderTree, Tree
from modelintake.store.blobs import BLOBS, QUARANTINE
from modelintake.store.ledger import Ledger


def removable(tree: Tree, taken: Taken) -> Iterator[tuple[Part, tuple[str, ...]]]:
    """The files of a candidate that has its verdicts, each with the SHA-256s that it is kept under."""
    candidate, safe = taken.candidate, taken.safe
    holds = [copy.archive_holds for copy in taken.copies if copy.archive_holds is not None]
    emptied = bool(holds) and all(origin in safe for origins in holds for origin in origins)
    for member in candidate.members.values():
        origin = filenames.unicode(member.file.origin)
        if origin in safe:
            yield from ((part, (safe[origin],)) for part in member.file.parts)
        elif emptied and origin == candidate.origin:
            yield from ((part, tuple(safe.values())) for part in member.file.parts)
    files = [file for copy in taken.copies for file in copy.staged.files if file.origin in safe]
    largest = (safe[max(files, key=lambda file: file.size).origin],) if files else ()
    for part in candidate.spent:
        if sha256 := safe.get(filenames.unicode(part.path)):
            yield part, (sha256,)
        elif is_bookkeeping(tree, part):
            yield part, largest
    # A Hub cache whose links became files has everything twice. A blob goes with the file that matches it.
    if not any(item.code == "checksum-mismatch" for result in taken.results for item in result.findings):
        claimed = {file.claimed: file for file in files}
        for folder in candidate.folder.upwards():
            for digest, twin in folder.twins.items():
                if (file := claimed.get(digest)) and file.size == twin.entry.size:
                    yield twin, (safe[file.origin],)


def is_kept(ledger: Ledger, receipt: DropReceipt) -> bool:
    """False after a `purge` or a `remove`, which leave the dropped file as the only copy."""
    return all(
        ledger.is_kept(BLOBS, sha256) or ledger.is_kept(QUARANTINE, sha256) for sha256 in receipt.needs
    )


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
