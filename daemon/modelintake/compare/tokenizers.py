"""Tokenizers, compared id by id. A round trip would not show two ids that were exchanged."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice, zip_longest
from typing import Any

from modelintake.compare import templates, values, vocabulary
from modelintake.compare.opened import Observations, OpenModel
from modelintake.compare.vocabulary import (
    BYTE,
    CONTROL,
    GGUF_TABLES,
    NORMAL,
    PREFIX,
    UNKNOWN,
    UNUSED,
    USER_DEFINED,
    Vocabulary,
)
from modelintake.core import filenames, limits
from modelintake.formats import gguf
from modelintake.formats.tokenizers.tables import readable

SETTINGS_FILES = frozenset({"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"})

_PADDING = re.compile(r"\[PAD\d+\]|<dummy\d+>")
_KINDS = {NORMAL: "plain", UNKNOWN: "unknown", CONTROL: "control", USER_DEFINED: "user-defined"}
_KINDS |= {UNUSED: "unused", BYTE: "byte"}
# GGUF's name for each special token, and Transformers'.
_ROLES = {"bos": "bos", "eos": "eos", "eot": "eos", "eom": "eos", "unknown": "unk", "seperator": "sep"}
_ROLES |= {"padding": "pad", "mask": "mask", "cls": "cls"}
# These say how text is split, and have no counterpart that could be compared.
_SPLITTING = re.compile(
    r"model|pre|add_space_prefix|remove_extra_whitespaces|clean_spaces|normalizer\.nfc|metaspace\.\w+"
    r"|add_(?:sep|padding|unknown|mask|cls)_token|(?:prefix|suffix|middle|fim_\w+)_token_id"
)
ACROSS = (
    "How text is split before it is looked up: safetensors and GGUF describe that in ways that cannot be "
    "compared. Compare with a GGUF that you converted yourself."
)


def compare_tokenizers(a: OpenModel, b: OpenModel, account: Observations) -> None:
    for path in a.files.keys() & b.files.keys():
        if vocabulary.holds_tables(path):
            with account.trying("tokenizer", path):
                _files(a, b, path, account)
    with account.trying("tokenizer"):
        if a.format == b.format == "gguf":
            for key in a.gguf_sets.keys() & b.gguf_sets.keys():
                _ggufs(a.gguf(key), b.gguf(key), account)
        elif {a.format, b.format} == {"gguf", "safetensors"}:
            _across(*((a, b) if b.format == "gguf" else (b, a)), account)
        else:
            _lone_files(a, b, account)


def _report(account: Observations, found: Iterable[tuple[str, str]], file: str = "") -> None:
    found, prefix = iter(found), f"{file}: " if file else ""
    for where, message in islice(found, limits.DIFF_TOKENS):
        account.differs("tokenizer", prefix + where, message)
    if rest := sum(1 for _ in found):
        account.differs("tokenizer", f"{prefix}and more", f"{rest:,} more of this kind differ.")


def _token(token: str | None) -> str:
    if token is None:
        return "absent"
    plain = readable(token)
    return values.shown(token) + (f" (reads {values.shown(plain)})" if plain != token else "")


def _tokens(ours: Mapping[int, str], theirs: Mapping[int, str]) -> Iterator[tuple[str, str]]:
    for number in sorted(ours.keys() | theirs.keys()) if ours != theirs else ():
        old, new = ours.get(number), theirs.get(number)
        if old != new and not (None in (old, new) and _PADDING.fullmatch(old or new or "")):
            yield f"token {number}", f"It is {_token(old)} in A, and {_token(new)} in B."


def _merges(ours: list[str], theirs: list[str]) -> Iterator[tuple[str, str]]:
    if ours == theirs:
        return
    old, new = set(ours), set(theirs)
    for label, merges, others in (("A", ours, new), ("B", theirs, old)):
        for rank, merge in enumerate(merges):
            if merge not in others:
                yield f"merge {rank}", f"Only {label} has the merge {values.shown(merge)}."
    shared = zip_longest(filter(new.__contains__, ours), filter(old.__contains__, theirs))
    if moved := next((pair for pair in shared if pair[0] != pair[1]), None):
        first, second = map(values.shown, moved)
        yield "merges", f"They come in another order: first where A has {first}, and B {second}."


def _numbers(
    what: str, ours: Mapping[int, Any], theirs: Mapping[int, Any], tokens: Mapping[int, str]
) -> Iterator[tuple[str, str]]:
    name: Callable[[Any], object] = (lambda kind: _KINDS.get(kind, kind)) if what == "kind" else str
    for number, old in ours.items() if ours != theirs else ():
        if not values.is_same(old, new := theirs.get(number, old)):
            token = _token(tokens.get(number))
            yield f"token {number}", f"The {what} of {token} is {name(old)} in A, and {name(new)} in B."


def _tables(ours: Vocabulary, theirs: Vocabulary, account: Observations, file: str = "") -> None:
    """Only the tables that both have."""
    if ours.tokens is not None and theirs.tokens is not None:
        _report(account, _tokens(ours.tokens, theirs.tokens), file)
    if ours.merges is not None and theirs.merges is not None:
        _report(account, _merges(ours.merges, theirs.merges), file)
    for what, old, new in (("score", ours.scores, theirs.scores), ("kind", ours.kinds, theirs.kinds)):
        if old and new:
            _report(account, _numbers(what, old, new, theirs.tokens or {}), file)


def _files(a: OpenModel, b: OpenModel, path: str, account: Observations) -> None:
    if a.files[path].sha256 == b.files[path].sha256:
        account.covered.add(path)
        return
    ours, theirs = vocabulary.read(a.files[path]), vocabulary.read(b.files[path])
    if ours is None or theirs is None:
        return  # it is left to be compared as a file
    if filenames.is_fast_tokenizer_name(path):
        for tables, model in ((ours, a), (theirs, b)):
            tables.rest, tables.merges = _steps(model.object(path)), tables.merges or []
    _tables(ours, theirs, account, path)
    _report(account, values.changes(ours.rest, theirs.rest), path)
    account.covered.add(path)


def _steps(document: Mapping[str, Any]) -> dict[str, Any]:
    """All of a `tokenizer.json` but its two tables."""
    model = {key: value for key, value in document["model"].items() if key not in ("vocab", "merges")}
    added: dict[str, Any] = {}
    for entry in document.get("added_tokens") or ():
        key = str(entry["id"])
        added[key if key not in added else f"{key} ({len(added)})"] = values.shown(
            entry, limits.MESSAGE_CHARS
        )
    steps = values.flattened({**document, "model": model, "added_tokens": None})
    return steps | {f"added token {key}": entry for key, entry in added.items()}


def _lone_files(a: OpenModel, b: OpenModel, account: Observations) -> None:
    """Tables that the two keep in files of different kinds."""
    paths = [
        next(
            (
                path
                for path in ("tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model")
                if path in side
            ),
            "",
        )
        for side in (a.files, b.files)
    ]
    if all(paths) and paths[0] != paths[1]:
        _tables(_source(a, paths[0]), _source(b, paths[1]), account)


def _gguf_settings(header: gguf.GgufHeader) -> dict[str, Any]:
    return {
        key: values.gguf_value(header, key)
        for key in header.metadata
        if key.startswith("tokenizer.") and key not in GGUF_TABLES and not key.startswith(templates.GGUF_KEY)
    }


def _ggufs(a: gguf.GgufHeader | None, b: gguf.GgufHeader | None, account: Observations) -> None:
    assert a and b
    ours, theirs = vocabulary.of_gguf(a), vocabulary.of_gguf(b)
    is_bpe = a.text(f"{PREFIX}model") == b.text(f"{PREFIX}model") == "gpt2"
    if is_bpe:  # it reads no scores, though some converters write them
        ours.scores = theirs.scores = None
    _tables(ours, theirs, account)
    for key in sorted(GGUF_TABLES - {f"{PREFIX}scores"} if is_bpe else GGUF_TABLES):
        if (key in a.metadata) != (key in b.metadata):
            account.differs("tokenizer", key, f"Only {'A' if key in a.metadata else 'B'} has this table.")
    settings = _gguf_settings(a), _gguf_settings(b)
    for side, tables in zip(settings, (ours, theirs), strict=True):
        for key, value in side.items():
            if key.endswith(("_token_id", "suppress_tokens")):
                side[key] = _with_tokens(value, tables.tokens or {})
    _report(account, values.changes(*settings))


def _with_tokens(ids: Any, tokens: Mapping[int, str]) -> Any:
    if isinstance(ids, list):
        return [_with_tokens(number, tokens) for number in ids]
    return f"{ids} ({readable(tokens[ids])})" if ids in tokens else ids


def _added(model: OpenModel) -> dict[int, dict[str, Any]]:
    """The tokens that a Transformers model adds to its vocabulary."""
    added = {int(number): {"content": token} for token, number in model.object("added_tokens.json").items()}
    listed = model.object("tokenizer_config.json").get("added_tokens_decoder") or {}
    added |= {int(number): entry for number, entry in listed.items()}
    return added | {entry["id"]: entry for entry in model.object("tokenizer.json").get("added_tokens") or ()}


def _source(model: OpenModel, path: str) -> Vocabulary:
    """A Transformers model's tables from one file, with its added tokens."""
    tables = vocabulary.read(model.files[path])
    if tables is None or tables.tokens is None:
        raise ValueError(path)
    if path == "vocab.json" and "merges.txt" in model.files:
        tables.merges = (vocabulary.read(model.files["merges.txt"]) or tables).merges
    for number, entry in _added(model).items():
        tables.tokens[number] = entry["content"]
        for table in (tables.scores, tables.kinds):  # converters set these as they see fit
            (table or {}).pop(number, None)
    return tables


