"""Which of a model's files a loader is pointed at, and which model an adapter or a projector joins."""

import re
from collections.abc import Iterable

from modelintake.core import filenames, names
from modelintake.core.model import Use
from modelintake.core.results import Model

_QUANTISATION = re.compile(r"[-_.](ud-)?(i?q\d\w*|tq\d\w*|b?f(p)?(16|32)|mxfp4\w*)$")
_USUAL = re.compile(r"(adapter_)?model(-\d+-of-\d+)?\.safetensors")


def weights(model: Model) -> list[str]:
    """The weight files apart from projectors. For GGUF that is one file, or the shards in order."""
    found = model.inspection
    return sorted(
        path for path, use in found.uses.items() if use is Use.WEIGHTS and path not in found.projectors
    )


def usual_weights(model: Model) -> list[str]:
    """Where a folder holds the weights twice over (`consolidated`, `fp16`), the set that loaders pick."""
    every = weights(model)
    return [path for path in every if _USUAL.fullmatch(path)] or every


def weight_bytes(model: Model) -> int:
    loaded = set(usual_weights(model))
    return sum(file.size for file in model.files if file.path in loaded)


def base_of(part: Model, installed: Iterable[Model]) -> Model | None:
    """The installed model that an adapter or a lone projector is served with."""
    if part.inspection.kind == "projector":
        return _model_of_projector(part, installed)
    return _base_of_adapter(part, installed)


def _model_of_projector(projector: Model, installed: Iterable[Model]) -> Model | None:
    """`NAME:vision` goes with NAME. Otherwise both must be named after one model. The width must fit."""
    name, own = (projector.alias_of or projector.name).lower(), projector.inspection.gguf
    typed = re.sub(r"[:-]vision$", "", name)

    def family(name: str) -> str:
        return filenames.family(f"{names.split(name)[1].lower().removesuffix('-gguf')}.gguf")

    fitting = [
        model
        for model in installed
        if (model.inspection.kind, model.inspection.format) == ("model", "gguf")
        and (model.name.lower() == typed or family(model.name) == family(typed) != "")
        and not (own and model.inspection.gguf and not own.fits(model.inspection.gguf))
    ]
    return min(fitting, key=lambda model: (model.name.lower() != typed, model.name), default=None)


def _base_of_adapter(adapter: Model, installed: Iterable[Model]) -> Model | None:
    """The installed model that an adapter names, as a repo id, a URL or a path on the trainer's machine."""
    if adapter.inspection.kind != "adapter" or not adapter.inspection.base:
        return None
    *before, last = re.split(r"[/\\]", adapter.inspection.base.rstrip("/\\"))
    wanted = names.make(re.sub(r"(?i)\.gguf$", "", last)).lower()
    namespace = before[-1].lower() if before else None

    def is_named(model: Model) -> bool:
        _, stem, variant = names.split(model.name.lower())
        bare = _QUANTISATION.sub("", stem).removesuffix("-gguf")
        return wanted in (stem, bare, f"{bare}-{variant}")

    fitting = [
        model
        for model in installed
        if (model.inspection.kind, model.inspection.format) == ("model", adapter.inspection.format)
        and is_named(model)
    ]
    return min(fitting, key=lambda m: (names.split(m.name.lower())[0] != namespace, m.name), default=None)
