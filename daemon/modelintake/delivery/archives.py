"""Which archives hold a model. The others are somebody's files, and are neither copied nor named."""

import re
from collections import defaultdict

from modelintake.core.findings import finding
from modelintake.core.model import Role
from modelintake.delivery.candidate import Candidate
from modelintake.delivery.listing import View

_DRIVE_ZIP = re.compile(r"(?P<download>.+-\d{8}T\d{6}Z(?:-\d+)?)-\d{3}\.zip", re.IGNORECASE)


def with_models(tree: View, candidates: list[Candidate], *, keep_all: bool) -> list[Candidate]:
    """The candidates, without the archives that are of no concern."""
    # One that is cut short or in pieces cannot be looked into where it lies.
    whole = [c for c in candidates if c.is_archive and not (c.is_refused or c.layering) and len(c.parts) == 1]
    images = [c for c in candidates if c.layering and c.layering.is_image and not c.is_refused]
    answers = dict(tree.look_into([part for candidate in whole + images for part in candidate.parts]))
    unrelated = {one for one in images if not any(answers.get(part.path, True) for part in one.parts)}
    for candidate in whole:
        holds = answers.get(candidate.parts[0].path, True)  # with no answer, staging says what is wrong
        given = candidate.origin == tree.focus or (keep_all and "/" not in candidate.origin)
        if holds is False or (holds is None and not given):
            unrelated.add(candidate)
            for member in candidate.members.values():
                member.file.taken = False
    return [candidate for candidate in candidates if candidate not in unrelated]


def without_halves(candidates: list[Candidate]) -> list[Candidate]:
    """One refusal in place of the numbered zips over which a cloud drive has spread a model's files."""
    sets = defaultdict(list)
    for candidate in candidates:
        if candidate.is_archive and (numbered := _DRIVE_ZIP.fullmatch(candidate.origin)):
            sets[numbered["download"]].append(candidate)
    for first, *others in (zips for zips in sets.values() if len(zips) > 1):
        for other in others:
            candidates.remove(other)
            for member in other.members.values():
                first.add(member.file, Role.ASIDE)
        message = f"A cloud drive has spread the folder over {len(others) + 1:,} zips, and none is whole."
        fix = "Unpack all the numbered zips into one folder, and bring that folder."
        path = next(iter(first.members), None)
        first.findings.append(finding("unsupported-format", message, file=path, fix=fix))
    return candidates
