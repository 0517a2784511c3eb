"""The commit and the tags by which a program may ask the Hub for a model."""

import re
from collections.abc import Iterable

from modelintake.core import limits

# A tag becomes a path under `refs/`. Pull requests have the deepest: `refs/pr/1`.
_TAG = re.compile(r"\w[\w.+-]{0,99}(?:/\w[\w.+-]{0,99}){0,3}", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def is_commit(text: str) -> bool:
    return bool(_COMMIT.fullmatch(text))


def usable(commit: str | None, tags: Iterable[str] = ()) -> tuple[str, ...]:
    """The commit, then the tags, without any that a Hub cache could not hold. `main` needs no mention."""
    kept = ["main"]
    for tag in sorted(set(tags)):
        is_inside_another = any(tag == other or tag.startswith(f"{other}/") for other in kept)
        if _TAG.fullmatch(tag) and not is_commit(tag) and not is_inside_another:
            kept.append(tag)
        if len(kept) > limits.MODEL_TAGS:
            break
    return (commit, *kept[1:]) if commit and is_commit(commit) else tuple(kept[1:])


def split(revisions: Iterable[str]) -> tuple[str | None, tuple[str, ...]]:
    """The commit and the tags."""
    every = tuple(revisions)
    return next(filter(is_commit, every), None), tuple(one for one in every if not is_commit(one))
