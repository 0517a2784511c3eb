"""Telling apart the quantisations that lie in one folder."""

from collections import Counter
from collections.abc import Sequence

from modelintake.core import filenames, names


def variants(stems: Sequence[str]) -> list[str | None]:
    """The variant of each GGUF model, from the stems of all that are there. A lone model has none."""
    if len(stems) == 1:
        return [None]
    tags = [filenames.quantisation(stem) for stem in stems]
    counts = Counter(tags)
    return [
        names.make(tag if tag and counts[tag] == 1 else stem) for stem, tag in zip(stems, tags, strict=True)
    ]
