"""One repository is one model: a program asks for it by one name, and finds weights in its sub-folders."""

from collections import defaultdict

from msgspec.structs import replace

from modelintake.core import filenames, kinds, limits
from modelintake.core.evidence import PACKAGE_FILE
from modelintake.core.model import FormerModel
from modelintake.delivery import companions, data_files, identify
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.layouts import safetensors
from modelintake.delivery.listing import Folder, Listing
from modelintake.delivery.revisions import first_word


def joined(candidates: list[Candidate], listing: Listing) -> list[Candidate]:
    """The safetensors models of a delivery, with those of each repository made into one."""
    groups = defaultdict(list)
    for candidate in candidates:
        groups[_repository(candidate, listing)].append(candidate)
    found = groups.pop(None, [])
    for top, parts in groups.items():
        assert top
        found += [_whole(top, parts, listing)] if _is_one(top, parts, listing) else parts
    return found


def _repository(candidate: Candidate, listing: Listing) -> Folder | None:
    """The top of the repository that this model came in."""
    weights = [m.file for m in candidate.members.values() if m.file.kind in kinds.WEIGHTS]
    is_listed = all(file.listed for file in weights)
    for folder in candidate.folder.upwards():
        if folder.repo or (is_listed and (folder.records or PACKAGE_FILE in folder.files)):
            return folder
        if folder.is_clone:  # the Hub keeps weights in git-LFS, and anybody may keep their own folders in git
            rules = folder.files.get(".gitattributes")
            return folder if rules and b"filter=lfs" in listing.peek(rules) else None
    return None


def _is_one(top: Folder, parts: list[Candidate], listing: Listing) -> bool:
    at_top = [part for part in parts if part.folder is top]
    if len(at_top) == len(parts):
        return False  # one model already, or variants of one
    if not at_top and any(identify.is_refused(file) and not file.taken for file in top.files.values()):
        return False  # its main weights are refused
    if listing.tree.focus and not f"{top.path}/".startswith(f"{listing.tree.focus}/"):
        return False  # only a part of it was asked for
    downloads = top.records.below() if top.records else ()
    records = [record for record in downloads if record.name.endswith(".safetensors.metadata")]
    # Several repositories may have been downloaded into one folder.
    return len({first_word(listing.peek(record, limits.KIB)) for record in records}) <= 1


def _whole(top: Folder, parts: list[Candidate], listing: Listing) -> Candidate:
    whole = Candidate(safetensors.folder_name(top, listing), top.path, top)
    for part in parts:
        _adopt(whole, part, "/".join(map(filenames.clean, top.relative(part.folder.path).split("/"))))
    homes = {folder for part in parts for folder in part.folder.upwards()}
    for folder in top.walk():
        if folder in homes:
            companions.add_files(whole, folder, listing, is_part=folder is not top)
        elif folder.parent in homes and not any(file.taken for file in folder.below()):
            companions.add_annexes(whole, folder, listing)
    data_files.add(whole, listing)
    return whole


def _adopt(whole: Candidate, part: Candidate, inside: str) -> None:
    """Release a3dfdd8 took the part for a model of its own, and that digest must keep working."""
    prefix = "" if part.folder is whole.folder else f"{inside}/"
    whole.former.append(FormerModel(part.name, part.origin, {prefix + path: path for path in part.members}))
    whole.members |= {prefix + path: m._replace(path=prefix + path) for path, m in part.members.items()}
    whole.changes |= {prefix + path: change for path, change in part.changes.items()}
    whole.findings += [replace(item, file=item.file and prefix + item.file) for item in part.findings]
    whole.origins |= part.origins
    whole.spent += part.spent