def _across(source: OpenModel, made: OpenModel, account: Observations) -> None:
    """A Transformers tokenizer against what a converter made of it."""
    header = made.gguf()
    kind = header.text(f"{PREFIX}model") if header else None
    order = ("tokenizer.model",) * (kind == "llama") + ("tokenizer.json", "vocab.json")
    path = next((path for path in order if path in source.files), None)
    if header is None or path is None or kind not in ("gpt2", "llama"):
        why = f"{source.label} has no tokenizer that can be read" if path is None else f"its kind is {kind}"
        account.skips("tokenizer", "tokenizer", f"It cannot be compared with the one in the GGUF: {why}.")
        return
    account.cannot_see.append(ACROSS)
    account.covered |= {path, "tokenizer.json", *SETTINGS_FILES}
    ours, theirs, added = _source(source, path), vocabulary.of_gguf(header), _added(source)
    assert ours.tokens is not None
    tokens = theirs.tokens = theirs.tokens or {}
    size = source.config.get("vocab_size")
    for number, entry in added.items():
        if isinstance(size, int) and number >= size and number not in tokens:  # the model has no row for it
            del ours.tokens[number]
        elif tokens.get(number) == entry["content"].replace("\u2581", " "):
            ours.tokens[number] = tokens[number]
    if kind == "gpt2":
        ours.merges, theirs.merges, theirs.scores = ours.merges or [], theirs.merges or [], None
    else:
        theirs.merges = None
        if ours.scores is None:
            account.skips(
                "tokenizer", "scores", f"{source.label} has no tokenizer.model to compare them with."
            )
        elif theirs.scores is None:
            account.differs("tokenizer", f"{PREFIX}scores", f"{made.label} lacks this table.")
    ours.kinds = _expected_kinds(ours, theirs.kinds or {}, added)
    _tables(*((ours, theirs) if source.label == "A" else (theirs, ours)), account)
    for key, allowed, actual in _special(source, header, ours.tokens, added, account):
        if not any(values.is_same(actual, value) for value in allowed):
            expected = allowed[0] if len(allowed) == 1 else allowed
            pair = [_with_tokens(v, tokens) if "add_" not in key else v for v in (expected, actual)]
            account.differs("tokenizer", key, values.change(*(pair if source.label == "A" else pair[::-1])))


