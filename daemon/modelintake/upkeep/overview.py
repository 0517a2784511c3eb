"""What `status` says. It only looks, and works on a box that is damaged."""

import shutil
from contextlib import closing

from msgspec import Struct

from modelintake.core import text
from modelintake.core.errors import Damaged, PolicyError
from modelintake.core.findings import Verdict
from modelintake.core.results import Misfit, Result
from modelintake.core.wording import reasons
from modelintake.policy import today
from modelintake.policy.facts import fingerprint
from modelintake.policy.load import load_policy
from modelintake.policy.schema import Policy
from modelintake.store import misfits
from modelintake.store.blobs import QUARANTINE
from modelintake.store.ledger import Ledger
from modelintake.system import control
from modelintake.system.root import Root
from modelintake.upkeep import health

_SHOWN = 10  # of each verdict; `list --all` has the rest


class Waiting(Struct):
    id: int
    name: str
    verdict: Verdict
    codes: list[str]
    next: str
    review: str | None  # the command that shows a held model
    approved_by: list[str]  # so far


class Overview(Struct):
    running: bool
    activity: list[str]
    counts: dict[str, int]
    quarantine_size: int
    free_space: int
    waiting: list[Waiting]
    warnings: list[str]
    approvals_needed: int = 1
    outside_policy: list[Misfit] = []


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


def _overview(root: Root, ledger: Ledger) -> Overview:
    running, status = control.daemon_runs(root), control.read_status(root)
    trust, outside = misfits.known_trust(ledger), []
    try:
        policy = load_policy(root.policy)
        outside = misfits.installed(ledger, policy, trust)
        warnings = _unread(root, policy)
        if running and not control.daemon_agrees(root, fingerprint(policy)):
            warnings.append(
                "The daemon has not loaded the policy that is in the file. Run `modelintake reload`."
            )
    except PolicyError as error:
        policy, warnings = Policy(version=1), list(error.problems)
    warnings[:0] = (f"{problem.message} {problem.fix}" for problem in health.problems(ledger))
    listed = {record.id: record for record in misfits.half_approved(ledger)}
    for verdict in (Verdict.HELD, Verdict.QUARANTINED):
        listed |= {record.id: record for record in ledger.latest(_SHOWN, verdict)}
    waiting = [_waiting(misfits.advised(ledger, record, policy, trust), policy) for record in listed.values()]
    counts = ledger.counts()
    if outside:
        warnings.append(
            f"Today's policy would not admit {text.plural(len(outside), 'installed model')}: "
            f"{text.some(one.name for one in outside)}. `modelintake policy check` says why."
        )
    if counts["damaged"]:
        warnings.append(f"{text.plural(counts['damaged'], 'model')} damaged. Run `modelintake verify`.")
    if untried := ledger.untried():
        warnings.append(f"No trial ran for {text.some(untried)} (not-tried). Run `modelintake try NAME`.")
    for (runtime, target), rows in ledger.pending().items():
        if names := [row.name for row in rows if ledger.digest_under(row.name)]:
            why = next(
                (f"{row.cause} {row.findings[0].fix}" for row in rows if row.cause),
                "Run `modelintake verify`.",
            )
            warnings.append(f"{runtime} at {target} has yet to catch up on {text.some(names)}. {why}")
    activity = [status.line, *(why for why in status.waiting if why.rstrip(".") not in status.line)]
    free, size = shutil.disk_usage(root.state).free, ledger.area_size(QUARANTINE)
    activity = activity if running else []
    return Overview(running, activity, counts, size, free, waiting, warnings, policy.approvers, outside)


def _waiting(result: Result, policy: Policy) -> Waiting:
    number, is_held = result.id or 0, result.verdict is Verdict.HELD
    step = f"approve {number} --reason TEXT" if is_held and policy.approvers else f"show {number}"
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


def _unread(root: Root, policy: Policy) -> list[str]:
    """The two default runtimes are only folders, and nothing shows that a program reads them."""
    if any(one.url or one.dir or one.kind in ("ollama", "llama-cpp-python") for one in policy.runtimes):
        return []
    return [
        f"No runtime is known to read what is installed. Point yours at a folder in {root.runtimes}, and "
        "give its `url` or `dir` under `runtimes` in the policy."
    ]
