"""From a delivery to the facts about its models. Portable, and all that `check` and `pack` need."""

import errno
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from msgspec.structs import replace

from modelintake.core import filenames, limits, text
from modelintake.core.codes import CODES, Effect
from modelintake.core.errors import Failure, Refusal, UsageError
from modelintake.core.evidence import Trust, Vouching
from modelintake.core.findings import Finding, Verdict, finding
from modelintake.core.model import Edition, Inspection, Role, Source, Staged, StagedFile, Use
from modelintake.core.results import Progress, Result, no_progress
from modelintake.core.tasks import InspectRequest, Stripped, StripRequest, VouchRequest
from modelintake.delivery.find import Candidate
from modelintake.policy import editions
from modelintake.policy.facts import Facts
from modelintake.policy.schema import Policy
from modelintake.signatures.programs import verifiers
from modelintake.source.tree import Tree
from modelintake.staging.copy import Copy
from modelintake.staging.stage import stage
from modelintake.system import pulse
from modelintake.system.child import Child, ChildOutOfMemory, Jail, run_confined, seconds_for
from modelintake.system.files import remove_tree, sha256_of
from modelintake.system.processes import preload

if TYPE_CHECKING:  # it needs Linux, and `check` does not
    from modelintake.system.claims import Claims

_INSPECTOR, _VOUCHER = "modelintake.formats.inspect", "modelintake.provenance.vouch"


class Examined(NamedTuple):
    """The facts, and the staged copy that holds the very bytes that they are about."""

    facts: Facts
    copy: Copy

    @classmethod
    def at(cls, facts: Facts, folder: Path) -> "Examined":
        return cls(facts, Copy(facts.staged, (), folder))


@contextmanager
def workspace(parent: Path | None = None) -> Iterator[Path]:
    """A private folder that is gone afterwards."""
    if parent is None and "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
        parent = Path("/var/tmp")  # /tmp is often memory, and models are large
    with ExitStack() as stack:
        with pulse.uninterrupted():
            folder = Path(tempfile.mkdtemp(prefix="modelintake-", dir=parent))
            stack.callback(remove_tree, folder)
        yield folder


class Examiner:
    """Two confined children for one model: one reads its formats, the other its evidence.

    They are apart so that a parser that is taken over cannot call its model signed. Each starts when it is
    first needed.
    """

    def __init__(self, readable: Path, work: Path) -> None:
        self._readable, self._work, self._stack = readable, work, ExitStack()

    @cached_property
    def _scratch(self) -> Path:
        return self._stack.enter_context(workspace(self._work))

    @cached_property
    def _inspector(self) -> Child:
        return self._stack.enter_context(Child(_INSPECTOR, Jail([self._readable])))

    @cached_property
    def _voucher(self) -> Child:
        jail = Jail([self._readable], [self._scratch], verifiers())
        return self._stack.enter_context(Child(_VOUCHER, jail))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def models(self, copy: Copy, source: Source, trust: Trust, is_kept: editions.IsKept) -> list[Facts]:
        """The facts, in the edition that the box's pins, keys and installed models call for."""

        def examine(staged: Staged, edition: Edition) -> Facts:
            return self._examine(copy._replace(staged=staged), source, trust, edition)

        return editions.choose(examine(copy.staged, "current"), trust, is_kept, examine)

    def _examine(self, copy: Copy, source: Source, trust: Trust, edition: Edition) -> Facts:
        staged, folder = copy.staged, str(copy.folder)
        seconds = seconds_for(sum(file.size for file in staged.files))
        inspection, vouching, findings = Inspection(), Vouching(), []
        try:
            request = InspectRequest(folder, staged, copy.scans, edition)
            inspection = _checked(self._inspector.call("inspect", request, Inspection, seconds), staged)
            if any(file.role is Role.EVIDENCE or file.claimed for file in staged.files):
                scratch = str(self._scratch)
                question = VouchRequest(
                    folder,
                    staged,
                    inspection.uses,
                    trust,
                    scratch,
                    inspection.findings,
                    inspection.projectors,
                )
                vouching = self._voucher.call("vouch", question, Vouching, seconds)
        except Refusal as refusal:
            findings.append(refusal.finding)
        except ChildOutOfMemory:
            most = text.size(limits.PARSER_MEMORY_BYTES)
            findings.append(finding("over-limit", f"reading this model takes more than {most} of memory"))
        refusals = (item for template in inspection.templates for item in template.refusals + template.holds)
        if any(
            item.code not in CODES
            for item in (*inspection.findings, *refusals, *vouching.findings, *findings)
        ):
            raise Failure("internal-error", "a parser gave a finding that this release does not have")
        if reason := self._inspector.unconfined:
            findings.append(finding("unconfined", reason))
        # Evidence that is about something else is somebody's private file, and is forgotten here.
        used = set(vouching.used)
        files = tuple(file for file in staged.files if file.role is not Role.EVIDENCE or file.path in used)
        return Facts(source, replace(staged, files=files), inspection, vouching, tuple(findings))


