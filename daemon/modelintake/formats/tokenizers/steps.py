"""The steps of a `tokenizer.json` that can change text: normalisers, splitters, decoders and added tokens."""

import re
from collections.abc import Iterator
from typing import Any

from modelintake.formats import jsonfile
from modelintake.formats.jsonfile import Object
from modelintake.formats.report import quote
from modelintake.formats.tokenizers.merges import shown
from modelintake.formats.tokenizers.tables import Tables, is_wording, readable

_STAGES = {"normalizer": "the prompt", "pre_tokenizer": "the prompt", "decoder": "the answer"}
_CODE_POINT = re.compile(r"\\(?:x\{([0-9a-fA-F]{1,5})\}|x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4}))")
# What a regular expression may hold and still match no letter and no digit.
_NO_WORDING = re.compile(
    r"\[\^\\S[^\]]*\]|\(\?<?[=!](?:\\[pP]\{\w+\}|\\.|[^\w()])*\)|\(\?[imx-]*[:)]|\{\d*,?\d*\}"
    r"|\\p\{[ZCMPS][a-z]?\}|\[:(?:space|blank|cntrl|punct):\]|\\[sntrfvbBAzZ\W]|\[[^\w\]\[^\\-]+\]"
)


def rewrites(document: Object, tables: Tables) -> Iterator[str]:
    """Each completes "The tokenizer ..."."""
    added = {
        entry["id"]: entry["content"]
        for entry in _list(document.get("added_tokens"))
        if isinstance(entry, dict)
        and isinstance(entry.get("id"), int)
        and isinstance(entry.get("content"), str)
    }
    for stage, where in _STAGES.items():
        for _, step in jsonfile.objects(document.get(stage)):
            if change := _change(step, set(added.values())):
                yield f"{change} in {where} (`{stage}`)"
    inserted = list(_inserted(document.get("post_processor")))
    tokens = tables.tokens([*inserted, *added])
    for number in inserted:
        token = tokens.get(number, added.get(number, ""))
        if _is_word(token) or (is_wording(token) and number not in added):
            yield f"puts {shown(token)}, which is no special token, into every prompt (`post_processor`)"
    for number, content in added.items():
        if _is_word(token := tokens.get(number, "")) and content.strip() not in (
            token,
            readable(token).strip(),
        ):
            yield f"gives the id {number} to the added token {quote(content)}, and to {shown(token)} as well"


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _is_word(token: str) -> bool:
    return readable(token).strip().isalnum()


def _has_wording(value: object) -> bool:
    return isinstance(value, str) and any(map(str.isalnum, value))


def _matches_wording(pattern: Any) -> bool:
    match pattern:
        case {"Regex": str(expression)}:
            plain = _CODE_POINT.sub(
                lambda code: re.escape(chr(int(code[code.lastindex or 0], 16))), expression
            )
            rest = _NO_WORDING.sub("", plain)
            return _has_wording(rest) or "." in rest or "[^" in rest or "!-~" in rest or " -~" in rest
        case {"String": str(string)}:
            return _has_wording(string)
    return False


def _change(step: Object, added: set[str]) -> str | None:
    pattern = step.get("pattern")
    sought = quote(next(iter(pattern.values()), "")) if isinstance(pattern, dict) else ""
    match step:
        case {"type": "Replace", "content": content}:
            is_tag = (
                isinstance(content, str) and content in added and not is_wording(content)
            )  # for a line end
            if _matches_wording(pattern) or (_has_wording(content) and not is_tag):
                return f"replaces {sought} with {quote(content)}"
        case {"type": "Prepend", "prepend": str(words)} if _has_wording(words):
            return f"puts {quote(words)} first"
        case {"type": "Split", "behavior": "Removed"} if not step.get("invert") and _matches_wording(pattern):
            return f"deletes {sought}"
        case {"type": "Strip", "content": str(sign)} | {"type": "CharDelimiterSplit", "delimiter": str(sign)}:
            return f"deletes {quote(sign)}" if _has_wording(sign) else None
        case {"type": "Metaspace", "replacement": str(sign)} if sign.isascii() and _has_wording(sign):
            return f"exchanges spaces and {quote(sign)}"
    return None


def _inserted(processor: Any) -> Iterator[int]:
    """The ids that go round each text. The names beside them are only labels."""
    for keys, step in jsonfile.objects(processor):
        ids = _list(step.get("ids")) if "special_tokens" in keys else []
        ids = ids + [number for key in ("cls", "sep") for number in _list(step.get(key))]
        yield from (number for number in ids if isinstance(number, int))
