"""The policy's rules on what a model is and what it is called. Each gives its findings."""

from collections.abc import Iterator

from modelintake.core import names, text
from modelintake.core.codes import Trait
from modelintake.core.evidence import Level, Trust
from modelintake.core.findings import Finding, finding
from modelintake.core.model import (
    OLLAMA_MODELFILE,
    OLLAMA_RENDERER,
    OLLAMA_SYSTEM,
    OLLAMA_TEMPLATE,
    Role,
    Use,
)
from modelintake.policy import vouching
from modelintake.policy.facts import Facts, History, Release, Serial
from modelintake.policy.schema import Lists, Policy
from modelintake.policy.vouching import Evidence

_EVIDENCE = {
    Level.NONE: "nothing vouches for this model",
    Level.CHECKSUM: "its checksums show that the copy is intact, but not who made it",
    Level.PINNED: "this model is pinned, but no trusted key signed it",
}


def templates(facts: Facts, policy: Policy) -> Iterator[Finding]:
    for template in facts.inspection.templates:
        if not (template.refusals or template.holds):
            continue
        if template.sha256 in policy.allowed_templates:
            yield finding(
                "template-allowed", f"the policy allows template {template.sha256}", file=template.file
            )
        else:
            yield from template.refusals + template.holds


def other_files(facts: Facts, policy: Policy) -> Iterator[Finding]:
    if policy.other_files != "refuse":
        return
    from modelintake.core import filenames  # slow to import, and `status` asks these rules

    for file in facts.staged.files:
        if file.role is Role.EVIDENCE or file.path in facts.inspection.uses:
            continue
        if filenames.is_refused_weights_name(file.path) or filenames.is_code_name(file.path):
            yield finding(
                "pickle" if filenames.is_pickle_name(file.path) else "unsupported-format",
                "the policy says `other_files: refuse`, so this file refuses the whole model",
                file=file.path,
                fix="Bring the model without this file. Packing leaves such files out.",
            )


def evidence(facts: Facts, policy: Policy, evidence: Evidence) -> Iterator[Finding]:
    required = vouching.required(facts, policy, evidence)
    if facts.staged.weightless == "unproven" and not required.meets(Level.PINNED):
        required = Level.PINNED
    if not evidence.level.meets(required):
        ways = ["Bring it signed (`modelintake pack SOURCE OUT --key KEY`)"]
        if Level.PINNED.meets(required):
            ways.append(f"run `modelintake trust pin {facts.digest}` and `modelintake retry ID`")
        if required is Level.CHECKSUM:
            ways = ["Bring a SHA256SUMS with it, or the whole folder that `hf download --local-dir` made"]
        fix = ", or ".join(ways) + "."
        if hint := next((item for item in evidence.findings if item.has(Trait.SIGNATURE)), None):
            fix = hint.fix  # it came signed, so "bring it signed" would not help
        elif evidence.level is Level.NONE and facts.inspection.format == "safetensors":
            fix += " (`cp -r model/*` leaves behind the hashes in `.cache`.)"
        who = "a folder with no weights" if facts.staged.weightless == "unproven" else "the policy"
        yield finding("unverified", f"{_EVIDENCE[evidence.level]}; {who} requires `{required}`", fix=fix)


def statements(facts: Facts, evidence: Evidence) -> Iterator[Finding]:
    """What the signer says of this very model. An unsigned manifest says nothing."""
    package = evidence.signature.package if evidence.signature else None
    for statement in package.against if package else ():
        if statement.model == facts.digest:
            yield finding("signer-compared", f"{evidence.signer} states that it was {statement.words}")


def naming(facts: Facts, policy: Policy, trust: Trust, evidence: Evidence) -> Iterator[Finding]:
    """Whether those who vouch for the model may give it this name."""
    name = facts.name
    if evidence.signer and not vouching.in_scope(name, evidence.signer, policy):
        scope = text.some(policy.signer(evidence.signer).names) or "no name"
        yield finding("against-policy", f"{evidence.signer} may sign {scope}, and not {name}")
    elif (keepers := vouching.keepers(name, policy)) and not (facts.original or facts).given_name:
        signers = {key.signer.lower() for _, key in vouching.valid_signatures(facts, trust)}
        if signers.isdisjoint(map(str.lower, keepers)):
            who = text.some(keepers)
            fix = f"Have {who} pack it, or give it a name with `modelintake retry ID --name NAME`."
            yield finding("against-policy", f"the policy keeps the name {name} for {who} to sign", fix=fix)


