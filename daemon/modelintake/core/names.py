"""Model names: `[namespace/]model[:variant]`, in ASCII, unique ignoring case."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase

from modelintake.core import limits

RULE = (
    "a name is [namespace/]model[:variant], each part of letters, digits, '_', '.' and '-', "
    f"at most {limits.MODEL_NAME_CHARS} long, with no '--' or '..', and no '.' or '-' at either end"
)

_PART = rf"[A-Za-z0-9_](?:[A-Za-z0-9_.-]{{0,{limits.MODEL_NAME_CHARS - 2}}}[A-Za-z0-9_])?"
_NAME = re.compile(rf"(?:{_PART}/)?{_PART}(?::{_PART})?")


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text)) and "--" not in text and ".." not in text


def split(name: str) -> tuple[str | None, str, str | None]:
    """The namespace, the model and the variant."""
    rest, _, variant = name.partition(":")
    namespace, _, model = rest.rpartition("/")
    return namespace or None, model, variant or None


def make(model: str, namespace: str | None = None, variant: str | None = None) -> str:
    """A valid name from any text."""
    name = f"{_clean(namespace)}/{_clean(model)}" if namespace else _clean(model)
    return f"{name}:{_clean(variant)}" if variant else name


def _clean(text: str) -> str:
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    part = re.sub(r"[^A-Za-z0-9_.]+", "-", unaccented)
    part = re.sub(r"\.\.+", ".", part).strip(".-")[: limits.MODEL_NAME_CHARS].rstrip(".-")
    # Names in other scripts leave nothing, and two of them must not become one.
    return part or "model-" + hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]


def folded(name: str) -> str:
    """The same for any two names that a runtime could take for one."""
    namespace, model, variant = split(name.lower().removeprefix("library/").removesuffix(":latest"))
    return f"{(namespace or '').replace('.', '_')}/{model}{f'-{variant}' if variant else ''}"


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a shell-style pattern fits the name, with or without its variant, ignoring case."""
    forms = {name.lower(), name.lower().partition(":")[0]}
    return any(fnmatchcase(form, pattern.lower()) for pattern in patterns for form in forms)
