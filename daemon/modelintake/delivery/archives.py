"""Which archives hold a model. The others are somebody's files, and are neither copied nor named."""

import os
import re
import sys
from collections import defaultdict
from contextlib import ExitStack, suppress

from modelintake.core.findings import finding
from modelintake.core.model import Role
from modelintake.delivery.candidate import Candidate
from modelintake.source.tree import Tree
from modelintake.system.child import Child, ChildError, Jail, seconds_for

_DRIVE_ZIP = re.compile(r"(?P<download>.+-\d{8}T\d{6}Z(?:-\d+)?)-\d{3}\.zip", re.IGNORECASE)
_AT_ONCE = 200  # descriptors that one child is given


def with_models(tree: Tree, candidates: list[Candidate], *, keep_all: bool) -> list[Candidate]:
    """The candidates, without the archives that are of no concern."""
    # One that is cut short or in pieces cannot be looked into where it lies.
    whole = [c for c in candidates if c.is_archive and not c.is_refused and len(c.parts) == 1]
    if sys.platform == "win32":  # a child cannot be given a descriptor there
        return candidates
    unrelated = set()
    for start in range(0, len(whole), _AT_ONCE):
        for candidate, holds in _look_into(tree, whole[start : start + _AT_ONCE]).items():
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


def _look_into(tree: Tree, archives: list[Candidate]) -> dict[Candidate, bool | None]:
    """Those that get no answer stay candidates, and staging says what is wrong with them."""
    answers: dict[Candidate, bool | None] = {}
    descriptors = {}
    with ExitStack() as stack:
        for candidate in archives:
            with suppress(OSError):
                descriptors[candidate] = tree.open(candidate.parts[0].path)
                stack.callback(os.close, descriptors[candidate])
        child = Child("modelintake.delivery.members", Jail(), pass_fds=list(descriptors.values()))
        with child, suppress(ChildError):
            for candidate, descriptor in descriptors.items():
                seconds = seconds_for(candidate.size)
                answers[candidate] = child.call("holds_model", descriptor, bool | None, seconds)
    return answers
