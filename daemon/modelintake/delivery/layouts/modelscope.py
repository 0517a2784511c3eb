"""ModelScope's cache: `owner--name/snapshots/REVISION`, and before version 1.38 `owner/na___me`."""

import re

from modelintake.core import limits, revisions
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import Folder, Listing

_REPO = re.compile(r"(?!(?:models|datasets|spaces)--)([\w.-]+?)--([\w.-]+)")
_DOT = re.compile(r"(?<=[A-Za-z0-9])___(?=[A-Za-z0-9])")


def find(folder: Folder, listing: Listing) -> list[Candidate]:
    """Names the folder after its repository, for the layouts that follow."""
    record = folder.files.get(".mdl")
    if folder.repo or not folder.files:
        return []
    *above, owner, name = listing.place(folder, 5)
    if owner == "snapshots" and (repo := _REPO.fullmatch(above[-1])):
        folder.repo = repo[1], repo[2]
        folder.revisions = revisions.usable(name, [name])
        return []
    model = _DOT.sub(".", name)
    in_cache = above[-2:] == ["modelscope", "hub"] or above[-3:] == ["modelscope", "hub", "models"]
    # `--local_dir` leaves this record too, in any folder. It is a pickle, so it is only searched.
    recorded = record and f"{owner}/{model}".encode(errors="replace") in listing.peek(record, limits.KIB)
    if owner and (in_cache or recorded or (model != name and above[-1] in ("models", "hub"))):
        folder.repo = owner, model
    elif model != name and record:
        folder.repo = None, model
    return []
