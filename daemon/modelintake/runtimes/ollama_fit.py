"""What a version of Ollama is known to do with a model, and what it lost of one that it has taken. Pure."""

import re

from msgspec import Struct

from modelintake.core.model import GgufTraits
from modelintake.runtimes.protocol import Unsupported

OLDEST = "0.5.5"  # the first whose `create` takes files
_ONE_ENGINE = "0.30.0"  # before it, a separate projector sends a model to an older llama.cpp
_NOT_IN_THE_OLDER_ENGINE = frozenset({"gemma4", "qwen35", "qwen35moe", "laguna"})
_BARE_TEMPLATE = "{{ .Prompt }}"


class Shown(Struct):
    """The answer to `/api/show`. Ollama before 0.6.4 lists no capabilities."""

    template: str = ""
    modelfile: str = ""
    capabilities: list[str] | None = None


def is_older(version: str, than: str) -> bool:
    """A build from source calls itself 0.0.0, and counts as new."""
    ours, theirs = ([int(number) for number in re.findall(r"\d{1,9}", one)[:3]] for one in (version, than))
    return any(ours) and ours < theirs


def takes_projector(version: str, architecture: str) -> bool:
    return not (is_older(version, _ONE_ENGINE) and architecture in _NOT_IN_THE_OLDER_ENGINE)


def check(traits: GgufTraits, architecture: str) -> None:
    """Raises Unsupported for a model that Ollama would list, and could not put to its use."""
    if traits.task == "ranking":
        raise Unsupported("It has no call that ranks. llama-server has one.")
    if traits.task == "embedding" and not traits.pooled:
        raise Unsupported(
            f"The file has no `{architecture}.pooling_type`, without which it gives no vectors."
        )


def losses(shown: Shown, traits: GgufTraits, *, named_an_embedder: bool, own_template: bool) -> list[str]:
    """`own_template` says that the model brought a template or a renderer in Ollama's own form."""
    notes, can = [], shown.capabilities
    embeds = traits.task == "embedding" or named_an_embedder
    is_bare = shown.template == _BARE_TEMPLATE and not re.search("^RENDERER ", shown.modelfile, re.MULTILINE)
    if is_bare and traits.has_template and not (embeds or own_template):
        notes.append("Ollama does not know this model's chat template, and sends it bare prompts.")
    if can is None:
        return notes
    if embeds and "embedding" not in can:
        notes.append("Ollama lists this model for completion only, and will refuse /api/embed.")
    if traits.uses_tools and "tools" not in can and not embeds:
        whose = "it was given another" if own_template else "Ollama put in a template of its own"
        notes.append(
            f"The model's chat template has tools, but {whose}, without them. Tool calls are refused."
        )
    if (traits.projector or traits.has_projector) and not {"vision", "audio"} & set(can):
        notes.append("Ollama does not list vision for this model, so it takes text only there.")
    return notes


def rewrite_note(shown: Shown, sent: str) -> str | None:
    """From 0.30, `create` writes a GGUF file anew. `sent` is the digest of the one that it was given."""
    blobs = re.findall(r"^FROM .*sha256-([0-9a-f]{64})$", shown.modelfile, re.MULTILINE)
    if not blobs or sent.removeprefix("sha256:") in blobs:
        return None
    return (
        f"Ollama serves its own rewrite of the file that was checked: SHA-256 {blobs[0]}. It also keeps the "
        "upload until it restarts, even if the model is removed."
    )
