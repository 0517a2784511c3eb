import click

from modelintake.cli.common import emit, json_option
from modelintake.cli.display import print_findings, print_headline, print_table, registered, say, trial_line
from modelintake.cli.opening import open_box
from modelintake.core import text, wording
from modelintake.core.results import Result
from modelintake.system.root import Root


@click.command()
@click.argument("which", metavar="ID|NAME")
@json_option
@click.pass_obj
def command(root: Root, which: str, as_json: bool) -> None:
    """Show one intake in full: its source, evidence, findings, files and history.

    A NAME stands for the installed model, or else for the latest intake with that name.
    """
    with open_box(root) as box:
        result, events, layers, clients = box.details(text.printable(which))
    history = [(event.seq, event.time, event.kind, event.actor, event.reason) for event in events]
    if as_json:
        shown = [dict(zip(("seq", "time", "kind", "actor", "reason"), row, strict=True)) for row in history]
        emit(results=[result], history=shown, layers=layers, clients=[one._asdict() for one in clients])
        return
    print_headline(result)
    print_table(((f"{label}:", value) for label, value in _facts(result).items() if value), indent="  ")
    if clients:
        say("Use")
        print_table(((one.runtime, one.line) for one in clients), indent="  ")
    if result.findings:
        say("Findings")
        print_findings(result.findings)
    if result.files:
        say("Files")
        rows = ((f.sha256, text.size(f.size), "installed" * f.installed, f.path) for f in result.files)
        print_table(rows, indent="  ")
    for path, content in layers.items():
        say(path)
        for line in content.splitlines():
            say(f"  | {line}")
    say("History")
    print_table(((*row[1:-1], row[-1] or " ") for row in history), indent="  ")


def _facts(result: Result) -> dict[str, object]:
    source, approval = result.source, result.approval
    stick = source and " ".join(filter(None, (source.vendor, source.serial, source.label)))
    return {
        "Format": " ".join(filter(None, (result.format, result.kind))),
        "Architecture": ", ".join(result.architectures),
        "Licence": ", ".join(result.licenses),
        "Digest": result.digest,
        "Evidence": result.evidence.value,
        "Signer": result.signer,
        "Key": result.key,
        "Serial": result.serial,
        "Repository": " at ".join(filter(None, (result.repo, result.commit))),
        "Aliases": ", ".join(map(wording.alias, result.aliases)),
        "Revisions": ", ".join(result.revisions),
        "Approval": approval and "; ".join(f"{one.by}: {one.reason}" for one in approval.each),
        "Source": source and f"{source.kind} {source.location}",
        "Stick": stick,
        "Dropped by": source and source.owner,
        "Templates": ", ".join(result.templates),
        "Trial": result.trial and trial_line(result.trial),
        "Registered": registered(result),
        "Path": result.path,
    }
