"""Weights in a refused format, with no safetensors or GGUF to stand in for them."""

from collections import defaultdict

from modelintake.core import filenames, kinds, names, text
from modelintake.core.codes import CODES
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Role
from modelintake.delivery import companions, identify
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.layouts import safetensors
from modelintake.delivery.listing import File, Folder, Listing
from modelintake.formats import bad_downloads

_NO_WAY = "A program that reads only {}, and neither safetensors nor GGUF, cannot be served through this box."


def find(folder: Folder, listing: Listing) -> list[Candidate]:
    weights = [file for file in folder.files.values() if identify.is_refused(file) and not file.taken]
    configs = [folder.files[name] for name in filenames.CONFIGS if name in folder.files]
    in_parts = any(not file.taken for file in configs) and any(
        identify.is_refused(file) and not file.taken for file in folder.below()
    )
    if in_parts or any(filenames.GENERIC.fullmatch(filenames.stem(file.name)) for file in weights):
        whole = Candidate(safetensors.folder_name(folder, listing), folder.path, folder)
        own = [file for file in weights if in_parts or filenames.GENERIC.fullmatch(filenames.stem(file.name))]
        for file in own:
            whole.add(file, Role.ASIDE)
        if in_parts:
            safetensors.add_parts(whole, listing)
            _add_loose_parts(whole)
        found = [whole] if any(map(identify.is_refused, _files(whole))) or own else []
    else:
        found = []
    sets = defaultdict(list)
    for file in weights:
        if not file.taken:
            sets[filenames.stem(file.name)].append(file)
    for stem, files in sets.items():
        found.append(Candidate(names.make(stem), files[0].origin, folder))
        for file in files:
            found[-1].add(file, Role.ASIDE)
    for candidate in found:
        _refuse(candidate, weights, listing)
    return found


def _add_loose_parts(candidate: Candidate) -> None:
    """Weights in a sub-folder with no config of its own, such as a speech model's voices."""
    for child in candidate.folder.folders.values():
        for file in () if companions.has_config(child) else child.files.values():
            if identify.is_refused(file) and not file.taken:
                candidate.add(file, Role.ASIDE, inside=child.name)


def _files(candidate: Candidate) -> list[File]:
    return [member.file for member in candidate.members.values()]


def _refuse(candidate: Candidate, weights: list[File], listing: Listing) -> None:
    """What would have been set aside beside better weights is the reason for refusal here, said once."""
    refused = {
        path: member.file for path, member in candidate.members.items() if identify.is_refused(member.file)
    }
    unopened = [f for f in weights if f.origin in candidate.origins and (f.fault or f.broken)]
    refused |= {filenames.clean(file.name): file for file in unopened}
    candidate.findings = [f for f in candidate.findings if f.code != "set-aside" or f.file not in refused]
    alike = defaultdict(list)
    for path in sorted(refused, key=lambda path: ("/" in path, not _is_generic(path), -refused[path].size)):
        alike[_refusal(path, refused[path], listing)].append(path)
    for refusal, (first, *others) in alike.items():
        message = f"{refusal.message} The same goes for {text.some(others)}." if others else refusal.message
        candidate.findings.append(finding(refusal.code, message, file=first, fix=refusal.fix))


def _is_generic(path: str) -> bool:
    return bool(filenames.GENERIC.fullmatch(filenames.stem(path))) and "training" not in path


def _refusal(path: str, file: File, listing: Listing) -> Finding:
    head = listing.peek(file, kinds.HEAD_BYTES)
    # Fetching what a pointer stands for would only bring the refused file.
    if kinds.lfs_size(head, file.size) is None and (answer := bad_downloads.stand_in(head, file.size)):
        fix = f"{answer.finding.fix} Take safetensors or GGUF files: by its name, this one would be refused."
        return finding("not-downloaded", answer.finding.message, fix=fix)
    if file.kind in kinds.PICKLES:
        message = "These weights are a pickle, and loading a pickle runs code."
        return finding("pickle", message, fix=f"{CODES['pickle'].fix} {_NO_WAY.format('pickles')}")
    if filenames.WRAPPED.fullmatch(path):
        fix = "Unpack it first, or bring it in a .zip, .tar, .tar.gz or .tar.zst."
        return finding("unsupported-format", "These weights are compressed.", fix=fix)
    what = "neither safetensors nor GGUF" if file.kind is kinds.Kind.UNKNOWN else file.kind
    fix = f"{CODES['unsupported-format'].fix} {_NO_WAY.format('this format')}"
    if file.kind is kinds.Kind.CTRANSLATE2:
        fix = (
            "faster-whisper and CTranslate2 read neither safetensors nor GGUF, so they cannot be served "
            "through this box. Bring the original's safetensors: Whisper's run in Transformers."
        )
    return finding("unsupported-format", f"This is {what}.", fix=fix)
