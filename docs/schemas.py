"""JSON Schemas of the policy and of the results, from their types and the comments on their fields."""

import enum
import inspect
import json
import re
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import msgspec

from modelintake.core.results import SCHEMA, Lingering, OnlyCopy, Result
from modelintake.policy import values
from modelintake.policy.schema import RUNTIME_KINDS, Policy, RuntimePolicy

HEAD = {"$schema": "https://json-schema.org/draft/2020-12/schema", "$comment": "Made by `make docs`."}
TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


def is_struct(kind) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def choices(kind) -> list | None:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [one.value for one in kind] if isinstance(kind, enum.EnumType) else None


def comments(struct: type) -> dict[str, str]:
    """For each field, the comment at the end of its line or on the line before."""
    fields = re.findall(r"(?m)^(?:    # (.+)\n)?    (\w+): [^#\n]*(?:# (.+))?", inspect.getsource(struct))
    return {name: after or before for before, name, after in fields if after or before}


def properties(struct: type, describe) -> dict:
    said = comments(struct)
    return {
        field.name: describe(field.type) | ({"description": said[field.name]} if field.name in said else {})
        for field in msgspec.structs.fields(struct)
    }


# The policy, as people write it


def one_of(allowed: list) -> dict:
    *first, last = (f"`{one}`" for one in allowed)
    return {"title": " or ".join(filter(None, (", ".join(first), last))), "enum": allowed}


def quantity(title: str, units) -> dict:
    """A pattern has no flag for ignoring case."""
    spelled = "|".join("".join(f"[{letter}{letter.upper()}]" for letter in unit) for unit in units if unit)
    pattern = rf"^\d[\d_]*(\.\d+)?\s*({spelled})?$"
    return {"title": title, "type": ["string", "number"], "pattern": pattern, "minimum": 0}


def words(title: str, pattern: str) -> dict:
    return {"title": title, "type": "string", "pattern": pattern}


LOOPBACK = r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?"
TEXT = {"title": "text", "type": ["string", "number"]}  # the loader takes 0042 as it was typed
TAGGED = {
    "size": quantity("a size", values.SIZE_UNITS),
    "duration": quantity("a time", values.TIME_UNITS),
    "approvals": {"title": "`true`, `false` or 0 to 9", "enum": [True, False, *range(10)]},
    "sha256": words("SHA-256", "^(sha256:)?[0-9a-fA-F]{64}$"),
    "pattern": TEXT | {"title": "a regular expression"},
    "folder": words("full path", "^/"),
    "file": words("full path", "^/"),
    "url": words("a URL", f"^(http://)?{LOOPBACK}/*$"),
    "registry": words("a URL", rf"^(http://{LOOPBACK}|(https://)?([\w.-]+|\[[\w:.]+\])(:\d+)?)(/[\w./-]*)?$"),
    "runtime": one_of(list(RUNTIME_KINDS)),
}


def for_policy(kind) -> dict:
    """A section, a list or an optional value may be left empty, and a lone value is a list of one."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return TAGGED[arguments[1]]
    if origin in (Union, UnionType):
        inner = for_policy(arguments[0])
        return {"title": inner["title"], "anyOf": [inner, {"type": "null"}]}
    if origin is tuple:
        item = for_policy(arguments[0])
        lone = {"anyOf": [item, {"type": "null"}]}
        title = f"a list: {item['title']}" if "title" in item else "a list"
        return {"title": title, "if": {"type": "array"}, "then": {"items": item}, "else": lone}
    if origin is dict:
        return {"type": ["object", "null"], "additionalProperties": for_policy(arguments[1])}
    if is_struct(kind):
        return section(kind)
    if allowed := choices(kind):
        return one_of(allowed)
    return {"title": "`true` or `false`", "type": "boolean"} if kind is bool else TEXT


def section(struct: type) -> dict:
    required = [field.name for field in msgspec.structs.fields(struct) if field.required]
    made = {"type": "object", "required": required} if required else {"type": ["object", "null"]}
    made |= {"properties": properties(struct, for_policy), "additionalProperties": False}
    if struct is RuntimePolicy:
        places = sorted({key for runtime in RUNTIME_KINDS.values() for key in runtime.keys})
        made["allOf"] = [
            {
                "if": {"properties": {"kind": {"const": name}}},
                "then": {"properties": {key: {"type": "null"} for key in useless}},
            }
            for name, runtime in RUNTIME_KINDS.items()
            if (useless := [key for key in places if key not in runtime.keys])
        ]
    return made


def policy() -> str:
    return json.dumps(HEAD | {"title": "A modelintake policy"} | section(Policy), indent=2) + "\n"


# The results, as the commands print them


def results() -> str:
    """Every field of a record is always there. Later releases add fields, so others are allowed."""
    records: dict[str, dict] = {}

    def describe(kind) -> dict:
        origin, arguments = get_origin(kind), get_args(kind)
        if origin in (Union, UnionType):
            return {"anyOf": [describe(one) for one in arguments]}
        if origin is tuple:
            return {"type": "array", "items": describe(arguments[0])}
        if is_struct(kind):
            if kind.__name__ not in records:
                record = records[kind.__name__] = {"type": "object"}
                fields = properties(kind, describe)
                record |= {"required": list(fields), "properties": fields}
            return {"$ref": f"#/$defs/{kind.__name__}"}
        return {"enum": allowed} if (allowed := choices(kind)) else {"type": TYPES[kind]}

    fields = {
        "schema": Literal[SCHEMA],
        "results": tuple[Result, ...],
        "error": str,
        "lingering": tuple[Lingering, ...],
        "only_copies": tuple[OnlyCopy, ...],
    }
    document = {
        "title": "The results that modelintake prints with --json, and gives to on_verdict",
        "type": "object",
        "required": ["schema", "results"],
        "properties": {name: describe(kind) for name, kind in fields.items()},
        "$defs": records,
    }
    return json.dumps(HEAD | document, indent=2) + "\n"
