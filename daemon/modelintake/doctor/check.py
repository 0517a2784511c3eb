"""What a check reports. A problem stops intakes or weakens the box; a warning is worth knowing."""

from typing import Literal

from msgspec import Struct


class Check(Struct, frozen=True):
    name: str
    status: Literal["ok", "warning", "problem"]
    message: str
    fix: str | None = None


def ok(name: str, message: str) -> Check:
    return Check(name, "ok", message)


def warning(name: str, message: str, fix: str) -> Check:
    return Check(name, "warning", message, fix)


def problem(name: str, message: str, fix: str) -> Check:
    return Check(name, "problem", message, fix)
