"""Next steps that depend on more than the rule that made the finding could know. Pure."""

import posixpath
import re
from collections.abc import Iterable

from msgspec.structs import replace

from modelintake.core import filenames, names
from modelintake.core.codes import NOTHING
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Role, Use
from modelintake.policy import vouching
from modelintake.policy.facts import Facts, History

_ABOUT_THE_BYTES = frozenset({"malformed", "incomplete", "bad-values", "trial-failed", "trial-crashed"})
_FETCH_AGAIN = re.compile(r"\A(?:Download|Finish)[^.]* again[^.]*\.(?: If it is the same[^.]*\.)?")
_ASK = (
    "The checksums match, so a new copy would be the same. Ask the publisher, or whoever made the checksums, "
    "about this, or use another build of the model."
)


def refined(findings: Iterable[Finding], facts: Facts, history: History) -> list[Finding]:
    matched = vouching.matched(facts)
    found = (_if_whole(item, facts, matched) for item in findings)
    return [_with_presence(_if_matched(item, facts, matched), facts, history) for item in found]


def _if_whole(item: Finding, facts: Facts, matched: set[str]) -> Finding:
    """A name like that of an unfinished download means nothing once the file matches its checksum."""
    if item.code != "incomplete" or item not in facts.staged.findings:
        return item
    for file in facts.staged.files:
        is_it = file.role is Role.CONTENT and posixpath.basename(file.origin) == item.file
        if is_it and file.path in matched and filenames.finished(item.file or ""):
            return finding("renamed", f"It came as {item.file}, and matches its checksum.", file=file.path)
    return item


def _if_matched(item: Finding, facts: Facts, matched: set[str]) -> Finding:
    files = {item.file} if item.file else {file.path for file in facts.files(Use.WEIGHTS)}
    if item.code not in _ABOUT_THE_BYTES or not files or not files <= matched:
        return item
    return replace(item, fix=_FETCH_AGAIN.sub(_ASK, item.fix))


def _with_presence(item: Finding, facts: Facts, history: History) -> Finding:
    """Add whether the box has the other repository that the finding names."""
    needed = next((name for name in facts.inspection.needs if repr(name) in item.message), None)
    if item.code not in ("external-dependency", "adapter") or needed is None:
        return item
    if needed in history.served:
        return replace(item, message=f"{item.message} The box has it.", fix=NOTHING)
    namespace, model, _ = names.split(needed.lower())
    for other in history.served:
        its_namespace, its_model, _ = names.split(other.lower())
        if its_model == model and (namespace == its_namespace or None in (namespace, its_namespace)):
            message = f"{item.message} The box has {other}, and nothing under that very name."
            fix = f"If that is the one, run `modelintake alias {other} {needed}`."
            return replace(item, message=message, fix=fix)
    return replace(item, message=f"{item.message} The box did not have it when this model came.")
