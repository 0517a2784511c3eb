import click
from msgspec import structs

from modelintake.cli.common import emit, json_option
from modelintake.cli.display import print_table, say
from modelintake.cli.opening import open_box
from modelintake.core import text
from modelintake.system.root import Root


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
    models = (
        ", ".join(f"{counts[state]:,} {state}" for state in ("installed", "held", "quarantined"))
        if counts
        else "unknown"
    )
    disk = f"{text.size(overview.free_space)} free" + f", {quarantine} in the quarantine" * bool(counts)
    print_table([("Daemon:", daemon), ("Models:", models), ("Disk:", disk)])
    if overview.waiting:
        say()
        rows = []
        for one in overview.waiting:
            step = f"{one.review}, then {one.next.removeprefix('modelintake ')}" if one.review else one.next
            rows.append((one.id, one.name, one.verdict, ", ".join(one.codes), step))
        print_table(rows, ("ID", "NAME", "VERDICT", "WHY", "NEXT"))
        if more := counts["held"] + counts["quarantined"] - len(overview.waiting):
            say(f"and {more:,} older: modelintake list --all")
    for one in overview.waiting:
        if one.approved_by:
            given = f"{len(one.approved_by)} of {overview.approvals_needed} approvals"
            say(f"Intake {one.id} has {given}, by {text.some(one.approved_by)}. It waits for another.")
    for warning in overview.warnings:
        say()
        say(f"Warning: {warning}")
