"""The content test of each allowed file that is not weights."""

import re
from collections.abc import Iterator
from typing import Any

from modelintake.core import filenames, limits
from modelintake.core.errors import Refusal
from modelintake.core.kinds import Kind
from modelintake.core.model import OLLAMA_MODELFILE
from modelintake.formats import bad_downloads, jsonfile, ollama, pickles, remote_code, tokenizers
from modelintake.formats.contents import Contents

_TRAINING_RECORD = re.compile(r"(?:.*_)?(?:results|metrics|predictions|trainer_state)\.json")
_NOT_TIKTOKEN = re.compile(rb"^(?!(?:[A-Za-z0-9+/=]+ \d+)?\r?$)", re.MULTILINE)
_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_PIECE_FIELDS = {(1, _BYTES), (2, 5), (3, _VARINT)}  # text, score, type


def check(contents: Contents, path: str) -> Any:
    """A file that a loader reads. Gives a JSON file's document, and None for any other."""
    head, size, name = contents.head(path), contents.files[path].size, filenames.base_name(path)
    if path == OLLAMA_MODELFILE:
        _check_modelfile(contents, path)
        return None
    kind = _check_kind(contents, path, head, size)
    try:
        bad_downloads.check_download(head, size)
        document = _read(contents, path, name)
    except Refusal as refusal:
        if _TRAINING_RECORD.fullmatch(name):
            contents.leave_out(path, f"No loader needs this record of training. {refusal}")
            return None
        if kind in (Kind.TEXT, Kind.UNKNOWN, Kind.LFS_POINTER):
            raise
        raise bad_downloads.misnamed(kind) from None
    remote_code.check(contents, path, document)
    return document


def check_document(contents: Contents, path: str) -> None:
    """No loader needs a card or a licence, so one that is merely unreadable refuses nothing."""
    head, size = contents.head(path), contents.files[path].size
    if (kind := _check_kind(contents, path, head, size)) is Kind.SCRIPT:
        raise bad_downloads.misnamed(kind)
    try:
        bad_downloads.check_download(head, size)
        if b"\0" in _utf8(contents.read(path, limits.TEXT_BYTES)):
            raise Refusal("malformed", "It is not text.")
    except Refusal as refusal:
        contents.leave_out(path, f"This document is not installed. {refusal}")


def _check_modelfile(contents: Contents, path: str) -> None:
    """The weights can do without it, so one that cannot be read refuses nothing."""
    try:
        _check_kind(contents, path, contents.head(path), contents.files[path].size)
        _check_ollama_layer(contents, path)
    except Refusal as refusal:
        del contents.uses[path]
        message = f"The Modelfile cannot be read, so none of it reaches Ollama. {refusal}"
        contents.report(path).add("set-aside", message, "Correct it, and bring the model again.")


def _check_ollama_layer(contents: Contents, path: str) -> None:
    data = contents.read(path, limits.TEMPLATE_BYTES)
    if template := ollama.settings(path, data, contents.report(path)).get("template"):
        source = template.encode() if path == OLLAMA_MODELFILE else data
        contents.check_template(path, "Ollama's template", source, "go")


def _check_kind(contents: Contents, path: str, head: bytes, size: int) -> Kind:
    """Refuse a program, or a pickle of any protocol. Gives the file's kind."""
    kind = bad_downloads.check_any(head, size)
    with contents.open(path) as file:
        if pickles.is_pickle(file):
            raise bad_downloads.misnamed(Kind.PICKLE)
    return kind


def _read(contents: Contents, path: str, name: str) -> Any:
    if path in filenames.OLLAMA_LAYERS:
        _check_ollama_layer(contents, path)
        return None
    if name.endswith(".json"):
        data, report = contents.read(path, limits.JSON_BYTES), contents.report(path)
        if not filenames.is_fast_tokenizer_name(name):
            return jsonfile.parse(data, report)
        tokenizers.check_json(data, document := jsonfile.parse_tokenizer(data, report), report)
        return document
    data = contents.read(path, limits.TEXT_BYTES)
    bad_downloads.check_tail(data)
    if bad_downloads.WEB_PAGE.match(data):
        raise bad_downloads.misnamed(Kind.HTML)
    if name.endswith(".jinja"):
        contents.check_template(path, "The chat template", data)
    elif not data and filenames.is_tokenizer_name(name):
        raise bad_downloads.misnamed(Kind.EMPTY)
    elif filenames.is_vocabulary_name(name):
        _utf8(data)
    elif name.endswith(".tiktoken") or not data.startswith(b"\n"):
        _tiktoken(data)
    elif _NOT_TIKTOKEN.search(data):
        _sentencepiece(data)
    return None


def _utf8(data: bytes) -> bytes:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        raise Refusal(
            "malformed", f"It is not UTF-8, at byte {error.start:,}.", fix=jsonfile.RESAVE
        ) from None
    return data


def _tiktoken(data: bytes) -> None:
    if wrong := _NOT_TIKTOKEN.search(data):
        line = data.count(b"\n", 0, wrong.start()) + 1
        raise Refusal("malformed", f"It is no SentencePiece model, and line {line:,} is not tiktoken's form.")


def _sentencepiece(data: bytes) -> None:
    try:
        for number, wire, start, end in protobuf_fields(data, 0, len(data)):
            if wire != _BYTES or not 1 <= number <= 5:
                raise ValueError
            if (
                number == 1
                and not {field[:2] for field in protobuf_fields(data, start, end)} <= _PIECE_FIELDS
            ):
                raise ValueError
    except IndexError:
        raise Refusal("incomplete", "The SentencePiece model is cut short.") from None
    except ValueError:
        raise Refusal("malformed", "It is neither a SentencePiece model nor a tiktoken list.") from None


def protobuf_fields(data: bytes, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field of a protobuf message: its number, its wire type, and where its value starts and ends."""
    while position < end:
        tag, start = _varint(data, position)
        wire = tag & 7
        if wire == _BYTES:
            length, start = _varint(data, start)
            position = start + length
        elif wire == _VARINT:
            _, position = _varint(data, start)
        elif wire in _FIXED_SIZES:
            position = start + _FIXED_SIZES[wire]
        else:
            raise ValueError
        if position > end:
            raise IndexError if end == len(data) else ValueError
        yield tag >> 3, wire, start, position


def _varint(data: bytes, position: int) -> tuple[int, int]:
    if (value := data[position]) < 0x80:
        return value, position + 1
    value = 0
    for place in range(10):
        value |= (data[position + place] & 0x7F) << 7 * place
        if data[position + place] < 0x80:
            return value, position + place + 1
    raise ValueError