def _expected_kinds(
    source: Vocabulary, given: Mapping[int, int], added: Mapping[int, Mapping[str, Any]]
) -> dict[int, int]:
    """The kind that each token should have. Where converters differ, it is the one that was given."""
    expected = {}
    for number, token in (source.tokens or {}).items():
        kind = given.get(number, NORMAL)
        if number in added:
            expected[number] = CONTROL if added[number].get("special") and kind in (NORMAL, BYTE) else kind
        elif source.kinds:
            expected[number] = source.kinds[number]
        else:
            expected[number] = kind if token.startswith("<") and token.endswith(">") else NORMAL
    return expected


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _special(
    source: OpenModel,
    header: gguf.GgufHeader,
    tokens: Mapping[int, str],
    added: Mapping[int, Mapping[str, Any]],
    account: Observations,
) -> Iterator[tuple[str, list[Any], Any]]:
    """Each of a GGUF's tokenizer settings, the values that the source allows for it, and its value."""
    config, generation = source.object("tokenizer_config.json"), source.object("generation_config.json")
    fast = source.object("tokenizer.json")
    specials = [number for number, entry in added.items() if entry.get("special")]
    for key, actual in ({f"{PREFIX}eos_token_id": None} | _gguf_settings(header)).items():
        name = key.removeprefix(PREFIX)
        if role := _ROLES.get(name.removesuffix("_token_id")):
            named = [
                given.get(f"{role}_token") for given in (config, source.object("special_tokens_map.json"))
            ]
            words = {word.get("content") if isinstance(word, dict) else word for word in named}
            allowed = [number for number, token in tokens.items() if token in words]
            allowed += [
                n for given in (source.config, generation) for n in _listed(given.get(f"{role}_token_id"))
            ]
            if name.startswith(("eot", "eom")):
                allowed += specials
            if allowed or (role in ("bos", "eos") and actual not in (None, *specials)):
                yield key, list(dict.fromkeys(allowed)) or [None], actual
        elif name in ("add_bos_token", "add_eos_token"):
            yield key, _adds(name, config, fast, header), actual
        elif name == "suppress_tokens":
            yield key, [generation.get("suppress_tokens")], actual
        elif name in ("normalizer.lowercase", "normalizer.strip_accents"):
            steps = values.shown(fast.get("normalizer"), limits.JSON_BYTES).lower()
            yield key, [False, *[True] * (name[11:16] in steps)], actual
        elif not _SPLITTING.fullmatch(name):
            account.skips("tokenizer", key, "safetensors has no counterpart of this setting.")


def _adds(
    name: str, config: Mapping[str, Any], fast: Mapping[str, Any], header: gguf.GgufHeader
) -> list[bool]:
    """Whether the source puts this token round each text. Its two files may disagree."""
    said = [config[name]] if isinstance(config.get(name), bool) else []
    processor = fast.get("post_processor") or {}
    singles = [step["single"] for step in processor.get("processors", [processor]) if step.get("single")]
    if fast:
        said.append(any("SpecialToken" in single[0 if "bos" in name else -1] for single in singles))
    return list(dict.fromkeys(said)) or ["bos" in name and header.text(f"{PREFIX}model") == "llama"]
