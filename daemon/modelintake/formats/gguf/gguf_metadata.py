"""What a GGUF header says: the kind of file, its vocabulary, its templates, its licence."""

from typing import Literal, NamedTuple

from modelintake.core import text
from modelintake.core.model import GgufTraits
from modelintake.formats import gguf, jsonfile, remote_code, tokenizers
from modelintake.formats.contents import Contents
from modelintake.formats.gguf import traits, vocabulary
from modelintake.formats.report import Report, quote

GgufKind = Literal["model", "adapter", "projector", "imatrix"]

_TEMPLATE = "tokenizer.chat_template"
_TOKENIZER_JSON = "tokenizer.huggingface.json"
_VOCABULARY = "tokenizer.ggml."
_SPLIT_TYPES = {"split.no": gguf.U16, "split.count": gguf.U16, "split.tensors.count": gguf.I32}


class Split(NamedTuple):
    number: int  # from 0
    parts: int
    tensors: int


class Summary(NamedTuple):
    kind: GgufKind
    tensors: list[str]
    split: Split | None
    architecture: str | None
    licenses: list[str]
    base: str | None
    has_vocabulary: bool
    traits: GgufTraits


def check(contents: Contents, path: str, header: gguf.GgufHeader) -> Summary:
    report = contents.report(path)
    for key, (_, value) in header.metadata.items():
        if key == _TEMPLATE or key.startswith(f"{_TEMPLATE}."):
            if isinstance(value, bytes):
                contents.check_template(path, f"The template {quote(key)}", value)
            else:
                report.add("malformed", f"The template {quote(key)} is not a string.")
        elif key == _TOKENIZER_JSON and isinstance(value, bytes) and value:
            with report.catching():
                document = jsonfile.parse_tokenizer(value, report)
                remote_code.check(contents, path, document, f"`{key}`")
                tokenizers.check_json(value, document, report)
    _check_vocabulary(header, report)
    if not report.refusals:
        tokenizers.check_tables(vocabulary.tables(header), report)
    names = [tensor.name for tensor in header.layout.tensors]
    licenses = [header.text("general.license"), header.text("general.license.name")]
    return Summary(
        kind_of(header, names),
        names,
        _split(header, report),
        header.text("general.architecture"),
        list(filter(None, licenses)),
        header.text("general.base_model.0.repo_url") or header.text("general.base_model.0.name"),
        f"{_VOCABULARY}tokens" in header.metadata,
        traits.of(header),
    )


def kind_of(header: gguf.GgufHeader, tensors: list[str]) -> GgufKind:
    stated = header.text("general.type")
    if stated == "imatrix":
        return "imatrix"
    if stated == "adapter" or (tensors and all(name.startswith("direction.") for name in tensors)):
        return "adapter"
    if stated in ("mmproj", "projector") or header.text("general.architecture") == "clip":
        return "projector"
    has_encoder = any(key.startswith("clip.has_") and key.endswith("_encoder") for key in header.metadata)
    return "projector" if has_encoder else "model"


def _split(header: gguf.GgufHeader, report: Report) -> Split | None:
    if "split.count" not in header.metadata or header.integer("split.count") in (0, 1):  # merged, or whole
        return None
    if any(key not in header.metadata or header.metadata[key].type != t for key, t in _SPLIT_TYPES.items()):
        report.add("malformed", f"A shard needs {text.some(_SPLIT_TYPES)}, as a u16, a u16 and an i32.")
        return None
    return Split(*(header.integer(key) or 0 for key in _SPLIT_TYPES))


def _check_vocabulary(header: gguf.GgufHeader, report: Report) -> None:
    tokens = header.array(f"{_VOCABULARY}tokens")
    for name in ("tokens", "merges", "scores", "token_type"):
        if (key := _VOCABULARY + name) not in header.metadata:
            continue
        array, of_strings = header.array(key), name in ("tokens", "merges")
        if array is None or (array.length and (array.item_type == gguf.STRING) != of_strings):
            report.add("malformed", f"`{key}` is not an array of {'strings' if of_strings else 'numbers'}.")
        elif tokens and not of_strings and array.length < tokens.length:
            report.add("malformed", f"`{key}` has {array.length:,} items for {tokens.length:,} tokens.")
    if not tokens or tokens.item_type != gguf.STRING:
        return
    seen = set()
    for token in header.strings(tokens):
        if token in seen and token:  # llama.cpp gives each empty token a name of its own
            shown = quote(token.decode(errors="replace"))
            report.add("malformed", f"The token {shown} comes twice, which makes llama.cpp abort.")
            break
        seen.add(token)
    outside = [
        key
        for key in header.metadata
        if key.startswith(_VOCABULARY) and key.endswith("_token_id")
        if not 0 <= (header.integer(key) or 0) < tokens.length
    ]
    if outside:
        report.add("irregular", f"These are outside the {tokens.length:,} tokens: {text.some(outside)}.")