def _checked(inspection: Inspection, staged: Staged) -> Inspection:
    """A second opinion, by name alone, on what the child wants installed."""
    content = {file.path for file in staged.files if file.role is Role.CONTENT and file.blob and file.sha256}
    allowed: dict[Use, Callable[[str], object]] = {
        Use.WEIGHTS: lambda path: path.endswith((".safetensors", ".gguf")),
        Use.COMPANION: lambda path: (
            not filenames.is_code_name(path) and not filenames.is_refused_weights_name(path)
        ),
        Use.DOCUMENT: filenames.is_document_name,
    }
    for path, use in inspection.uses.items():
        inside = not {"", ".", ".."} & set(path.split("/"))
        if not (path in content and inside and allowed[use](path)):
            raise Failure("internal-error", "inspection passed a file that cannot be installed", file=path)
    return inspection


def examine_candidate(
    tree: Tree,
    candidate: Candidate,
    source: Source,
    policy: Policy,
    trust: Trust,
    work: Path,
    *,
    name: str | None = None,
    progress: Progress = no_progress,
    durable: bool = False,
    claims: "Claims | None" = None,
    is_kept: editions.IsKept = editions.nothing_kept,
) -> Iterator[Examined]:
    """Stage and examine one candidate under `work`: one model, or each model in an archive."""
    folder = Path(tempfile.mkdtemp(dir=work))
    # They load while the copy runs. The scan of values comes first, because a large copy waits for it.
    preload("modelintake.formats.values", _INSPECTOR)
    if any(member.role is Role.EVIDENCE or member.file.claims for member in candidate.members.values()):
        preload(_VOUCHER)
    copies = stage(
        tree,
        candidate,
        folder,
        keep_all=source.kind == "drop",
        progress=progress,
        max_size=policy.max_model_size,
        min_free=policy.min_free_space if durable else 0,
        durable=durable,
        claims=claims,
    )
    for copy in copies:
        progress("Checking", copy.staged.name, 0, 0)
        with Examiner(copy.folder, work) as examiner:
            models = examiner.models(copy, source, trust, is_kept)
        if not tree.alive() and any(item.effect is not Effect.NOTE for item in copy.staged.findings):
            raise Failure("source-lost", "the delivery went away while it was being read")
        for facts in models:
            yield Examined(replace(facts, given_name=name), copy)


def examine_again(earlier: Examined, trust: Trust, work: Path) -> Examined:
    """Examine files that were staged before, with today's code and trust."""
    facts, copy = earlier
    with Examiner(copy.folder, work) as examiner:
        kept = facts.digest if facts.inspection.edition != "current" else None
        models = examiner.models(copy, facts.source, trust, lambda digest: digest == kept)
    fresh = max(models, key=lambda model: bool(model.digests & trust.pins))  # one record holds one model
    return Examined(
        replace(fresh, given_name=facts.given_name, original=facts.original, earlier=facts.earlier), copy
    )


def strip_code(examined: Examined, trust: Trust, work: Path) -> Examined:
    """A new model without the code and the settings that name it. Its facts hold the original's."""
    facts, folder = examined.facts, examined.copy.folder
    out = Path(tempfile.mkdtemp(dir=work))
    request = StripRequest(str(folder), facts.staged, str(out))
    stripped = run_confined(
        "modelintake.formats.remote_code.strip:strip_code", request, Stripped, Jail([folder], [out])
    )
    files = []
    for number, file in enumerate(facts.staged.files):
        if file.role is Role.CONTENT and file.path in stripped.changed:
            changed = out / Path(stripped.changed[file.path]).name
            blob = changed.rename(folder / f"stripped-{number}")
            size, sha256 = blob.stat().st_size, sha256_of(blob)
            files.append(StagedFile(file.path, file.origin, file.role, size, sha256, blob.name))
        elif file.role is Role.CONTENT and file.path not in stripped.dropped:
            files.append(replace(file, claimed=None))
    # What staging had against a file that is now left out no longer concerns the model.
    gone = {name for f in facts.staged.files if f.path in stripped.dropped for name in (f.path, f.origin)}
    findings = [f for f in facts.staged.findings if f.code != "set-aside" and f.file not in gone]
    findings += [finding("set-aside", note) for note in stripped.notes]
    staged = replace(facts.staged, files=tuple(files), findings=tuple(findings))
    return examine_again(Examined.at(replace(facts, staged=staged, original=facts), folder), trust, work)


def failure_finding(error: Exception) -> Finding:
    """What an exception means for the model that was being handled: never that it is good."""
    if isinstance(error, Failure | Refusal):
        return replace(error.finding, effect=Effect.FAIL)
    if isinstance(error, UsageError):
        return finding("not-ready", str(error).replace("\n", " "))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return finding("no-space", "the disk is full")
    return finding("internal-error", f"{type(error).__name__}: {error}")


def failed(name: str, source: Source, error: Exception) -> Result:
    return Result(name=name, verdict=Verdict.FAILED, findings=(failure_finding(error),), source=source)
