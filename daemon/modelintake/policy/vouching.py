"""Who may vouch for what. Intake, approval, revocation and the migration all ask here.

Everything is pure: facts, policy, trust and history go in, and findings or keys come out.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from modelintake.core import names, text
from modelintake.core.evidence import Level, Signature, Trust, TrustedKey
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Use
from modelintake.core.results import Result
from modelintake.policy.facts import Facts, History, Outgrown, Relative, Serial
from modelintake.policy.schema import Policy


class Evidence(NamedTuple):
    """How far a model's evidence goes under the trust of this moment."""

    level: Level
    findings: list[Finding]
    signature: Signature | None = None
    signer: str | None = None


# That a key vouches for a model


def valid_signatures(facts: Facts, trust: Trust) -> Iterator[tuple[Signature, TrustedKey]]:
    """The signatures by active keys that cover every file that a loader reads."""
    for signature in facts.vouching.signatures if facts.digest else ():
        key = trust.key(signature.key)
        if key and key.state == "active" and not _left_out(facts, signature):
            yield signature, key


def vouchers(facts: Facts, name: str, policy: Policy, trust: Trust) -> list[Signature]:
    """The signatures that vouch for this model if it is accepted under `name`."""
    return [
        signature for signature, key in valid_signatures(facts, trust) if in_scope(name, key.signer, policy)
    ]


def standing_vouchers(facts: Facts, trust: Trust, history: History) -> dict[str, TrustedKey]:
    """The keys that vouched for this content on an accepted intake, and are not revoked."""
    return {
        mark: key
        for mark, key in _keys(_same_content(facts, history), trust).items()
        if key.state != "revoked"
    }


def weigh(facts: Facts, policy: Policy, trust: Trust) -> Evidence:
    if facts.original:
        # Nobody has vouched for what was made here. At most, what it was made from arrived intact.
        original = weigh(facts.original, policy, trust)
        intact = Level.CHECKSUM if original.level.meets(Level.CHECKSUM) else Level.NONE
        return Evidence(Level.PINNED if _pinned(facts, trust) else intact, original.findings)
    findings = [*facts.vouching.findings, *_shortfalls(facts, trust)]
    if valid := list(valid_signatures(facts, trust)):
        signature, key = max(
            valid,
            key=lambda pair: (in_scope(facts.name, pair[1].signer, policy), pair[0].package is not None),
        )
        return Evidence(Level.SIGNED, findings, signature, key.signer)
    if _pinned(facts, trust):
        return Evidence(Level.PINNED, findings)
    weights = {file.path for file in facts.essential}
    return Evidence(Level.CHECKSUM if weights and weights <= matched(facts) else Level.NONE, findings)


def recorded(facts: Facts, result: Result) -> Evidence:
    """The evidence that a verdict rested on, whatever has become of the trust since."""
    own = (one for one in facts.vouching.signatures if one.key == result.key and not _left_out(facts, one))
    return Evidence(result.evidence, [], next(own, None), result.signer)


def covers(facts: Facts, evidence: Evidence, path: str) -> bool:
    """Whether the evidence that sets the level reaches this file."""
    if evidence.signature:
        return path in evidence.signature.covers
    if evidence.level.meets(Level.PINNED):  # or signed in another delivery of the same content
        return facts.inspection.uses.get(path) in (Use.WEIGHTS, Use.COMPANION)
    return path in matched(facts)


def required(facts: Facts, policy: Policy, evidence: Evidence) -> Level:
    """The evidence that is needed. What landed late in a drop folder must meet that folder's need too."""
    own = policy.required(facts.source.kind)
    if evidence.level is Level.PINNED or not any(file.late for file in facts.staged.files):
        return own
    return own if own.meets(policy.required("drop")) else policy.required("drop")


# Names and serials


def in_scope(name: str, signer: str, policy: Policy) -> bool:
    return names.matches(name, policy.signer(signer).names)


def keepers(name: str, policy: Policy) -> list[str]:
    """The signers that this name is kept for. `*` keeps none."""
    return [
        signer
        for signer, rules in policy.signers.items()
        if names.matches(name, (pattern for pattern in rules.names if pattern.strip("*")))
    ]


def serials(facts: Facts, policy: Policy, trust: Trust) -> list[Serial]:
    """The serial that each signer gave this model, under the name that it signed and may sign."""
    return [
        Serial(signature.package.name, name, signature.key, signature.package.serial, facts.digest or "")
        for signature, key in valid_signatures(facts, trust)
        if signature.package and (name := facts.signed_name(signature)) and in_scope(name, key.signer, policy)
    ]


