"""The calls that reach a served model, as a shell takes them."""

import json
import shlex

from modelintake.core.results import Model

_CALLS: dict[str, tuple[str, dict[str, object]]] = {
    "text": ("chat/completions", {"messages": [{"role": "user", "content": "Hello"}]}),
    "embedding": ("embeddings", {"input": "Hello"}),
    "ranking": ("rerank", {"query": "Hello", "documents": ["Hi", "Bye"]}),
}


def curl(url: str, key_file: str | None, alias: str, model: Model) -> str:
    """A call to the OpenAI-compatible API that all three servers have."""
    usual = "embedding" if "modules.json" in model.inspection.uses else "text"
    path, body = _CALLS[model.inspection.gguf.task if model.inspection.gguf else usual]
    key = ' -H "Authorization: Bearer $API_KEY"' if key_file else ""
    data = shlex.quote(json.dumps({"model": alias, **body}))
    return f"curl {shlex.quote(f'{url}/v1/{path}')}{key} --json {data}"
