"""Writing a stored record again without losing the fields that a later release gave it."""

from typing import Any

from msgspec import Struct

# What tells the items of a list apart, whichever of these they have.
_NAMING_FIELDS = ("id", "fingerprint", "path", "code", "file", "message", "origin", "key")


def keep_unknown(new: Any, old: Any) -> Any:
    """`new`, ready to encode, with each field of `old` (decoded JSON) that its types do not have."""
    if isinstance(new, Struct) and isinstance(old, dict):
        return old | {
            field: keep_unknown(getattr(new, field), old.get(field)) for field in new.__struct_fields__
        }
    if isinstance(new, tuple) and isinstance(old, list) and new and isinstance(new[0], Struct):
        naming = [field for field in _NAMING_FIELDS if field in new[0].__struct_fields__]
        earlier = {
            repr([item.get(f) for f in naming]): item for item in old if naming and isinstance(item, dict)
        }
        return [keep_unknown(item, earlier.get(repr([getattr(item, f) for f in naming]))) for item in new]
    return new
