"""Results for people."""

from collections.abc import Sequence

from modelintake.cli.findings import print_findings
from modelintake.cli.screen import keep_whole, say
from modelintake.core import text, wording
from modelintake.core.evidence import Level
from modelintake.core.findings import Verdict
from modelintake.core.results import REGISTRY, LeftBehind, Lingering, Misfit, Result, Trial
from modelintake.core.wording import headline

_COLOURS = {
    Verdict.ACCEPTED: "green",
    Verdict.HELD: "yellow",
    Verdict.QUARANTINED: "red",
    Verdict.FAILED: "red",
}


def print_headline(result: Result) -> None:
    keep_whole(*(file.path for file in result.files), result.source.location if result.source else "")
    say(headline(result), fg=_COLOURS[result.verdict], bold=True)


def every_note(result: Result) -> str:
    """Where the notes that need nothing are said in full."""
    return f"`modelintake show {result.id} --full`" if result.id else "`--json`"


def print_verdict(result: Result) -> None:
    print_headline(result)
    print_findings(result.findings, more=every_note(result))
    if result.trial and result.trial.outcome in ("ran", "loaded"):
        say(f"  Trial: {trial_line(result.trial)}")
    if result.registered:
        say(f"  Registered: {registered(result)}")
    if result.path:
        say(f"  Path: {result.path}")


def print_namesakes(numbers: Sequence[int]) -> None:
    if numbers:
        say(f"  Also waiting under this name: intake {text.some(map(str, numbers))}.")


def print_lingering(items: Sequence[Lingering]) -> None:
    for item in items:
        say(wording.lingering(item))
        say(f"  Next: {item.fix}")
    if any(item.runtime != REGISTRY for item in items):
        say("A running daemon keeps trying. So does `modelintake verify`.")


def print_left_behind(behind: LeftBehind) -> None:
    if behind.lingering:
        say("A version that is no longer installed may still be in use.")
        print_lingering(behind.lingering)
    if behind.unseen:
        say(wording.may_keep(behind.unseen, "the other version"))


def print_misfits(misfits: Sequence[Misfit]) -> None:
    if misfits:
        say(f"This policy would not admit {text.plural(len(misfits), 'installed model')}:")
    for one in misfits:
        say(f"  {one.name} (intake {one.id})")
        for item in one.findings:
            say(f"    {item.code}: {f'{item.file}: ' if item.file else ''}{item.message}")
    if misfits:
        say("An installed model stays in use until you run `modelintake remove NAME`.")


def former_signer(result: Result) -> str | None:
    """Whose signature a withdrawn model came in with. It counts no more, though the key may be sound."""
    return result.signer if result.evidence is Level.NONE else None


def lost_evidence(result: Result) -> str | None:
    signer = former_signer(result)
    return signer and f"none since it was withdrawn; it came in signed by {signer}"


def registered(result: Result) -> str:
    return ", ".join(f"{entry.runtime} as {entry.name}" for entry in result.registered)


def trial_line(trial: Trial) -> str:
    facts = [
        f"{trial.outcome} in {trial.loader}" if trial.loader else trial.outcome,
        trial.task not in (None, "text") and f"tried on {trial.task}",
        trial.tokens_per_second and f"{trial.tokens_per_second:.1f} tokens/s",
        trial.peak_memory and f"peak memory {text.size(trial.peak_memory)}",
        trial.answer and f'answered "{text.shorten(trial.answer.strip())}"',
    ]
    return ", ".join(str(fact) for fact in facts if fact)
