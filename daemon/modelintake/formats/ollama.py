"""The layers of an Ollama model beside its weights. A Go template has no way to call code."""

import math

from modelintake.core import text
from modelintake.core.errors import Refusal
from modelintake.core.model import OLLAMA_PARAMETERS
from modelintake.formats import jsonfile
from modelintake.formats.report import Report

# What shapes an answer. Threads, GPUs and memory are the box's to set.
_WHOLE = {"num_ctx", "num_keep", "num_predict", "seed", "top_k", "repeat_last_n", "mirostat"}
_REAL = {"temperature", "top_p", "min_p", "typical_p", "tfs_z", "mirostat_tau", "mirostat_eta"}
_REAL |= {"repeat_penalty", "presence_penalty", "frequency_penalty"}


def parameters(data: bytes) -> dict[str, object]:
    """The allowed parameters out of a `params` layer."""
    return _sort(data, Report())


def check(path: str, data: bytes, report: Report) -> None:
    if path == OLLAMA_PARAMETERS:
        _sort(data, report)
    elif b"\0" in data or data.decode(errors="ignore").encode() != data:
        raise Refusal("malformed", "This Ollama layer is not UTF-8 text.", fix="Pull the model again.")


def _sort(data: bytes, report: Report) -> dict[str, object]:
    given = jsonfile.parse(data, report)
    if not isinstance(given, dict):
        raise Refusal("malformed", "Ollama's parameters are not a JSON object.", fix="Pull the model again.")
    kept = {key: value for key, value in given.items() if _is_allowed(key, value)}
    if dropped := [key for key in given if key not in kept]:
        report.add("irregular", f"These parameters are not passed on to Ollama: {text.some(dropped)}.")
    return kept


def _is_allowed(key: str, value: object) -> bool:
    if key == "stop":
        return isinstance(value, list) and all(isinstance(item, str) for item in value)
    if type(value) is int:
        return key in _WHOLE | _REAL and abs(value) < 2**63
    return key in _REAL and type(value) is float and math.isfinite(value)
