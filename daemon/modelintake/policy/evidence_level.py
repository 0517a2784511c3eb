"""How far a model's evidence goes under the trust of this moment."""

from collections.abc import Iterator
from typing import NamedTuple

from modelintake.core import names, text
from modelintake.core.evidence import Level, Signature, Trust
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Use
from modelintake.policy.facts import Facts, History
from modelintake.policy.schema import Policy


class Evidence(NamedTuple):
    level: Level
    findings: list[Finding]
    signature: Signature | None = None
    signer: str | None = None


def weigh(facts: Facts, policy: Policy, trust: Trust) -> Evidence:
    if facts.original:
        # Nobody has vouched for what was made here. At most, what it was made from arrived intact.
        original = weigh(facts.original, policy, trust)
        intact = Level.CHECKSUM if original.level.meets(Level.CHECKSUM) else Level.NONE
        return Evidence(Level.PINNED if _pinned(facts, trust) else intact, original.findings)
    findings = list(facts.vouching.findings)
    whole: list[tuple[Signature, str]] = []
    for signature in facts.vouching.signatures:
        key = trust.key(signature.key)
        if key is None or key.state == "revoked":
            continue
        if key.state == "retired":
            findings.append(
                finding("signer-retired", f"signed by a retired key of {key.signer}", file=signature.file)
            )
        elif left_out := _left_out(facts, signature):
            message = f"a loader reads this file, and the signature by {key.signer} does not cover it"
            findings += [finding("signature-partial", message, file=path) for path in left_out]
        elif facts.digest:
            whole.append((signature, key.signer))
    if whole:
        signature, signer = max(
            whole, key=lambda pair: (in_scope(facts.name, pair[1], policy), pair[0].package is not None)
        )
        return Evidence(Level.SIGNED, findings, signature, signer)
    if _pinned(facts, trust):
        return Evidence(Level.PINNED, findings)
    weights = {file.path for file in facts.files(Use.WEIGHTS)}
    matched = set(facts.vouching.checksummed).union(*(s.covers for s in facts.vouching.signatures))
    return Evidence(Level.CHECKSUM if weights and weights <= matched else Level.NONE, findings)


def in_scope(name: str, signer: str, policy: Policy) -> bool:
    return names.matches(name, policy.signer(signer).names)


def vouchers(facts: Facts) -> Iterator[tuple[str, str]]:
    """Pairs of a digest and a key that signed it, for the ledger to remember."""
    weights = {file.path for file in facts.files(Use.WEIGHTS)}
    for signature in facts.vouching.signatures:
        if facts.digest and not _left_out(facts, signature):
            yield facts.digest, signature.key
        if facts.weights_digest and weights <= set(signature.covers):
            yield facts.weights_digest, signature.key


def revocations(facts: Facts, trust: Trust, history: History) -> list[Finding]:
    """Why this model may not be on the box at all. A pin does not outweigh a revocation."""
    found = []
    for model in filter(None, (facts, facts.original)):
        if model.digest in trust.denied:
            found.append(finding("revoked", f"the model digest {model.digest} is denied on this box"))
        found += [
            finding("revoked", f"its SHA-256 {file.sha256} is denied on this box", file=file.path)
            for file in model.loaded
            if file.sha256 in trust.denied
        ]
    signed = facts.original or facts
    whole = history.digest_vouchers | {key for digest, key in vouchers(signed) if digest == signed.digest}
    present = {signature.key for signature in signed.vouching.signatures}
    # The closest word counts. The weights come last, so that deleting the signature and editing a small
    # file does not bring a revoked model back.
    for fingerprints in (whole, present, history.weights_vouchers):
        keys = [key for key in map(trust.key, fingerprints) if key]
        if keys and all(key.state == "revoked" for key in keys):
            who = text.some(sorted({key.signer for key in keys}))
            found.append(
                finding(
                    "revoked",
                    f"only a revoked key of {who} signed these weights, now or earlier",
                )
            )
        if keys and (fingerprints is whole or found):
            break
    return found


def _left_out(facts: Facts, signature: Signature) -> list[str]:
    covered = set(signature.covers)
    return [file.path for file in facts.loaded if file.path not in covered]


def _pinned(facts: Facts, trust: Trust) -> bool:
    if facts.digest in trust.pins:
        return True
    # A file's pin says nothing of its name or its neighbours, so it serves only where those cannot
    # matter: a lone file, or GGUF files, which describe themselves.
    weights = facts.files(Use.WEIGHTS)
    alone = len(facts.loaded) == len(weights) and (len(weights) == 1 or facts.inspection.format == "gguf")
    return alone and bool(weights) and all(file.sha256 in trust.pins for file in weights)
