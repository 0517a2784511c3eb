"""Compares two models part by part. Runs in the confined child."""

from pathlib import Path

from modelintake.core.comparison import CompareRequest, Comparison, Difference, Side
from modelintake.system.files import sha256_of


def _hashes(side: Side) -> dict[str, str]:
    return {file.path: file.sha256 or sha256_of(Path(file.location)) for file in side.files}


def compare_models(request: CompareRequest) -> Comparison:
    a, b = _hashes(request.a), _hashes(request.b)
    changed = sorted(path for path in a.keys() | b.keys() if a.get(path) != b.get(path))
    heavy = [path for path in changed if path.endswith((".gguf", ".safetensors"))]
    return Comparison(
        a=request.a.name,
        b=request.b.name,
        weights=("cannot-tell" if heavy else "identical") if request.weights else None,
        differences=tuple(Difference("files", p, "The file differs.") for p in changed if p not in heavy),
        unchecked=tuple(Difference("weights", path, "The file's bytes differ.") for path in heavy),
    )
