"""What an operating system or a downloader wrote for its own use. Only the first may be deleted unkept.

Anyone can give a file such a name, so its first bytes must agree.
"""

import re

from modelintake.core import limits
from modelintake.delivery.listing import Part
from modelintake.source.tree import Tree
from modelintake.system.files import decode

_HEAD_BYTES = 512
_JSON = rb"\s*\{"
# By the end of the path, what such a file starts with.
_OF_SYSTEMS = {
    r"\._[^/]*": rb"\x00\x05\x16\x07",  # AppleDouble
    r"\.DS_Store": rb"\x00\x00\x00\x01Bud1",
    r"\.fseventsd/fseventsd-uuid": rb"[0-9A-F-]{36}\s*$",
    r"\.fseventsd/[0-9a-f]{16}": rb"\x1f\x8b",
    r"Thumbs\.db": rb"\xd0\xcf\x11\xe0",
    r"desktop\.ini": rb"\s*\[(?:\.ShellClassInfo|ViewState|LocalizedFileNames)\]",
    r"[^/]*[:\uf03a]Zone\.Identifier": rb"\[ZoneTransfer\]",
    r"System Volume Information/IndexerVolumeGuid": rb"\{\x00",
    r"System Volume Information/WPSettings\.dat": rb"\x0c\x00\x00\x00",
}
_OF_DOWNLOADERS = {
    r"\.cache/huggingface/\.gitignore": rb"\*\s*$",
    r"\.cache/huggingface/CACHEDIR\.TAG": rb"Signature: 8a477f59",
    r"\.cache/huggingface/download/.+\.metadata": rb"[0-9a-f]{40}\s",
    r"trees/[0-9a-f]{40}\.json": _JSON,
    r"refs/.+": rb"[0-9a-f]{40}\s*$",
    r"manifests/.+": rb'(?s)\s*\{.*"(?:schemaVersion|mediaType)"',  # Ollama's
    r"blobs/sha256.[0-9a-f]{64}": _JSON,  # a manifest, or the config that it names
    r"oci-layout": rb'\s*\{\s*"imageLayoutVersion"',
    r"(?:index|manifest)\.json": rb'\s*\{\s*"schemaVersion"',  # an OCI layout's
}


def is_named_as_bookkeeping(path: str) -> bool:
    """Enough to leave a file off a screen, and never to delete it."""
    endings = (*_OF_SYSTEMS, *_OF_DOWNLOADERS, r"\.gitattributes", r"\.cache/huggingface/.+")
    return any(_ends_with(ending, path) for ending in endings)


def is_bookkeeping(tree: Tree, part: Part) -> bool:
    """Whether no byte of anybody's is lost with it. A link or an empty file holds none."""
    if part.entry.kind != "file" or not part.entry.size:
        return part.entry.kind in ("file", "link")
    return _is_one_of(_OF_SYSTEMS, tree, part)


def is_download_record(tree: Tree, part: Part) -> bool:
    return part.entry.kind == "file" and _is_one_of(_OF_DOWNLOADERS, tree, part)


def _ends_with(ending: str, path: str) -> bool:
    return bool(re.search(rf"(?i)(?:^|/){ending}$", path))


def _is_one_of(kinds: dict[str, bytes], tree: Tree, part: Part) -> bool:
    starts = [start for path, start in kinds.items() if _ends_with(path, part.path)]
    if not starts or part.entry.size > limits.BOOKKEEPING_BYTES:
        return False
    try:
        with open(tree.open(part.path), "rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    return any(re.match(start, form) for start in starts for form in (head, decode(head).encode()))
