from collections.abc import Sequence

import click

from modelintake.cli.common import emit, json_option
from modelintake.cli.display import lost_evidence, print_headline, print_namesakes, registered, trial_line
from modelintake.cli.findings import print_findings
from modelintake.cli.opening import open_box
from modelintake.cli.screen import keep_whole, print_facts, print_table, quote, say, title, width
from modelintake.core import text, wording
from modelintake.core.findings import Verdict
from modelintake.core.results import FileResult, Result
from modelintake.delivery.bookkeeping import is_named_as_bookkeeping
from modelintake.system.root import Root

_FILES = 12  # on a terminal, without --full


@click.command()
@click.argument("which", metavar="ID|NAME")
@click.option("--full", is_flag=True, help="Also print every file, hash and note.")
@json_option
@click.pass_obj
def command(root: Root, which: str, full: bool, as_json: bool) -> None:
    """Show one intake: its source, evidence, findings, files, previous version and history.

    A NAME stands for the installed model, or else for the latest intake with that name.
    """
    with open_box(root) as box:
        found = box.details(text.printable(which))
    result = found.result
    history = [(event.seq, event.time, event.kind, event.actor, event.reason) for event in found.events]
    if as_json:
        emit(
            results=[result],
            history=[dict(zip(("seq", "time", "kind", "actor", "reason"), r, strict=True)) for r in history],
            layers=found.layers,
            clients=[one._asdict() for one in found.clients],
            previous=found.previous,
        )
        return
    hashes = full or not width()
    print_headline(result)
    print_findings(result.findings, full=full, more="`--full`")
    print_namesakes(found.namesakes)
    title("Facts")
    print_facts(_facts(result, hashes) | _versions(result, found.previous, found.replaces))
    if found.clients:
        title("Use")
        keep_whole(*(one.line for one in found.clients))
        print_table(((one.runtime, one.line) for one in found.clients), indent="  ")
    _print_files(result.files, full, hashes)
    for path, content in found.layers.items():
        title(path)
        for line in content.splitlines():
            quote(line, "  | ")
    title("History")
    print_table(((*row[1:-1], row[-1] or " ") for row in history), indent="  ")


def _print_files(files: Sequence[FileResult], full: bool, hashes: bool) -> None:
    listed = [file for file in files if full or file.installed or not is_named_as_bookkeeping(file.path)]
    listed = listed if hashes else listed[:_FILES]
    if files:
        title("Files")
    rows = ((f.path, text.size(f.size), "installed" * f.installed, f.sha256) for f in listed)
    print_table((row if hashes else row[:-1] for row in rows), indent="  ")
    if more := len(files) - len(listed):
        say(f"  and {more:,} more, which `--full` lists")


def _versions(result: Result, previous: Result | None, replaces: Result | None) -> dict[str, object]:
    back, proviso = f"`modelintake rollback {result.name}`", "if the policy still admits it"
    if previous and previous.id == result.id:
        return {"Kept": f"as the previous version, which {back} installs again {proviso}"}
    is_offered = any(back in item.fix for item in result.findings)
    way = "" if is_offered else f". {back} goes back to it {proviso}."
    return {
        "Previous": previous and _version(previous) + way,
        "Would replace" if result.verdict is Verdict.HELD else "Installed now": replaces
        and _version(replaces),
    }


def _version(one: Result) -> str:
    size = text.size(sum(file.size for file in one.files if file.installed))
    evidence = f"signed by {one.signer}" if one.signer else f"evidence: {one.evidence}"
    evidence += ", approved" * bool(one.approval)
    facts = (one.time, one.format, size, evidence, one.serial is not None and f"serial {one.serial}")
    return f"intake {one.id} ({', '.join(str(fact) for fact in facts if fact)})"


def _facts(result: Result, hashes: bool) -> dict[str, object]:
    source, approval, lost = result.source, result.approval, lost_evidence(result)
    stick = source and " ".join(filter(None, (source.vendor, source.serial, source.label)))
    return {
        "Format": " ".join(filter(None, (result.format, result.kind))),
        "Architecture": ", ".join(result.architectures),
        "Licence": ", ".join(result.licenses),
        "Evidence": lost or result.evidence.value,
        "Signer": not lost and result.signer,
        "Key": hashes and result.key,
        "Serial": result.serial,
        "Repository": " at ".join(filter(None, (result.repo, result.commit))),
        "Aliases": ", ".join(map(wording.alias, result.aliases)),
        "Revisions": ", ".join(result.revisions),
        "Approval": approval and "; ".join(f"{one.by}: {one.reason}" for one in approval.each),
        "Source": source and f"{source.kind} {source.location}",
        "Stick": stick,
        "Dropped by": source and source.owner,
        "Templates": hashes and ", ".join(result.templates),
        "Trial": result.trial and trial_line(result.trial),
        "Registered": registered(result),
        "Path": result.path,
        "Digest": result.digest,
    }
