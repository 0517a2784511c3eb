"""Verdicts and progress as one line each, for the journal and `systemctl status`."""

from collections.abc import Sequence

from modelintake.core import text
from modelintake.core.codes import Effect
from modelintake.core.findings import Finding, Verdict
from modelintake.core.results import Alias, Lingering, OnlyCopy, Result, Withdrawal


def headline(result: Result) -> str:
    number = f" (intake {result.id})" if result.id else ""
    line = f"{result.verdict.capitalize()} {result.name}{number}"
    if result.verdict is not Verdict.ACCEPTED:
        return f"{line}: {text.some(reasons(result))}"
    evidence = f"signed by {result.signer}" if result.signer else f"evidence: {result.evidence}"
    approved = f", approved by {' and '.join(result.approval.people)}" if result.approval else ""
    return f"{line}: {evidence}{approved}"


def reasons(result: Result) -> list[str]:
    return list(dict.fromkeys(item.code for item in result.findings if item.effect is not Effect.NOTE))


def tally(counts: dict[str, int]) -> str:
    """The ledger's counts, as `status`, `list` and `doctor` all give them."""
    said = ", ".join(f"{counts[state]:,} {state}" for state in ("installed", "held", "quarantined"))
    return said + f", {counts['damaged']:,} of the installed damaged" * bool(counts["damaged"])


def alias(one: Alias) -> str:
    return f"{one.name} (given by {one.by})" if one.by else f"{one.name} (from {one.file})"


def problem(item: Finding) -> str:
    where = f"{item.file}: " if item.file else ""
    return f"{item.code}: {where}{item.message.rstrip('.')}. {item.fix}"


def progress(step: str, name: str, done: int, total: int, seconds: float) -> str:
    """Such as `Copying acme/assistant, 43%, 2 min left`."""
    line = f"{step} {name}"
    if total:
        line += f", {100 * done // total}%"
    if total and done and seconds >= 1:
        line += f", {text.duration(seconds * (total - done) / done)} left"
    return line


def lingering(item: Lingering) -> str:
    return f"{item.runtime} at {item.target} may still serve {item.name}. {item.cause.rstrip('.')}."


def withdrawal(done: Withdrawal, behind: Sequence[Lingering]) -> list[str]:
    """What became of a revoked model. A runtime is named as rid of it only if it is not in `behind`."""
    result = done.result
    what = f"{result.name} (intake {result.id})"
    if done.previous:
        return [
            f"Moved the previous version of {what} into the quarantine, so `rollback` cannot bring it back."
        ]
    if any(item.may_be(digests=[result.digest or ""]) for item in behind):
        lines = [f"Moved {what} into the quarantine. A runtime may still serve it."]
    elif not done.runtimes:
        lines = [f"Moved {what} into the quarantine. No runtime had it."]
    else:
        lines = [f"Withdrew {what} from {text.some(done.runtimes)} into the quarantine.", *unseen(done)]
    if done.can_roll_back:
        lines.append(f"Its previous version is kept. To use it, run `modelintake rollback {result.name}`.")
    if done.aliases:
        lines.append(
            f"It also answered to {text.some(done.aliases)}. To give such a name to the model that takes its "
            f"place, run `modelintake alias {result.name} NAME`."
        )
    return lines


def only_copy(lost: OnlyCopy) -> str:
    return (
        f"That deleted the box's only copy of {text.some(lost.files)}, which came by a drop folder as intake "
        f"{lost.intake}. There may be no other."
    )


def unseen(done: Withdrawal) -> list[str]:
    return [may_keep(done.unseen, done.result.name)] if done.unseen else []


def may_keep(runtimes: Sequence[str], what: str) -> str:
    return (
        f"There is no `url` to ask for {text.some(runtimes)}, so a running server may keep {what} until it "
        "restarts."
    )
