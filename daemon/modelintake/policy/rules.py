"""The policy's rules on what a model is and what it is called. Each gives its findings."""

from collections.abc import Iterator

from modelintake.core import filenames, names, text
from modelintake.core.codes import Trait
from modelintake.core.evidence import Level, Trust
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Role, Use
from modelintake.policy.evidence_level import Evidence, in_scope
from modelintake.policy.facts import Facts, History, Release
from modelintake.policy.schema import Lists, Policy

_EVIDENCE = {
    Level.NONE: "nothing vouches for this model",
    Level.CHECKSUM: "its checksums show that the copy is intact, but not who made it",
    Level.PINNED: "this model is pinned, but no trusted key signed it",
}


def templates(facts: Facts, policy: Policy) -> Iterator[Finding]:
    for template in facts.inspection.templates:
        if not template.refusals:
            continue
        if template.sha256 in policy.allowed_templates:
            yield finding(
                "template-allowed", f"the policy allows template {template.sha256}", file=template.file
            )
        else:
            yield from template.refusals


def other_files(facts: Facts, policy: Policy) -> Iterator[Finding]:
    if policy.other_files != "refuse":
        return
    for file in facts.staged.files:
        if file.role is Role.EVIDENCE or file.path in facts.inspection.uses:
            continue
        if filenames.is_refused_weights_name(file.path) or filenames.is_code_name(file.path):
            yield finding(
                "pickle" if filenames.is_pickle_name(file.path) else "unsupported-format",
                "the policy says `other_files: refuse`, so this file refuses the whole model",
                file=file.path,
                fix="Bring the model without this file. `modelintake pack` leaves such files out.",
            )


def evidence(facts: Facts, policy: Policy, evidence: Evidence) -> Iterator[Finding]:
    required = policy.required(facts.source.kind)
    if not evidence.level.meets(required):
        ways = ["Bring it signed (`modelintake pack`)"]
        if Level.PINNED.meets(required):
            ways.append(f"run `modelintake trust pin {facts.digest}` and `modelintake retry ID`")
        if required is Level.CHECKSUM:
            ways = ["Bring a SHA256SUMS with it, or the whole folder that `hf download --local-dir` made"]
        fix = ", or ".join(ways) + "."
        if hint := next((item for item in evidence.findings if item.has(Trait.SIGNATURE)), None):
            fix = hint.fix  # it came signed, so "bring it signed" would not help
        elif evidence.level is Level.NONE and facts.inspection.format == "safetensors":
            fix += " (`cp -r model/*` leaves behind the hashes in `.cache`.)"
        yield finding("unverified", f"{_EVIDENCE[evidence.level]}; the policy requires `{required}`", fix=fix)
    if evidence.signer and not in_scope(facts.name, evidence.signer, policy):
        scope = text.some(policy.signer(evidence.signer).names) or "no name"
        yield finding("against-policy", f"{evidence.signer} may sign {scope}, and not {facts.name}")


def kind_of_model(facts: Facts, policy: Policy, evidence: Evidence) -> Iterator[Finding]:
    inspection = facts.inspection
    if inspection.format not in policy.formats:
        allowed = text.some(policy.formats) or "no format"
        yield finding("against-policy", f"the model is {inspection.format}, and the policy allows {allowed}")
    size = sum(file.size for file in facts.files(*Use))
    if size > policy.max_model_size:
        most = text.size(policy.max_model_size)
        yield finding("against-policy", f"the model is {text.size(size)}, and `max_model_size` is {most}")
    licenses = inspection.licenses
    # Anyone could have written a card that the signature leaves out, so it cannot earn an allowance.
    unsigned = evidence.signature and inspection.license_file not in evidence.signature.covers
    yield from _listed("licence", "licenses", licenses, () if unsigned else licenses, policy.licenses)
    architectures = inspection.architectures
    yield from _listed("architecture", "architectures", architectures, architectures, policy.architectures)


def _listed(
    noun: str, key: str, stated: tuple[str, ...], believed: tuple[str, ...], lists: Lists
) -> Iterator[Finding]:
    if denied := [value for value in stated if names.matches(value, lists.deny)]:
        yield finding("against-policy", f"the {noun} {text.some(denied)} is in `{key}.deny`")
    elif lists.allow and not believed:
        yield finding("against-policy", f"the model states no {noun}, and the policy has `{key}.allow`")
    elif lists.allow:
        # Several licences may all bind, while a model's several architecture names are one thing.
        fits = all if key == "licenses" else any
        if not fits(names.matches(value, lists.allow) for value in believed):
            yield finding("against-policy", f"the {noun} {text.some(believed)} is not in `{key}.allow`")


def succession(facts: Facts, release: Release, trust: Trust, history: History) -> Iterator[Finding]:
    """Whether this model may take its name."""
    name, serial = facts.name, release.serial
    earlier = [old for old in history.highest if same_signer(old, release, trust)]
    if serial is not None and earlier:
        newest = max(earlier, key=lambda old: old.serial or 0)
        if serial <= (newest.serial or 0) and newest.digest != release.digest:
            yield finding("rollback", f"this package has serial {serial}, and {name} has had {newest.serial}")
    current = history.current
    if current and current.digest != release.digest and not supersedes(release, current, trust):
        yield finding("name-taken", f"another model ({current.digest[:12]}) is installed as {name}")
    if history.withdrawn and facts.source.kind != "import":
        yield finding("withdrawn", "an admin removed or rolled back this very model")


def supersedes(new: Release, old: Release, trust: Trust) -> bool:
    newer = new.serial is not None and (old.serial is None or new.serial > old.serial)
    return newer and same_signer(old, new, trust)


def same_signer(old: Release, new: Release, trust: Trust) -> bool:
    """A revoked key's past says nothing: whoever stole it may have signed any serial."""
    old_key, new_key = trust.key(old.key or ""), trust.key(new.key or "")
    return bool(old_key and new_key and old_key.signer == new_key.signer and old_key.state != "revoked")
