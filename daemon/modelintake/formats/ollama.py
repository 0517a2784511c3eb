"""What an Ollama model has beside its weights: a store's layers, or a Modelfile's data lines.

A Go template has no way to call code, and a renderer or a parser is the name of one that is built in.
"""

import math
import re
from contextlib import suppress
from typing import Any

from modelintake.core import text
from modelintake.core.errors import Refusal
from modelintake.core.model import OLLAMA_MODELFILE, OLLAMA_PARAMETERS, OLLAMA_RENDERER, OLLAMA_TEMPLATE
from modelintake.formats import jsonfile, modelfile
from modelintake.formats.report import Report, quote
from modelintake.system.files import decode

Settings = dict[str, Any]  # under the keys of Ollama's `/api/create`

# What shapes an answer. Threads, GPUs and memory are the box's to set.
_WHOLE = {"num_ctx", "num_keep", "num_predict", "seed", "top_k", "repeat_last_n", "mirostat"}
_REAL = {"temperature", "top_p", "min_p", "typical_p", "tfs_z", "mirostat_tau", "mirostat_eta"}
_REAL |= {"repeat_penalty", "presence_penalty", "frequency_penalty"}
_NAMED = ("renderer", "parser", "requires")
_NAME = re.compile(r"[\w.+-]{1,80}", re.ASCII)
_PULL = "Pull the model again."


def settings(path: str, data: bytes, report: Report) -> Settings:
    """What Ollama is given out of one of `filenames.OLLAMA_LAYERS`. Raises Refusal."""
    if path == OLLAMA_PARAMETERS:
        return {"parameters": _parameters(_object(data, report), report)}
    if path == OLLAMA_RENDERER:
        return _names(_object(data, report))
    if path == OLLAMA_MODELFILE:
        return _data_lines(decode(data), report)
    if b"\0" in data or data.decode(errors="ignore").encode() != data:
        raise Refusal("malformed", "This Ollama layer is not UTF-8 text.", fix=_PULL)
    return {"template" if path == OLLAMA_TEMPLATE else "system": decode(data)}


def _object(data: bytes, report: Report) -> dict[str, Any]:
    given = jsonfile.parse(data, report)
    if not isinstance(given, dict):
        raise Refusal("malformed", "This Ollama layer is not a JSON object.", fix=_PULL)
    return given


def _names(given: dict[str, Any]) -> Settings:
    kept = {key: given[key] for key in _NAMED if given.get(key)}
    for key, value in kept.items():
        if not (isinstance(value, str) and _NAME.fullmatch(value)):
            raise Refusal("malformed", f"`{key}` is {quote(value)}, which is not a name.", fix=_PULL)
    return kept


def _data_lines(source: str, report: Report) -> Settings:
    if "\0" in source or "\ufffd" in source:
        raise Refusal("malformed", "It is neither UTF-8 nor UTF-16 text.")
    values: Settings = {}
    parameters: Settings = {}
    for command, key, value in modelfile.parse(source):
        if command != "parameter":
            values[command] = value
        elif key == "stop":
            parameters.setdefault(key, []).append(value)
        else:
            parameters[key] = _number(value)
    kept = {key: values[key] for key in ("template", "system") if key in values} | _names(values)
    if others := sorted(command.upper() for command in values.keys() - kept.keys() - {"from"}):
        report.add("irregular", f"These lines of the Modelfile are not passed on: {text.some(others)}.")
    return kept | ({"parameters": _parameters(parameters, report)} if parameters else {})


def _number(value: str) -> object:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(value)
    return value


def _parameters(given: dict[str, Any], report: Report) -> Settings:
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
