"""Who may give a model a second name, a new name, or a commit. Pure, like `vouching.py`.

A *claimed* alias is the delivery's word: it takes only a name that is free, and yields to any model.
A *typed* alias is an admin's word: it holds its name as a model does.
"""

from collections.abc import Iterator

from modelintake.core import filenames, names, revisions, text
from modelintake.core.evidence import Trust
from modelintake.core.findings import Finding, finding
from modelintake.core.model import Mention
from modelintake.core.results import Alias
from modelintake.policy import vouching
from modelintake.policy.facts import Facts, History, NameUse, Release, Serial
from modelintake.policy.schema import Policy
from modelintake.policy.vouching import Evidence

_HOLDERS = {
    "model": "is the name of {model}",
    "claimed": "is an alias of {model}",
    "typed": "is an alias of {model}",
    "signed": "has been a signed package's name",
    "foreign": "is in a runtime, as a model that did not come through modelintake",
}


# What a delivery may claim


def revisions_of(facts: Facts, evidence: Evidence) -> tuple[str, ...]:
    """The commit and the tags. Those of a signed package are the signed ones alone."""
    package = evidence.signature.package if evidence.signature else (facts.original or facts).vouching.package
    return revisions.usable(package.commit, package.tags) if package else facts.staged.revisions


def hub_names(facts: Facts, evidence: Evidence) -> list[Mention]:
    """One mention for each organisation that the delivery puts before the model's name."""
    signature = evidence.signature
    shown = [
        one
        for one in facts.inspection.mentions
        if one.name.partition("/")[2].lower() == facts.name.lower()
        and (not signature or one.file in signature.covers)
    ]
    # Of several spellings the folder's own counts. That it is called a base outweighs any other mention.
    shown.sort(key=lambda one: (one.is_base, one.name.endswith(f"/{facts.name}")))
    return list({one.name.lower(): one for one in shown}.values())


def claim(
    facts: Facts, name: str, evidence: Evidence, policy: Policy, history: History, *, may_add: bool
) -> tuple[Alias | None, list[Finding]]:
    """The alias that this delivery gives the model `name`, and the note that says where it is from.

    `may_add` is false for a copy of an installed model, which changes nothing about that model.
    """
    inspection = facts.inspection
    has_config = any(path in filenames.CONFIGS or path.endswith("_config.json") for path in inspection.uses)
    is_repository = has_config or inspection.kind == "repository"
    if "/" in name or inspection.format != "safetensors" or not is_repository:
        return None, []
    shown = hub_names(facts, evidence)
    wanted = f"ORG/{name.replace(':', '-')}"
    if not shown:
        why = f"no {'signed ' * bool(evidence.signature)}file shows this model's ORG"
    elif len(shown) > 1:
        why = f"its files show several: {text.some(sorted(one.name for one in shown))}"
    elif shown[0].is_base:
        why = f"{shown[0].name} is only what it was made from"
    else:
        wanted = shown[0].name
        why = _obstacle(wanted, name, evidence, policy, history) or ""
        if not why and may_add:
            note = finding(
                "alias",
                f"its Hub name, and so its alias, is {wanted}, going by this file",
                file=shown[0].file,
                fix=f"If it is not that model, run `modelintake alias {name} {wanted} --remove`.",
            )
            return Alias(wanted, file=shown[0].file), [note]
        why = why or f"a model that is installed already takes no alias, such as {wanted}, from a delivery"
        if holder(wanted, history):
            wanted = f"ORG/{name}"
    if any(use.model.lower() == name.lower() and use.kind in _serving(may_add) for use in history.names):
        return None, []
    fix = (
        f"Once it is installed, run `modelintake alias {name} {wanted}`. Or bring it with `--name {wanted}`."
    )
    return None, [finding("no-alias", f"programs ask the Hub for ORG/NAME, and {why}", fix=fix)]


def _serving(may_add: bool) -> tuple[str, ...]:
    """The kinds of alias that outlast this delivery."""
    return ("typed",) if may_add else ("typed", "claimed")


def _obstacle(alias: str, name: str, evidence: Evidence, policy: Policy, history: History) -> str | None:
    signer = evidence.signer
    if signer and not vouching.in_scope(alias, signer, policy):
        return f"{signer} may not sign {alias}"
    keepers = vouching.keepers(alias, policy)
    if keepers and (signer or "").lower() not in map(str.lower, keepers):
        return f"the policy keeps {alias} for {text.some(keepers)} to sign"
    for use in history.names:
        if names.folded(use.name) != names.folded(alias):
            continue
        is_own = use.model.lower() == name.lower()
        if is_own and use.kind in ("dropped", "former"):
            return f"an admin took {alias} away from it"
        if use.kind in _HOLDERS and not (is_own and use.kind == "claimed"):
            return f"{alias} {_HOLDERS[use.kind].format(model=use.model)}"
    return None


# A model that arrives under a name that an alias has, or had


def installed_as(facts: Facts, history: History) -> str | None:
    """The name of this very model, if an admin renamed it from the name it comes under, or gave it that."""
    if facts.given_name or history.current:
        return None
    installed = {name.lower() for name in history.installed_as}
    uses = (use for use in history.names if use.name.lower() == facts.name.lower())
    return next(
        (u.model for u in uses if u.kind in ("typed", "former") and u.model.lower() in installed), None
    )


def holds(name: str, history: History) -> Iterator[Finding]:
    for use in history.names:
        if use.kind == "typed" and use.name.lower() == name.lower():
            yield finding(
                "name-taken",
                f"an admin made {use.name} an alias of {use.model}",
                fix="To keep both, run `modelintake retry ID --name NAME`. Accepting it ends the alias.",
            )


def displaced(name: str, history: History) -> list[NameUse]:
    """The aliases that go when a model is accepted under this name."""
    return [
        use
        for use in history.names
        if (use.kind == "claimed" and names.folded(use.name) == names.folded(name))
        or (use.kind == "typed" and use.name.lower() == name.lower())
    ]


# What an admin may type


def holder(name: str, history: History) -> NameUse | None:
    """The model or the alias that has this name."""
    uses = (use for use in history.names if use.kind in ("model", "claimed", "typed"))
    return next((use for use in uses if use.name.lower() == name.lower()), None)


def outranked(facts: Facts, name: str, trust: Trust, history: History) -> Serial | None:
    """The newer package that keeps this model from `name`, which is the name that it was signed under.

    A retired key's serial counts too, so that retiring a key does not open the way to its old packages.
    """
    newer = []
    for signature in facts.vouching.signatures:
        package, signed = signature.package, facts.signed_name(signature)
        if package and signed and names.folded(name) in (names.folded(signed), names.folded(package.name)):
            own = Serial(package.name, signed, signature.key, package.serial, facts.digest or "")
            newer += [
                old
                for old in history.serials
                if old.digest not in facts.digests and vouching.outranks(old, own, trust)
            ]
    return max(newer, key=lambda old: old.serial, default=None)


def release_as(facts: Facts, name: str, release: Release) -> Release:
    """A serial counts only under the name that was signed."""
    signed = (
        one.package.serial
        for one in facts.vouching.signatures
        if one.package and one.key == release.key and (facts.signed_name(one) or "").lower() == name.lower()
    )
    return Release(release.digest, release.key, next(signed, None))
