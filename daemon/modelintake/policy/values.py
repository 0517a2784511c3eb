"""Single policy values, read as people write them. Each reader raises ValueError saying what it expects."""

import ipaddress
import re
from collections.abc import Callable
from pathlib import PurePath, PurePosixPath
from urllib.parse import urlsplit

_QUANTITY = re.compile(r"(\d[\d_]*(?:\.\d+)?)\s*([a-z]*)")
SIZE_UNITS = {"": 1, "b": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", 1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024), ("", 1024))  # `20G` as `df -h` means it
}
TIME_UNITS = {
    unit: seconds
    for units, seconds in (
        (("ms",), 0.001),
        (("", "s", "sec", "secs", "second", "seconds"), 1),
        (("m", "min", "mins", "minute", "minutes"), 60),
        (("h", "hr", "hour", "hours"), 3600),
    )
    for unit in units
}
_LONGEST_SECONDS = 30 * 24 * 3600
_LARGEST_BYTES = 2**62


def _quantity(text: str, units: dict[str, float] | dict[str, int], most: int, expected: str) -> float:
    found = _QUANTITY.fullmatch(text.lower())
    if not found or found[2] not in units:
        raise ValueError(expected)
    value = float(found[1].replace("_", "")) * units[found[2]]
    if value > most:
        raise ValueError(expected)
    return value


def size(text: str) -> int:
    return int(_quantity(text, SIZE_UNITS, _LARGEST_BYTES, "a size such as 20 GB, 1.5 TB or 512 MiB"))


def duration(text: str) -> float:
    return _quantity(text, TIME_UNITS, _LONGEST_SECONDS, "a time such as 5s, 10m or 1h, of at most 30 days")


def switch(text: str) -> bool:
    if text.lower() in ("true", "yes", "on"):
        return True
    if text.lower() in ("false", "no", "off"):
        return False
    raise ValueError("true or false")


def approvals(text: str) -> bool | int:
    """0 is `false` and 1 is `true`, so that one meaning has one value."""
    if re.fullmatch(r"[0-9]", text):
        return int(text) if int(text) > 1 else text == "1"
    try:
        return switch(text)
    except ValueError:
        raise ValueError("true or false, or the number of people who must approve, at most 9") from None


def sha256(text: str) -> str:
    digest = text.lower().removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise ValueError("a SHA-256 of 64 hex digits")
    return digest


def pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"a regular expression ({error})") from None
    return text


def folder(text: str) -> str:
    if not (PurePosixPath(text).is_absolute() or PurePath(text).is_absolute()) or not text.isprintable():
        raise ValueError("a folder's full path, starting with /")
    return text.rstrip("/") or "/"


def file(text: str) -> str:
    try:
        return folder(text)
    except ValueError:
        raise ValueError("a file's full path, starting with /") from None


def registry_url(text: str) -> str:
    """A path in it goes before the name of each repository."""
    expected = "a URL such as https://registry.example, with no login in it; http:// is only for loopback"
    try:
        url = urlsplit(text if "://" in text else f"https://{text}")
        origin = f"https://{url.netloc.lower()}"
        if url.scheme != "https":
            origin = loopback_url(f"{url.scheme}://{url.netloc}")
        is_host = url.port != 0 and re.fullmatch(
            r"[\w.-]+(?::\d+)?|\[[\w:.]+\](?::\d+)?", url.netloc, re.ASCII
        )
    except ValueError:
        raise ValueError(expected) from None
    path = url.path.rstrip("/").lower().removesuffix("/v2")
    if not is_host or url.query or not re.fullmatch(r"(?:/[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*)*", path):
        raise ValueError(expected)
    return origin + path


def loopback_url(text: str) -> str:
    expected = "a URL on this machine, such as http://127.0.0.1:11434; nothing else may be reached"
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        # The name is replaced by its address, so that no resolver has a say in where we connect.
        address = ipaddress.ip_address("127.0.0.1" if url.hostname == "localhost" else url.hostname or "")
        port = url.port
    except ValueError:
        raise ValueError(expected) from None
    if url.scheme != "http" or not address.is_loopback or url.username or url.query or url.path.strip("/"):
        raise ValueError(expected)
    host = f"[{address}]" if address.version == 6 else str(address)
    return f"http://{host}:{port}" if port else f"http://{host}"


BY_TAG: dict[str, Callable[[str], object]] = {
    "size": size,
    "duration": duration,
    "approvals": approvals,
    "sha256": sha256,
    "pattern": pattern,
    "folder": folder,
    "file": file,
    "url": loopback_url,
    "registry": registry_url,
}
