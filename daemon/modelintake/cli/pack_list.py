"""`pack` of a list: one table at the end, or one JSON document."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from modelintake.cli.common import emit, exit_code
from modelintake.cli.findings import print_findings
from modelintake.cli.progress import progress_bar
from modelintake.cli.screen import print_table, say
from modelintake.core import text
from modelintake.core.codes import Effect
from modelintake.core.evidence import Trust
from modelintake.core.findings import Verdict
from modelintake.packing.lists import needs
from modelintake.packing.lists.entries import ListEntry
from modelintake.packing.lists.run import EntryJob, ListRun
from modelintake.packing.pack import Order
from modelintake.policy.schema import Policy
from modelintake.signatures.bundle import fingerprint

_ENTRY_KEYS = {"--strip-code": "strip_code", "--convert": "convert", "--sign-anyway": "sign_anyway"}


def pack_list(
    path: Path,
    entries: Sequence[ListEntry],
    order: Order,
    policy: Policy,
    trust: Trust,
    update: bool,
    as_json: bool,
) -> NoReturn:
    with progress_bar() as progress:
        run = ListRun(path, order, policy, trust, update, progress, partial(say, err=True))
        jobs = run.run(entries, partial(say, err=as_json))
    notes = list(needs.lacking({job.entry: job.package for job in jobs}))
    if others := run.stick.others([job.package.name for job in jobs if job.package]):
        notes.append(f"The stick also has packages that this run did not check: {text.some(others, 20)}.")
    if as_json:
        emit(
            results=[result for job in jobs for result in job.results],
            models=[_row(job, run) for job in jobs],
            notes=notes,
            path=str(order.out),
            lock=str(run.lock.path),
            key=fingerprint(order.key.public_key()),
        )
    else:
        _report(jobs, notes, order.out)
    sys.exit(max(0 if job.package else exit_code(job.results) for job in jobs))


def _row(job: EntryJob, run: ListRun) -> dict[str, object]:
    package = job.package
    return {
        "source": job.entry.source,
        "name": package.name if package else job.entry.name,
        "state": job.state,
        "path": package and str(run.stick.place(package.name)),
        "size": package and job.size,
        "serial": package and package.serial,
        "commit": package and package.commit,
        "error": job.error,
    }


def _report(jobs: Sequence[EntryJob], notes: Sequence[str], stick: Path) -> None:
    for job in jobs:
        findings = [item for result in job.results for item in result.findings if item.code != "adapter"]
        if job.state == "unchanged":
            findings = [item for item in findings if item.effect is not Effect.NOTE]
        if findings or job.error:
            say(f"{job.entry.label}:")
            print_findings(findings)
            for line in job.error.split("\n") if job.error else ():
                say(f"  {line}")
            for option, key in _ENTRY_KEYS.items():
                if any(option in advice for advice in (job.error or "", *(item.fix for item in findings))):
                    say(f"  In the list, {option} is `{key}: true` in this entry.")
    for note in notes:
        say(note)
    say()
    print_table(map(_cells, jobs), ("MODEL", "OUTCOME", "SIZE", "SERIAL", "COMMIT"))
    count = sum(bool(job.package) for job in jobs)
    ending = " Put right what is named above, and run the same command again." * (count < len(jobs))
    say(f"{count} of {len(jobs)} signed on {stick}, synced and read back.{ending}")


def _cells(job: EntryJob) -> tuple[object, ...]:
    if not (package := job.package):
        return job.entry.label, "would be held" if job.state == "held" else job.state, None, None, None
    is_held = any(result.verdict is Verdict.HELD for result in job.results)
    state = f"{job.state}, will be held" if is_held else job.state
    return package.name, state, text.size(job.size), package.serial, (package.commit or "")[:12]
