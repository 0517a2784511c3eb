"""What passes between a trial and the loader in its sandbox.

A loader is a module with four functions, called in this order; the last two once for each question:

    self_test(scratch: str) -> str      runs a built-in tiny model, and gives the loader's version
    load(job: Job) -> Loaded
    pose(prompt: str) -> str | None     applies the chat template, and says why if that did not work
    run(limit: Limit) -> Answer

It raises `Refusal("trial-failed")` for a fault in the model, `Refusal("not-tried")` for a model that it does
not know, and `MemoryError` however its library reports that.
"""

from typing import Literal

from msgspec import Struct

from modelintake.core.errors import Refusal
from modelintake.core.results import Task

# How a sandboxed template fails when it would have gone on for ever. Other errors come from sound templates
# too, such as those that insist on a system message or an image.
RUNAWAY = (RecursionError, OverflowError, MemoryError)

PASSAGES = ("Paris is the capital of France.", "Cats purr.")  # for a reranker to rank


class Files(Struct, frozen=True):
    folder: str
    weights: tuple[str, ...]  # paths in the folder


class Job(Struct, frozen=True):
    model: Files
    adapter: Files | None = None
    structure_only: bool = False  # compare names and shapes, and read no weights
    task: Task = "text"  # as far as inspection can tell
    threads: int = 1
    ollama_only: str | None = None  # why llama.cpp may be unable to load a sound file
    projector: str | None = None  # a GGUF file's full path
    looks: bool = True  # a model that also takes images is shown one as it loads


class Loaded(Struct, frozen=True):
    gives: Literal["text", "vectors"] | None  # None for a kind that the trial cannot run
    why_not: str = ""
    task: Task = "text"  # an image or a sound is made in code, whatever was posed
    left_out: str = ""  # why a model that also takes images was not shown one
    has_looked: bool = False  # it also takes images, and has been shown one


class Limit(Struct, frozen=True):
    tokens: int
    seconds: float  # after which no further token is begun


class Answer(Struct, frozen=True):
    text: str | None  # None for vectors
    tokens: int  # 0 if this unusual kind of model could not be run on text alone
    seconds: float


def check_output(lowest: float, highest: float) -> None:
    """Loaders go on generating from NaN or zeros. Minus infinity alone is sound: it masks a token."""
    if not -float("inf") < highest < float("inf") or lowest != lowest:
        raise Refusal("trial-failed", "The model's output is not finite (NaN or infinity).")
    if lowest == highest:
        raise Refusal("trial-failed", "The model's output is one value throughout, so its weights are blank.")


def room_for_answer(prompt_tokens: int, context: int, wanted: int) -> int:
    if not 0 < prompt_tokens < context:
        message = f"The question makes {prompt_tokens:,} tokens, and the model's context holds {context:,}."
        raise Refusal("trial-failed", message)
    return min(wanted, context - prompt_tokens)
