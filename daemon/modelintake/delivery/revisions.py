"""The commit and the tags that a model was downloaded or cloned at. They are the delivery's claim."""

import re
from contextlib import suppress

from modelintake.core import filenames, limits, revisions
from modelintake.core.model import Role
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import File, Folder, Listing, Part

_PACKED = re.compile(r"^(\w+) (refs/\S+)\s*?(?:\n\^(\w+))?\s*?$", re.MULTILINE)


def of(candidate: Candidate, listing: Listing) -> tuple[str, ...]:
    """None unless the model lies at the top of one revision of a repository."""
    folder = candidate.folder
    files = [member.file for member in candidate.members.values() if member.role is Role.CONTENT]
    if folder.revisions:  # of a cache, where quantisations may come from other snapshots
        is_whole = not folder.path or all(file.origin.startswith(f"{folder.path}/") for file in files)
        return folder.revisions if is_whole else ()
    if folder.records:
        paths = (f"download/{folder.relative(file.origin)}.metadata" for file in files)
        records = filter(None, map(folder.records.file, paths))
        commits = {first_word(listing.peek(record, limits.KIB)) for record in records}
        return revisions.usable(commits.pop()) if len(commits) == 1 else ()
    return _of_clone(folder, listing) if folder.is_clone else ()


def first_word(data: bytes) -> str:
    return next(iter(data.decode("utf-8-sig", errors="replace").split()), "")


def _of_clone(folder: Folder, listing: Listing) -> tuple[str, ...]:
    """Of `.git`, only `HEAD` and the refs are read. A clone has its tags in `packed-refs`."""

    def read(path: str) -> bytes:
        path = filenames.join(folder.path, f".git/{path}")
        parent, _, name = path.rpartition("/")
        with suppress(OSError):
            for entry in listing.tree.entries(parent):
                if (entry.name, entry.kind, entry.links) == (name, "file", 1):
                    return listing.peek(File(name, path, (Part(path, entry),)), limits.MANIFEST_BYTES)
        return b""

    packed = _PACKED.findall(read("packed-refs").decode(errors="replace"))
    refs = {ref: peeled or target for target, ref, peeled in packed}
    head = read("HEAD")
    commit, tags = first_word(head), []
    if head.startswith(b"ref: refs/heads/"):
        branch = first_word(head.removeprefix(b"ref: refs/heads/"))
        loose = read(f"refs/heads/{branch}") if branch == "main" or revisions.usable(None, [branch]) else b""
        commit, tags = first_word(loose) or refs.get(f"refs/heads/{branch}", ""), [branch]
    if not revisions.is_commit(commit):
        return ()
    tags += [ref[len("refs/tags/") :] for ref in refs if ref.startswith("refs/tags/") and refs[ref] == commit]
    return revisions.usable(commit, tags)
