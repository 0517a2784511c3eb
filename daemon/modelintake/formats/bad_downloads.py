"""When a file is not what its name says, say what it is instead and how that comes about."""

import re

from modelintake.core import kinds, limits, text
from modelintake.core.errors import Refusal
from modelintake.core.kinds import Kind
from modelintake.formats.layout import over_limit
from modelintake.formats.report import quote

WEB_PAGE = re.compile(rb"\s*<!doctype html", re.IGNORECASE)  # `<html>` alone may be a token

_ZERO_RUN = bytes(64)
# What the Hub and the stores behind it send in place of a file, and `curl` saves without a word.
_SERVER_ERROR = re.compile(
    rb"Entry not found|Repository not found|Revision not found|Invalid (?:username or password|credentials)"
    rb"|Access to model \S+ is restricted|\{\s*\"error\"\s*:\s*\"|(?:<\?xml[^>]*>\s*)?<Error><Code>"
)
_REDIRECT = re.compile(rb"(?:Found|Temporary Redirect|Moved Permanently)\. Redirecting to ")


def check_any(head: bytes, size: int) -> Kind:
    """Refuse what can stand under no accepted name. Gives the file's kind."""
    kind = kinds.sniff(head, size)
    if kind in kinds.PICKLES | kinds.PROGRAMS - {Kind.SCRIPT}:
        raise misnamed(kind)
    return kind


def check_download(head: bytes, size: int) -> None:
    """Refuse what a failed download or copy leaves in place of any file."""
    if (real_size := kinds.lfs_size(head, size)) is not None:
        raise Refusal(
            "not-downloaded",
            f"This is a git-LFS pointer. The real file, of {text.size(real_size)} ({real_size:,} bytes), "
            "was never downloaded.",
            fix="In the clone, run `git lfs install` and `git lfs pull`. Or use "
            "`hf download ORG/NAME --local-dir DIR`.",
        )
    if size < kinds.HEAD_BYTES and _REDIRECT.match(head):
        fix = "Download it with `curl -L`, which follows redirects, or with `hf download`."
        raise Refusal("not-downloaded", "This is a server's redirect, saved in place of the file.", fix=fix)
    if size < kinds.HEAD_BYTES and _SERVER_ERROR.match(head):
        raise Refusal(
            "not-downloaded",
            f"This is a server's error, saved in place of the file: {quote(head.decode(errors='replace'))}.",
            fix="Check the address. For a gated model, accept its terms and run `hf auth login`. Then use "
            "`hf download ORG/NAME --local-dir DIR`.",
        )
    if head.startswith(_ZERO_RUN):
        raise Refusal(
            "incomplete", "It starts with zeros: room was made for the file, but its data was never written."
        )


def stand_in(head: bytes, size: int) -> Refusal | None:
    """What to say if this is a server's answer or a pointer, and not the file that was asked for."""
    if kinds.sniff(head, size) is Kind.HTML:
        return misnamed(Kind.HTML)
    try:
        check_download(head, size)
    except Refusal as refusal:
        return refusal if refusal.finding.code == "not-downloaded" else None
    return None


def check_weights(head: bytes, size: int, promised: Kind) -> None:
    """Returns if the file is best left to the reader of the promised format."""
    kind = check_any(head, size)
    if kind is promised:
        return
    check_download(head, size)
    header_length = int.from_bytes(head[:8], "little")
    if head[8:9] == b"{" and limits.SAFETENSORS_HEADER_BYTES < header_length <= size:
        raise over_limit("bytes of header", limits.SAFETENSORS_HEADER_BYTES)
    if kind not in (Kind.TEXT, Kind.UNKNOWN):
        raise misnamed(kind)


def check_tail(data: bytes) -> None:
    """For text, which never ends in zeros."""
    if data.endswith(_ZERO_RUN):
        raise Refusal("incomplete", "It ends in zeros, as a copy that stopped part way leaves a file.")


def misnamed(kind: Kind) -> Refusal:
    if kind in kinds.PICKLES:
        return Refusal(
            "pickle",
            f"Whatever its name says, this is {kind}. Loading it would run code.",
            fix="Renaming a file does not convert it. Download the model's real safetensors or GGUF files, "
            "and find out where this one came from.",
        )
    if kind is Kind.EMPTY:
        return Refusal("incomplete", "The file is empty.")
    if kind is Kind.HTML:
        return Refusal(
            "not-downloaded",
            "This is a web page, saved in place of the file.",
            fix="Use the address with `/resolve/` in place of `/blob/`, or "
            "`hf download ORG/NAME --local-dir DIR`.",
        )
    message = f"Whatever its name says, this is {kind}."
    if kind in kinds.WEIGHTS:
        return Refusal("malformed", message, fix=f"Give it a name that ends in `.{kind.name.lower()}`.")
    fix = "Unpack it, and bring what is inside." if kind in kinds.ARCHIVES else None
    return Refusal("unsupported-format", message, fix=fix)
