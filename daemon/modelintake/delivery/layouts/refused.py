"""Weights in a refused format, with no safetensors or GGUF to stand in for them."""

from collections import defaultdict

from modelintake.core import filenames, kinds, names
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Role
from modelintake.delivery import identify
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.layouts import safetensors
from modelintake.delivery.listing import File, Folder, Listing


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
        _refuse(candidate, weights)
    return found


def _files(candidate: Candidate) -> list[File]:
    return [member.file for member in candidate.members.values()]


def _refuse(candidate: Candidate, weights: list[File]) -> None:
    """What would have been set aside beside better weights is the reason for refusal here."""
    refused = {
        path: member.file for path, member in candidate.members.items() if identify.is_refused(member.file)
    }
    unopened = [f for f in weights if f.origin in candidate.origins and (f.fault or f.broken)]
    refused |= {filenames.clean(file.name): file for file in unopened}
    kept = [item for item in candidate.findings if item.code != "set-aside" or item.file not in refused]
    candidate.findings = kept + [_refusal(path, file) for path, file in refused.items()]


def _refusal(path: str, file: File) -> Finding:
    if file.kind in kinds.PICKLES:
        return finding("pickle", "These weights are a pickle, and loading a pickle runs code.", file=path)
    if filenames.WRAPPED.fullmatch(path):
        fix = "Unpack it first, or bring it in a .zip, .tar, .tar.gz or .tar.zst."
        return finding("unsupported-format", "These weights are compressed.", file=path, fix=fix)
    what = "neither safetensors nor GGUF" if file.kind is kinds.Kind.UNKNOWN else file.kind
    return finding("unsupported-format", f"This is {what}.", file=path)
