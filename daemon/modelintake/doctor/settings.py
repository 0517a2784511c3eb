"""The policy and the trust store, and whether the two together let any model in."""

from collections.abc import Iterator
from contextlib import closing

from modelintake.core import text
from modelintake.core.errors import Damaged, PolicyError, UsageError
from modelintake.core.evidence import Level, Trust
from modelintake.doctor.check import Check, ok, problem, warning
from modelintake.policy.schema import Policy
from modelintake.signatures import programs
from modelintake.store import trust_log
from modelintake.store.ledger import Ledger
from modelintake.system.root import Root
from modelintake.trust.store import load_trust
from modelintake.upkeep.policies import usable_policy


def read_policy(root: Root) -> tuple[Policy | None, list[Check]]:
    try:
        policy = usable_policy(root)
    except PolicyError as error:
        fix = "Correct it, then run `modelintake policy check`."
        return None, [problem("policy", line, fix) for line in error.problems]
    if policy.require.meets(Level.PINNED):
        return policy, [ok("policy", f"{root.policy} requires {policy.require}")]
    message = f"With `require: {policy.require}`, anybody who can bring a model can install it."
    return policy, [warning("policy", message, "Outside a lab, set `require` to `pinned` or `signed`.")]


def trust(root: Root, policy: Policy) -> Iterator[Check]:
    try:
        store = _load(root)
    except Damaged as error:
        yield problem("trust", error.cause, error.fix)
        return
    except (UsageError, OSError) as error:
        yield problem("trust", str(error), f"Restore {root.trust} from a backup, readable by all.")
        return
    keys = [key for key in store.keys if key.state == "active"]
    signers = {key.signer.lower() for key in keys}
    if keys or not policy.require.meets(Level.PINNED) or (store.pins and policy.require is Level.PINNED):
        yield ok("trust", f"{text.plural(len(signers), 'signer')}, {text.plural(len(store.pins), 'pin')}")
    else:
        report = warning if policy.approvals else problem
        fix = "Add a signer with `modelintake trust add NAME FILE`."
        yield report("trust", "No signer is trusted, so every model will be held.", fix)
    if strangers := [name for name in policy.signers if name.lower() not in signers]:
        message = f"The policy has rules for {text.some(strangers)}, but no active key has that name."
        yield warning("trust", message, "Compare `signers` in the policy with `modelintake trust list`.")
    for kind, program in programs.PROGRAMS.items():
        if not programs.verifier(kind):
            needed = any(key.kind == kind for key in keys)
            message = f"{program} is missing, so {kind} signatures cannot be checked."
            fix = f"Install the {programs.PACKAGES[kind]} package{'' if needed else ', if you need them'}."
            yield (problem if needed else warning)("trust", message, fix)


def _load(root: Root) -> Trust:
    try:
        ledger = Ledger(root)
    except (UsageError, OSError):  # which has a check of its own
        return load_trust(root.trust)
    with closing(ledger):
        return trust_log.checked(ledger)[0].trust
