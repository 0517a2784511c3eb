import re

import click
from msgspec import structs

from modelintake.cli.common import emit, json_option, printable_argument
from modelintake.cli.comparisons import print_differences
from modelintake.cli.display import lost_evidence, print_headline, print_namesakes, trial_line
from modelintake.cli.findings import print_findings
from modelintake.cli.opening import open_box
from modelintake.cli.screen import print_facts, quote, say, title
from modelintake.core import text
from modelintake.core.codes import CODES, REVIEW
from modelintake.core.comparison import Comparison
from modelintake.core.evidence import Level
from modelintake.core.findings import Verdict
from modelintake.core.portrait import MemoryNeed, Portrait, Review, Wording
from modelintake.system.root import Root

_QUOTED_CHARS = 600  # of one text, without --full
_LISTED = 5
_ROUTINE = {"set-aside", "renamed", "alias"}  # every other note may bear on an approval
_EVIDENCE = {
    Level.PINNED: "pinned on this box",
    Level.CHECKSUM: "a checksum, which shows that the copy is intact and not who made it",
    Level.NONE: "none",
}


@click.command()
@click.argument("which", metavar="ID|NAME", callback=printable_argument)
@click.option("--full", is_flag=True, help="Also print each template and the model card, and cut nothing.")
@click.option("--no-weights", is_flag=True, help="Do not compare the weights, which reads them all.")
@json_option
@click.pass_obj
def command(root: Root, which: str, full: bool, no_weights: bool, as_json: bool) -> None:
    """Show what an approver should know of a model, and what was not checked.

    It is compared with the version that it would replace, and with an installed original that it claims.
    Nothing is changed, and no loader starts.
    """
    with open_box(root) as box:
        found = box.review(which, weights=not no_weights)
        namesakes = box.details(str(found.result.id)).namesakes
    if as_json:
        fields = structs.asdict(found)
        emit(results=[fields.pop("result")], **fields)
        return
    print_headline(found.result)
    print_namesakes(namesakes)
    print_facts(_facts(found, full))
    _print_findings(found, full)
    if _was_read(found.model):
        _print_additions(found.model, full)
    if found.model.disagreements:
        title("Where its tokenizer's files disagree")
    for line in found.model.disagreements:
        say(f"  {line}", ours=False)
    if found.replaces:
        is_held = found.result.verdict is Verdict.HELD
        what = "the version that it would replace" if is_held else "the version that is installed"
        _print_comparison(what, found.replaces)
    for original in found.originals:
        _print_comparison("the original that it claims", original)
    if full:
        for wording in found.model.wordings:
            _print_whole(f"{wording.where} (SHA-256 {wording.sha256})", wording.source)
        if found.model.card:
            _print_whole("Model card", found.model.card)
    title("Not checked")
    for line in found.not_checked:
        say(f"  {line}")


def _was_read(model: Portrait) -> bool:
    """Of a model that was not kept, or could not be opened, nothing is known to be absent."""
    return model != Portrait()


def _print_additions(model: Portrait, full: bool) -> None:
    title("What it adds to a chat")
    for wording in model.wordings:
        _print_wording(wording, full)
    for line in model.steering:
        say(f"  {line}", ours=False)
    if not model.wordings:
        say("  No chat template or system prompt was found.")


def _facts(found: Review, full: bool) -> dict[str, object]:
    result, model, source = found.result, found.model, found.result.source
    family = model.family or next(iter(result.architectures), None)
    stick = source and " ".join(filter(None, (source.vendor, source.serial, source.label)))
    most = len(result.files) if full else _LISTED
    approvals = result.approval.each if result.approval else result.pending_approvals
    when = f", at {found.brought_at}" if found.brought_at else ""
    absent = _was_read(model) and "not stated"
    evidence = _EVIDENCE.get(result.evidence) or f"signed by {result.signer} with {result.key}"
    return {
        "Task": model.task or absent,
        "Family": " ".join(filter(None, (family, result.format, result.kind))),
        "Parameters": model.parameters and f"{model.parameters:,}",
        "Quantisation": model.quantisation,
        "Context": f"{model.context:,} tokens" if model.context else absent,
        "Memory": found.memory and _memory(found.memory),
        "Licence": ", ".join(result.licenses) or (absent and "none was found"),
        "Made from": model.made_from and f"{text.some(model.made_from)}, by its own word",
        "Source": source and f"{source.kind} {source.location}{when}",
        "Stick": stick,
        "Dropped by": source and source.owner,
        "Brought by": found.brought_by,
        "Repository": " at ".join(filter(None, (result.repo, result.commit))),
        "Evidence": lost_evidence(result) or evidence,
        "Covered": text.some(found.covered, most),
        "Not covered": text.some(found.uncovered, most),
        "Digest": result.digest,
        "Trial": result.trial and trial_line(result.trial),
        "Approved by" if result.approval else "Approved so far by": "; ".join(
            f"{one.by}: {one.reason}" for one in approvals
        ),
    }


