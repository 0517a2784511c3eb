"""What an Ollama manifest needs from a GGUF model's files. Imported only in a confined child."""

import itertools
from pathlib import Path
from typing import Any

from msgspec import Struct

from modelintake.core import filenames
from modelintake.formats import gguf, layout, ollama
from modelintake.formats.report import Report
from modelintake.publishing import go_template


class SettingsRequest(Struct, frozen=True):
    weights: str
    layers: dict[str, str]  # for each of the model's own Ollama files, where it lies


def read(request: SettingsRequest) -> dict[str, Any]:
    """Under the keys of Ollama's `/api/create`, and perhaps a `note`."""
    with open(request.weights, "rb") as file:
        header = layout.read(gguf.reader, file, Report())
    settings: dict[str, Any] = {}
    for path in sorted(filenames.OLLAMA_LAYERS.intersection(request.layers)):
        settings |= ollama.settings(path, Path(request.layers[path]).read_bytes(), Report())
    if (source := header.text("tokenizer.chat_template")) and not {"template", "renderer"} & settings.keys():
        settings["template"] = go_template.from_jinja(source, _end_token(header))
        if not settings["template"]:
            settings["note"] = "Its chat template has no plain Go form, so Ollama may send it bare prompts."
        elif "tools" in source:
            settings["note"] = "The Go form of its chat template has no tools."
    return settings


def _end_token(header: gguf.GgufHeader) -> str:
    tokens, number = header.array("tokenizer.ggml.tokens"), header.integer("tokenizer.ggml.eos_token_id")
    if tokens is None or number is None or number < 0:
        return ""
    return next(itertools.islice(header.strings(tokens), number, None), b"").decode(errors="replace")
