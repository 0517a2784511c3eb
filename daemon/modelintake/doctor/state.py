"""The ledger, the room that is left, and how each runtime stands."""

import shutil
from collections.abc import Iterator
from contextlib import closing

from modelintake.core import text, wording
from modelintake.core.errors import Damaged, Failure, UsageError
from modelintake.doctor.check import Check, ok, problem, warning
from modelintake.policy.schema import Policy
from modelintake.runtimes.reconcile import survey
from modelintake.store import misfits
from modelintake.store.blobs import QUARANTINE
from modelintake.store.ledger import Ledger
from modelintake.system.root import Root
from modelintake.upkeep import health, overview


def state(root: Root, policy: Policy, *, is_usable: bool) -> Iterator[Check]:
    """`is_usable` says whether this is the box's policy, or only stands in for a broken one."""
    try:
        with closing(Ledger(root)) as ledger:
            yield _ledger(ledger)
            yield from (problem("withdrawals", one.message, one.fix) for one in health.unfinished(ledger))
            yield from _space(root, policy, ledger)
            yield from _runtimes(root, policy, ledger)
            found = [*overview.arrears(ledger)]
            if is_usable:
                outside = misfits.installed(ledger, policy, misfits.known_trust(ledger))
                found += overview.concerns(root, policy, outside)
            yield from (warning(one.subject, one.message, one.fix) for one in found)
    except Damaged as error:
        yield problem("ledger", error.cause, error.fix)
    except (UsageError, Failure, OSError) as error:
        fix = "On a new box, run `modelintake init`. Otherwise restore the state from a backup."
        yield problem("ledger", f"The ledger cannot be read: {error}", fix)


def _ledger(ledger: Ledger) -> Check:
    counts = ledger.counts()
    if counts["damaged"]:
        fix = "`modelintake verify` names each. Deliver it again, which repairs it."
        return problem("ledger", f"{text.plural(counts['damaged'], 'model')} damaged.", fix)
    return ok("ledger", wording.tally(counts))


def _space(root: Root, policy: Policy, ledger: Ledger) -> Iterator[Check]:
    free, quarantine = shutil.disk_usage(root.state).free, ledger.area_size(QUARANTINE)
    full = [problem(one.subject, one.message, one.fix) for one in overview.full_disk(free, policy)]
    yield from full or [ok("space", f"room for {text.size(free - policy.min_free_space)} of models")]
    for one in overview.full_quarantine(quarantine, policy):
        yield warning(one.subject, one.message, one.fix)


def _runtimes(root: Root, policy: Policy, ledger: Ledger) -> Iterator[Check]:
    surveys = survey(root, policy, ledger)
    for runtime in surveys:
        where = f"{runtime.kind} at {runtime.target}"
        if runtime.reachable is False:
            fix = "Start it, or correct its entry under `runtimes` in the policy."
            yield problem("runtimes", f"{where} is out of reach: {runtime.detail}", fix)
        else:
            yield ok("runtimes", f"{where}: {runtime.detail}")
        if runtime.foreign:
            listed = text.some(runtime.foreign, len(runtime.foreign))
            fix = "Remove each one there, or bring it in with `modelintake import PATH`."
            yield warning(
                "runtimes", f"{where} has models that did not come through modelintake: {listed}.", fix
            )
    if not surveys:
        yield warning("runtimes", "No runtime gets the models.", "Add one under `runtimes` in the policy.")
