"""What a model card's front matter says."""

import re

from modelintake.core import limits

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)
# Front matter can hold thousands of lines of benchmark results, so only these entries are parsed.
_ENTRY = re.compile(
    r"""^["']?(?:license|license_name|prior)["']?[ \t]*:.*(?:\n(?:[ \t#-].*)?$)*""", re.MULTILINE
)


def read(start: bytes) -> dict[str, list[str]]:
    """The licence and the connected model, by key, out of a card's first bytes."""
    front = _FRONT_MATTER.match(start.decode("utf-8-sig", errors="replace").replace("\r\n", "\n"))
    found: dict[str, list[str]] = {}
    for entry in _ENTRY.findall(front[1] if front else "")[: limits.CARD_ENTRIES]:
        from ruamel.yaml import YAML
        from ruamel.yaml.error import YAMLError

        try:
            parsed = YAML(typ="base", pure=True).load(entry[: limits.CARD_ENTRY_CHARS])
        except (YAMLError, RecursionError, TypeError, ValueError):
            continue
        for key, value in parsed.items() if isinstance(parsed, dict) else ():
            values = value if isinstance(value, list) else [value]
            found.setdefault(key, []).extend(item for item in values if isinstance(item, str))
    return found
