"""Generation settings that force or ban tokens, with each token as the text that it stands for."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from modelintake.compare import values, vocabulary
from modelintake.compare.opened import OpenModel
from modelintake.core import limits
from modelintake.formats.tokenizers.tables import readable

SETTINGS = {
    "sequence_bias": "makes these more or less likely",
    "bad_words_ids": "bans",
    "suppress_tokens": "bans",
    "begin_suppress_tokens": "bans as the first token",
    "forced_bos_token_id": "forces as the first token",
    "forced_eos_token_id": "forces as the last token",
    "forced_decoder_ids": "forces",
    "force_words_ids": "forces",
}
_GGUF_KEY = f"{vocabulary.PREFIX}suppress_tokens"


def decoded(model: OpenModel) -> Iterator[str]:
    given = [
        (path, name, value)
        for path in ("generation_config.json", "config.json")
        for name in SETTINGS
        if (value := model.object(path).get(name)) not in (None, [], {})
    ]
    if (header := model.gguf()) and (value := values.gguf_value(header, _GGUF_KEY)):
        given.append((_GGUF_KEY, "suppress_tokens", value))
    tokens = _tokens(model) if given else {}
    for place, name, value in given:
        entries = value if isinstance(value, list) else [value]
        shown = ", ".join(_entry(name, entry, tokens) for entry in islice(entries, limits.DIFF_TOKENS))
        more = len(entries) - limits.DIFF_TOKENS
        line = f"{name} in {place} {SETTINGS[name]}: {shown}" + f" and {more:,} more" * (more > 0)
        yield line.encode(errors="backslashreplace").decode()


def _tokens(model: OpenModel) -> dict[int, str]:
    if header := model.gguf():
        return vocabulary.of_gguf(header).tokens or {}
    tables = (vocabulary.read(file) for path, file in model.files.items() if vocabulary.holds_tables(path))
    tokens = next((table.tokens for table in tables if table and table.tokens), {})
    added = model.object("tokenizer.json").get("added_tokens") or ()
    return tokens | {token["id"]: str(token["content"]) for token in added}


def _entry(name: str, entry: Any, tokens: Mapping[int, str]) -> str:
    match name, entry:
        case "sequence_bias", [ids, bias]:
            return f"{_text(ids, tokens)} by {values.shown(bias)}"
        case "forced_decoder_ids", [place, token]:
            return f"{_text(token, tokens)} at place {values.shown(place)}"
    return _text(entry, tokens)


def _text(ids: Any, tokens: Mapping[int, str]) -> str:
    if isinstance(ids, list) and any(isinstance(item, list) for item in ids):
        return " or ".join(_text(item, tokens) for item in ids[: limits.DIFF_TOKENS])
    listed = ids if isinstance(ids, list) else [ids]
    if not all(isinstance(number, int) for number in listed):
        return values.shown(ids)
    return values.shown("".join(readable(tokens[n]) if n in tokens else f"[id {n}]" for n in listed))
