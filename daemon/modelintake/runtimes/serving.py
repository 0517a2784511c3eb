"""What a server is given for one name, and what is known against a GGUF model there."""

from typing import NamedTuple

from modelintake.core import filenames
from modelintake.core.model import GgufTraits
from modelintake.core.results import Model
from modelintake.runtimes.protocol import Unsupported
from modelintake.trial import parts
from modelintake.trial.traits import traits_of


class Served(NamedTuple):
    whole: Model  # the model itself, or the one that an adapter or a lone projector joins
    traits: GgufTraits  # of the whole
    projector: tuple[Model, str] | None  # the model that holds it, and its path there


def whole_of(model: Model, base: Model | None) -> Model:
    """Raises Unsupported for a part whose model is not installed."""
    if model.inspection.kind == "adapter" and not base:
        raise Unsupported("The adapter's base model is not installed. It will be added once that is.")
    if model.inspection.kind == "projector" and not base:
        raise Unsupported(
            "This projector fits no installed model by name and width. To join it to the model NAME, run "
            f"`modelintake rename {model.alias_of or model.name} NAME:vision`."
        )
    return base or model


def gguf(model: Model, base: Model | None, *, may_lack: bool = False) -> Served:
    """Raises Unsupported for what neither llama.cpp nor Ollama can run.

    The trial stops a damaged file, but trials can be off, and their holds can be approved.
    """
    whole = whole_of(model, base)
    traits = traits_of(whole)
    if traits.not_for_llama:
        raise Unsupported(f"It cannot load the file: {traits.not_for_llama}.")
    if not (traits.has_tokenizer or may_lack):
        raise Unsupported("It is no language model: it has no tokenizer. The `folder` runtime takes it.")
    if not (traits.layers or may_lack):
        raise Unsupported("The file has no `block_count`, so it cannot load, and may kill the whole server.")
    if model.inspection.kind != "projector":
        return Served(whole, traits, (whole, traits.projector) if traits.projector else None)
    if not traits_of(model).fits(traits):
        raise Unsupported(f"This projector is for a model of another width than {whole.name}.")
    return Served(whole, traits, (model, parts.weights(model)[0]))


def for_llama_cpp(model: Model, base: Model | None) -> Served:
    """`gguf`, for llama.cpp without the patches by which Ollama reads its own files.

    An upgrade takes no model of the first release out merely for a key that its header lacks.
    """
    served = gguf(model, base, may_lack=not (base or model).inspection.gguf)
    if (why := served.traits.ollamas_own) and not served.whole.tried_on:
        raise Unsupported(f"Only Ollama loads this file: {why}.")
    return served


def notes(model: Model, served: Served, kind: str) -> list[str]:
    """What holds for both of llama.cpp's servers."""
    found = projector_notes(model, served, kind)
    if not filenames.OLLAMA_LAYERS.isdisjoint(model.inspection.uses):
        found.append(f"{kind} does not use this model's Ollama template, system prompt or parameters.")
    if served.traits.task == "embedding" and not served.traits.pooled:
        found.append(f"The file states no pooling type, so {kind} gives a vector for each token.")
    return found


def projector_notes(model: Model, served: Served, kind: str) -> list[str]:
    if served.projector and model.inspection.kind == "projector":
        return [f"In {kind}, this name is {served.whole.name} with this projector."]
    if served.projector and len(served.whole.inspection.projectors) > 1:
        return [f"{kind} takes one projector, and was given {served.projector[1]}."]
    if not served.projector and served.whole.inspection.projectors:
        return [f"{kind} is not given this model's projector, which is for another width."]
    return []
