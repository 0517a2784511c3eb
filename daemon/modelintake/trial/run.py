"""The trial: load a model in the sandbox, put questions to it, and say what happened."""

import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from modelintake.core import limits, names, text
from modelintake.core.codes import Effect
from modelintake.core.errors import UsageError
from modelintake.core.findings import Finding, finding
from modelintake.core.model import GgufTraits
from modelintake.core.portrait import Exchange
from modelintake.core.results import Model, Trial
from modelintake.policy.schema import Prompt, TrialPolicy
from modelintake.trial import memory, parts
from modelintake.trial.session import LOADERS, OutOfMemory, Session, Stopped, cores
from modelintake.trial.steps import Answer, Files, Job, Loaded
from modelintake.trial.traits import traits_of

QUESTION = "What is the capital of France?"

_SAMPLE_TOKENS, _SAMPLE_SECONDS = 24, 20
_ANSWER_TOKENS = 512
_ONE_THREAD_BYTES = 64 * limits.MIB  # below this, threads spend longer waiting for each other than working


def try_model(
    model: Model,
    policy: TrialPolicy,
    scratch: Path,
    installed: Sequence[Model],
    heard: Callable[[Exchange], object] = lambda _: None,
) -> Trial:
    """`heard` is given the answer to each of the policy's prompts."""
    start = time.monotonic()
    prompts = [prompt for prompt in policy.prompts if names.matches(model.name, prompt.names)]
    bench = None
    try:
        bench = _Bench(model, policy, scratch, installed)
        bench.heard = heard
        trial = bench.examine(prompts)
    except Stopped as stop:
        tried = any(item.effect is not Effect.NOTE for item in stop.findings)
        trial = Trial("failed" if tried else "not-tried", stop.findings)
        if not tried and bench and bench.traits.ollamas_own:
            trial = Trial("not-tried", tuple(replace(f, fix="Try it in Ollama.") for f in stop.findings))
    if not bench or not bench.session:
        return trial
    main = bench.main_file
    return replace(
        trial,
        findings=tuple(finding(f.code, f.message, file=main, fix=f.fix) for f in trial.findings),
        loader=bench.session.version,
        peak_memory=bench.session.child.peak_memory or None,
        seconds=round(time.monotonic() - start, 1),
    )


def ask(model: Model, prompt: str, policy: TrialPolicy, scratch: Path, installed: Sequence[Model]) -> str:
    """One answer. It is outside text, and the caller makes it printable."""
    try:
        bench = _Bench(model, policy, scratch, installed)
        if not bench.fits:
            raise OutOfMemory
        with bench.loaded(structure_only=False, looks=False) as (session, loaded):
            if loaded.task in ("image", "speech"):
                raise UsageError(f"{model.name} cannot answer: it does not take text.")
            if loaded.gives != "text":
                raise UsageError(
                    f"{model.name} cannot answer: {_why_not(loaded, 'it gives vectors, not text')}."
                )
            session.pose(prompt)
            answer = session.run(_ANSWER_TOKENS, policy.timeout)
    except OutOfMemory:
        raise UsageError(
            f"{model.name} does not fit in the free memory. Ask it through its runtime."
        ) from None
    except Stopped as stop:
        raise UsageError(
            f"{model.name} cannot answer. {stop} Run `modelintake doctor` to check the loaders."
        ) from stop
    if answer.text is None:
        raise UsageError(f"{model.name} cannot answer: it needs more than text.")
    return answer.text.strip()


def most_memory(model: Model, installed: Sequence[Model]) -> int:
    """The limit on a loader that has this model, however much memory is free."""
    form, base = model.inspection.format, parts.base_of(model, installed)
    size = parts.weight_bytes(model) + (parts.weight_bytes(base) if base else 0)
    return _ample(_need(LOADERS[form].overhead, size)) if form else 0


def _need(overhead: int, size: int) -> int:
    return overhead + size * 11 // 10


def _ample(need: int) -> int:
    """No sound model needs more, so one that runs out of this much is itself at fault."""
    return 3 * need + limits.GIB


def loader_report(scratch: Path) -> list[tuple[str, bool, str]]:
    """Each loader's name, whether it runs its built-in model in the sandbox, and its version or why not."""
    report = []
    for loader in LOADERS.values():
        if absent := loader.absent():
            report.append((loader.name, False, f"{absent}. {loader.how_to_install}"))
            continue
        try:
            with Session(loader, scratch, folders=[], memory=memory.budget(), size=0, timeout=0) as session:
                report.append((loader.name, True, session.version))
        except Stopped as stop:
            report.append((loader.name, False, str(stop)))
    return report


def _not_tried(message: str, fix: str | None = None) -> Stopped:
    return Stopped(finding("not-tried", message, fix=fix))


def _why_not(loaded: Loaded, otherwise: str) -> str:
    return text.printable(text.shorten(loaded.why_not, limits.MESSAGE_CHARS)) or otherwise


