"""A folder from `hf download --local-dir`, which keeps its records in `.cache/huggingface`."""

from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import File, Folder, Listing


def find(folder: Folder, listing: Listing) -> list[Candidate]:
    """Moves the records out of the way, and marks the files that were downloaded."""
    records = folder.folder(".cache/huggingface")
    if not records or not records.parent or "download" not in records.folders:
        return []
    # A copied home folder has its Hub cache, and its token, in a folder of the same name.
    ours: dict[str, Folder] = {
        name: records.folders.pop(name) for name in ("download", "trees") if name in records.folders
    }
    marks: dict[str, File] = {
        name: records.files.pop(name) for name in (".gitignore", "CACHEDIR.TAG") if name in records.files
    }
    if lock := records.files.pop(".gitignore.lock", None):
        marks[lock.name] = lock
    folder.records = Folder(records.name, records.path, None, marks, ours)
    for record in ours["download"].below():
        path = ours["download"].relative(record.origin)
        if path.endswith(".metadata") and (file := folder.file(path.removesuffix(".metadata"))):
            file.listed = True
    for record in folder.records.below():
        record.taken = True
    return []