def same_signer(old: str | None, new: str | None, trust: Trust) -> bool:
    """Takes keys. A revoked key's past says nothing: whoever stole it may have signed any serial."""
    old_key, new_key = trust.key(old or ""), trust.key(new or "")
    return bool(old_key and new_key and old_key.signer == new_key.signer and old_key.state != "revoked")


def outranks(old: Serial, new: Serial, trust: Trust) -> bool:
    """One package's variants share a serial, so an equal one counts only under the same variant."""
    ahead = old.serial > new.serial or (old.serial == new.serial and old.name.lower() == new.name.lower())
    return ahead and old.digest != new.digest and same_signer(old.key, new.key, trust)


def gives_way(part: Outgrown, trust: Trust) -> bool:
    """Whether a dropped entry that grew may replace this. A name that an admin typed is not its to take."""
    return not (_pinned(part.facts, trust) or part.facts.given_name or part.has_typed_alias)


# Revocations, denials and removals


def refusals(
    facts: Facts, policy: Policy, trust: Trust, history: History, *, restores: bool = False
) -> list[Finding]:
    """Why this delivery may not come in. A pin does not outweigh a revocation.

    `restores` is set where an admin brings back a previous version. It is judged as an installed model
    is: any standing voucher still speaks for it, and a relative's revoked voucher does not count against it.
    """
    found = _denials(facts, trust, history, trust.denied)
    if found and history.installed_as and not _denials(facts, trust, history, frozenset()):
        fix = (
            "It is still installed under other file names. Run `modelintake remove "
            f"{history.installed_as[0]}`."
        )
        found = [finding("revoked", item.message, fix=fix) for item in found]
    signed = facts.original or facts
    standing = standing_vouchers(signed, trust, history)
    if not (any(valid_signatures(signed, trust)) or (restores and standing)):
        found += _revoked_signatures(signed, trust)
    if not (found or standing or vouchers(signed, facts.name, policy, trust)):
        # The weights count too, so that editing a small file does not bring a revoked model back.
        relatives = _same_content(signed, history) if history.installed_as or restores else history.relatives
        found += _all_revoked(_same_content(signed, history), trust) or _all_revoked(relatives, trust)
    return found


def withdrawals(facts: Facts, trust: Trust, history: History, newly_denied: frozenset[str]) -> list[Finding]:
    """Why a model that was accepted may not stay.

    A denial of another digest or archive reaches it only when that denial is made (`newly_denied`). After
    that, a stranger's delivery could be what links the two.
    """
    found = _denials(facts, trust, history, newly_denied)
    signed = facts.original or facts
    if not standing_vouchers(signed, trust, history):
        found += _all_revoked(_same_content(signed, history), trust) or (
            [] if any(valid_signatures(signed, trust)) else _revoked_signatures(signed, trust)
        )
    return found


def denied_weights(facts: Facts, evidence: Evidence, trust: Trust, history: History) -> Iterator[Finding]:
    """A hold for a denied model's weights with other small files."""
    denied = [one for one in history.relatives if _is_denied(one, trust.denied)]
    if denied and not _vouched_anew(evidence):
        fix = (
            "If these files are sound, have a signer pack them, or pin this digest and run `modelintake "
            "retry ID`."
        )
        yield finding(
            "withdrawn", f"its weights are those of the denied {denied[0].identity.digest[:12]}", fix=fix
        )


def removed(facts: Facts, evidence: Evidence, history: History) -> Iterator[Finding]:
    """A hold for a model that an admin removed, unless an admin brings it."""
    if facts.source.kind == "import" and not any(file.late for file in facts.staged.files):
        return
    if any(one.withdrawn for one in _same_content(facts, history)):
        yield finding("withdrawn", "an admin removed or rolled back this very model")
    elif any(one.withdrawn for one in _any_edition(facts, history)):
        message = "an admin removed or rolled back the model that an earlier release took these files for"
        yield finding("withdrawn", message)
    elif any(one.withdrawn for one in history.relatives) and not _vouched_anew(evidence):
        yield finding("withdrawn", "an admin removed or rolled back a model with these weights")


# Trust updates


def may_update_trust(key: TrustedKey, policy: Policy) -> bool:
    return policy.signer(key.signer).trust_updates


