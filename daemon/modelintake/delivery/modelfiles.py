"""Which model a Modelfile is for. It is kept under a name that no runtime takes for commands."""

import re
from collections.abc import Sequence
from itertools import groupby

from modelintake.core import filenames, limits
from modelintake.core.model import OLLAMA_MODELFILE, Role
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import File, Listing
from modelintake.system.files import decode

_NAME = re.compile(r"(?:.*[._-])?modelfile(?:\.txt)?|modelfile[._-][\w.-]+", re.IGNORECASE)
_DATA = re.compile(r"^[ \t]*(?:template|system|parameter|renderer|parser)[ \t]", re.IGNORECASE | re.MULTILINE)
_SOURCE = re.compile(r"^[ \t]*(from|adapter)[ \t]+(.*)", re.IGNORECASE | re.MULTILINE)


def attach(candidates: Sequence[Candidate], listing: Listing) -> None:
    """Give each model the first Modelfile in its folder that has data lines and is meant for it."""
    for folder, group in groupby(candidates, key=lambda candidate: candidate.folder):
        files = [file for file in folder.files.values() if _NAME.fullmatch(filenames.clean(file.name))]
        models = [candidate for candidate in group if files and _families(candidate)]
        for file in sorted(files, key=lambda file: (len(file.name), file.name))[: limits.NOTE_PEEKS]:
            text = decode(listing.peek(file, limits.TEMPLATE_BYTES))
            for candidate in _meant(text, models, listing) if _DATA.search(text) else ():
                if OLLAMA_MODELFILE not in candidate.members:
                    _take(candidate, file)


def _families(candidate: Candidate) -> set[str]:
    """Of its weight files."""
    return {
        filenames.family(member.file.name)
        for member in candidate.members.values()
        if member.role is Role.CONTENT and filenames.weights_name(member.file.name)
    }


def _meant(text: str, models: list[Candidate], listing: Listing) -> list[Candidate]:
    """Those that its ADAPTER line names, or else its FROM line, or else the folder's only model."""
    for _, value in sorted((word.lower(), value) for word, value in _SOURCE.findall(text)):
        name = re.split(r"[/\\]", value.strip().strip('"'))[-1]
        family = filenames.family(name) if filenames.weights_name(name) else None
        if related := [one for one in models if family in _families(one)]:
            return related
    is_one_model = len({frozenset(_families(one)) for one in models}) == 1
    return models if is_one_model and not listing.one_file else []


def _take(candidate: Candidate, file: File) -> None:
    for path, member in list(candidate.members.items()):
        if member.file is file and member.role is Role.ASIDE:
            del candidate.members[path]
            candidate.findings = [item for item in candidate.findings if item.file != path]
    candidate.put(OLLAMA_MODELFILE, file, Role.CONTENT)
    candidate.mark(OLLAMA_MODELFILE, "added")
