"""The settings through which a tokenizer or a processor opens other files.

Transformers hands every entry of these files to a constructor, and each class has its own names for its
files. So a setting that a loader opens must name a file of this model, of the kind that it expects. Any
other setting may lead out of the model only if it is known to be text, or a record of origin.
"""

import re
from collections.abc import Callable, Iterator

from modelintake.core import filenames
from modelintake.formats.contents import escapes
from modelintake.formats.remote_code.setting import Route, Rule, Setting, strings
from modelintake.formats.report import quote

_TOKENIZER_CONFIG = r".*tokenizer_config\.json"
# The map's entries are merged in last, so they override even the files that the loader found itself.
_TOKENIZER = rf"{_TOKENIZER_CONFIG}|.*special_tokens_map\.json"
_PROCESSOR = r".*(?:processor|feature_extractor)_config\.json"

# What Transformers 4.57 and 5.27 open. A table may be given in place of its file.
_FILES = r"\w*_file|\w*_spm|sentencepiece_model_ckpt|pretrained_vocab_file_torch|tokenizer_path|init_inputs"
_TABLES = r"vocab|merges"
_NATIVE_OPTIONS = r"mecab_kwargs|sudachi_kwargs"
_TEXT = re.compile(
    r"(?:\w*_)?(?:tokens?(?:_\d+)?|template|prompt|pattern|regex|schema|prefix|suffix|delimiter|separator)s?"
    rf"|added_tokens_decoder|never_split|{_TABLES}|{_NATIVE_OPTIONS}"
)
_RECORD = re.compile(r"\w*name_or_path|cache_dir|special_tokens_map_file")
_LEADS_OUT = re.compile(r"\A(?:/+[^/\s]|~[\w.-]*/|[A-Za-z]:[\\/]|\\\\\w|file:)|(?:\A|[\\/])\.\.[\\/]")


def _is_table(path: str) -> bool:
    """A companion that holds data, and not settings or a template."""
    is_settings = filenames.base_name(path).endswith(("config.json", ".jinja")) or filenames.is_index_name(
        path
    )
    return filenames.is_companion_name(path) and not is_settings


# The first pattern that matches a key says which files it may name.
_KINDS: tuple[tuple[str, Callable[[str], bool]], ...] = (
    (r"pretrained_vocab_file\w*", lambda path: False),  # Transformer-XL unpickles it
    (r"\w*(?:spm|sentencepiece)\w*|model_file", filenames.is_sentencepiece_name),
    (r"merges\w*", filenames.is_vocabulary_name),
    (r"gguf_file", lambda path: path.endswith(".gguf")),
    (r"\w*(?:config|template)_file", filenames.is_companion_name),
    (r".*", _is_table),
)


def _own_files(setting: Setting, names: Iterator[str]) -> Route | None:
    is_right_kind = next(test for keys, test in _KINDS if re.fullmatch(keys, setting.key))
    for name in filter(None, names):
        if not setting.is_safe(name):
            return Route("unsafe-path", f"names {quote(name)}, which is not a file of this model", True)
        if not is_right_kind(name):
            return Route("unsafe-path", f"names {quote(name)}, which is another kind of file", True)
    return None


def _file(setting: Setting) -> Route | None:
    if _RECORD.fullmatch(setting.key) or not (route := _own_files(setting, strings(setting.value))):
        return None
    is_config = re.fullmatch(_TOKENIZER_CONFIG, filenames.base_name(setting.file))
    # Published configs often keep the path that `tokenizer.json` had on their author's machine.
    return Route("irregular", route.effect) if is_config and setting.key == "tokenizer_file" else route


def _table(setting: Setting) -> Route | None:
    """A list is the table itself, and so is an object of numbers. One with strings can stand for its text."""
    return None if isinstance(setting.value, list) else _own_files(setting, strings(setting.value))


def _native_options(setting: Setting) -> Route | None:
    if any("/" in option or "\\" in option for option in strings(setting.value)):
        return Route("external-dependency", f"gives a native tokenizer a path: {setting.shown}")
    return None


def _class_names(setting: Setting) -> Route | None:
    """OneFormer joins the two settings into a path, and asks the Hub if no such file exists."""
    if any(map(escapes, strings(setting.value))):
        return Route("unsafe-path", f"names {setting.shown}, which is outside this model", True)
    if setting.key == "repo_path" and setting.value:
        return Route("external-dependency", f"makes the processor fetch its class names from {setting.shown}")
    return None


def _any_other(setting: Setting) -> Route | None:
    if _RECORD.fullmatch(setting.key) or any(map(_TEXT.fullmatch, (*setting.parents, setting.key))):
        return None
    waiting = [setting.value]  # an object's entries come here as settings of their own
    while waiting:
        if isinstance(value := waiting.pop(), list):
            waiting += value
        elif isinstance(value, str) and _LEADS_OUT.search(value):
            return Route("unsafe-path", f"names {quote(value)}, which is outside this model", True)
    return None


RULES: tuple[tuple[str, str, Rule], ...] = (
    (_TOKENIZER, _FILES, _file),
    (_TOKENIZER, _TABLES, _table),
    (_TOKENIZER, _NATIVE_OPTIONS, _native_options),
    (_PROCESSOR, "repo_path|class_info_file", _class_names),
    (f"{_TOKENIZER}|{_PROCESSOR}", "(?s:.*)", _any_other),
)
