"""The traits of an installed GGUF model. The first release stored none, so its headers are read again."""

from pathlib import Path

from modelintake.core.errors import Failure, Refusal
from modelintake.core.model import GgufTraits
from modelintake.core.results import Model
from modelintake.system.child import Jail, run_confined
from modelintake.trial import parts


def traits_of(model: Model) -> GgufTraits:
    """Raises Failure if a file can no longer be read."""
    if model.inspection.gguf:
        return model.inspection.gguf
    files = {"folder": model.path, "shards": parts.weights(model), "projectors": model.inspection.projectors}
    try:
        return run_confined(
            "modelintake.formats.gguf.traits:read", files, GgufTraits, Jail([Path(model.path)])
        )
    except Refusal as refusal:
        message = f"{model.path} has changed: {refusal}"
        raise Failure("internal-error", message, fix="Run `modelintake verify`.") from refusal