def kind_of_model(facts: Facts, policy: Policy, evidence: Evidence) -> Iterator[Finding]:
    inspection = facts.inspection
    if inspection.format not in policy.formats:
        allowed = text.some(policy.formats) or "no format"
        yield finding("against-policy", f"the model is {inspection.format}, and the policy allows {allowed}")
    size = sum(file.size for file in facts.files(*Use))
    if size > policy.max_model_size:
        most = text.size(policy.max_model_size)
        yield finding("against-policy", f"the model is {text.size(size)}, and `max_model_size` is {most}")
    yield from _licence(facts, policy, evidence)
    architectures = inspection.architectures
    yield from _listed("architecture", "architectures", architectures, architectures, policy.architectures)


def _licence(facts: Facts, policy: Policy, evidence: Evidence) -> Iterator[Finding]:
    inspection, lists = facts.inspection, policy.licenses
    if inspection.card_problem:
        unread = f"the model card cannot be read, so its licence is unknown: {inspection.card_problem}"
        if lists.allow or lists.deny:
            fix = (
                "The policy restricts licences. Read the card, mend it or fetch it again, and bring the "
                "model again."
            )
            yield finding("against-policy", unread, file=inspection.card, fix=fix)
        else:
            yield finding("irregular", unread, file=inspection.card)
    stated, path = inspection.licenses, inspection.license_file
    uncovered = path and evidence.level is not Level.NONE and not vouching.covers(facts, evidence, path)
    if uncovered and stated:
        yield finding(
            "uncovered", "the licence is read from this file, which the evidence leaves out", file=path
        )
    # Anyone could have written a card that the signature leaves out, so it cannot earn an allowance.
    believed = () if evidence.signature and uncovered else stated
    if stated or not inspection.card_problem:
        yield from _listed("licence", "licenses", stated, believed, lists)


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


def succession(
    name: str, release: Release, signed: Serial | None, trust: Trust, history: History
) -> Iterator[Finding]:
    """Whether this model may take its name. `signed` is its serial, if that is the name that was signed."""
    newer = [old.serial for old in history.serials if signed and vouching.outranks(old, signed, trust)]
    if signed and newer:
        yield finding(
            "rollback", f"this package has serial {signed.serial}, and {signed.package} has had {max(newer)}"
        )
    current = history.current
    if current and current.digest != release.digest and not supersedes(release, current, trust):
        if _has_no_weights(history):
            message = (
                f"a tokenizer or configs with no weights ({current.digest[:12]}) are installed as {name}"
            )
            fix = f"If this is the whole model, run `modelintake remove {name}` and `modelintake retry ID`."
            yield finding("name-taken", message, fix=fix)
        else:
            yield finding("name-taken", f"another model ({current.digest[:12]}) is installed as {name}")


def _has_no_weights(history: History) -> bool:
    return bool(history.current_result and history.current_result.kind == "repository")


def upgrade(
    facts: Facts, policy: Policy, release: Release, trust: Trust, history: History
) -> Iterator[Finding]:
    current = history.current
    if not current or current.digest == release.digest or not supersedes(release, current, trust):
        return
    if facts.inspection.kind == "repository" and not _has_no_weights(history):
        message = f"this package has no weights, and would replace {current.digest[:12]}, which has them"
        yield finding("name-taken", message)
    elif policy.upgrades == "review":
        replaces = f"serial {release.serial} would replace {current.digest[:12]} as {facts.name}"
        yield finding("upgrade", replaces + changes(facts, history))


def changes(facts: Facts, history: History) -> str:
    """A clause on what an office would notice in the model that takes a name, or nothing."""
    if (old := history.current_result) is None:
        return ""
    new, changed = facts.inspection, []
    before, after = (sorted({name.lower() for name in side.licenses}) for side in (old, new))
    if before != after:
        changed.append(f"the licence from {text.some(before) or 'none'} to {text.some(after) or 'none'}")
    had = {file.path: file.sha256 for file in old.files if file.installed}
    has = {file.path: file.sha256 for file in facts.loaded}
    templates = {template.sha256 for template in new.templates if template.file != OLLAMA_TEMPLATE}
    in_ollama = {had.get(OLLAMA_TEMPLATE), has.get(OLLAMA_TEMPLATE)}
    if len(in_ollama) > 1 or set(old.templates) - in_ollama != templates:
        changed.append("the chat template")
    if had.get(OLLAMA_SYSTEM) != has.get(OLLAMA_SYSTEM):
        changed.append("the system prompt")
    if had.get(OLLAMA_MODELFILE) != has.get(OLLAMA_MODELFILE):
        changed.append("the Modelfile, which sets Ollama's system prompt")
    if had.get(OLLAMA_RENDERER) != has.get(OLLAMA_RENDERER):
        changed.append("Ollama's renderer")
    return f", and changes {' and '.join(changed)}" if changed else ""


def supersedes(new: Release, old: Release, trust: Trust) -> bool:
    newer = new.serial is not None and (old.serial is None or new.serial > old.serial)
    return newer and vouching.same_signer(old.key, new.key, trust)
