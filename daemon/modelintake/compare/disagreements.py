"""Where two files of one tokenizer disagree. Honest downloads do, so this is shown and never held."""

from collections.abc import Iterator, Mapping

from modelintake.compare import values, vocabulary
from modelintake.compare.opened import OpenModel
from modelintake.core import text

_FAST = "tokenizer.json"


def between_files(model: OpenModel) -> Iterator[str]:
    """Each other file against `tokenizer.json`. A loader may read either."""
    others = [path for path in model.files if "/" not in path and path != _FAST]
    if _FAST not in model.files or not (fast := vocabulary.read(model.files[_FAST])):
        return
    added = {token["id"]: token["content"] for token in model.object(_FAST).get("added_tokens") or ()}
    tokens = (fast.tokens or {}) | added
    for path in filter(vocabulary.holds_tables, others):
        if other := vocabulary.read(model.files[path]):
            yield from _tokens(path, tokens, other.tokens or {})
            if other.merges is not None and fast.merges is not None and other.merges != fast.merges:
                place = values.shared(fast.merges, other.merges)
                yield f"{path} and {_FAST} have different merges, from number {place:,} on."
    listed = model.object("tokenizer_config.json").get("added_tokens_decoder") or {}
    yield from _tokens("tokenizer_config.json", tokens, {int(n): one["content"] for n, one in listed.items()})
    yield from _tokens(
        "added_tokens.json", tokens, {n: t for t, n in model.object("added_tokens.json").items()}
    )


def _tokens(path: str, ours: Mapping[int, str], theirs: Mapping[int, str]) -> Iterator[str]:
    if ids := [number for number, token in theirs.items() if ours.get(number, token) != token]:
        pairs = (f"{n} is {values.shown(theirs[n], 40)} and {values.shown(ours[n], 40)}" for n in ids)
        line = f"{path} and {_FAST} disagree on {text.plural(len(ids), 'id')}: {text.some(pairs)}."
        yield line.encode(errors="backslashreplace").decode()