def _memory(memory: MemoryNeed) -> str:
    context = f" with {memory.for_tokens:,} tokens of context" * bool(memory.for_tokens)
    box = f"the box has {text.size(memory.total)}, {text.size(memory.free)} to spare"
    return f"about {text.size(memory.needed)}{context}; {box}" + ": too little" * (
        memory.needed > memory.free
    )


def _print_findings(found: Review, full: bool) -> None:
    pointer = " " + REVIEW.replace("ID", str(found.result.id))
    findings = [structs.replace(item, fix=item.fix.replace(pointer, "")) for item in found.result.findings]
    if findings:
        title("Findings")
        print_findings(findings, full=full, more="`--full`", spelled=CODES.keys() - _ROUTINE)


def _print_wording(wording: Wording, full: bool) -> None:
    if wording.plain_chat is None:
        say(f"  {wording.where} was not rendered. `--full` prints it.")
    else:
        say(
            f"  {wording.where}" + ":"
            if wording.plain_chat == wording.source
            else f"  {wording.where} makes:"
        )
        _quote(wording.plain_chat, full)
    for chat, added in wording.adds:
        say(f"    With {chat}, it adds:")
        _quote(added, full)
    if wording.slight:
        say("    It adds this only under a test:")
        _quote("\n".join(f"{test}: {added}" for test, added in wording.slight), full)
    if wording.sought:
        say("    It looks for these words in a chat:")
        _quote(", ".join(map(repr, wording.sought)), full)
    if wording.unseen:
        say("    It has this text too, which no plain chat brings out:")
    for unseen in wording.unseen if full else wording.unseen[:_LISTED]:
        _quote(unseen, full)
    if not full and len(wording.unseen) > _LISTED:
        say(f"    and {len(wording.unseen) - _LISTED:,} more, which `--full` prints")


def _quote(words: str, full: bool) -> None:
    """Every line has a bar before it, so that no text of the model's can pass for ours."""
    if not full:  # nor can padding push any out of sight
        words = re.sub(r"\s{3,}", lambda gap: "\n" if "\n" in gap[0] else " ", words)
    shown = words if full else words[:_QUOTED_CHARS]
    for line in shown.strip("\n").split("\n"):
        quote(line, "    | ")
    if more := len(words) - len(shown):
        say(f"    and {text.plural(more, 'character')} more, which `--full` prints")


def _print_comparison(what: str, found: Comparison) -> None:
    title(f"Against {what}")
    say(f"  A is {found.a}, and B is this model.")
    if found.weights:
        say(f"  Weights: {found.weights}. {found.summary}")
    is_wholly_other = found.weights in ("fine-tuned", "unrelated")
    weights = [item for item in found.differences if item.part == "weights" and not is_wholly_other]
    for part in dict.fromkeys(item.part for item in found.differences if item.part != "weights"):
        print_differences([item for item in found.differences if item.part == part])
    print_differences(weights, _LISTED)
    if found.unchecked:
        say("  Not compared:")
        print_differences(found.unchecked, _LISTED)
    elif not found.differences:
        say(
            "  No difference was found." if found.weights else "  The weights aside, no difference was found."
        )


def _print_whole(heading: str, content: str) -> None:
    title(heading)
    for line in content.splitlines():
        quote(line, "  | ")
