"""Whether the name that a model would have in a runtime is somebody else's."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from modelintake.core.findings import Finding, finding
from modelintake.core.results import Model
from modelintake.policy.facts import NameUse
from modelintake.policy.schema import Policy
from modelintake.runtimes.protocol import Runtime
from modelintake.runtimes.rows import Registrations
from modelintake.runtimes.target import SETBACKS, is_wanted, open_runtime, targets_of
from modelintake.system.root import Root


def rivals(root: Root, policy: Policy, installed: Sequence[Model], model: Model) -> list[Finding]:
    """Where this model would need a runtime's name that an installed one has. It asks no runtime."""
    found = []
    others = [other for other in installed if other.name.lower() != model.name.lower()]
    others = [other for other in others if not other.alias or other.alias.by]  # a claimed alias yields
    for rules in policy.runtimes:
        runtime = open_runtime(root, policy, rules)
        alias = runtime.alias(model.name)
        same = (other for other in others if runtime.alias(other.name).lower() == alias.lower())
        entries = [
            one
            for one in policy.runtimes
            if (one.kind, one.dir, one.url) == (rules.kind, rules.dir, rules.url)
        ]
        if is_wanted(runtime, entries, model):
            found += [
                _taken(runtime, alias, other.name) for other in same if is_wanted(runtime, entries, other)
            ][:1]
    return found


def strangers(root: Root, policy: Policy, ledger: Registrations, model: Model) -> list[Finding]:
    """Where this model would need the name of one that did not come through us. It asks each runtime."""
    found = []
    for target in targets_of(root, policy, ledger):
        alias = target.runtime.alias(model.name)
        with suppress(*SETBACKS):  # `reconcile` looks again once the runtime answers
            if target.wants(model) and alias.lower() in map(str.lower, target.foreign(also_ours=model)):
                found.append(_taken(target.runtime, alias, "a model that did not come through modelintake"))
    return found


def foreign_names(root: Root, policy: Policy, ledger: Registrations, model: Model) -> tuple[NameUse, ...]:
    """Those of the Hub names that a model shows which a runtime has from elsewhere. It asks each runtime."""
    shown = {one.name for one in model.inspection.mentions}
    return tuple(
        NameUse(name, name, "foreign")
        for name in sorted(shown)
        if strangers(root, policy, ledger, replace(model, name=name, alias_of=model.name))
    )


def _taken(runtime: Runtime, alias: str, holder: str) -> Finding:
    fix = "Give it another name with `modelintake retry ID --name NAME`, or remove the other."
    return finding(
        "name-taken", f"In {runtime.kind} it would be {alias}, which is the name there of {holder}.", fix=fix
    )