def _vouched_anew(evidence: Evidence) -> bool:
    return evidence.level.meets(Level.PINNED)


def _denials(facts: Facts, trust: Trust, history: History, of_relatives: frozenset[str]) -> list[Finding]:
    found = []
    for model in filter(None, (facts, facts.original)):
        if model.digest in trust.denied:
            found.append(finding("revoked", f"the model digest {model.digest} is denied on this box"))
        found += [
            finding("revoked", f"an earlier release gave its files the digest {digest}, which is denied here")
            for digest in model.former_digests
            if digest in trust.denied and digest != model.digest
        ]
        if (archive := model.staged.archive) and archive.sha256 in trust.denied:
            found.append(finding("revoked", f"the archive's SHA-256 {archive.sha256} is denied on this box"))
        found += [
            finding("revoked", f"its SHA-256 {file.sha256} is denied on this box", file=file.path)
            for file in model.loaded
            if file.sha256 in trust.denied
        ]
        for one in () if found else _any_edition(model, history):
            if denied := _is_denied(one, of_relatives):
                found.append(
                    finding("revoked", f"its files are those of {denied}, which is denied on this box")
                )
    return found


def _is_denied(relative: Relative, denied: frozenset[str]) -> str | None:
    return next((one for one in (relative.identity.digest, relative.identity.archive) if one in denied), None)


def _revoked_signatures(facts: Facts, trust: Trust) -> list[Finding]:
    late = {file.path for file in facts.staged.files if file.late}
    return [
        finding("revoked", f"it is signed by a revoked key of {key.signer}", file=signature.file)
        for signature in facts.vouching.signatures
        if signature.file not in late and (key := trust.key(signature.key)) and key.state == "revoked"
    ]


def _all_revoked(relatives: Sequence[Relative], trust: Trust) -> list[Finding]:
    """After a reset of the trust store, a voucher may be known only by its fingerprint."""
    keys, marks = _keys(relatives, trust).values(), {mark for one in relatives for mark in one.vouchers}
    if keys and all(key.state == "revoked" for key in keys):
        who = f"a revoked key of {text.some(sorted({key.signer for key in keys}))}"
    elif marks and all(map(trust.is_barred, marks)):
        who = f"the revoked key {text.some(sorted(marks))}"
    else:
        return []
    return [finding("revoked", f"only {who} vouched for these weights")]


def _keys(relatives: Iterable[Relative], trust: Trust) -> dict[str, TrustedKey]:
    marks = sorted({mark for one in relatives for mark in one.vouchers})
    return {mark: key for mark in marks if (key := trust.key(mark))}


def _same_content(facts: Facts, history: History) -> list[Relative]:
    identity = facts.identity
    return [one for one in history.relatives if identity and one.identity.content == identity.content]


def _any_edition(facts: Facts, history: History) -> list[Relative]:
    """The same content, by today's rules or by a3dfdd8's. This only ever counts against a model."""
    contents = {one.content for one in (facts.identity, *facts.former_identities) if one}
    return [one for one in history.relatives if one.identity.content in contents]


def _shortfalls(facts: Facts, trust: Trust) -> Iterator[Finding]:
    """Why a signature that verified does not make the model `signed`."""
    for signature in facts.vouching.signatures:
        key = trust.key(signature.key)
        if key and key.state == "retired":
            yield finding("signer-retired", f"signed by a retired key of {key.signer}", file=signature.file)
        elif key and key.state == "active":
            message = f"a loader reads this file, and the signature by {key.signer} does not cover it"
            yield from (finding("signature-partial", message, file=p) for p in _left_out(facts, signature))


def matched(facts: Facts) -> set[str]:
    """The paths of the files that match a checksum, signed or not."""
    return set(facts.vouching.checksummed).union(*(one.covers for one in facts.vouching.signatures))


def _left_out(facts: Facts, signature: Signature) -> list[str]:
    covered = set(signature.covers)
    return [file.path for file in facts.loaded if file.path not in covered]


def _pinned(facts: Facts, trust: Trust) -> bool:
    if facts.digests & trust.pins:
        return True
    # A file's pin says nothing of its name or its neighbours, so it serves only where those cannot
    # matter: a lone file, or GGUF files, which describe themselves.
    weights = facts.files(Use.WEIGHTS)
    alone = len(facts.loaded) == len(weights) and (len(weights) == 1 or facts.inspection.format == "gguf")
    return alone and bool(weights) and all(file.sha256 in trust.pins for file in weights)
