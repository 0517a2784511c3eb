import click
from msgspec import structs

from modelintake.cli.common import emit, json_option
from modelintake.cli.opening import open_box
from modelintake.cli.screen import print_table, say, width
from modelintake.core import text, wording
from modelintake.core.results import Overview, Waiting
from modelintake.system.root import Root

_ON_A_SCREEN = 4  # of each verdict


@click.command()
@json_option
@click.pass_obj
def command(root: Root, as_json: bool) -> None:
    """Say what the daemon is doing, what is installed, and what waits for you."""
    with open_box(root) as box:
        overview = box.overview()
    if as_json:
        emit(**structs.asdict(overview))
        return
    counts, quarantine = overview.counts, text.size(overview.quarantine_size)
    daemon = ". ".join(overview.activity) if overview.running else "not running"
    models = wording.tally(counts) if counts else "unknown"
    disk = f"{text.size(overview.free_space)} free" + f", {quarantine} in the quarantine" * bool(counts)
    print_table([("Daemon:", daemon), ("Models:", models), ("Disk:", disk)])
    if overview.waiting:
        say()
        _print_waiting(overview)
    for one in overview.waiting:
        if one.approved_by:
            given = f"{len(one.approved_by)} of {overview.approvals_needed} approvals"
            say(f"Intake {one.id} has {given}, by {text.some(one.approved_by)}. It waits for another.")
    for warning in overview.warnings:
        say()
        say(f"Warning: {warning}")


def _print_waiting(overview: Overview) -> None:
    """On a terminal only the newest are listed, and each kind of next step is said once."""
    groups: dict[str, list[Waiting]] = {"held": [], "quarantined": []}
    for one in sorted(overview.waiting, key=lambda one: one.id):
        groups[one.verdict].append(one)
    if width():
        groups = {verdict: group[-_ON_A_SCREEN:] for verdict, group in groups.items()}
    shown = [one for group in groups.values() for one in group]
    rows = [(one.id, one.name, one.verdict, ", ".join(one.codes), _step(one)) for one in shown]
    header = ("ID", "NAME", "VERDICT", "WHY", *["NEXT"] * (not width()))
    print_table((row[: len(header)] for row in rows), header)
    for verdict, group in groups.items():
        if more := overview.counts[verdict] - len(group):
            say(f"and {more:,} older: `modelintake list --verdict {verdict}`")
    if width():
        say()
        for one in {one.next.split()[1]: one for one in shown}.values():
            say(f"Next, for {one.id}: {_step(one)}")


def _step(one: Waiting) -> str:
    return ", then ".join(f"`{step}`" for step in (one.review, one.next) if step)
