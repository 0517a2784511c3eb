import shutil

import click
from msgspec import Struct, structs

from modelintake.cli.common import emit, json_option
from modelintake.cli.display import print_table, say
from modelintake.cli.session import open_store
from modelintake.core import text
from modelintake.core.errors import PolicyError
from modelintake.core.findings import Verdict
from modelintake.core.wording import reasons
from modelintake.policy.load import load_policy
from modelintake.policy.schema import Policy
from modelintake.store.blobs import QUARANTINE
from modelintake.store.ledger import Ledger
from modelintake.system import control
from modelintake.system.root import Root

_SHOWN = 10  # of each verdict; `list --all` has the rest


class Waiting(Struct):
    id: int
    name: str
    verdict: Verdict
    codes: list[str]
    next: str


class Overview(Struct):
    running: bool
    activity: list[str]
    counts: dict[str, int]
    quarantine_size: int
    free_space: int
    waiting: list[Waiting]
    warnings: list[str]


@click.command()
@json_option
@click.pass_obj
def command(root: Root, as_json: bool) -> None:
    """Say what the daemon is doing, what is installed, and what waits for you."""
    with open_store(root) as store:
        overview = _overview(root, store.ledger)
    if as_json:
        emit(**structs.asdict(overview))
        return
    counts, quarantine = overview.counts, text.size(overview.quarantine_size)
    daemon = ". ".join(overview.activity) if overview.running else "not running"
    models = (
        f"{counts['installed']:,} installed, {counts['held']:,} held, {counts['quarantined']:,} quarantined"
    )
    disk = f"{text.size(overview.free_space)} free, {quarantine} in the quarantine"
    print_table([("Daemon:", daemon), ("Models:", models), ("Disk:", disk)])
    if overview.waiting:
        say()
        rows = ((one.id, one.name, one.verdict, ", ".join(one.codes), one.next) for one in overview.waiting)
        print_table(rows, ("ID", "NAME", "VERDICT", "WHY", "NEXT"))
        if more := counts["held"] + counts["quarantined"] - len(overview.waiting):
            say(f"and {more:,} older: modelintake list --all")
    for warning in overview.warnings:
        say()
        say(f"Warning: {warning}")


def _overview(root: Root, ledger: Ledger) -> Overview:
    running, status = control.daemon_pid(root) is not None, control.read_status(root)
    try:
        policy = load_policy(root.policy)
        warnings = _unread(root, policy)
    except PolicyError as error:
        policy, warnings = Policy(version=1), list(error.problems)
    waiting = []
    for verdict in (Verdict.HELD, Verdict.QUARANTINED):
        for number, _, result, _ in ledger.latest(_SHOWN, verdict):
            approvable = verdict is Verdict.HELD and policy.approvals
            step = f"approve {number} --reason TEXT" if approvable else f"show {number}"
            waiting.append(Waiting(number, result.name, verdict, reasons(result), f"modelintake {step}"))
    counts = ledger.counts()
    if counts["damaged"]:
        warnings.append(f"{text.plural(counts['damaged'], 'model')} damaged. Run `modelintake verify`.")
    if untried := ledger.untried():
        warnings.append(f"No trial ran for {text.some(untried)} (not-tried). See `modelintake doctor`.")
    for (runtime, target), pending in ledger.pending().items():
        warnings.append(f"{runtime} at {target} has yet to catch up on {text.some(pending)}. Start it.")
    activity = [status.line, *(why for why in status.waiting if why.rstrip(".") not in status.line)]
    free, size = shutil.disk_usage(root.state).free, ledger.area_size(QUARANTINE)
    return Overview(running, activity if running else [], counts, size, free, waiting, warnings)


def _unread(root: Root, policy: Policy) -> list[str]:
    """The two default runtimes are only folders, and nothing shows that a program reads them."""
    if any(one.url or one.dir or one.kind in ("ollama", "llama-cpp-python") for one in policy.runtimes):
        return []
    return [
        f"No runtime is known to read what is installed. Point yours at a folder in {root.runtimes}, and "
        "give its `url` or `dir` under `runtimes` in the policy."
    ]
