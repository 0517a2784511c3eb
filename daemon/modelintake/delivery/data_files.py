"""The `.json` and `.txt` files in a model's folder whose names do not say that they are the model's."""

import re

from modelintake.core import filenames
from modelintake.core.findings import finding
from modelintake.core.text import plural
from modelintake.delivery import companions, evidence
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import File, Folder, Listing

_REFUSED_DATA = re.compile(r"(?:(?:model_)?config|configuration|(?:hyper)?params)\.ya?ml|am\.mvn")
_NEVER_LOADED = frozenset({"requirements.txt", "package.json", "package-lock.json"})


def add(candidate: Candidate, listing: Listing) -> None:
    """Take those that a loader is known to read, or that the folder's own checksum list names.

    The others may be private, so they stay behind, with a note. It names a JSON file only where nothing in
    the folder looks private.
    """
    folder = candidate.folder
    if not companions.has_config(folder):
        return
    for file in folder.files.values():
        if not file.taken and _REFUSED_DATA.fullmatch(file.name):
            message = "A loader may read this file, but its kind is never installed."
            fix = "A program that cannot do without it cannot be served through this box."
            candidate.findings.append(finding("set-aside", message, file=file.name, fix=fix))
    loose = [file for file in folder.files.values() if _is_loose(file, folder, listing)]
    known = [file for file in loose if filenames.is_loader_data(filenames.clean(file.name))]
    others = [file for file in loose if file not in known and not evidence.holds_digest(listing, file)]
    tidy = companions.is_tidy(folder, listing, but=loose)
    named = [file for file in others if tidy and filenames.ending(file.name) == "json"]
    listed = evidence.checksummed_names(folder, listing) if named else set()
    for file in companions.in_order(known + [file for file in named if file.name in listed]):
        candidate.mark(candidate.add(file), "added")
    for file in named:
        if not file.taken:
            message = "No loader that is known here reads this file, so it was left behind."
            fix = "If the model needs it, name it in a SHA256SUMS in the model's folder, and bring it again."
            candidate.findings.append(finding("set-aside", message, file=filenames.clean(file.name), fix=fix))
    if count := len(others) - len(named):
        message = f"{plural(count, 'text file')} in the model's folder may be private, and stayed behind."
        fix = "If the model needs any, bring the whole folder that `hf download --local-dir` makes."
        candidate.findings.append(finding("set-aside", message, fix=fix))


def _is_loose(file: File, folder: Folder, listing: Listing) -> bool:
    return (
        not (file.taken or file.kind or file.fault or file.listed)
        and file.name.lower() not in _NEVER_LOADED
        and filenames.is_companion_name(file.name)
        and not evidence.is_evidence(listing, folder, file)
    )
