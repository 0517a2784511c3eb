"""What `status` says. It only looks, and works on a box that is damaged."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing

from modelintake.core import text
from modelintake.core.errors import Damaged, PolicyError
from modelintake.core.findings import Verdict
from modelintake.core.results import Misfit, Overview, Problem, Result, Waiting
from modelintake.core.wording import reasons
from modelintake.policy import approving, today
from modelintake.policy.facts import fingerprint
from modelintake.policy.load import load_policy
from modelintake.policy.schema import Policy
from modelintake.store import misfits
from modelintake.store.blobs import QUARANTINE
from modelintake.store.ledger import Ledger
from modelintake.system import control
from modelintake.system.root import Root
from modelintake.upkeep import health

_SHOWN = 10  # of each verdict; `list --verdict` has the rest
_NAMED = 3  # of the models that one warning is about
_NEARLY_FULL = 0.9


def overview(root: Root) -> Overview:
    """With a lost ledger there are no counts."""
    try:
        ledger = Ledger(root)
    except Damaged as error:
        running = root.private.is_dir() and control.daemon_runs(root)
        return Overview(running, [], {}, 0, shutil.disk_usage(root.state).free, [], [str(error)])
    with closing(ledger):
        return _overview(root, ledger)


def outside_policy(root: Root, policy: Policy | None) -> list[Misfit]:
    with closing(Ledger(root)) as ledger:
        return misfits.installed(ledger, policy or load_policy(root.policy), misfits.known_trust(ledger))


def concerns(root: Root, policy: Policy, outside: list[Misfit]) -> Iterator[Problem]:
    """What `status` and `doctor` both warn of."""
    if not any(one.url or one.dir or one.kind in ("ollama", "llama-cpp-python") for one in policy.runtimes):
        yield Problem(  # the two default runtimes are only folders
            "runtimes",
            "No runtime is known to read what is installed.",
            f"Point yours at a folder in {root.runtimes}, and give its `url` or `dir` under `runtimes` in "
            "the policy.",
        )
    if control.daemon_runs(root) and not control.daemon_agrees(root, fingerprint(policy)):
        message = "The daemon has not loaded the policy that is in the file."
        yield Problem("policy", message, "Run `modelintake reload`.")
    if outside:
        message = (
            f"Today's policy would not admit {text.plural(len(outside), 'installed model')}: "
            f"{text.some((one.name for one in outside), _NAMED)}."
        )
        yield Problem("policy", message, "`modelintake policy check` says why.")


def arrears(ledger: Ledger) -> Iterator[Problem]:
    """What both warn of whatever the policy is: trials and registrations that have yet to happen."""
    if untried := ledger.untried():
        message = f"No trial ran for {text.some(untried, _NAMED)} (not-tried)."
        yield Problem("trials", message, "Run `modelintake try NAME`.")
    yield from unregistered(ledger, "Run `modelintake verify`.")


def unregistered(ledger: Ledger, step: str) -> Iterator[Problem]:
    """Each runtime that lacks an installed model. `step` is the advice where no try has failed yet."""
    for (runtime, target), rows in ledger.pending().items():
        if names := [row.name for row in rows if ledger.digest_under(row.name)]:
            why = next((f"{row.cause} {row.findings[0].fix}" for row in rows if row.cause), step)
            message = f"{runtime} at {target} has yet to catch up on {text.some(names, _NAMED)}."
            yield Problem("runtimes", message, why)


def full_disk(free: int, policy: Policy) -> Iterator[Problem]:
    """The problem, if every intake would fail for want of room."""
    if free <= policy.min_free_space:
        yield Problem(
            "space",
            f"{text.size(free)} is free, and `min_free_space` is {text.size(policy.min_free_space)}.",
            "Make room with `modelintake purge ID` or `modelintake remove NAME`, or lower the setting.",
        )


def full_quarantine(size: int, policy: Policy) -> Iterator[Problem]:
    """The problem, if the quarantine is full or nearly so."""
    if size >= _NEARLY_FULL * policy.max_quarantine_size:
        message = f"The quarantine holds {text.size(size)} of {text.size(policy.max_quarantine_size)}."
        fix = "Empty it with `modelintake purge ID`, or raise `max_quarantine_size`."
        yield Problem("space", message, fix)


def _overview(root: Root, ledger: Ledger) -> Overview:
    running, status = control.daemon_runs(root), control.read_status(root)
    trust, outside = misfits.known_trust(ledger), []
    free, size = shutil.disk_usage(root.state).free, ledger.area_size(QUARANTINE)
    warnings = _lines(health.problems(ledger))
    try:
        policy = load_policy(root.policy)
        outside = misfits.installed(ledger, policy, trust)
        warnings += _lines((*full_disk(free, policy), *full_quarantine(size, policy)))
        warnings += _lines(concerns(root, policy, outside))
    except PolicyError as error:
        policy = Policy(version=1)
        warnings += error.problems
    listed = {record.id: record for record in misfits.half_approved(ledger)}
    for verdict in (Verdict.HELD, Verdict.QUARANTINED):
        listed |= {record.id: record for record in ledger.latest(_SHOWN, verdict)}
    waiting = [_waiting(misfits.advised(ledger, record, policy, trust)) for record in listed.values()]
    counts = ledger.counts()
    if counts["damaged"]:
        warnings.append(f"{text.plural(counts['damaged'], 'model')} damaged. Run `modelintake verify`.")
    warnings += _lines(arrears(ledger))
    activity = [status.line, *(why for why in status.waiting if why.rstrip(".") not in status.line)]
    activity = activity if running else []
    return Overview(running, activity, counts, size, free, waiting, warnings, policy.approvers, outside)


def _lines(problems: Iterable[Problem]) -> list[str]:
    return [f"{problem.message} {problem.fix}" for problem in problems]


def _waiting(result: Result) -> Waiting:
    number, is_held = result.id or 0, result.verdict is Verdict.HELD
    step = f"approve {number} --reason TEXT" if is_held and approving.is_offered(result) else f"show {number}"
    if is_held and today.needs_retry(result):
        step = f"retry {number}"
    return Waiting(
        number,
        result.name,
        result.verdict,
        reasons(result),
        f"modelintake {step}",
        f"modelintake review {number}" if is_held else None,
        [approval.by for approval in result.pending_approvals],
    )
