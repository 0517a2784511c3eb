"""A repository of a tokenizer or of configs, which other models fetch. It has no weights, and lacks none."""

import hashlib
import re
from collections.abc import Callable, Collection

from modelintake.core import filenames, limits
from modelintake.core.findings import finding
from modelintake.core.model import Role, digest_of
from modelintake.core.text import some
from modelintake.delivery import companions, data_files, evidence
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.layouts import safetensors
from modelintake.delivery.listing import Folder, Listing

Pins = Callable[[], Collection[str]]

_RECORD_ENDING = re.compile(r"\.(?:metadata|lock)\Z")
_LISTED_NAME = re.compile(rb'"([^"\\]{1,255}\.\w{2,11})"\s*:')


def find(listing: Listing, pins: Pins, *, for_signing: bool) -> list[Candidate]:
    """A Hub download or a signed folder is taken, and any other if it is pinned or about to be signed."""
    found = []
    for folder in listing.top.walk():
        is_download = bool(folder.records) or folder.expected is not None
        may_be_pinned = is_download or folder is listing.top or bool(pins())
        if not (may_be_pinned or evidence.signatures(folder)) or not _has_only_data(folder, listing):
            continue
        missing = _missing_weights(folder, listing)
        is_given = for_signing and (folder is listing.top or is_download)
        is_ours = is_given and not _describes_weights(folder, listing)
        if is_ours or (not missing and (is_download or _is_signed(folder, listing))):
            found.append(_take(folder, listing))
            found[-1].weightless = "whole" if is_download or is_ours else "unproven"
        elif may_be_pinned:
            found += _if_pinned(folder, listing, pins, missing if is_download else [])
    return found


def _has_only_data(folder: Folder, listing: Listing) -> bool:
    named = [file for name, file in folder.files.items() if name in filenames.CONFIGS or _is_tokenizer(name)]
    if listing.one_file or not named or any(file.taken for file in named):
        return False
    return not any(file.kind or file.fault or filenames.finished(file.name) for file in folder.below())


def _is_tokenizer(name: str) -> bool:
    return filenames.is_tokenizer_name(name) and filenames.is_companion(name)  # the quicker first


def _is_signed(folder: Folder, listing: Listing) -> bool:
    return any(evidence.signed_names(folder, one, listing) for one in evidence.signatures(folder))


def _describes_weights(folder: Folder, listing: Listing) -> bool:
    """Transformers writes `architectures` only when it saves weights."""
    config = folder.files.get("config.json")
    return "adapter_config.json" in folder.files or bool(
        config and b'"architectures"' in listing.peek(config)
    )


def _missing_weights(folder: Folder, listing: Listing) -> list[str]:
    """The weights that the download's records, a signature or a checksum list name."""
    names = {*(folder.expected or ()), *evidence.checksummed_names(folder, listing)}
    for file in evidence.signatures(folder):
        names.update(evidence.signed_names(folder, file, listing))
    for record in folder.records.below() if folder.records else ():
        names.add(_RECORD_ENDING.sub("", record.name))
        if "/trees/" in record.origin:
            listed = _LISTED_NAME.findall(listing.peek(record, limits.MANIFEST_BYTES))
            names.update(name.decode(errors="replace") for name in listed)
    return sorted(n for n in names if filenames.weights_name(n) or filenames.is_refused_weights_name(n))


def _take(folder: Folder, listing: Listing) -> Candidate:
    candidate = Candidate(
        safetensors.folder_name(folder, listing), folder.path, folder, weightless="unproven"
    )
    safetensors.add_parts(candidate, listing)
    for child in folder.folders.values():
        if not any(file.taken for file in child.below()):
            companions.add_annexes(candidate, child, listing, only_listed=True)
    data_files.add(candidate, listing)
    return candidate


def _if_pinned(folder: Folder, listing: Listing, pins: Pins, missing: list[str]) -> list[Candidate]:
    """Otherwise the files stay somebody's own, and a notice may say how to pin them."""
    untaken = [file for file in folder.below() if not file.taken]
    candidate = _take(folder, listing)
    digest = _digest(candidate, listing)
    if digest and digest in pins():
        return [candidate]
    for file in untaken:
        file.taken = False
    fix = "Bring the weights too."
    if digest:
        fix += (
            " If you want only this tokenizer or these configs, run "
            f"`modelintake trust pin {digest}`, and bring them again."
        )
    if missing:
        message = f"{candidate.name} has no weights, though its download's records name {some(missing)}."
        listing.notices.append(finding("no-model", message, fix=fix))
    elif folder is listing.top and any(map(_is_tokenizer, folder.files)):
        listing.weightless_fix = fix
    return []


def _digest(candidate: Candidate, listing: Listing) -> str | None:
    """Only to choose what is staged. The decision hashes the staged copy for itself."""
    read = [
        member
        for member in candidate.members.values()
        if member.role is Role.CONTENT and filenames.is_companion_name(member.path)
    ]
    if not read or sum(member.file.size for member in read) > limits.JSON_BYTES:
        return None
    return digest_of(
        (member.path, hashlib.sha256(listing.peek(member.file, limits.JSON_BYTES)).hexdigest())
        for member in read
    )