class _Bench:
    """One model, its loader, and the memory that the two may have."""

    def __init__(self, model: Model, policy: TrialPolicy, scratch: Path, installed: Sequence[Model]) -> None:
        found = model.inspection
        base = parts.base_of(model, installed)
        if not found.format or (found.kind in ("projector", "pipeline", "repository") and not base):
            raise _not_tried(f"No loader here runs a {found.kind} by itself.", "Try it in its runtime.")
        self.loader = LOADERS[found.format]
        if absent := self.loader.absent():
            raise _not_tried(f"No trial ran, because {absent}.", self.loader.how_to_install)
        if found.gguf and found.kind == "model" and found.gguf.not_for_llama:
            raise _not_tried(
                f"llama.cpp is not for this file: {found.gguf.not_for_llama}.", "Try it in its runtime."
            )
        if found.kind == "adapter" and not base:
            named = f", {text.shorten(found.base)}," if found.base else ""
            raise _not_tried(
                f"The adapter's base model{named} is not installed.", "Bring the base model first."
            )
        self.model, self.whole, self.policy, self.scratch = model, base or model, policy, scratch
        self.parts = [model, base] if base else [model]
        self.main_file = next(iter(parts.weights(model)), None) if found.format == "gguf" else None
        self.traits = traits_of(self.whole) if found.format == "gguf" else GgufTraits()
        self.projector = self.main_file if found.kind == "projector" else found.gguf and found.gguf.projector
        self.size = sum(map(parts.weight_bytes, self.parts))
        self.size += sum(file.size for file in model.files if not base and file.path == self.projector)
        self.need, self.free = _need(self.loader.overhead, self.size), memory.budget()
        self.fits = self.need <= self.free
        self.ample = _ample(self.need)
        self.session: Session | None = None
        self.heard: Callable[[Exchange], object] = lambda _: None

    @contextmanager
    def loaded(self, *, structure_only: bool, looks: bool = True) -> Iterator[tuple[Session, Loaded]]:
        files = [Files(str(Path(part.path).absolute()), tuple(parts.weights(part))) for part in self.parts]
        threads = max(1, cores() // 2) if self.size > _ONE_THREAD_BYTES else 1
        job = Job(
            files[-1],
            adapter=files[0] if self.model.inspection.kind == "adapter" else None,
            structure_only=structure_only,
            task=self.traits.task,
            threads=threads,
            ollama_only=self.traits.ollamas_own,
            projector=f"{files[0].folder}/{self.projector}" if self.projector else None,
            looks=looks,
        )
        self.session = Session(
            self.loader,
            self.scratch,
            folders=[Path(part.folder) for part in files],
            memory=min(self.free, self.ample),
            size=self.size,
            timeout=self.policy.timeout,
        )
        with self.session:
            yield self.session, self.session.load(job)

    def examine(self, prompts: Sequence[Prompt]) -> Trial:
        for structure_only in (False, True) if self.fits else (True,):
            if structure_only and (self.free < self.loader.overhead or len(self.parts) > 1):
                break
            try:
                with self.loaded(structure_only=structure_only) as (session, loaded):
                    return self._question(session, loaded, prompts, structure_only)
            except OutOfMemory:
                if self.free >= self.ample:
                    used = f"{text.size(self.ample)} of memory for weights of {text.size(self.size)}"
                    raise Stopped(finding("trial-failed", f"It took over {used}.")) from None
        raise _not_tried(
            f"Only {text.size(self.free)} of memory is free, which is too little to check this model.",
            "Free some memory and bring the model again, or try it in its runtime.",
        )

    def _question(
        self, session: Session, loaded: Loaded, prompts: Sequence[Prompt], structure_only: bool
    ) -> Trial:
        notes = []
        if loaded.left_out:
            why = text.printable(text.shorten(loaded.left_out, limits.MESSAGE_CHARS))
            notes.append(finding("trial-partial", f"The trial tried text alone, and no image. {why}"))
        if loaded.gives and (problem := session.pose(QUESTION)):
            notes.append(finding("unusual-template", f"The trial went without the chat template: {problem}"))

        def partial(outcome: Literal["loaded", "structure"], message: str) -> Trial:
            unasked = " `trial.prompts` were not asked." if prompts else ""
            return Trial(outcome, (*notes, finding("trial-partial", message + unasked)))

        if structure_only:
            lack = f"The model does not fit in the {text.size(self.free)} of free memory"
            return partial("structure", f"{lack}, so the trial checked its tensors' names and shapes only.")
        sample = session.run(_SAMPLE_TOKENS, _SAMPLE_SECONDS) if loaded.gives else None
        if not sample or not sample.tokens:
            why = _why_not(loaded, "it needs more than text")
            return partial(
                "loaded", f"The model loaded with no tensor missing. It was not run, because {why}."
            )
        answers = loaded.task == "text" and sample.text is not None
        missed = [miss for prompt in prompts if answers and (miss := _put(session, prompt, self.heard))]
        answer = (
            None
            if sample.text is None
            else text.printable(text.shorten(sample.text.strip(), limits.ANSWER_CHARS))
        )
        speed = None if loaded.task in ("image", "speech") else _speed(sample)
        task = "image" if loaded.has_looked else loaded.task
        return Trial("failed" if missed else "ran", (*missed, *notes), None, answer, speed, task=task)


def _put(session: Session, prompt: Prompt, heard: Callable[[Exchange], object]) -> Finding | None:
    session.pose(prompt.prompt)
    answer = (session.run(_ANSWER_TOKENS, session.seconds_left).text or "").strip()[: limits.ANSWER_CHARS]
    matches = bool(re.search(prompt.expect, answer, re.IGNORECASE))
    heard(Exchange(prompt.prompt, prompt.expect or None, answer, matches))
    if matches:
        return None
    return finding(
        "trial-failed",
        f'Asked "{text.shorten(prompt.prompt)}", the model said "{text.shorten(answer, 300)}", '
        f"which does not match `{prompt.expect}`.",
        fix="Use another model, or change `trial.prompts` and run `modelintake retry ID`.",
    )


def _speed(answer: Answer) -> float | None:
    sound = 0 < answer.tokens < 2**32 and answer.seconds > 0 and math.isfinite(answer.tokens / answer.seconds)
    return round(answer.tokens / answer.seconds, 2) if sound else None
